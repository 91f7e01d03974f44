"""Turns text and speech into a model's tokens, and its tokens back into text."""
