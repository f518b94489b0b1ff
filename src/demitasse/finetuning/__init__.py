"""From a folder of pictures and a trained net to a model folder that classifies them."""
