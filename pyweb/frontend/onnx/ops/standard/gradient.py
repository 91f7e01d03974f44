"""ONNX's Gradient, and the internal operators with which a model is trained."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from pyweb import autodiff
from pyweb.errors import UnsupportedError
from pyweb.frontend.onnx.graph import INTERNAL
from pyweb.frontend.onnx.ops.context import Body, known, tracer
from pyweb.frontend.onnx.ops.registry import op
from pyweb.frontend.onnx.ops.standard.randomness import dropout
from pyweb.frontend.onnx.ops.standard.training import TRAINING
from pyweb.ir import ops as f
from pyweb.ir.stretching import stretching
from pyweb.ir.tensor import Tensor, TensorLike, apply
from pyweb.ir.values import Value


@contextmanager
def _differentiating() -> Iterator[None]:
    """Traces a block as one function, and names any node in it that has no gradient."""
    current = tracer()
    before, current.is_differentiating = current.is_differentiating, True
    try:
        with stretching(None):  # a gradient has to know which axes to sum
            yield
    except autodiff.NoGradient as error:
        node = current.node_of(error.tensor.origin)
        raise UnsupportedError(f"{node} has no gradient, because {error}") from None
    finally:
        current.is_differentiating = before


@op("Gradient", domain=TRAINING, outputs=None)
def gradient(
    *inputs: Tensor, xs: Sequence[str], y: str, zs: Sequence[str] = (), body: Body
) -> list[Tensor]:
    """Differentiates `body`, which computes `y` from `xs` and `zs`. See `passes.gradients`."""
    variables = list(map(autodiff.variable, inputs[: len(xs)]))
    with _differentiating():
        (result,) = body(*variables, *inputs[len(xs) :])
        assert isinstance(result, Tensor)
        found = autodiff.vjp([result], [f.full(result.shape, 1, result.dtype)], variables)
    pairs = zip(found, variables, strict=True)
    return [f.full(x.shape, 0, x.dtype) if g is None else g for g, x in pairs]


@op("Traced", domain=INTERNAL, outputs=None, keeps_types=True)
def traced(*inputs: Value, function: Callable[..., Sequence[Value]], body: Body) -> Any:
    """Calls a Python function with a model and the inputs.

    It is one node. So where a run must answer a question, all of it is traced again, and no
    gradient has to cross from one plan to the next.
    """
    with _differentiating():
        return function(body, *inputs)


@op("ModalDropout", domain=INTERNAL, outputs=2)
def modal_dropout(training: Tensor, x: Tensor, ratio: TensorLike = 0.5) -> list[Tensor]:
    return dropout(x, ratio, training)


@op("ModalBatchNorm", domain=INTERNAL, outputs=3)
def modal_batch_norm(
    training: Tensor,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    average: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
) -> list[Tensor]:
    """Normalizes, and also returns the new running mean and unbiased variance, as PyTorch does."""
    wide, others = f.widened(x), [0, *range(2, x.rank)]
    scale, bias, *running = (
        f.along(y.cast(wide.dtype), 1, x.rank) for y in (scale, bias, average, variance)
    )
    if known(training).item():
        unit, count = f.normalize(wide, others, epsilon), wide.size // x.shape[1]
        mean = f.mean(wide, others)
        squares = f.reduce("add", (wide - mean) * (wide - mean), others)
        spread = squares / apply("max", f.full((), count - 1, wide.dtype), 1)
        running = [
            momentum * old + (1 - momentum) * new
            for old, new in zip(running, (mean, spread), strict=True)
        ]
    else:
        unit = (wide - running[0]) * (1 / apply("sqrt", running[1] + epsilon))
    return [(unit * scale + bias).cast(x.dtype), *(y.reshape(y.size) for y in running)]
