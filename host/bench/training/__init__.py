"""Times a training step beside tinygrad's, on one adapter."""
