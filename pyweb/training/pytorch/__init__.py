"""The backend "pyweb" of `torch.compile`, and the ATen operators that it knows."""

from pyweb.training.pytorch import elementwise, indexing, reductions, shapes, windows

del elementwise, indexing, reductions, shapes, windows  # they have filled the table
