"""Backpropagation through time.

The forward kernel keeps each step's hidden state. From those, the gates of all steps are computed
again at once. What flows back from step to step is then linear, and `LinearRecurrence` takes it for
any length. Cells that this cannot express are unrolled, at a plan for each length.
"""

import functools
from collections.abc import Callable, Sequence

from pyweb.autodiff.reverse import rule, variable, vjp, vjp_through
from pyweb.ir import ops as f
from pyweb.ir import primitives as p
from pyweb.ir.tensor import Tensor, make
from pyweb.library.recurrent import cell_step, unrolled_linear_attention, unrolled_recurrence

Gradients = Sequence[Tensor | None]


def _linear_recurrence(
    first: Sequence[Tensor], added: Tensor, factors: Sequence[Sequence[Tensor]], *weights: Tensor
) -> Tensor:
    rows = [f.stack([x.expand(*added.shape) for x in pair], 2) for pair in factors]
    inputs = [f.stack(first, 0), added, f.stack(rows, 2), *weights]
    return make(
        p.LinearRecurrence(), inputs, (added.shape[0] + 1, 2, *added.shape[1:]), added.dtype
    )


def _or_zeros(gradients: Gradients, like: Sequence[Tensor]) -> list[Tensor]:
    pairs = zip(gradients, like, strict=True)
    return [f.full(x.shape, 0, x.dtype) if g is None else g for g, x in pairs]


def _one_direction(
    step: Callable[..., list[Tensor]],
    *,
    x: Tensor,
    r: Tensor,
    initial: Tensor,
    own: Sequence[Tensor],
    is_active: Tensor,
    outputs: Tensor,
    by_outputs: Tensor,
    by_last: Tensor,
) -> list[Tensor]:
    """Returns the gradients of x, r, initial and own. Steps are in processing order."""
    steps, batch, gates, size = x.shape
    first_h, has_cell = initial.entry(0, 0), initial.shape[0] == 2
    zeros, ones = (f.full(outputs.shape, value, x.dtype) for value in (0, 1))
    later = f.where(is_active, outputs, first_h).narrow(0, 0, steps - 1)
    h = variable(f.concat([first_h.unsqueeze(0), later], 0))
    matrix = r.reshape(gates * size, size)
    products = f.matmul(h, matrix.move(0, 1)).reshape(steps, batch, gates, size)
    xs, fed_back = ([variable(y.entry(2, gate)) for gate in range(gates)] for y in (x, products))

    def stepped(c: Tensor) -> list[Tensor]:
        new = step(xs, lambda gate, _: fed_back[gate], [h, c], own)
        return [f.where(is_active, a, b) for a, b in zip(new, (h, c), strict=False)]

    c = variable(zeros)
    if has_cell:  # an LSTM's cell state is linear in the previous one
        (forgetting,) = _or_zeros(vjp(stepped(c)[1:], [ones], [c]), [c])
        first = [initial.entry(0, 1), ones.entry(0, 0)]
        cells = _linear_recurrence(first, zeros, [(forgetting, stepped(zeros)[1]), (zeros, ones)])
        c = variable(cells.entry(1, 0).narrow(0, 0, steps))
    results, linear = stepped(c), [*fed_back, h, c]
    slopes = [_or_zeros(vjp([y], [ones], linear), linear) for y in results] + [
        [zeros] * len(linear)
    ]
    factors = [(a.flip(0), b.flip(0)) for a, b in zip(*slopes[:2], strict=True)]
    last = [by_last.entry(0, 0), by_last.entry(0, 1) if has_cell else zeros.entry(0, 0)]
    added = f.where(is_active, by_outputs, 0)
    flowing = _linear_recurrence(last, added.flip(0), factors, r)
    by_states = flowing.narrow(0, 0, steps).flip(0)
    given = [by_states.entry(1, 0) + added, by_states.entry(1, 1)][: len(results)]
    leaves = [*xs, *fed_back, *own, h, c]
    found = _or_zeros(vjp(results, given, leaves), leaves)
    by_x, by_products = (f.stack(found[i * gates : (i + 1) * gates], 2) for i in (0, 1))
    by_r = f.matmul(
        by_products.reshape(steps * batch, gates * size).move(0, 1), h.reshape(steps * batch, size)
    )
    by_initial = flowing.entry(0, steps).narrow(0, 0, initial.shape[0])
    return [by_x, by_r.reshape(*r.shape), by_initial, *found[2 * gates : -2]]


@rule(p.Recurrence)
def recurrence(y: Tensor, op: p.Recurrence, gradient: Tensor) -> Gradients:
    x, r, initial, lengths, *own = y.inputs
    if op.cell != "RNN" and bool(own) != (op.cell == "GRU"):  # peepholes, or a reset before
        return vjp_through(functools.partial(unrolled_recurrence, op), y.inputs, gradient)
    steps, found = x.shape[0], []
    is_active = (f.iota(steps, live=True).unsqueeze(1) < lengths).unsqueeze(2)
    for d, backwards in enumerate(op.backwards):

        def in_order(z: Tensor, backwards: bool = backwards) -> Tensor:
            return z.flip(0) if backwards else z

        by_x, *others = _one_direction(
            functools.partial(cell_step, op, d),
            x=in_order(x.entry(2, d)),
            r=r.entry(0, d).cast(x.dtype),
            initial=initial.entry(1, d),
            own=[variable(z.entry(0, d)) for z in own],
            is_active=in_order(is_active),
            outputs=in_order(y.entry(1, d).narrow(0, 0, steps)),
            by_outputs=in_order(gradient.entry(1, d).narrow(0, 0, steps)),
            by_last=gradient.entry(1, d).narrow(0, steps, initial.shape[0]),
        )
        found.append([in_order(by_x), *others])
    by_xs, by_r, by_initial, *by_own = zip(*found, strict=True)
    return [
        f.stack(by_xs, 2),
        f.stack(by_r, 0).cast(r.dtype),
        f.stack(by_initial, 1),
        None,
        *(f.stack(parts, 0) for parts in by_own),
    ]


@rule(p.LinearAttention)
def linear_attention(y: Tensor, op: p.LinearAttention, gradient: Tensor) -> Gradients:
    return vjp_through(functools.partial(unrolled_linear_attention, op), y.inputs, gradient)
