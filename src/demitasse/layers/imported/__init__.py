"""The layers that ONNX graphs need, beyond those of Caffe and its forks."""
