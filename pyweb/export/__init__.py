"""Compiles a model ahead of time, for all sizes and all adapters, into files for the web."""
