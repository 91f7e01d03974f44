"""Turns a step and its chosen variant into a program key, and that key into WGSL."""
