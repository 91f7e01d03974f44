"""Random operators. A draw's key is the node's seed, or else the session's, and the run's number.

So every run differs, and with a seed every session goes through the same values on every device.
"""

from pyweb.frontend.onnx.ops.context import known, tracer
from pyweb.frontend.onnx.ops.registry import op
from pyweb.ir import dtypes
from pyweb.ir.dims import Shape
from pyweb.ir.dtypes import DType
from pyweb.ir.entropy import ENTROPY
from pyweb.ir.ops import full, where, widened
from pyweb.ir.tensor import Tensor, TensorLike, as_tensor
from pyweb.library import random


def _next_key(seed: float | None) -> random.Key:
    """Returns the key for one draw. Without a seed, each draw of a run gets a key of its own."""
    words, draw = (ENTROPY.get() or tracer().entropy)()
    run, session_seed = words.entry(0, 0), words.entry(0, 1)
    if seed is None:
        return random.Key(seed=session_seed + draw, counter=run)
    return random.Key(seed=as_tensor(hash(seed) % 2**32, dtypes.UINT32), counter=run)


def _output_dtype(x: Tensor, dtype: int | None) -> DType:
    return x.dtype if dtype is None else dtypes.from_code(dtype)


@op("RandomUniform")
def random_uniform(
    *, shape: Shape, dtype: int = 1, high: float = 1.0, low: float = 0.0, seed: float | None = None
) -> Tensor:
    unit = random.uniform(_next_key(seed), tuple(shape))
    return (unit * (high - low) + low).cast(dtypes.from_code(dtype))


@op("RandomNormal")
def random_normal(
    *,
    shape: Shape,
    dtype: int = 1,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Tensor:
    standard = random.normal(_next_key(seed), _next_key(seed), tuple(shape))
    return (standard * scale + mean).cast(dtypes.from_code(dtype))


@op("RandomUniformLike")
def random_uniform_like(
    x: Tensor,
    *,
    dtype: int | None = None,
    high: float = 1.0,
    low: float = 0.0,
    seed: float | None = None,
) -> Tensor:
    return random_uniform(
        shape=x.shape, dtype=_output_dtype(x, dtype).code, high=high, low=low, seed=seed
    )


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
        shape=x.shape, dtype=_output_dtype(x, dtype).code, mean=mean, scale=scale, seed=seed
    )


@op("Bernoulli")
def bernoulli(x: Tensor, *, dtype: int | None = None, seed: float | None = None) -> Tensor:
    draws = random.uniform(_next_key(seed), x.shape)
    return (draws < x.cast(dtypes.FLOAT32)).cast(_output_dtype(x, dtype))


@op("Multinomial")
def multinomial(
    x: Tensor, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None
) -> Tensor:
    return random.categorical(_next_key(seed), x, sample_size).cast(dtypes.from_code(dtype))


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
    kept, wide = random.uniform(_next_key(seed), x.shape) >= share, widened(x)
    return [where(kept, wide / (1 - share).cast(wide.dtype), 0).cast(x.dtype), kept]


@op("Dropout", since=7, outputs=2)
def dropout_7(x: Tensor, *, ratio: float = 0.5) -> list[Tensor]:
    """Passes `x` through. Before opset 10, the mask has the type of the data."""
    return [x, full(x.shape, 1, x.dtype)]
