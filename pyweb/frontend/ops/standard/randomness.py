"""Random operators. A value is a hash of its place, the seed and the number of the run.

So every run differs, and with a seed every session goes through the same values on every device.
"""

import math

from pyweb.frontend.ops.context import known, tracer
from pyweb.frontend.ops.registry import op
from pyweb.ir import dtypes
from pyweb.ir.dims import Shape, prod
from pyweb.ir.dtypes import DType
from pyweb.ir.functions import full, iota, softmax, where, widened
from pyweb.ir.tensor import Tensor, TensorLike, apply, as_tensor
from pyweb.library.ordering import count_at_most, cumulative


def _mixed(x: Tensor) -> Tensor:
    """MurmurHash3's finalizer."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        x = apply("xor", x, apply("shr", x, shift)) * factor
    return x


def _uniform(shape: Shape, seed: float | None, stream: int = 0) -> Tensor:
    """float32, strictly between 0 and 1."""
    words, draw = tracer().entropy()
    own = words.entry(0, 1) + draw if seed is None else as_tensor(hash(seed) % 2**32, dtypes.UINT32)
    key = _mixed(_mixed(own + stream * 0x9E3779B9) + words.entry(0, 0))
    bits = _mixed(apply("xor", _mixed(iota(prod(shape), live=True).cast(dtypes.UINT32)), key))
    return ((apply("shr", bits, 9).cast(dtypes.FLOAT32) + 0.5) / 2**23).reshape(*shape)


def _like(x: Tensor, dtype: int | None) -> DType:
    return x.dtype if dtype is None else dtypes.from_code(dtype)


@op("RandomUniform")
def random_uniform(
    *, shape: Shape, dtype: int = 1, high: float = 1.0, low: float = 0.0, seed: float | None = None
) -> Tensor:
    return (_uniform(tuple(shape), seed) * (high - low) + low).cast(dtypes.from_code(dtype))


@op("RandomNormal")
def random_normal(
    *,
    shape: Shape,
    dtype: int = 1,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Tensor:
    radius = apply("sqrt", -2 * apply("log", _uniform(tuple(shape), seed)))
    angle = 2 * math.pi * _uniform(tuple(shape), seed, stream=1)
    return (radius * apply("cos", angle) * scale + mean).cast(dtypes.from_code(dtype))


@op("RandomUniformLike")
def random_uniform_like(
    x: Tensor,
    *,
    dtype: int | None = None,
    high: float = 1.0,
    low: float = 0.0,
    seed: float | None = None,
) -> Tensor:
    return random_uniform(shape=x.shape, dtype=_like(x, dtype).code, high=high, low=low, seed=seed)


@op("RandomNormalLike")
def random_normal_like(
    x: Tensor,
    *,
    dtype: int | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Tensor:
    return random_normal(
        shape=x.shape, dtype=_like(x, dtype).code, mean=mean, scale=scale, seed=seed
    )


@op("Bernoulli")
def bernoulli(x: Tensor, *, dtype: int | None = None, seed: float | None = None) -> Tensor:
    return (_uniform(x.shape, seed) < x.cast(dtypes.FLOAT32)).cast(_like(x, dtype))


@op("Multinomial")
def multinomial(
    x: Tensor, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None
) -> Tensor:
    batch, classes = x.shape
    bounds = cumulative(softmax(x.cast(dtypes.FLOAT32), [1]), 1, Tensor.__add__)
    draws = _uniform((batch, sample_size), seed) * bounds.narrow(1, classes - 1, 1)
    return apply("min", count_at_most(bounds, draws), classes - 1).cast(dtypes.from_code(dtype))


@op("Dropout", since=10, outputs=2)
def dropout(
    x: Tensor,
    ratio: TensorLike = 0.5,
    training_mode: Tensor | None = None,
    *,
    seed: int | None = None,
) -> list[Tensor]:
    if training_mode is None or not known(training_mode).item():
        return [x, full(x.shape, True, dtypes.BOOL)]
    share = as_tensor(ratio, dtypes.FLOAT32).cast(dtypes.FLOAT32)
    kept, wide = _uniform(x.shape, seed) >= share, widened(x)
    return [where(kept, wide / (1 - share).cast(wide.dtype), 0).cast(x.dtype), kept]


@op("Dropout", since=7, outputs=2)
def dropout_7(x: Tensor, *, ratio: float = 0.5) -> list[Tensor]:
    return [x, full(x.shape, 1, x.dtype)]
