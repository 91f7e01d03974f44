"""The functions that answer questions about types and devices."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from pyweb.api.device import Device, default_device
from pyweb.ir.tensor import MAX_RANK
from pyweb.numpy._array import Array
from pyweb.numpy._dtypes import DTypeLike, element_type, numpy_type, promoted_type, with_number
from pyweb.numpy._errors import ArrayTypeError, ArrayValueError
from pyweb.numpy._tracing import number_kind

_KINDS = {
    "bool": ("bool",),
    "signed integer": ("int",),
    "unsigned integer": ("uint",),
    "integral": ("int", "uint"),
    "real floating": ("float",),
    "complex floating": (),
    "numeric": ("int", "uint", "float"),
}
_ON_EVERY_DEVICE = (
    *("bool", "int8", "int16", "int32", "int64"),
    *("uint8", "uint16", "uint32", "uint64", "float32"),
)


def _type_of(x: Any) -> Any:
    return element_type(x.dtype if isinstance(x, Array | np.ndarray | np.generic) else x)


def result_type(*arrays_and_dtypes: Any) -> np.dtype[Any]:
    """Returns the type that arrays, types and numbers are promoted to."""
    types = [_type_of(x) for x in arrays_and_dtypes if not number_kind(x)]
    dtype = functools.reduce(promoted_type, types) if types else None
    for kind in filter(None, map(number_kind, arrays_and_dtypes)):
        dtype = with_number(dtype, kind)
    if dtype is None:
        raise ArrayValueError("result_type needs an array or a type.")
    return numpy_type(dtype)


def can_cast(from_: Any, to: DTypeLike, /) -> bool:
    """Returns whether a type holds every value of another."""
    return bool(np.can_cast(numpy_type(_type_of(from_)), numpy_type(element_type(to))))


def isdtype(dtype: DTypeLike, kind: Any) -> bool:
    """Returns whether a type is another, is of a kind such as "integral", or is any of a tuple."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, each) for each in kind)
    if not isinstance(kind, str):
        return bool(np.dtype(dtype) == kind)
    if kind not in _KINDS:
        raise ArrayValueError(f"{kind!r} is none of the kinds {list(_KINDS)}.")
    if np.dtype(dtype).kind == "c":
        return kind in ("complex floating", "numeric")
    return element_type(dtype).kind in _KINDS[kind]


@dataclass(frozen=True, kw_only=True)
class FloatInfo:
    """The limits of a float type, as Python's numbers."""

    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    tiny: float
    dtype: np.dtype[Any]


def finfo(type: Any, /) -> FloatInfo:
    dtype = _type_of(type)
    if not dtype.is_float or dtype.is_foreign:
        raise ArrayTypeError(f"finfo knows float16, float32 and float64, not {dtype}.")
    info = np.finfo(dtype.numpy)
    limits = {x: float(getattr(info, x)) for x in ("eps", "max", "min", "smallest_normal", "tiny")}
    return FloatInfo(bits=dtype.bits, dtype=dtype.numpy, **limits)


def iinfo(type: Any, /) -> Any:
    return np.iinfo(_type_of(type).numpy)


class __array_namespace_info__:
    """What the standard lets a library ask of a namespace."""

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": MAX_RANK}

    def default_device(self) -> Device | str:
        return default_device() or "cpu"

    def devices(self) -> tuple[Device | str, ...]:
        return tuple(dict.fromkeys((self.default_device(), "cpu")))

    def default_dtypes(self, *, device: Any = None) -> dict[str, np.dtype[Any]]:
        whole = np.dtype(np.int64)
        return {"real floating": np.dtype(np.float32), "integral": whole, "indexing": whole}

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, np.dtype[Any]]:
        """Lists float64 only for the CPU, so that libraries keep their own work on the GPU."""
        on_cpu = (device or self.default_device()) == "cpu"
        names = (*_ON_EVERY_DEVICE, "float64") if on_cpu else _ON_EVERY_DEVICE
        return {name: np.dtype(name) for name in names if kind is None or isdtype(name, kind)}
