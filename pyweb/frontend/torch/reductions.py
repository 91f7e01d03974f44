"""ATen's products, and its operators along axes."""

from collections.abc import Callable
from typing import Any

from pyweb.frontend.torch.table import (
    OPERATORS,
    aten,
    listed_axes,
    op,
    scaled,
    summable,
)
from pyweb.ir import dtypes
from pyweb.ir import ops as f
from pyweb.ir.dims import prod
from pyweb.ir.tensor import Tensor, as_tensor
from pyweb.library.scan import cumulative

OPERATORS |= {
    "mm": f.matmul,
    "bmm": f.matmul,
    "addmm": lambda c, a, b, beta=1, alpha=1: scaled(
        "add", c if beta == 1 else beta * c, f.matmul(a, b), alpha
    ),
    "_softmax": lambda x, axis, _: f.softmax(x, [axis]),
    "_log_softmax": lambda x, axis, _: f.softmax(x, [axis], log=True),
    "cumsum": lambda x, axis, **_: cumulative("add", summable(x), x.axis(axis)),
    "cumprod": lambda x, axis, **_: cumulative("mul", summable(x), x.axis(axis)),
    "sort": lambda x, dim=-1, descending=False, stable=None: op.TopK(
        x, [x.shape[dim]], axis=dim, largest=descending, outputs=2
    ),
    "argmax": lambda x, axis=None, keep=False: _place("ArgMax", x, axis, keep),
    "argmin": lambda x, axis=None, keep=False: _place("ArgMin", x, axis, keep),
    "topk": lambda x, k, axis=-1, largest=True, _=True: op.TopK(
        x, [k], axis=axis, largest=largest, outputs=2
    ),
}


def _reduction(fold: Callable[[Tensor, list[int]], Tensor]) -> Callable[..., Tensor]:
    def reduced(x: Tensor, dim: Any = None, keepdim: bool = False, **_: Any) -> Tensor:
        axes = listed_axes(x, dim)
        y = fold(x, axes)
        return y if keepdim else y.reshape(*(n for i, n in enumerate(y.shape) if i not in axes))

    return reduced


OPERATORS |= {
    "sum": _reduction(lambda x, axes: f.reduce("add", summable(x), axes)),
    "mean": _reduction(f.mean),
    "prod": _reduction(lambda x, axes: f.reduce("mul", x, axes)),
    "amax": _reduction(lambda x, axes: f.reduce("max", x, axes)),
    "amin": _reduction(lambda x, axes: f.reduce("min", x, axes)),
    "any": _reduction(lambda x, axes: f.reduce("max", x.cast(dtypes.BOOL), axes)),
}


def _place(name: str, x: Tensor, axis: int | None, keep: bool) -> Any:
    rows = x.reshape(x.size) if axis is None else x
    return getattr(op, name)(rows, axis=axis or 0, keepdims=int(keep))


def _extreme(name: str) -> Callable[..., Any]:
    def found(x: Tensor, axis: int | None = None, keep: bool = False) -> Any:
        values = OPERATORS[f"a{name}"](x, axis, keep)
        return values if axis is None else [values, _place(f"Arg{name.title()}", x, axis, keep)]

    return found


OPERATORS |= {name: _extreme(name) for name in ("max", "min")}


@aten("var_mean")
def var_mean(
    x: Tensor, dim: Any = None, *, correction: float | None = None, keepdim: bool = False
) -> list[Tensor]:
    axes = listed_axes(x, dim)
    centred, count = x - f.mean(x, axes), prod(x.shape[axis] for axis in axes)
    squares = OPERATORS["sum"](centred * centred, axes, keepdim)
    spread = squares / (as_tensor(count, squares.dtype) - (1 if correction is None else correction))
    return [spread, OPERATORS["mean"](x, axes, keepdim)]


OPERATORS["var"] = lambda *given, **named: var_mean(*given, **named)[0]
