"""PyTorch's core ATen operators, on lazy tensors.

A function takes an operator's arguments as its graph has them. The result is then cast to the type
that PyTorch gives it.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pyweb import autodiff
from pyweb.errors import UnsupportedError
from pyweb.frontend.trainable import StandardOperators
from pyweb.ir import dims, dtypes
from pyweb.ir import functions as f
from pyweb.ir import primitives as p
from pyweb.ir.dims import Dim, Size, prod
from pyweb.ir.tensor import Tensor, apply, as_tensor, broadcast
from pyweb.library.conv_transpose import conv_transpose

op = StandardOperators()
OPERATORS: dict[str, Callable[..., Any]] = {}


def aten(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        OPERATORS.update(dict.fromkeys(names, function))
        return function

    return register


def _promoted(*operands: Any) -> list[Tensor]:
    """Returns operands in one type, in which floats win."""
    types = [x.dtype for x in operands if isinstance(x, Tensor)]
    types += [dtypes.FLOAT32 for x in operands if isinstance(x, float)]
    dtype = max(types, key=lambda x: (x.is_float, x.is_integer, x.bits), default=dtypes.INT64)
    return [as_tensor(x, dtype).cast(dtype) for x in operands]


def _floats(x: Any) -> Any:
    return x.cast(dtypes.FLOAT32) if isinstance(x, Tensor) and not x.dtype.is_float else x


def _unary(name: str) -> Callable[..., Tensor]:
    return lambda x: getattr(op, name)(x if name in ("Abs", "Neg", "Sign") else _floats(x))


def _binary(name: str) -> Callable[..., Tensor]:
    return lambda a, b: getattr(op, name)(*_promoted(a, b))


_UNARY = "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor IsInf IsNaN Log Neg"
_UNARY += " Reciprocal Relu Round Sigmoid Sign Sin Sinh Sqrt Tan Tanh"
_BINARY = {"mul": "Mul", "pow": "Pow", "maximum": "Max", "minimum": "Min", "eq": "Equal"}
_BINARY |= {"lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"}
OPERATORS |= {name.lower(): _unary(name) for name in _UNARY.split()}
OPERATORS |= {name: _binary(own) for name, own in _BINARY.items()}
OPERATORS |= {
    "add": lambda a, b, alpha=1: _scaled("add", a, b, alpha),
    "sub": lambda a, b, alpha=1: _scaled("sub", a, b, alpha),
    "ne": lambda a, b: ~f.eq(*_promoted(a, b)),
    "remainder": lambda a, b: apply("mod", *_promoted(a, b)),
    "fmod": lambda a, b: apply("fmod", *_promoted(a, b)),
    "bitwise_and": lambda a, b: apply("and", *_promoted(a, b)),
    "bitwise_or": lambda a, b: apply("or", *_promoted(a, b)),
    "bitwise_not": lambda x: ~x,
    "logical_and": lambda a, b: a.cast(dtypes.BOOL) & b.cast(dtypes.BOOL),
    "logical_or": lambda a, b: a.cast(dtypes.BOOL) | b.cast(dtypes.BOOL),
    "logical_not": lambda x: ~x.cast(dtypes.BOOL),
    "rsqrt": lambda x: 1 / apply("sqrt", _floats(x)),
    "log1p": lambda x: apply("log1p", x),
    "expm1": lambda x: apply("expm1", x),
    "gelu": lambda x, approximate="none": op.Gelu(x, approximate=approximate),
    "leaky_relu": lambda x, slope=0.01: f.where(x > 0, x, x * slope),
    "hardtanh": lambda x, low=-1.0, high=1.0: f.clip(x, low, high),
    "elu": lambda x, alpha=1, scale=1, inner=1: (
        scale * f.where(x > 0, x, alpha * apply("expm1", x * inner))
    ),
    "clamp": lambda x, min=None, max=None: op.Clip(x, min, max),
    "where": lambda condition, a, b: f.where(condition, *_promoted(a, b)),
    "copy": lambda x, source, non_blocking=False: source.expand(*x.shape),
    "scalar_tensor": lambda value, **_: _promoted(value)[0],
    "full": lambda shape, value, **_: _promoted(value)[0].expand(*shape),
    "full_like": lambda x, value, **_: _promoted(value)[0].expand(*x.shape),
    "empty": lambda shape, **_: f.full(shape, 0, dtypes.FLOAT32),
    "rand": lambda shape, **_: op.RandomUniformLike(f.full(shape, 0, dtypes.FLOAT32)),
    "randn": lambda shape, **_: op.RandomNormalLike(f.full(shape, 0, dtypes.FLOAT32)),
    "rand_like": lambda x, **_: op.RandomUniformLike(x),
    "randn_like": lambda x, **_: op.RandomNormalLike(x),
    "native_dropout": lambda x, ratio, train: op.Dropout(
        x, ratio, np.array(train is not False), outputs=2
    ),
    "sym_size": lambda x, axis: x.shape[axis],
    "sym_numel": lambda x: x.size,
    "permute": lambda x, order: x.permute(*map(x.axis, order)),
    "unsqueeze": lambda x, axis: x.unsqueeze(axis),
    "flip": lambda x, axes: functools.reduce(Tensor.flip, axes, x),
    "select": lambda x, axis, at: x.entry(axis, at + x.shape[axis] if at < 0 else at),
    "cat": lambda parts, axis=0: f.concat(_promoted(*parts), axis),
    "split_with_sizes": lambda x, sizes, axis=0: (
        op.Split(x, sizes, axis=axis, outputs=len(sizes)) if len(sizes) > 1 else [x]
    ),
    "repeat": lambda x, times: op.Tile(x.reshape(*[1] * (len(times) - x.rank), *x.shape), times),
    "mm": f.matmul,
    "bmm": f.matmul,
    "addmm": lambda c, a, b, beta=1, alpha=1: _scaled(
        "add", c if beta == 1 else beta * c, f.matmul(a, b), alpha
    ),
    "_softmax": lambda x, axis, _: f.softmax(x, [axis]),
    "_log_softmax": lambda x, axis, _: f.softmax(x, [axis], log=True),
    "cumsum": lambda x, axis, **_: op.CumSum(_summable(x), np.array(axis)),
    "argmax": lambda x, axis=None, keep=False: _place("ArgMax", x, axis, keep),
    "argmin": lambda x, axis=None, keep=False: _place("ArgMin", x, axis, keep),
    "topk": lambda x, k, axis=-1, largest=True, _=True: op.TopK(
        x, [k], axis=axis, largest=largest, outputs=2
    ),
    "embedding": lambda table, at, *_: f.gather(table, at),
    "index_select": lambda x, axis, at: f.take(x, at, x.axis(axis)),
    "gather": lambda x, axis, at, **_: op.GatherElements(x, at, axis=axis),
    "scatter": lambda x, axis, at, source: _scatter(x, axis, at, source, "none"),
    "scatter_add": lambda x, axis, at, source: _scatter(x, axis, at, source, "add"),
}


@aten("alias", "clone", "detach", "_to_copy", "lift_fresh_copy", "_assert_tensor_metadata")
def same(x: Tensor, *_: Any, **__: Any) -> Tensor:
    return x


def _scaled(function: str, a: Any, b: Any, alpha: float) -> Tensor:
    a, b = _promoted(a, b)
    return apply(function, a, b if alpha == 1 else b * alpha)


@aten("div")
def div(a: Any, b: Any, rounding_mode: str | None = None) -> Tensor:
    a, b = _promoted(a, b)
    if rounding_mode is None:
        return apply("div", _floats(a), _floats(b))
    rest = apply("mod" if rounding_mode == "floor" else "fmod", a, b)
    return apply("div", a - rest, b)


@aten("arange")
def arange(*bounds: Any, **_: Any) -> Tensor:
    start, end, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    is_whole = not any(isinstance(x, float) for x in bounds)
    count = -((start - end) // step) if is_whole else math.ceil((end - start) / step)
    return (
        f.iota(count, live=True).cast(dtypes.INT64 if is_whole else dtypes.FLOAT32) * step + start
    )


@aten("view", "_unsafe_view", "reshape")
def view(x: Tensor, shape: Sequence[Size]) -> Tensor:
    known = prod(size for size in shape if not dims.same(size, -1))
    return x.reshape(*(x.size // known if dims.same(size, -1) else size for size in shape))


@aten("expand")
def expand(x: Tensor, shape: Sequence[Size], implicit: bool = False) -> Tensor:
    return x.expand(*(1 if dims.same(size, -1) else size for size in shape))


@aten("squeeze")
def squeeze(x: Tensor, axes: Any = None) -> Tensor:
    listed = _axes(x, axes)
    return x.reshape(*(n for axis, n in enumerate(x.shape) if axis not in listed or n != 1))


@aten("slice")
def slice_(x: Tensor, axis: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Tensor:
    size = x.shape[axis]

    def within(at: Size | None, default: Size) -> Size:
        if at is None or (isinstance(at, int) and at > dims.MAX_SIZE):
            return default
        return dims.maximum(at + size, 0) if at < 0 else (size if at >= size else at)

    first, last = within(start, 0), within(end, size)
    return x.narrow(x.axis(axis), first, dims.maximum(dims.ceil_div(last - first, step), 0), step)


@aten("slice_scatter")
def slice_scatter(x: Tensor, part: Tensor, *where: Any) -> Tensor:
    (spread,) = pullback(lambda y: slice_(y, *where), [_floats(x)], _floats(part))
    (marks,) = pullback(
        lambda y: slice_(y, *where), [_floats(x)], f.full(part.shape, 1, _floats(x).dtype)
    )
    return f.where(marks > 0, spread.cast(x.dtype), x)


@aten("select_scatter")
def select_scatter(x: Tensor, part: Tensor, axis: int, at: int) -> Tensor:
    axis = x.axis(axis)
    is_there = f.eq(f.along(f.iota(x.shape[axis], live=True), axis, x.rank), at % x.shape[axis])
    return f.where(is_there, part.unsqueeze(axis), x)


@aten("constant_pad_nd")
def constant_pad(x: Tensor, pads: Sequence[Size], value: float = 0) -> Any:
    pads = [*pads, *[0] * (2 * x.rank - len(pads))]
    return op.Pad(x, [*pads[-2::-2], *pads[::-2]], value)


def _axes(x: Tensor, axes: Any) -> list[int]:
    listed = [axes] if isinstance(axes, int) else axes or range(x.rank)
    return [x.axis(axis) for axis in listed] if x.rank else []


def _summable(x: Tensor) -> Tensor:
    return f.widened(x) if x.dtype.is_float else x.cast(dtypes.INT64)


def _reduction(fold: Callable[[Tensor, list[int]], Tensor]) -> Callable[..., Tensor]:
    def reduced(x: Tensor, dim: Any = None, keepdim: bool = False, **_: Any) -> Tensor:
        axes = _axes(x, dim)
        y = fold(x, axes)
        return y if keepdim else y.reshape(*(n for i, n in enumerate(y.shape) if i not in axes))

    return reduced


OPERATORS |= {
    "sum": _reduction(lambda x, axes: f.reduce("add", _summable(x), axes)),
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
    axes = _axes(x, dim)
    centred, count = x - f.mean(x, axes), prod(x.shape[axis] for axis in axes)
    squares = OPERATORS["sum"](centred * centred, axes, keepdim)
    spread = squares / (as_tensor(count, squares.dtype) - (1 if correction is None else correction))
    return [spread, OPERATORS["mean"](x, axes, keepdim)]


OPERATORS["var"] = lambda *given, **named: var_mean(*given, **named)[0]


def _scatter(x: Tensor, axis: int, at: Tensor, source: Any, reduction: str) -> Any:
    if not isinstance(source, Tensor):
        source = f.full(at.shape, source, x.dtype)
    for own, size in enumerate(at.shape):
        source = source.narrow(own, 0, size)
    return op.ScatterElements(x, at, source, axis=axis, reduction=reduction)


@aten("index", "_unsafe_index")
def index(x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    given = {axis: at for axis, at in enumerate(indices) if at is not None}
    if any(at.dtype is dtypes.BOOL for at in given.values()):
        raise UnsupportedError("indexing by a mask is not supported")
    axes = list(given)
    picked = f.gather(
        x.permute(*axes, *(i for i in range(x.rank) if i not in given)), *given.values()
    )
    if axes != list(range(axes[0], axes[-1] + 1)):
        return picked
    count = len(broadcast(*(at.shape for at in given.values())))
    return picked.permute(
        *range(count, count + axes[0]), *range(count), *range(count + axes[0], picked.rank)
    )


@aten("index_put", "_unsafe_index_put")
def index_put(
    x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False
) -> Any:
    mask = indices[0]
    if len(indices) == 1 and mask is not None and mask.dtype is dtypes.BOOL and values.rank == 0:
        return f.where(
            mask.reshape(*mask.shape, *[1] * (x.rank - mask.rank)),
            x + values if accumulate else values,
            x,
        )
    shape = index(x, indices).shape
    if accumulate and x.dtype.is_float:
        return x + pullback(lambda y: index(y, indices), [x], values.expand(*shape))[0]
    places = index(f.iota(x.size, live=True).reshape(*x.shape), indices).reshape(prod(shape))
    updates = values.expand(*shape).reshape(prod(shape))
    return _scatter(x.reshape(x.size), 0, places, updates, "add" if accumulate else "none").reshape(
        *x.shape
    )


def pullback(
    function: Callable[..., Tensor], inputs: Sequence[Tensor], gradient: Tensor
) -> list[Tensor]:
    """Returns the gradients of a function's inputs."""
    variables = list(map(autodiff.variable, inputs))
    found = autodiff.vjp([function(*variables)], [gradient], variables)
    return [
        f.full(x.shape, 0, x.dtype) if g is None else g for g, x in zip(found, inputs, strict=True)
    ]


