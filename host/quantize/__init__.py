"""Makes a model smaller, as standard ONNX that onnxruntime runs too."""
