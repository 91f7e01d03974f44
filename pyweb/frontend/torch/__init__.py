"""PyTorch's ATen operators, written in primitives."""

from pyweb.frontend.torch import elementwise, indexing, reductions, shapes, windows

del elementwise, indexing, reductions, shapes, windows  # they have filled the table
