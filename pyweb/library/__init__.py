"""Algorithms that are composed of primitives. They know nothing of ONNX, and bring no kernel."""
