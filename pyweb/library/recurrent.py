"""Writes the recurrent primitives step by step. Their NumPy forms are in `ir/recurrences`."""

from collections.abc import Callable, Mapping, Sequence

from pyweb.ir import ops as f
from pyweb.ir import primitives as p
from pyweb.ir.tensor import Tensor, apply
from pyweb.library.activations import softplus

_ACTIVATIONS: Mapping[str, Callable[[Tensor, float, float], Tensor]] = {
    "relu": lambda x, alpha, beta: apply("max", x, 0),
    "tanh": lambda x, alpha, beta: apply("tanh", x),
    "sigmoid": lambda x, alpha, beta: apply("sigmoid", x),
    "affine": lambda x, alpha, beta: alpha * x + beta,
    "leakyrelu": lambda x, alpha, beta: f.where(x < 0, alpha * x, x),
    "thresholdedrelu": lambda x, alpha, beta: f.where(x > alpha, x, 0),
    "scaledtanh": lambda x, alpha, beta: alpha * apply("tanh", beta * x),
    "hardsigmoid": lambda x, alpha, beta: f.clip(alpha * x + beta, 0, 1),
    "elu": lambda x, alpha, beta: f.where(x < 0, alpha * apply("expm1", x), x),
    "softsign": lambda x, alpha, beta: x / (1 + abs(x)),
    "softplus": lambda x, alpha, beta: softplus(x),
}


def cell_step(
    op: p.Recurrence,
    direction: int,
    x: Sequence[Tensor],
    product: Callable[[int, Tensor], Tensor],
    state: Sequence[Tensor],
    own: Sequence[Tensor],
) -> list[Tensor]:
    """Returns the state after one step.

    `x` has each gate's input, and `product(gate, h)` multiplies by its recurrent weights. `own` is
    empty, or has the primitive's fifth input for this direction.
    """

    def activate(which: int, y: Tensor, *, clipped: bool = True) -> Tensor:
        name, alpha, beta = op.activations[direction][which]
        y = f.clip(y, -op.clip, op.clip) if op.clip and clipped else y
        return _ACTIVATIONS[name](y, alpha, beta)

    def total(gate: int) -> Tensor:
        return x[gate] + product(gate, h)

    h = state[0]
    if op.cell == "RNN":
        return [activate(0, total(0))]
    if op.cell == "GRU":
        keep, reset = activate(0, total(0)), activate(0, total(1))
        fed_back = reset * (product(2, h) + own[0].entry(0, 0)) if own else product(2, reset * h)
        return [(1 - keep) * activate(1, x[2] + fed_back) + keep * h]

    def gate(index: int, c: Tensor) -> Tensor:
        return activate(0, total(index) + own[0].entry(0, index) * c if own else total(index))

    input_gate = gate(0, state[1])
    forget_gate = 1 - input_gate if op.input_forget else gate(2, state[1])
    c = forget_gate * state[1] + input_gate * activate(1, total(3))
    return [gate(1, c) * activate(2, c, clipped=False), c]


def unrolled_recurrence(
    op: p.Recurrence, x: Tensor, r: Tensor, initial: Tensor, lengths: Tensor, *own: Tensor
) -> Tensor:
    directions = []
    for d, backwards in enumerate(op.backwards):
        weights = r.entry(0, d).cast(x.dtype).move(1, 2)
        state = [initial.entry(1, d).entry(0, part) for part in range(initial.shape[0])]
        outputs = []
        for t in range(x.shape[0])[:: -1 if backwards else 1]:
            gates = [x.entry(0, t).entry(1, d).entry(1, gate) for gate in range(x.shape[3])]

            def product(gate: int, h: Tensor, weights: Tensor = weights) -> Tensor:
                return f.matmul(h, weights.entry(0, gate))

            new = cell_step(op, d, gates, product, state, [z.entry(0, d) for z in own])
            is_active = (lengths > t).unsqueeze(1)
            state = [f.where(is_active, a, b) for a, b in zip(new, state, strict=True)]
            outputs.append(f.where(is_active, new[0], 0))
        directions.append(f.stack([*outputs[:: -1 if backwards else 1], *state], 0))
    return f.stack(directions, 1)


def unrolled_linear_attention(
    op: p.LinearAttention, q: Tensor, k: Tensor, v: Tensor, state: Tensor, *gates: Tensor
) -> Tensor:
    outputs, history = [], []
    for t in range(q.shape[1]):
        key, value = k.entry(1, t).unsqueeze(3), v.entry(1, t).unsqueeze(2)
        if op.decays:
            state = state * gates[0].entry(1, t).unsqueeze(3)
        if op.corrects:
            value = gates[-1].entry(1, t).unsqueeze(3) * (value - f.matmul(key.move(3, 2), state))
        state = state + key * value
        outputs.append(op.scale * f.matmul(q.entry(1, t), state))
        history.append(state)
    parts = [state, f.stack(outputs, 1), *[f.stack(history, 1)] * op.keeps_history]
    return f.concat([x.reshape(x.size // v.shape[3], v.shape[3]) for x in parts], 0)
