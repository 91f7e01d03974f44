"""Element types, under ONNX's codes and names."""

import json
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
    """An element type. It takes `bits` in an array, and `packed` bits in a weight if that is set.

    A foreign type is one that NumPy lacks. It is held as a record of one unsigned field. Such an
    array can be moved about, but must be decoded to be computed with.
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
        """Returns an array of this type as numbers that NumPy can compute with."""
        if not self.is_foreign:
            return array
        codes = np.asarray(array[self.name])
        if self.format:
            return self.format.decode(codes)
        low = int(self.extremes[0])
        return np.asarray((codes.astype(np.int32) - low) % 2**self.packed + low)

    def encode(self, values: Any) -> Array:
        """Returns numbers as an array of this type, rounded or wrapped as a cast would."""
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
        """The least and the greatest value."""
        if self.is_integer:
            count = 2 ** (self.packed or self.bits)
            return (-count // 2, count // 2 - 1) if self.kind == "int" else (0, count - 1)
        return (-np.inf, np.inf) if self.is_float else (False, True)


FLOAT32 = DType("float32", "float", code=1, kind="float", bits=32)
UINT8 = DType("uint8", "uint8", code=2, kind="uint", bits=8)
INT8 = DType("int8", "int8", code=3, kind="int", bits=8)
UINT16 = DType("uint16", "uint16", code=4, kind="uint", bits=16)
INT16 = DType("int16", "int16", code=5, kind="int", bits=16)
INT32 = DType("int32", "int32", code=6, kind="int", bits=32)
INT64 = DType("int64", "int64", code=7, kind="int", bits=64)
STRING = DType("string", "string", code=8, kind="string", bits=64)
BOOL = DType("bool", "bool", code=9, kind="bool", bits=8)
FLOAT16 = DType("float16", "float16", code=10, kind="float", bits=16)
FLOAT64 = DType("float64", "double", code=11, kind="float", bits=64)
UINT32 = DType("uint32", "uint32", code=12, kind="uint", bits=32)
UINT64 = DType("uint64", "uint64", code=13, kind="uint", bits=64)


def _minifloat(name: str, onnx_name: str, code: int, **layout: Any) -> DType:
    form = Minifloat(**layout)
    used = form.exponent + form.mantissa + (form.specials != "scale")
    packed = used if used < 8 else 0
    return DType(name, onnx_name, code, kind="float", bits=max(used, 8), packed=packed, format=form)


BFLOAT16 = _minifloat("bfloat16", "bfloat16", 16, exponent=8, mantissa=7, bias=127, specials="ieee")
FLOAT8E8M0 = _minifloat(
    "float8_e8m0fnu", "float8e8m0", 24, exponent=8, mantissa=0, bias=127, specials="scale"
)

ALL = (
    *(FLOAT16, FLOAT32, FLOAT64, BOOL, STRING, BFLOAT16, FLOAT8E8M0),
    *(INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64),
    _minifloat("float8_e4m3fn", "float8e4m3fn", 17, exponent=4, mantissa=3, bias=7, specials="fn"),
    _minifloat(
        "float8_e4m3fnuz", "float8e4m3fnuz", 18, exponent=4, mantissa=3, bias=8, specials="fnuz"
    ),
    _minifloat("float8_e5m2", "float8e5m2", 19, exponent=5, mantissa=2, bias=15, specials="ieee"),
    _minifloat(
        "float8_e5m2fnuz", "float8e5m2fnuz", 20, exponent=5, mantissa=2, bias=16, specials="fnuz"
    ),
    _minifloat("float4_e2m1fn", "float4e2m1", 23, exponent=2, mantissa=1, bias=1, specials="none"),
    DType("uint4", "uint4", code=21, kind="uint", bits=8, packed=4),
    DType("int4", "int4", code=22, kind="int", bits=8, packed=4),
    DType("uint2", "uint2", code=25, kind="uint", bits=8, packed=2),
    DType("int2", "int2", code=26, kind="int", bits=8, packed=2),
)
BY_NAME = {dtype.name: dtype for dtype in ALL}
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
    """Returns the type that is held as this NumPy type."""
    return _BY_NUMPY[dtype]


def describe(array: Any) -> str:
    """Returns an array's type and shape for a message, as in "float32 [1, 128]"."""
    return f"{(array.dtype.names or [array.dtype.name])[0]} {list(array.shape)}"


def to_bytes(array: Array) -> bytes:
    """Returns an array's elements as bytes: strings as a JSON list, and others as they are held."""
    if array.dtype == object:
        text = json.dumps(array.ravel().tolist(), ensure_ascii=False, separators=(",", ":"))
        return text.encode(errors="backslashreplace")  # as JavaScript writes it
    return array.tobytes()


def from_bytes(data: bytes | bytearray, dtype: DType, shape: tuple[int, ...]) -> Array:
    """Reverses `to_bytes`. Bytes beyond the last element are ignored."""
    if dtype is STRING:
        return np.array(json.loads(data), object).reshape(shape)
    return np.ndarray(shape, dtype.numpy, data)


def unpacked(data: Array, bits: int) -> Array:
    """Unpacks bytes that hold several elements, lowest bits first, into one byte per element."""
    return ((data[:, None] >> np.arange(0, 8, bits, dtype=np.uint8)) % np.uint8(2**bits)).ravel()


def packed(elements: Array, bits: int) -> Array:
    """Packs elements of one byte each into `bits` bits each, lowest bits first."""
    codes = np.pad(elements.ravel().view(np.uint8), (0, -elements.size % (8 // bits)))
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    shifted = codes.reshape(-1, 8 // bits) % np.uint8(2**bits) << shifts
    return np.asarray(np.bitwise_or.reduce(shifted, axis=1))
