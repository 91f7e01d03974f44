"""Gradients of scalar functions, reductions, norms and softmax.

At a kink they follow PyTorch: Relu and Abs have the slope 0 at zero, and equal operands of Max
share the gradient.
"""

import functools
import math
from collections.abc import Callable, Mapping, Sequence

from pyweb.autodiff.reverse import NoGradient, rule, summed_to, vjp_through
from pyweb.ir import ops as f
from pyweb.ir import primitives as p
from pyweb.ir.tensor import Tensor, apply
from pyweb.library.scan import scan, spelled_out

Gradients = Sequence[Tensor | None]


def _times(gradient: Tensor, slope: Tensor) -> Tensor:
    """Multiplies, taking zero × infinity as zero: the arm that a Where drops may have any slope."""
    return f.where(f.eq(gradient, 0), 0, gradient * slope)


def _bell(x: Tensor, variance: float) -> Tensor:
    return apply("exp", x * x * (-0.5 / variance)) * (1 / math.sqrt(2 * math.pi * variance))


def _extreme(g: Tensor, a: Tensor, b: Tensor, *, a_wins: Tensor, b_wins: Tensor) -> Gradients:
    tie = 0 if a.is_constant or b.is_constant else g * 0.5
    return [
        f.where(wins, g, tie if isinstance(tie, int) else f.where(f.eq(a, b), tie, 0))
        for wins in (a_wins, b_wins)
    ]


def _max(g: Tensor, y: Tensor, a: Tensor, b: Tensor) -> Gradients:
    if b.is_constant:  # testing the result means that Relu's input need not be stored
        return [f.where(y > b, g, 0)]
    return _extreme(g, a, b, a_wins=a > b, b_wins=b > a)


def _pow(g: Tensor, y: Tensor, a: Tensor, b: Tensor) -> Gradients:
    if isinstance(b.op, p.Constant) and (b.dtype.decode(b.op.array) == 2).all():
        return [2 * g * a]
    by_base = f.where(f.eq(b, 0), 0, b * apply("pow", a, b - 1))
    return [_times(g, by_base), _times(g, f.where(f.eq(a, 0), 0, y * apply("log", a)))]


def _div(g: Tensor, y: Tensor, a: Tensor, b: Tensor) -> Gradients:
    return [g / b] if b.is_constant else [_times(g, 1 / b), _times(g, -y / b)]


def _remainder(g: Tensor, y: Tensor, a: Tensor, b: Tensor) -> Gradients:
    return [g, g * apply("round", (y - a) / b)]


# Each takes the gradient, the result and the operands.
_SLOPES: Mapping[str, Callable[..., Gradients]] = {
    "add": lambda g, y, a, b: [g, g],
    "sub": lambda g, y, a, b: [g, -g],
    "mul": lambda g, y, a, b: [g * b, g * a],
    "div": _div,
    "mod": _remainder,
    "fmod": _remainder,
    "pow": _pow,
    "max": _max,
    "min": lambda g, y, a, b: _extreme(g, a, b, a_wins=a < b, b_wins=b < a),
    "where": lambda g, y, c, a, b: [None, f.where(c, g, 0), f.where(c, 0, g)],
    "neg": lambda g, y, x: [-g],
    "abs": lambda g, y, x: [f.where(x > 0, g, f.where(x < 0, -g, 0))],
    "exp": lambda g, y, x: [_times(g, y)],
    "expm1": lambda g, y, x: [_times(g, y + 1)],
    "log": lambda g, y, x: [_times(g, 1 / x)],
    "log1p": lambda g, y, x: [_times(g, 1 / (1 + x))],
    "sqrt": lambda g, y, x: [_times(g, 0.5 / y)],
    "sin": lambda g, y, x: [g * apply("cos", x)],
    "cos": lambda g, y, x: [-g * apply("sin", x)],
    "atan": lambda g, y, x: [g / (1 + x * x)],
    "tanh": lambda g, y, x: [g * (1 - y * y)],
    "sigmoid": lambda g, y, x: [g * y * (1 - y)],
    "erf": lambda g, y, x: [g * 2 * _bell(x, 0.5)],
    "gelu": lambda g, y, x: [g * (0.5 + 0.5 * apply("erf", x * 0.5**0.5) + x * _bell(x, 1))],
    "cast": lambda g, y, x: [g.cast(x.dtype)],
    "floor": lambda g, y, x: [],
    "ceil": lambda g, y, x: [],
    "round": lambda g, y, x: [],
}


@rule(p.Elementwise)
def elementwise(y: Tensor, op: p.Elementwise, gradient: Tensor) -> Gradients:
    if op.function not in _SLOPES:
        raise NoGradient(y, f"it computes a {op.function}")
    found = _SLOPES[op.function](gradient, y, *y.inputs)
    return [
        None if g is None or x.is_constant else summed_to(g.expand(*y.shape), x.shape)
        for x, g in zip(y.inputs, found, strict=False)
    ]


@rule(p.Reduce)
def reduce(y: Tensor, op: p.Reduce, gradient: Tensor) -> Gradients:
    (x,) = y.inputs
    if op.function == "add":
        return [gradient.expand(*x.shape)]
    is_marked = f.eq(x, 0 if op.function == "mul" else y)
    marks = f.reduce("add", is_marked.cast(x.dtype), op.axes)
    if op.function != "mul":
        return [f.where(is_marked, gradient / marks, 0)]
    # The product of the others is taken without the zeros, which cannot be divided out.
    rest = f.reduce("mul", f.where(is_marked, 1, x), op.axes)
    return [gradient * f.where(is_marked, f.where(f.eq(marks, 1), rest, 0), y / x)]


@rule(p.Scan)
def scan_(y: Tensor, op: p.Scan, gradient: Tensor) -> Gradients:
    if op.function != "add":
        return vjp_through(functools.partial(spelled_out, op), y.inputs, gradient)
    keys = y.inputs[1].flip(0) if len(y.inputs) > 1 else None
    return [scan("add", gradient.flip(op.axis), op.axis, keys=keys).flip(op.axis)]


@rule(p.Normalize)
def normalize(y: Tensor, op: p.Normalize, gradient: Tensor) -> Gradients:
    x, unit, g = map(f.widened, (y.inputs[0], y, gradient))
    change = g - unit * f.mean(g * unit, op.axes)
    if op.centre:
        x, change = x - f.mean(x, op.axes), change - f.mean(g, op.axes)
    return [(change * (1 / apply("sqrt", f.mean(x * x, op.axes) + op.epsilon))).cast(y.dtype)]


@rule(p.Softmax)
def softmax(y: Tensor, op: p.Softmax, gradient: Tensor) -> Gradients:
    if op.log:
        return [gradient - apply("exp", y) * f.reduce("add", gradient, op.axes)]
    return [y * (gradient - f.reduce("add", gradient * y, op.axes))]
