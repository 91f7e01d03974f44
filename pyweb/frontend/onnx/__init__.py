"""All that knows ONNX: the reader, the passes, the operators and the tracer."""
