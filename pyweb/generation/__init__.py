"""Drives a language model, token by token, with its key-value cache on the GPU."""
