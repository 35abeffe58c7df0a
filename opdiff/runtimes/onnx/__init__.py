"""Make, cut and measure ONNX graphs."""
