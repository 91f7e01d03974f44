"""Conversions between element types."""

import functools

import numpy as np

from pyweb.frontend.onnx.ops.context import on_host
from pyweb.frontend.onnx.ops.registry import one_of, op
from pyweb.ir import dtypes
from pyweb.ir.dtypes import Array, DType
from pyweb.ir.ops import clip, where, widened
from pyweb.ir.tensor import Tensor, apply


def convert(x: Tensor, dtype: DType, *, saturate: bool = True) -> Tensor:
    """Casts `x`. With `saturate`, what a float8 type cannot hold becomes its largest value."""
    if saturate and dtype.format and dtype.bits == 8 and x.dtype is not dtype:
        wide = x if x.dtype is dtypes.FLOAT64 else x.cast(dtypes.FLOAT32)
        x = clip(wide, -dtype.format.largest, dtype.format.largest)
    return x.cast(dtype)


def _to_e8m0(x: Tensor, *, saturate: bool, round_mode: str) -> Tensor:
    """Rounds |x| to float8e8m0, a power of two that is the exponent field of a float32."""
    one_of("round_mode", round_mode, "up", "down", "nearest")
    bits = x.cast(dtypes.FLOAT32).bitcast(dtypes.UINT32) & 0x7FFFFFFF
    # What is added to the 23 bits of the mantissa, so that it carries into the exponent.
    carry = {"up": 0x7FFFFF, "down": 0, "nearest": 0x400000}[round_mode]
    # 0x400000 is 2**-127, the smallest value, with the code 0. The code 255 is NaN.
    code = where(bits <= 0x400000, 0, apply("shr", bits + carry, 23))
    code = apply("min", code, 254) if saturate else where(bits < 0x400000, 255, code)
    return where(bits > 0x7F800000, 255, code).cast(dtypes.UINT8).bitcast(dtypes.FLOAT8E8M0)


def _format_numbers(x: Array) -> list[Array]:
    def text(value: np.generic) -> str:
        if x.dtype.kind != "f":
            return str(int(value))
        return {"nan": "NaN", "inf": "INF", "-inf": "-INF"}.get(str(value), f"{value:.8g}")

    return [np.array(list(map(text, x.flat)), object).reshape(x.shape)]


def _parse_numbers(dtype: DType, x: Array) -> list[Array]:
    read = int if dtype.is_integer else float
    return [dtype.encode(np.array(list(map(read, x.flat))).reshape(x.shape))]


@op("Cast", since=6)
def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    dtype = dtypes.from_code(to)
    if dtype is x.dtype:
        return x
    if dtype is dtypes.STRING:
        return on_host(_format_numbers, x.cast(dtypes.FLOAT32) if x.dtype.is_foreign else x)[0]
    if x.dtype is dtypes.STRING:
        return on_host(functools.partial(_parse_numbers, dtype), x)[0]
    if dtype is dtypes.FLOAT8E8M0:
        return _to_e8m0(x, saturate=bool(saturate), round_mode=round_mode)
    if x.dtype.is_float and dtype.is_integer and dtype.packed:
        # ONNX leaves what is out of range undefined. In its reference, that is zero.
        low, high = dtype.extremes
        x = where((widened(x) > low - 1) & (widened(x) < high + 1), x, 0)
    return convert(x, dtype, saturate=bool(saturate))


@op("CastLike")
def cast_like(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return cast(x, to=like.dtype.code, saturate=saturate, round_mode=round_mode)


@op("BitCast", keeps_types=True)
def bit_cast(x: Tensor, *, to: int) -> Tensor:
    return x.bitcast(dtypes.from_code(to))
