"""Dtypes, symbolic dimensions, the primitives, and what each means in NumPy."""
