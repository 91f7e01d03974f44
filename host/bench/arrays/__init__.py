"""Times jitted functions on arrays beside tinygrad's, on one adapter."""
