"""Wire fragments into one ONNX model."""
