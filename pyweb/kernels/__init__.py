"""Chooses a variant for a fused step, and fills its WGSL template."""
