"""`install`: makes `import onnxruntime` give sessions that run on WebGPU."""
