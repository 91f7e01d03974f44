"""Splits a recurrence into two over half as many steps, with the state passed between them."""

import dataclasses

from pyweb.ir import ops as f
from pyweb.ir import primitives as p
from pyweb.ir.dims import prod
from pyweb.ir.tensor import Tensor, make


def in_halves(x: Tensor) -> Tensor | None:
    """Returns a recurrence with fewer steps in each primitive, or None if it has only one."""
    match x.op:
        case p.Recurrence() if len(x.op.backwards) > 1:
            return f.concat([_direction(x, x.op, d) for d in range(len(x.op.backwards))], 1)
        case p.Recurrence() if x.inputs[0].shape[0] > 1:
            return _recurrence(x, x.op)
        case p.LinearAttention() if x.inputs[0].shape[1] > 1:
            return _linear_attention(x, x.op)
    return None


def _halves(count: int) -> list[tuple[int, int]]:
    """Returns the start and the length of each half."""
    return [(0, count // 2), (count // 2, count - count // 2)]


def _direction(x: Tensor, op: p.Recurrence, d: int) -> Tensor:
    steps, weights, initial, lengths, *own = x.inputs
    alone = dataclasses.replace(op, backwards=(op.backwards[d],), activations=(op.activations[d],))
    inputs = [steps.narrow(2, d, 1), weights.narrow(0, d, 1), initial.narrow(1, d, 1), lengths]
    inputs += [y.narrow(0, d, 1) for y in own]
    return make(alone, inputs, (x.shape[0], 1, *x.shape[2:]), x.dtype)


def _recurrence(x: Tensor, op: p.Recurrence) -> Tensor:
    steps, weights, state, lengths, *own = x.inputs
    order = -1 if op.backwards[0] else 1
    parts, outputs = state.shape[0], []
    for start, count in _halves(int(steps.shape[0]))[::order]:
        inputs = [steps.narrow(0, start, count), weights, state, f.clip(lengths - start, 0, count)]
        rows = make(op, [*inputs, *own], (count + parts, *x.shape[1:]), x.dtype)
        outputs.append(rows.narrow(0, 0, count))
        state = rows.narrow(0, count, parts)
    return f.concat([*outputs[::order], state], 0)


def _linear_attention(x: Tensor, op: p.LinearAttention) -> Tensor:
    q, k, v, state, *gates = x.inputs
    batch, total, heads, queries, depth = q.shape
    width, state_rows = x.shape[1], prod(state.shape[:-1])
    rows_a_head = [queries, depth] if op.keeps_history else [queries]
    results: list[list[Tensor]] = [[] for _ in rows_a_head]
    for start, count in _halves(int(total)):
        tokens = [y.narrow(1, start, count) for y in (q, k, v, *gates)]
        shape = (state_rows + batch * count * heads * sum(rows_a_head), width)
        rows = make(op, [*tokens[:3], state, *tokens[3:]], shape, x.dtype)
        state, first = rows.narrow(0, 0, state_rows).reshape(*state.shape), state_rows
        for halves, each in zip(results, rows_a_head, strict=True):
            own = count * heads * each
            halves.append(rows.narrow(0, first, batch * own).reshape(batch, own, width))
            first += batch * own
    parts = [state, *(f.concat(halves, 1) for halves in results)]
    return f.concat([part.reshape(part.size // width, width) for part in parts], 0)
