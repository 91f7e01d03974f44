"""Element types as users name them, and the rules of promotion.

Within a kind the rules are the standard's. Across kinds, where it is silent, a float type wins over
any integer type, as in PyTorch and JAX. So nothing becomes float64 unless an operand is.
"""

import functools
from typing import Any

import numpy as np

from pyweb._waiting import IN_BROWSER
from pyweb.ir import dtypes
from pyweb.ir.dtypes import DType
from pyweb.loader.feeds import public_dtype
from pyweb.numpy._errors import ArrayTypeError

DTypeLike = Any

_OF_PYTHON: dict[object, DType] = {bool: dtypes.BOOL, int: dtypes.INT64, float: dtypes.FLOAT32}


@functools.cache
def element_type(dtype: DTypeLike) -> DType:
    """Returns the type that NumPy's type, its name, or Python's `bool`, `int` or `float` means."""
    if isinstance(dtype, DType):
        return dtype
    if isinstance(dtype, type) and dtype in _OF_PYTHON:
        return _OF_PYTHON[dtype]
    if isinstance(dtype, str) and dtype in dtypes.BY_NAME:
        name = dtype
    else:
        given = np.dtype(dtype)
        name = given.names[0] if given.names else given.name
    if name == "string" or name not in dtypes.BY_NAME:
        raise ArrayTypeError(f"pyweb's arrays hold bools, integers and real floats, not {name}.")
    return dtypes.BY_NAME[name]


def numpy_type(dtype: DType) -> np.dtype[Any]:
    """Returns the `dtype` that users see. Where NumPy lacks it, it is ml_dtypes's or a record."""
    return public_dtype(dtype) if dtype.is_foreign and not IN_BROWSER else dtype.numpy


def promoted_type(a: DType, b: DType) -> DType:
    if a is b:
        return a
    if a.is_float != b.is_float:
        return a if a.is_float else b
    if a.is_float:
        return max(a, b, key=lambda x: x.bits) if a.bits != b.bits else dtypes.FLOAT32
    common = np.promote_types(a.numpy, b.numpy)
    if common.kind == "f":
        raise ArrayTypeError(f"no integer type holds both {a} and {b}. Convert one with astype.")
    return element_type(common)


def with_number(dtype: DType | None, kind: type) -> DType:
    """Returns the type of an array combined with a Python number, which only has a kind."""
    if dtype is None or (kind is float and not dtype.is_float) or dtype is dtypes.BOOL:
        return _OF_PYTHON[kind]
    return dtype
