"""The WGSL templates, as package data."""
