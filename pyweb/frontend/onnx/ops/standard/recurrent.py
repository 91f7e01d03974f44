"""RNN, GRU and LSTM. One product projects all steps, and one primitive takes them in order."""

import functools
from collections.abc import Sequence

from pyweb.frontend.onnx.ops.registry import one_of, op
from pyweb.ir import dtypes
from pyweb.ir import primitives as p
from pyweb.ir.dims import Shape, Size
from pyweb.ir.ops import (
    along,
    concat,
    full,
    gather,
    iota,
    matmul,
    stack,
    take_along,
    where,
    widened,
)
from pyweb.ir.recurrences import Activation
from pyweb.ir.tensor import OperandError, Tensor, make

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_BACKWARDS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}
_DEFAULTS = {"RNN": ["tanh"], "GRU": ["sigmoid", "tanh"], "LSTM": ["sigmoid", "tanh", "tanh"]}

# The parameters that each activation takes, with their defaults.
_PARAMETERS: dict[str, dict[str, float]] = {
    "relu": {},
    "tanh": {},
    "sigmoid": {},
    "affine": {"alpha": 1.0, "beta": 0.0},
    "leakyrelu": {"alpha": 0.01},
    "thresholdedrelu": {"alpha": 1.0},
    "scaledtanh": {"alpha": 1.0, "beta": 1.0},
    "hardsigmoid": {"alpha": 0.2, "beta": 0.5},
    "elu": {"alpha": 1.0},
    "softsign": {},
    "softplus": {},
}


@op("ReverseSequence")
def reverse_sequence(
    x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0
) -> Tensor:
    steps = along(iota(x.shape[time_axis], live=True), time_axis, x.rank)
    ends = along(lengths.reshape(x.shape[batch_axis]).cast(dtypes.INT32), batch_axis, x.rank)
    return take_along(x, where(steps < ends, ends - 1 - steps, steps).expand(*x.shape), time_axis)


def _recurrent_layer(
    cell: str,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> list[Tensor]:
    """Implements RNN, GRU and LSTM. Narrow floats are computed in float32, and rounded once."""
    one_of("direction", direction, *_BACKWARDS)
    one_of("layout", layout, 0, 1)
    if x.rank != 3 or not x.dtype.is_float:
        raise OperandError(f"its input {x} is not a floating-point tensor of 3 axes")
    if clip is not None and clip < 0:
        raise OperandError(f"clip={clip} is negative")
    steps = widened(x).move(0, layout)
    dtype, (count, batch, width) = steps.dtype, steps.shape
    directions, gates = len(_BACKWARDS[direction]), _GATES[cell]
    size = int(r.shape[-1]) if hidden_size is None else hidden_size

    def checked(name: str, y: Tensor | None, shape: Shape) -> Tensor:
        """Returns an input in the type that is computed in, or zeros if it is omitted."""
        if y is None:
            return full(shape, 0, dtype)
        _check_shape(name, y, shape)
        return y.cast(dtype)

    _check_shape("R", r, (directions, gates * size, size))
    w = checked("W", w, (directions, gates * size, width))
    b = checked("B", b, (directions, 2 * gates * size)).reshape(directions, 2, gates, size)
    input_bias, recurrent_bias = b.entry(1, 0), b.entry(1, 1)
    own = []
    if cell == "GRU" and linear_before_reset:  # the last gate's bias is reset with its product
        own = [recurrent_bias.narrow(1, 2, 1)]
        recurrent_bias = concat([recurrent_bias.narrow(1, 0, 2), full(own[0].shape, 0, dtype)], 1)
    elif cell == "LSTM" and peepholes is not None:
        own = [checked("P", peepholes, (directions, 3 * size)).reshape(directions, 3, size)]

    states = {"initial_h": initial_h, **({"initial_c": initial_c} if cell == "LSTM" else {})}
    state_shape = (batch, directions, size) if layout else (directions, batch, size)
    initial = stack([checked(*each, state_shape).move(0, layout) for each in states.items()], 0)
    if lengths is None:
        lengths = full((batch,), count, dtypes.INT32)
    else:
        _check_shape("sequence_lens", lengths, (batch,))
        # As in onnxruntime, a sequence of no steps leaves zeros, not its initial state.
        initial = where((lengths > 0).unsqueeze(1), initial, 0)
        lengths = _within(lengths, count)

    names = activations or _DEFAULTS[cell] * directions
    functions = _with_parameters(names, alphas=activation_alpha, betas=activation_beta)
    primitive = p.Recurrence(
        cell=cell,
        backwards=_BACKWARDS[direction],
        activations=_by_direction(functions, cell, directions),
        clip=clip or 0.0,
        input_forget=cell == "LSTM" and bool(input_forget),
    )
    if count == 0 or initial.is_empty:
        y, last = full((count, directions, batch, size), 0, dtype), initial
    else:
        projected = matmul(steps, w.reshape(directions * gates * size, width).permute(1, 0))
        projected += (input_bias + recurrent_bias).reshape(directions * gates * size)
        inputs = [
            projected.reshape(count, batch, directions, gates, size),
            r.reshape(directions, gates, size, size),
            initial,
            lengths,
            *own,
        ]
        rows = make(primitive, inputs, (count + len(states), directions, batch, size), dtype)
        y, last = rows.narrow(0, 0, count), rows.narrow(0, count, len(states))
    finals = [last.entry(0, part).move(0, layout) for part in range(len(states))]
    return [output.cast(x.dtype) for output in (y.move(2, 0) if layout else y, *finals)]


op("RNN", since=7, outputs=2)(functools.partial(_recurrent_layer, "RNN"))
op("GRU", since=7, outputs=2)(functools.partial(_recurrent_layer, "GRU"))
op("LSTM", since=7, outputs=3)(functools.partial(_recurrent_layer, "LSTM"))


def _check_shape(name: str, x: Tensor, shape: Shape) -> None:
    if x.shape != shape:
        raise OperandError(f"its input {name} is {x}, but must have the shape {list(shape)}")


def _within(lengths: Tensor, count: Size) -> Tensor:
    """Returns the lengths as int32. One that is negative or exceeds `count` fails as an index."""
    return gather(iota(count + 1, live=True), where(lengths < 0, count + 1, lengths))


def _with_parameters(
    names: Sequence[str], *, alphas: Sequence[float], betas: Sequence[float]
) -> list[Activation]:
    """Pairs each function with its parameters. It takes the next alpha or beta if it has one."""
    left = {"alpha": iter(alphas), "beta": iter(betas)}
    functions = []
    for name in map(str.lower, names):
        one_of("activations", name, *_PARAMETERS)
        values = {key: next(left[key], default) for key, default in _PARAMETERS[name].items()}
        functions.append((name, values.get("alpha", 0.0), values.get("beta", 0.0)))
    return functions


def _by_direction(
    functions: Sequence[Activation], cell: str, directions: int
) -> tuple[tuple[Activation, ...], ...]:
    """Assigns the functions to directions.

    RNN's default always lists two, so extra ones are fine.
    """
    each = len(_DEFAULTS[cell])
    if len(functions) < each * directions:
        raise OperandError(f"it needs {each * directions} activations, but has {len(functions)}")
    return tuple(tuple(functions[d * each : (d + 1) * each]) for d in range(directions))
