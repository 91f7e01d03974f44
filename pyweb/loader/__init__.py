"""Loads a model: joins it to the compiler and the executor, and checks its feeds."""
