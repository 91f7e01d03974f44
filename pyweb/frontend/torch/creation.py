"""ATen's operators that make, copy and convert tensors."""

import math
from collections.abc import Sequence
from typing import Any

from pyweb.frontend.torch.table import aten, computed_in, converted, register
from pyweb.ir import dtypes
from pyweb.ir import ops as f
from pyweb.ir.dims import Dim, Size
from pyweb.ir.dtypes import DType
from pyweb.ir.entropy import next_entropy
from pyweb.ir.tensor import Tensor, apply
from pyweb.library import random


def _key() -> random.Key:
    words, draw = next_entropy()
    return random.Key(seed=words.entry(0, 1) + draw, counter=words.entry(0, 0))


def _uniform(shape: Sequence[Size], *, result: DType = dtypes.FLOAT32) -> Tensor:
    """Returns uniform numbers that stay below 1, even after rounding to a narrower type."""
    unit = random.uniform(_key(), tuple(shape))
    steps = {dtypes.FLOAT16: 2**11, dtypes.BFLOAT16: 2**8}.get(result)
    return apply("floor", unit * steps) / steps if steps else unit


def _normal(shape: Sequence[Size]) -> Tensor:
    return random.normal(_key(), _key(), tuple(shape))


def _full(shape: Sequence[Size], value: Any, *, result: DType) -> Tensor:
    return converted(value, result).expand(*shape)


register(
    {
        "alias clone detach _to_copy lift_fresh_copy": lambda x: x,
        "copy": lambda x, source, non_blocking=False: source.reshape(
            *source.shape[max(source.rank - x.rank, 0) :]
        ).expand(*x.shape),
        "scalar_tensor": lambda value, *, result: converted(value, result),
        "full": _full,
        "full_like fill.Scalar": lambda x, value, *, result: _full(x.shape, value, result=result),
        "empty.memory_format": lambda shape, *, result: _full(shape, 0, result=result),
        "empty_permuted empty_strided": lambda shape, _, *, result: _full(shape, 0, result=result),
        "rand": _uniform,
        "randn": _normal,
        "rand_like": lambda x, *, result: _uniform(x.shape, result=result),
        "randn_like": lambda x: _normal(x.shape),
        "uniform": lambda x, low=0.0, high=1.0: _uniform(x.shape) * (high - low) + low,
        "bernoulli": lambda x: _uniform(x.shape) < x.cast(dtypes.FLOAT32),
        "bernoulli.p": lambda x, p: _uniform(x.shape) < p,
    }
)


@aten("native_dropout")
def dropout(x: Tensor, p: float, train: bool | None) -> list[Tensor]:
    if train is False:
        return [x, f.full(x.shape, True, dtypes.BOOL)]
    kept, wide = _uniform(x.shape) >= p, f.widened(x)
    return [wide * kept.cast(wide.dtype) * (1 / (1 - p) if p < 1 else 0), kept]


@aten("arange arange.start arange.start_step")
def arange(*bounds: Any, result: DType) -> Tensor:
    start, end, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    if result is dtypes.INT64:
        start, end, step = (x if isinstance(x, Dim) else int(x) for x in (start, end, step))
    if all(isinstance(x, int | Dim) for x in (start, end, step)):
        count = -((start - end) // step) if step > 0 else -((end - start) // -step)
    else:
        count = math.ceil((float(end) - float(start)) / step)
    dtype = computed_in(result)
    return f.iota(count, live=True).cast(dtype) * converted(step, dtype) + converted(start, dtype)
