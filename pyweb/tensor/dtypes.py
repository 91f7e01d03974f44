"""Element types, under ONNX's codes and names."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from pyweb.errors import ModelError, UnsupportedError

Array = NDArray[Any]


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    name: str
    onnx_name: str
    code: int
    kind: Literal["float", "int", "uint", "bool", "string"]
    bits: int

    def __repr__(self) -> str:
        return self.name

    @property
    def numpy(self) -> np.dtype[Any]:
        return np.dtype(object if self.kind == "string" else self.name)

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
            info = np.iinfo(self.numpy)
            return int(info.min), int(info.max)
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

ALL = (
    *(FLOAT16, FLOAT32, FLOAT64, BOOL, STRING),
    *(INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64),
)
_BY_CODE = {dtype.code: dtype for dtype in ALL}
_BY_NUMPY = {dtype.numpy: dtype for dtype in ALL}
_LACKING = {
    14: "complex64",
    15: "complex128",
    16: "bfloat16",
    17: "float8e4m3fn",
    18: "float8e4m3fnuz",
    19: "float8e5m2",
    20: "float8e5m2fnuz",
    21: "uint4",
    22: "int4",
    23: "float4e2m1",
    24: "float8e8m0",
    25: "uint2",
    26: "int2",
}


def from_code(code: int) -> DType:
    if code in _BY_CODE:
        return _BY_CODE[code]
    if code <= 0:
        raise ModelError("the element type is not set")
    raise UnsupportedError(f"the element type {_LACKING.get(code, code)} is not supported")


def of(dtype: np.dtype[Any]) -> DType:
    return _BY_NUMPY[dtype]
