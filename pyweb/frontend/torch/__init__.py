"""Traces PyTorch's graphs of ATen operators onto pyweb's tensors. Importing it needs PyTorch."""

from pyweb.frontend.torch import creation, elementwise, indexing, reductions, shapes, windows

del creation, elementwise, indexing, reductions, shapes, windows  # they have filled the table
