"""Recurrences. What does not depend on the state is computed for all steps before the loop."""

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

from pyweb.frontend.graph import INTERNAL
from pyweb.frontend.ops.context import known_size, recur
from pyweb.frontend.ops.registry import one_of, op
from pyweb.frontend.ops.standard import activations as standard
from pyweb.ir import dtypes
from pyweb.ir.functions import (
    along,
    clip,
    full,
    iota,
    matmul,
    reduce,
    repeated,
    stack,
    take_along,
    where,
    widened,
)
from pyweb.ir.tensor import OperandError, Tensor, apply

Activation = tuple[str, dict[str, float]]  # a function's name, and its alpha and beta


def _affine(x: Tensor, alpha: float = 1.0, beta: float = 0.0) -> Tensor:
    return alpha * x + beta


def _scaled_tanh(x: Tensor, alpha: float = 1.0, beta: float = 1.0) -> Tensor:
    return alpha * apply("tanh", beta * x)


_ACTIVATIONS: dict[str, Callable[..., Tensor]] = {
    "relu": standard.relu,
    "tanh": lambda x: apply("tanh", x),
    "sigmoid": lambda x: apply("sigmoid", x),
    "affine": _affine,
    "leakyrelu": standard.leaky_relu,
    "thresholdedrelu": standard.thresholded_relu,
    "scaledtanh": _scaled_tanh,
    "hardsigmoid": standard.hard_sigmoid,
    "elu": standard.elu,
    "softsign": standard.softsign,
    "softplus": standard.softplus,
}
_DEFAULTS = {"RNN": ["tanh"], "GRU": ["sigmoid", "tanh"], "LSTM": ["sigmoid", "tanh", "tanh"]}


def _parse_activations(names: Sequence[str], **lists: Sequence[float]) -> list[Activation]:
    """Pairs each function's name with its parameters.

    `lists` has all alphas and all betas. A function takes the next of each only if it has such a
    parameter.
    """
    left = {parameter: list(values) for parameter, values in lists.items()}
    chosen = []
    for name in map(str.lower, names):
        one_of("activations", name, *_ACTIVATIONS)
        taken = inspect.signature(_ACTIVATIONS[name]).parameters
        chosen.append(
            (name, {k: values.pop(0) for k, values in left.items() if k in taken and values})
        )
    return chosen


@op("Cell", domain=INTERNAL, outputs=None)
def cell(
    turn: Tensor,
    state: Tensor,
    inputs: Tensor,
    r: Tensor,
    bias: Tensor,
    peepholes: Tensor | None = None,
    lengths: Tensor | None = None,
    *,
    kind: str,
    functions: Sequence[Activation],
    variant: bool,
    limit: float | None = None,
) -> list[Tensor]:
    """Computes one step of an RNN, GRU or LSTM, and returns the new state and the output.

    `state` stacks the hidden state and, for an LSTM, the cell state. `inputs` has every step's
    input, already projected. The gates lie side by side: z, r, h in a GRU, and i, o, f, c in an
    LSTM. `variant` is a GRU's `linear_before_reset` or an LSTM's `input_forget`.
    """
    h, size = state.entry(0, 0), state.shape[2]

    def gate(x: Tensor, place: int) -> Tensor:
        return x.narrow(x.rank - 1, place * size, size)

    def activate(which: int, x: Tensor, *, clipped: bool = True) -> Tensor:
        name, parameters = functions[which]
        return _ACTIVATIONS[name](clip(x, -limit, limit) if limit and clipped else x, **parameters)

    x = inputs.entry(0, known_size(turn))
    recurrent = matmul(h, r) + bias
    if kind == "RNN":
        new = [activate(0, x + recurrent)]
    elif kind == "GRU":
        keep, reset = (activate(0, gate(x, i) + gate(recurrent, i)) for i in range(2))
        if variant:
            fed_back = reset * gate(recurrent, 2)
        else:
            fed_back = matmul(reset * h, gate(r, 2)) + gate(bias, 2)
        new = [(1 - keep) * activate(1, gate(x, 2) + fed_back) + keep * h]
    else:

        def lstm_gate(place: int, c: Tensor) -> Tensor:
            total = gate(x, place) + gate(recurrent, place)
            return activate(0, total if peepholes is None else total + gate(peepholes, place) * c)

        c = state.entry(0, 1)
        input_gate = lstm_gate(0, c)
        forget_gate = 1 - input_gate if variant else lstm_gate(2, c)
        c = forget_gate * c + input_gate * activate(1, gate(x, 3) + gate(recurrent, 3))
        new = [lstm_gate(1, c) * activate(2, c, clipped=False), c]
    if lengths is None:
        return [stack(new, 0), new[0]]
    active = (turn.cast(lengths.dtype) < lengths).unsqueeze(1)
    return [where(active, stack(new, 0), state), where(active, new[0], 0)]


