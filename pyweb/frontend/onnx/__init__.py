"""The ONNX front end: the reader, the passes, the operators and the tracer."""
