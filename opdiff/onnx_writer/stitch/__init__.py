"""Join fragments into one ONNX model."""
