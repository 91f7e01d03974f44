"""Explains, profiles, checks and tunes a model. The results are plain data."""
