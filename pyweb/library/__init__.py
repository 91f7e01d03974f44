"""Algorithms that are composed of primitives, and bring no kernel of their own."""
