"""Turning a trained float net into one that runs in int8."""
