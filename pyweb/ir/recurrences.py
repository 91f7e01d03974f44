"""NumPy's implementation of the primitives `Recurrence` and `LinearAttention`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from pyweb.ir.dtypes import Array
from pyweb.ir.scalars import FUNCTIONS

if TYPE_CHECKING:
    from pyweb.ir.primitives import LinearAttention, Recurrence

Activation = tuple[str, float, float]  # a function's name, its alpha and its beta

# Shaders define each one again, in `shaders/wgsl/parts/recurrence.wgsl`.
_ACTIVATIONS: Mapping[str, Callable[[Array, float, float], Array]] = {
    "relu": lambda x, alpha, beta: np.maximum(x, 0),
    "tanh": lambda x, alpha, beta: np.tanh(x),
    "sigmoid": lambda x, alpha, beta: FUNCTIONS["sigmoid"](x),
    "affine": lambda x, alpha, beta: alpha * x + beta,
    "leakyrelu": lambda x, alpha, beta: np.where(x < 0, alpha * x, x),
    "thresholdedrelu": lambda x, alpha, beta: np.where(x > alpha, x, 0),
    "scaledtanh": lambda x, alpha, beta: alpha * np.tanh(beta * x),
    "hardsigmoid": lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1),
    "elu": lambda x, alpha, beta: np.where(x < 0, alpha * np.expm1(x), x),
    "softsign": lambda x, alpha, beta: x / (1 + abs(x)),
    "softplus": lambda x, alpha, beta: np.logaddexp(0, x),
}


def recurrence(
    op: Recurrence, x: Array, r: Array, initial: Array, lengths: Array, own: Array | None = None
) -> Array:
    """Returns each step's hidden state, followed by the last state."""
    steps = len(x)
    result = np.zeros((steps + len(initial), *initial.shape[1:]), x.dtype)
    for d, backwards in enumerate(op.backwards):
        state, weights = initial[:, d], r[d].astype(x.dtype).swapaxes(1, 2)
        for t in reversed(range(steps)) if backwards else range(steps):
            gates = x[t, :, d].swapaxes(0, 1)
            new = _cell(op, d, state, x=gates, r=weights, own=None if own is None else own[d])
            is_active = (t < lengths)[:, None]
            state = np.where(is_active, new, state)
            result[t, d] = np.where(is_active, new[0], 0)
        result[steps:, d] = state
    return result


def _cell(
    op: Recurrence, direction: int, state: Array, *, x: Array, r: Array, own: Array | None
) -> list[Array]:
    """Returns the state after one step of one direction. `x` and `r` have the gates first."""

    def activate(which: int, y: Array, *, clipped: bool = True) -> Array:
        name, alpha, beta = op.activations[direction][which]
        y = np.clip(y, -op.clip, op.clip) if op.clip and clipped else y
        return _ACTIVATIONS[name](y, alpha, beta)

    h = state[0]
    if op.cell == "RNN":
        return [activate(0, x[0] + h @ r[0])]
    if op.cell == "GRU":
        keep, reset = activate(0, x[:2] + h @ r[:2])
        fed_back = (reset * h) @ r[2] if own is None else reset * (h @ r[2] + own[0])
        return [(1 - keep) * activate(1, x[2] + fed_back) + keep * h]
    totals, c = x + h @ r, state[1]

    def gate(index: int, c: Array) -> Array:
        return activate(0, totals[index] if own is None else totals[index] + own[index] * c)

    input_gate = gate(0, c)
    forget_gate = 1 - input_gate if op.input_forget else gate(2, c)
    c = forget_gate * c + input_gate * activate(1, totals[3])
    return [gate(1, c) * activate(2, c, clipped=False), c]


def linear_attention(
    op: LinearAttention, q: Array, k: Array, v: Array, state: Array, *gates: Array
) -> Array:
    """Returns the rows of the last state, of the outputs and, if asked for, of every state."""
    outputs, history = [], []
    for t in range(q.shape[1]):
        key, value = k[:, t, :, :, None], v[:, t, :, None, :]
        if op.decays:
            state = state * gates[0][:, t, :, :, None]
        if op.corrects:
            value = gates[-1][:, t, :, :, None] * (value - key.swapaxes(2, 3) @ state)
        state = state + key * value
        outputs.append(op.scale * (q[:, t] @ state))
        if op.keeps_history:
            history.append(state)
    parts = [state, *(np.stack(each, 1) for each in (outputs, history) if each)]
    return np.concatenate([part.reshape(-1, v.shape[3]) for part in parts])
