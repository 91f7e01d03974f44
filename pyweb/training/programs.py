"""What a trainer's plans compute: the loss, its gradients, and the update of all that it keeps."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pyweb import autodiff
from pyweb.frontend.onnx.trainable import Trainable
from pyweb.ir import dtypes
from pyweb.ir import ops as f
from pyweb.ir.tensor import Tensor, apply, as_tensor
from pyweb.training.indices import with_indices_checked
from pyweb.training.losses import LossFunction
from pyweb.training.optimizers import Optimizer

# The state is named as a checkpoint has it. `COUNTS` has the updates that were made, those that
# were skipped, and whether the gradients that are accumulating have been spoiled.
COUNTS, SUMS = "counts", "accumulated"
NOT_FINITE, BAD_INDEX = 1, 2

Tensors = Mapping[str, Tensor]


def key(kind: str, name: str) -> str:
    return f"{kind}/{name}"


@dataclass(frozen=True, kw_only=True)
class Call:
    """The tensors that a program is traced with."""

    model: Callable[..., list[Any]]
    feeds: Sequence[Any]
    labels: Sequence[Tensor]
    state: Tensors
    rate: Tensor


@dataclass(frozen=True, kw_only=True)
class Programs:
    trainable: Trainable
    loss: LossFunction
    optimizer: Optimizer
    clip: float | None
    accumulate: int

    def outputs(self, call: Call, *, training: bool) -> list[Any]:
        """Returns the trainable model's outputs. Master weights are always float32."""
        given = []
        for name, array in {**self.trainable.weights, **self.trainable.statistics}.items():
            master = call.state[key("weights", name)]
            given.append(master.cast(dtypes.BFLOAT16) if array.dtype.names else master)
        return call.model(*call.feeds, *given, as_tensor(training, dtypes.BOOL))

    def predictions(self, call: Call) -> list[Any]:
        """Returns the model's own outputs. Those that it declares as float16 are narrowed."""
        declared = zip(self.trainable.outputs, self.outputs(call, training=False), strict=False)
        return [
            x.cast(dtypes.FLOAT16) if info.dtype is dtypes.FLOAT16 and isinstance(x, Tensor) else x
            for info, x in declared
        ]

    def loss_and_statistics(self, call: Call, *, training: bool) -> list[Tensor]:
        output, *statistics = self.outputs(call, training=training)[len(self.trainable.outputs) :]
        loss = self.loss(f.widened(output), *call.labels)
        return [loss.reshape().cast(dtypes.FLOAT32), *statistics]

    def gradients(self, call: Call, loss: Tensor) -> dict[str, Tensor | None]:
        """Returns them from the last layer to the first, the order in which memory is freed."""
        names = list(reversed(list(self.trainable.weights)))
        weights = [call.state[key("weights", name)] for name in names]
        found = autodiff.vjp([loss], [as_tensor(1, loss.dtype)], weights)
        return dict(zip(names, found, strict=True))

    def dense_gradients(self, call: Call, loss: Tensor) -> dict[str, Tensor]:
        return {
            name: f.full(self.trainable.weights[name].shape, 0, dtypes.FLOAT32) if x is None else x
            for name, x in self.gradients(call, loss).items()
        }

    def step(self, call: Call, *, updates: bool) -> tuple[Tensor, dict[str, Tensor]]:
        """Returns the loss with what is wrong with it, and the new state.

        Unless it `updates`, it only adds to the gradients that are accumulating.
        """
        (loss, *statistics), is_outside = with_indices_checked(
            self.loss_and_statistics(call, training=True)
        )
        state, gradients = call.state, self.dense_gradients(call, loss)
        is_broken = apply("isnan", loss) | f.eq(abs(loss), math.inf)
        new: dict[str, Tensor] = {}
        if self.accumulate > 1:
            gradients = {k: state[key(SUMS, k)] + x / self.accumulate for k, x in gradients.items()}
        factor = None
        if self.clip is not None and updates:
            squares = [f.reduce("add", x * x, range(x.rank)).reshape() for x in gradients.values()]
            norm = apply("sqrt", sum(squares[1:], squares[0]))
            is_broken |= apply("isnan", norm) | f.eq(norm, math.inf)
            factor = apply("min", self.clip / (norm + 1e-6), 1)
        problem = f.stored(
            f.where(is_outside, BAD_INDEX, is_broken.cast(dtypes.INT32) * NOT_FINITE)
        )
        made, skipped, spoiled = (state[COUNTS].entry(0, place) for place in range(3))
        spoiled = f.stored(apply("max", spoiled, problem))
        if updates:
            new |= self._updated(call, gradients, count=made + 1, spoiled=spoiled, factor=factor)
            lost = apply("min", spoiled, 1)
            new[COUNTS] = f.stack([made + 1 - lost, skipped + lost, spoiled * 0], 0)
        else:
            new |= {key(SUMS, name): x for name, x in gradients.items()}
            new[COUNTS] = f.stack([made, skipped, spoiled], 0)
        for name, x in zip(self.trainable.statistics, statistics, strict=True):
            new[key("weights", name)] = f.where(f.eq(problem, 0), x, state[key("weights", name)])
        return f.stack([loss, problem.cast(loss.dtype)], 0), new

    def _updated(
        self,
        call: Call,
        gradients: Tensors,
        *,
        count: Tensor,
        spoiled: Tensor,
        factor: Tensor | None,
    ) -> dict[str, Tensor]:
        """Returns the new weights and slots. Gradients are first multiplied by `factor`."""
        own = self.optimizer._scalars(call.rate, count.cast(dtypes.FLOAT32))
        scalars = [
            spoiled.cast(dtypes.FLOAT32),
            as_tensor(1 if factor is None else factor, dtypes.FLOAT32),
            *own,
        ]
        packed = f.stored(f.stack(scalars, 0))  # so that they take one binding
        spoiled, scale, *own = (packed.entry(0, place) for place in range(len(scalars)))
        update, is_sound, new = self.optimizer._rule(own), f.eq(spoiled, 0), dict[str, Tensor]()
        for name, gradient in gradients.items():
            if factor is not None:
                gradient = gradient * scale
            keys = [key(kind, name) for kind in ("weights", *self.optimizer._slots)]
            weight, *slots = (call.state[k] for k in keys)
            new_slots = update.slots(weight, gradient, slots)
            changed = [update.weight(weight, gradient, new_slots), *new_slots]
            new |= {
                k: f.where(is_sound, x, call.state[k]) for k, x in zip(keys, changed, strict=True)
            }
            if self.accumulate > 1:
                old = call.state[key(SUMS, name)]
                new[key(SUMS, name)] = f.where(spoiled >= 0, 0, old)  # zeros, written in place
        return new
