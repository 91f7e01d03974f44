"""One small protocol for a WebGPU device, and its implementations."""
