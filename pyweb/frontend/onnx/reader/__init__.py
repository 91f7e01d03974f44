"""Reads ONNX and its external data into a `Graph`, and validates it."""
