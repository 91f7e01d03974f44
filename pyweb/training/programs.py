"""What a trainer's plans compute: the loss, its gradients, and the update of all that it keeps."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from pyweb.ir import dtypes
from pyweb.ir import ops as f
from pyweb.ir.tensor import Tensor, apply, as_tensor
from pyweb.training.indices import with_indices_checked
from pyweb.training.objective import Objective
from pyweb.training.optimizers import Optimizer
from pyweb.training.trainable import Differentiated, Forward, Operands, Tensors, Trainable

# The state is named as a checkpoint has it. `COUNTS` has the updates that were made, those that
# were skipped, and whether the gradients that are accumulating have been spoiled.
COUNTS, SUMS, WEIGHTS = "counts", "accumulated", "weights"
NOT_FINITE, BAD_INDEX = 1, 2


def key(kind: str, name: str) -> str:
    return f"{kind}/{name}"


@dataclass(frozen=True, kw_only=True)
class Call:
    """What a program is traced with."""

    forward: Forward
    model: Callable[..., Sequence[Any]]
    feeds: Sequence[Any]
    labels: Sequence[Tensor]
    summing_to_one: Sequence[int]  # the axes along which the labels are probabilities
    state: Tensors
    numbers: Tensor  # the optimizer's


@dataclass(frozen=True, kw_only=True)
class Programs:
    trainable: Trainable
    objective: Objective
    optimizer: type[Optimizer]
    slots: tuple[str, ...]
    clip: float | None
    accumulate: int

    def operands(self, call: Call) -> Operands:
        """Returns a call's operands.

        The weights are ordered from the last layer to the first, the order in which memory is
        freed.
        """
        weights, buffers = list(self.trainable.weights)[::-1], self.trainable.buffers
        return Operands(
            model=call.model,
            feeds=call.feeds,
            weights={name: call.state[key(WEIGHTS, name)] for name in weights},
            buffers={name: call.state[key(WEIGHTS, name)] for name in buffers},
        )

    def predictions(self, call: Call) -> list[Any]:
        """Returns the model's own outputs. Those that it declares as float16 are narrowed."""
        declared = zip(call.forward.outputs, call.forward(self.operands(call)), strict=False)
        return [
            x.cast(dtypes.FLOAT16) if info.dtype is dtypes.FLOAT16 and isinstance(x, Tensor) else x
            for info, x in declared
        ]

    def loss(self, call: Call) -> list[Tensor]:
        output = call.forward(self.operands(call))[call.forward.output_index]
        return [self.objective.value(call.labels, call.summing_to_one, output)]

    def _differentiated(self, call: Call) -> Differentiated:
        loss_of = functools.partial(self.objective.value, call.labels, call.summing_to_one)
        return call.forward.differentiate(self.operands(call), loss_of)

    def gradients(self, call: Call) -> list[Tensor]:
        """Returns the gradients, from the last layer to the first."""
        found, weights = self._differentiated(call).gradients, self.operands(call).weights
        return [_or_zeros(found[name], x) for name, x in weights.items()]

    def changed(self, forward: Forward, *, updates: bool) -> list[str]:
        """Returns the parts of the state that a step replaces."""
        kinds = [*self.slots, WEIGHTS] * updates + [SUMS] * (self.accumulate > 1)
        weights = (key(kind, name) for name in list(self.trainable.weights)[::-1] for kind in kinds)
        return [*weights, *(key(WEIGHTS, name) for name in forward.updated), COUNTS]

    def step(self, call: Call, *, updates: bool) -> list[Tensor]:
        """Returns the loss with its fault flags, and then the state that `changed` lists.

        Unless it `updates`, it only adds to the gradients that are accumulating.
        """
        state, found = call.state, self._differentiated(call)
        gradients = {
            k: x for k in self.operands(call).weights if (x := found.gradients[k]) is not None
        }
        roots = [found.loss, *gradients.values(), *found.buffers.values()]
        (loss, *checked), is_outside = with_indices_checked(roots)
        buffers = dict(zip(found.buffers, checked[len(gradients) :], strict=True))
        gradients = dict(zip(gradients, checked, strict=False))
        if self.accumulate > 1:
            sums = {name: state[key(SUMS, name)] for name in self.operands(call).weights}
            gradients = sums | {k: sums[k] + x / self.accumulate for k, x in gradients.items()}
        norm = _norm(list(gradients.values()))
        is_broken = _is_not_finite(loss) | _is_not_finite(norm)
        problem = f.stored(
            f.where(is_outside, BAD_INDEX, is_broken.cast(dtypes.INT32) * NOT_FINITE)
        )
        made, skipped, spoiled = (state[COUNTS].entry(0, index) for index in range(3))
        spoiled = f.stored(apply("max", spoiled, problem))
        if updates:
            unreached = {name for name, x in found.gradients.items() if x is None}
            new = self._updated(
                call, gradients, unreached, count=made + 1, spoiled=spoiled, norm=norm
            )
            lost = apply("min", spoiled, 1)
            new[COUNTS] = f.stack([made + 1 - lost, skipped + lost, spoiled * 0], 0)
        else:
            new = {key(SUMS, name): x for name, x in gradients.items()}
            new[COUNTS] = f.stack([made, skipped, spoiled], 0)
        for name, x in buffers.items():
            new[key(WEIGHTS, name)] = f.where(f.eq(problem, 0), x, state[key(WEIGHTS, name)])
        changed = (
            new.get(name, state[name]) for name in self.changed(call.forward, updates=updates)
        )
        return [f.stack([loss, problem.cast(loss.dtype)], 0), *changed]

    def _updated(
        self,
        call: Call,
        gradients: Tensors,
        unreached: set[str],
        *,
        count: Tensor,
        spoiled: Tensor,
        norm: Tensor,
    ) -> dict[str, Tensor]:
        """Returns the new weights and slots. As in PyTorch, a weight without a gradient stays."""
        numbers = [call.numbers.entry(0, index) for index in range(call.numbers.shape[0])]
        factor = apply("min", self.clip / (norm + 1e-6), 1) if self.clip else 1
        scalars = [spoiled.cast(dtypes.FLOAT32), as_tensor(factor, dtypes.FLOAT32)]
        scalars += self.optimizer._scalars(numbers, count.cast(dtypes.FLOAT32))
        packed = f.stored(f.stack(scalars, 0))  # so that they take one binding
        spoiled, scale, *own = (packed.entry(0, index) for index in range(len(scalars)))
        update, new = self.optimizer._rule(own), dict[str, Tensor]()
        for name, gradient in gradients.items():
            is_made = f.eq(spoiled, 0)
            if name in unreached:  # by this step, but an earlier one may have added to its sum
                is_made &= _norm([gradient]) > 0
            gradient = gradient * scale if self.clip else gradient
            keys = [key(kind, name) for kind in (WEIGHTS, *self.slots)]
            weight, *slots = (call.state[k] for k in keys)
            new_slots = update.slots(weight, gradient, slots)
            changed = [update.weight(weight, gradient, new_slots), *new_slots]
            new |= {
                k: f.where(is_made, x, call.state[k]) for k, x in zip(keys, changed, strict=True)
            }
            if self.accumulate > 1:
                old = call.state[key(SUMS, name)]
                new[key(SUMS, name)] = f.where(spoiled >= 0, 0, old)  # zeros, written in place
        return new


def _or_zeros(gradient: Tensor | None, weight: Tensor) -> Tensor:
    return f.full(weight.shape, 0, dtypes.FLOAT32) if gradient is None else gradient


def _is_not_finite(x: Tensor) -> Tensor:
    return apply("isnan", x) | f.eq(abs(x), math.inf)


def _norm(gradients: Sequence[Tensor]) -> Tensor:
    squares = [f.reduce("add", x * x, range(x.rank)).reshape() for x in gradients]
    return apply("sqrt", sum(squares, as_tensor(0, dtypes.FLOAT32)))
