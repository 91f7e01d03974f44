"""Finds the parameters of an ONNX model, prepares it for training, and writes it again."""
