"""Converts between PyTorch's tensors and NumPy's arrays."""

from collections.abc import Sequence

import numpy as np
import torch

from pyweb.ir import dtypes
from pyweb.ir.dtypes import Array, DType

_NAMES = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64"
TYPES: dict[torch.dtype, DType] = {getattr(torch, x): dtypes.BY_NAME[x] for x in _NAMES.split()}


def array_of(x: torch.Tensor) -> Array:
    """Returns a view of a tensor, if that is on the CPU."""
    x, dtype = x.detach().cpu().resolve_neg(), TYPES[x.dtype]
    return np.asarray(
        x.view(torch.int16).numpy().view(dtype.numpy) if dtype.is_foreign else x.numpy()
    )


def tensor_of(array: Array, order: Sequence[int] | None = None) -> torch.Tensor:
    """Returns a copy of an array. `order` lists its axes as they are nested, outermost first."""
    dtype = getattr(torch, dtypes.of(array.dtype).name)
    x = torch.empty_permuted(
        array.shape, list(order or range(array.ndim)), dtype=dtype, device="cpu"
    )
    array_of(x)[...] = array
    return x
