"""ONNX models as nets of layers."""