def _reverse_sequences(x: Tensor, lengths: Tensor, *, time_axis: int, batch_axis: int) -> Tensor:
    """Reverses the first `lengths` steps of each sequence, and leaves its padding in place."""
    steps = along(iota(x.shape[time_axis], live=True), time_axis, x.rank)
    ends = along(lengths.cast(dtypes.INT32), batch_axis, x.rank)
    return take_along(x, where(steps < ends, ends - 1 - steps, steps).expand(*x.shape), time_axis)


@op("ReverseSequence")
def reverse_sequence(
    x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0
) -> Tensor:
    return _reverse_sequences(
        x, lengths.reshape(x.shape[batch_axis]), time_axis=time_axis, batch_axis=batch_axis
    )


def _recurrent_layer(
    kind: str,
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
    """Implements RNN, GRU and LSTM, as one loop over `cell` for each direction."""
    one_of("direction", direction, "forward", "reverse", "bidirectional")
    directions = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
    names = activations or _DEFAULTS[kind] * len(directions)
    functions = _parse_activations(names, alpha=activation_alpha, beta=activation_beta)
    per_direction, gates, size = len(_DEFAULTS[kind]), w.shape[1], r.shape[2]
    if w.shape[0] != len(directions) or hidden_size not in (None, size):
        raise OperandError(f"the weights {w} and {r} do not suit its direction and hidden size")
    steps = widened(x).move(0, layout)
    dtype, (count, batch, _) = steps.dtype, steps.shape
    given_states = [initial_h, initial_c] if kind == "LSTM" else [initial_h]
    initial = [
        full((len(directions), batch, size), 0, dtype)
        if given is None
        else given.cast(dtype).move(0, layout)
        for given in given_states
    ]
    biases = full((len(directions), 2 * gates), 0, dtype) if b is None else b.cast(dtype)

    def in_step_order(y: Tensor, *, backwards: bool) -> Tensor:
        if not backwards or y.is_empty:
            return y
        if lengths is None:
            return y.flip(0)
        return _reverse_sequences(y, lengths, time_axis=0, batch_axis=1)

    sequences, finals = [], []
    for d, backwards in enumerate(directions):
        wt, rt = (y.cast(dtype).entry(0, d).permute(1, 0) for y in (w, r))
        bias = biases.entry(0, d)
        inputs = matmul(in_step_order(steps, backwards=backwards), wt) + bias.narrow(0, 0, gates)
        own_peepholes = None if peepholes is None else peepholes.cast(dtype).entry(0, d)
        state, hidden = recur(
            "Cell",
            count,
            states=[stack([y.entry(0, d) for y in initial], 0)],
            captured=[inputs, rt, bias.narrow(0, gates, gates), own_peepholes, lengths],
            entries=1,
            kind=kind,
            functions=functions[d * per_direction : (d + 1) * per_direction],
            limit=clip,
            variant=bool(input_forget or linear_before_reset),
        )
        hidden = _stacked_or_zeros(hidden, (count, batch, size), dtype)
        sequences.append(in_step_order(hidden, backwards=backwards))
        finals.append(state if lengths is None else where((lengths > 0).unsqueeze(1), state, 0))
    y, last = stack(sequences, 1), stack(finals, 1 + layout)
    outputs = [y.move(2, 0) if layout else y, *(last.entry(0, i) for i in range(len(initial)))]
    return [output.cast(x.dtype) for output in outputs]


def _stacked_or_zeros(entries: Any, shape: tuple[Any, ...], dtype: dtypes.DType) -> Tensor:
    """Returns a loop's stacked entries in `shape`. A loop that took no turn has none to give."""
    return entries.reshape(*shape) if isinstance(entries, Tensor) else full(shape, 0, dtype)


op("RNN", since=7, outputs=2)(functools.partial(_recurrent_layer, "RNN"))
op("GRU", since=7, outputs=2)(functools.partial(_recurrent_layer, "GRU"))
op("LSTM", since=7, outputs=3)(functools.partial(_recurrent_layer, "LSTM"))


@op("Delta", domain=INTERNAL, outputs=None)
def delta(
    turn: Tensor,
    state: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    decay: Tensor | None = None,
    beta: Tensor | None = None,
    *,
    outputs: int,
) -> list[Tensor]:
    """Computes one token of linear attention, for a state [B, H, dk, dv].

    Returns the new state, the token's output and, if asked for, the state again for the history.
    """
    step = known_size(turn)
    key, value = k.entry(1, step).unsqueeze(-1), v.entry(1, step).unsqueeze(-2)
    if decay is not None:
        state = state * apply("exp", decay.entry(1, step).unsqueeze(-1))
    if beta is not None:
        value = beta.entry(1, step).unsqueeze(-1) * (value - reduce("add", state * key, [2]))
    state = state + key * value
    return [state, matmul(q.entry(1, step), state), state][:outputs]


@op("LinearAttention", outputs=3)
def linear_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    past: Tensor | None = None,
    decay: Tensor | None = None,
    beta: Tensor | None = None,
    *,
    q_num_heads: int,
    kv_num_heads: int,
    v_num_heads: int = 0,
    update_rule: str = "gated_delta",
    scale: float = 0.0,
    chunk_size: int = 64,
    outputs: int,
) -> list[Tensor]:
    one_of("update_rule", update_rule, "linear", "gated", "delta", "gated_delta")
    if ("gated" in update_rule, "delta" in update_rule) != (decay is not None, beta is not None):
        raise OperandError(f"its decay and beta inputs do not suit the rule {update_rule!r}")
    (batch, count, _), heads = query.shape, v_num_heads or kv_num_heads
    dk, dv = query.shape[2] // q_num_heads, value.shape[2] // heads

    def split(x: Tensor, parts: int) -> Tensor:
        return widened(x).reshape(batch, count, parts, x.shape[2] // parts)

    copies, queries_per_head = heads // kv_num_heads, q_num_heads // kv_num_heads
    q = repeated(split(query, q_num_heads), 2, copies).reshape(
        batch, count, heads, queries_per_head, dk
    )
    captured = [
        q * (scale or 1 / math.sqrt(int(dk))),
        repeated(split(key, kv_num_heads), 2, copies),
        split(value, heads),
        None if decay is None else split(decay, heads),
        None if beta is None else widened(beta).unsqueeze(-1),
    ]
    shape, dtype = (batch, heads, dk, dv), (query if past is None else past).dtype
    initial = full(shape, 0, q.dtype) if past is None else widened(past)
    entries = 2 if outputs > 2 else 1
    state, y, *history = recur("Delta", count, states=[initial], captured=captured, entries=entries)
    y = _stacked_or_zeros(y, (count, batch, heads * queries_per_head * dv), q.dtype)
    return [
        y.move(0, 1).cast(query.dtype),
        state.cast(dtype),
        *(_stacked_or_zeros(x, (count, *shape), q.dtype).move(0, 1).cast(dtype) for x in history),
    ]
