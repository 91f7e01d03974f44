"""Plans as data: their schema, their size programs, and their files. It knows no IR and no ONNX."""
