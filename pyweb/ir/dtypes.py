"""Element types, under ONNX's codes and names."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from pyweb.errors import ModelError, UnsupportedError
from pyweb.ir.minifloats import Minifloat

Array = NDArray[Any]


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    """`bits` is what an element takes in an array, and `packed` what it takes in a weight, if less.

    A type that NumPy lacks is held as a record of one unsigned field. Such an array can be moved
    about, but must be decoded to be computed with.
    """

    name: str
    onnx_name: str
    code: int
    kind: Literal["float", "int", "uint", "bool", "string"]
    bits: int
    packed: int = 0
    format: Minifloat | None = None

    def __repr__(self) -> str:
        return self.name

    @property
    def is_foreign(self) -> bool:
        return bool(self.packed or self.format)

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if self.is_foreign:
            return np.dtype([(self.name, f"u{self.bits // 8}")])
        return np.dtype(object if self.kind == "string" else self.name)

    def decode(self, array: Array) -> Array:
        """As numbers that NumPy computes with."""
        if not self.is_foreign:
            return array
        codes = np.asarray(array[self.name])
        if self.format:
            return self.format.decode(codes)
        low = int(self.extremes[0])
        return np.asarray((codes.astype(np.int32) - low) % 2**self.packed + low)

    def encode(self, values: Any) -> Array:
        array = np.asarray(values)
        if not self.is_foreign:
            return array.astype(self.numpy, copy=False)
        codes = (
            self.format.encode(array) if self.format else array.astype(np.int64) % 2**self.packed
        )
        return np.asarray(codes, self.numpy[0]).view(self.numpy)

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_integer(self) -> bool:
        return self.kind in ("int", "uint")

    @property
    def extremes(self) -> tuple[float, float]:
        """The values that no other is below and above."""
        if self.is_integer:
            count = 2 ** (self.packed or self.bits)
            return (-count // 2, count // 2 - 1) if self.kind == "int" else (0, count - 1)
        return (-np.inf, np.inf) if self.is_float else (False, True)


FLOAT32 = DType("float32", "float", 1, "float", 32)
UINT8 = DType("uint8", "uint8", 2, "uint", 8)
INT8 = DType("int8", "int8", 3, "int", 8)
UINT16 = DType("uint16", "uint16", 4, "uint", 16)
INT16 = DType("int16", "int16", 5, "int", 16)
INT32 = DType("int32", "int32", 6, "int", 32)
INT64 = DType("int64", "int64", 7, "int", 64)
STRING = DType("string", "string", 8, "string", 64)
BOOL = DType("bool", "bool", 9, "bool", 8)
FLOAT16 = DType("float16", "float16", 10, "float", 16)
FLOAT64 = DType("float64", "double", 11, "float", 64)
UINT32 = DType("uint32", "uint32", 12, "uint", 32)
UINT64 = DType("uint64", "uint64", 13, "uint", 64)


def _minifloat(name: str, onnx_name: str, code: int, *layout: Any) -> DType:
    form = Minifloat(*layout)
    used = form.exponent + form.mantissa + (form.specials != "scale")
    return DType(name, onnx_name, code, "float", max(used, 8), used if used < 8 else 0, form)


BFLOAT16 = _minifloat("bfloat16", "bfloat16", 16, 8, 7, 127, "ieee")
FLOAT8E8M0 = _minifloat("float8_e8m0fnu", "float8e8m0", 24, 8, 0, 127, "scale")

ALL = (
    *(FLOAT16, FLOAT32, FLOAT64, BOOL, STRING, BFLOAT16, FLOAT8E8M0),
    *(INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64),
    _minifloat("float8_e4m3fn", "float8e4m3fn", 17, 4, 3, 7, "fn"),
    _minifloat("float8_e4m3fnuz", "float8e4m3fnuz", 18, 4, 3, 8, "fnuz"),
    _minifloat("float8_e5m2", "float8e5m2", 19, 5, 2, 15, "ieee"),
    _minifloat("float8_e5m2fnuz", "float8e5m2fnuz", 20, 5, 2, 16, "fnuz"),
    _minifloat("float4_e2m1fn", "float4e2m1", 23, 2, 1, 1, "none"),
    DType("uint4", "uint4", 21, "uint", 8, 4),
    DType("int4", "int4", 22, "int", 8, 4),
    DType("uint2", "uint2", 25, "uint", 8, 2),
    DType("int2", "int2", 26, "int", 8, 2),
)
ON_HOST = (FLOAT64, STRING)  # WebGPU has neither
_BY_CODE = {dtype.code: dtype for dtype in ALL}
_BY_NUMPY = {dtype.numpy: dtype for dtype in ALL}
_LACKING = {14: "complex64", 15: "complex128", 27: "float6e2m3", 28: "float6e3m2"}


def from_code(code: int) -> DType:
    if code in _BY_CODE:
        return _BY_CODE[code]
    if code <= 0:
        raise ModelError("the element type is not set")
    raise UnsupportedError(f"the element type {_LACKING.get(code, code)} is not supported")


def of(dtype: np.dtype[Any]) -> DType:
    return _BY_NUMPY[dtype]


def unpacked(data: Array, bits: int) -> Array:
    """Bytes that hold several elements each, lowest bits first, as a byte for each element."""
    return ((data[:, None] >> np.arange(0, 8, bits, dtype=np.uint8)) % np.uint8(2**bits)).ravel()


def packed(elements: Array, bits: int) -> Array:
    codes = np.pad(elements.ravel().view(np.uint8), (0, -elements.size % (8 // bits)))
    shifted = codes.reshape(-1, 8 // bits) % np.uint8(2**bits) << np.arange(
        0, 8, bits, dtype=np.uint8
    )
    return np.asarray(np.bitwise_or.reduce(shifted, axis=1))
