"""Drives a language model, token by token, with its key-value cache and its states on the GPU."""