def _each(values: Sequence[int] | int, count: int) -> tuple[int, ...]:
    listed = [values] if isinstance(values, int | Dim) else values
    return tuple(map(int, listed)) * (count // len(listed))


@aten("convolution")
def convolution(x: Tensor, w: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    strides, pads, dilations, is_transposed, extra, groups = settings
    strides, pads, dilations, extra = (
        _each(y, x.rank - 2) for y in (strides, pads, dilations, extra)
    )
    window = p.Window(tuple(map(int, w.shape[2:])), strides, dilations, before=pads, after=pads)
    if is_transposed:
        axes = zip(x.shape[2:], strides, window.spans, pads, extra, strict=True)
        sizes = [(n - 1) * stride + span - 2 * pad + more for n, stride, span, pad, more in axes]
        y = conv_transpose(x, w, window, sizes=sizes, groups=int(groups))
    else:
        y = f.conv(x, w, window, int(groups))
    return y if bias is None else y + f.along(bias, 1, y.rank)


@aten("convolution_backward")
def convolution_backward(
    gradient: Tensor, x: Tensor, w: Tensor, _: Any, *settings: Any
) -> list[Tensor | None]:
    found = pullback(lambda a, b: convolution(a, b, None, *settings[:-1]), [x, w], gradient)
    found.append(OPERATORS["sum"](gradient, [0, *range(2, gradient.rank)]))
    return [y if is_wanted else None for y, is_wanted in zip(found, settings[-1], strict=True)]


def _pooling(kernel: Any, strides: Any, pads: Any, ceil_mode: bool) -> dict[str, Any]:
    sizes = {"kernel_shape": _each(kernel, 2), "strides": _each(strides or kernel, 2)}
    return {**sizes, "pads": _each(pads, 2) * 2, "ceil_mode": int(ceil_mode)}


@aten("max_pool2d_with_indices")
def max_pool(
    x: Tensor,
    kernel: Any,
    strides: Any = (),
    pads: Any = 0,
    dilations: Any = 1,
    ceil_mode: bool = False,
) -> list[Tensor]:
    settings = _pooling(kernel, strides, pads, ceil_mode)
    y, places = op.MaxPool(x, dilations=_each(dilations, 2), outputs=2, **settings)
    return [y, (places.cast(dtypes.INT32) % (x.shape[2] * x.shape[3]))]


@aten("max_pool2d_with_indices_backward")
def max_pool_backward(gradient: Tensor, x: Tensor, *settings: Any) -> Tensor:
    return pullback(lambda y: max_pool(y, *settings[:-1])[0], [x], gradient)[0]


@aten("avg_pool2d")
def average_pool(
    x: Tensor,
    kernel: Any,
    strides: Any = (),
    pads: Any = 0,
    ceil_mode: bool = False,
    counts_pads: bool = True,
    divisor: None = None,
) -> Any:
    if divisor:
        raise UnsupportedError("divisor_override is not supported")
    return op.AveragePool(
        x, count_include_pad=int(counts_pads), **_pooling(kernel, strides, pads, ceil_mode)
    )


@aten("_adaptive_avg_pool2d")
def adaptive_average_pool(x: Tensor, sizes: Sequence[Size]) -> Tensor:
    for axis, count in zip((-2, -1), sizes, strict=True):
        size = x.shape[axis]
        places, cells = f.iota(size, live=True).unsqueeze(1), f.iota(count, live=True)
        start, end = cells * size / count, ((cells + 1) * size + count - 1) / count
        shares = ((places >= start) & (places < end)).cast(x.dtype) / (end - start).cast(x.dtype)
        x = f.matmul(x.move(axis, -1), shares).move(-1, axis)
    return x


OPERATORS |= {
    "avg_pool2d_backward": lambda g, x, *rest: pullback(lambda y: average_pool(y, *rest), [x], g)[
        0
    ],
    "_adaptive_avg_pool2d_backward": lambda g, x: pullback(
        lambda y: adaptive_average_pool(y, g.shape[-2:]), [x], g
    )[0],
}
