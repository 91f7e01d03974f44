"""The optimizers, with PyTorch's rules and defaults."""

import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

from pyweb.errors import InputError
from pyweb.ir.tensor import Tensor, apply

Rate = float | Callable[[int], float]


class Update(NamedTuple):
    """Two functions of a weight, its gradient and its slots. `weight` is given the new slots."""

    slots: Callable[[Tensor, Tensor, Sequence[Tensor]], list[Tensor]]
    weight: Callable[[Tensor, Tensor, Sequence[Tensor]], Tensor]


@dataclass
class Optimizer:
    """`lr` is a number, or a function of the count of updates so far. It may be set anew."""

    lr: Rate = 1e-3

    @property
    def _slots(self) -> tuple[str, ...]:
        """The names of the tensors that it keeps for each weight."""
        raise NotImplementedError

    def _scalars(self, rate: Tensor, count: Tensor) -> list[Tensor]:
        """Returns what all weights share in the update that has the number `count`, from 1 on."""
        return [rate]

    def _rule(self, scalars: Sequence[Tensor]) -> Update:
        raise NotImplementedError

    def _rate(self, update: int) -> float:
        rate = float(self.lr(update) if callable(self.lr) else self.lr)
        if not 0 <= rate < math.inf:
            raise InputError(f"the learning rate must be finite and at least 0, not {rate}.")
        return rate


@dataclass
class SGD(Optimizer):
    """Stochastic gradient descent. `weight_decay` adds that share of a weight to its gradient."""

    _: KW_ONLY
    momentum: float = 0.0
    nesterov: bool = False
    weight_decay: float = 0.0

    def __post_init__(self) -> None:
        if not (0 <= self.momentum < 1 and self.weight_decay >= 0):
            raise InputError("momentum must be within [0, 1), and weight_decay at least 0.")

    @property
    def _slots(self) -> tuple[str, ...]:
        return ("velocity",) if self.momentum else ()

    def _rule(self, scalars: Sequence[Tensor]) -> Update:
        (rate,) = scalars

        def decayed(x: Tensor, gradient: Tensor) -> Tensor:
            return gradient + self.weight_decay * x if self.weight_decay else gradient

        def slots(x: Tensor, gradient: Tensor, old: Sequence[Tensor]) -> list[Tensor]:
            return [self.momentum * velocity + decayed(x, gradient) for velocity in old]

        def weight(x: Tensor, gradient: Tensor, new: Sequence[Tensor]) -> Tensor:
            if new and self.nesterov:
                return x - rate * (decayed(x, gradient) + self.momentum * new[0])
            return x - rate * (new[0] if new else decayed(x, gradient))

        return Update(slots, weight)


@dataclass
class AdamW(Optimizer):
    """Adam, with a `weight_decay` that shrinks the weights apart from their gradients."""

    _: KW_ONLY
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.01

    def __post_init__(self) -> None:
        if not (all(0 <= x < 1 for x in self.betas) and self.eps > 0 and self.weight_decay >= 0):
            raise InputError(
                "betas must be within [0, 1), eps above 0, and weight_decay at least 0."
            )

    @property
    def _slots(self) -> tuple[str, ...]:
        return "first_moment", "second_moment"

    def _scalars(self, rate: Tensor, count: Tensor) -> list[Tensor]:
        first_share, second_share = (
            -apply("expm1", count * math.log(max(beta, 1e-30))) for beta in self.betas
        )
        root = apply("sqrt", second_share)
        return [1 - rate * self.weight_decay, rate * root / first_share, self.eps * root]

    def _rule(self, scalars: Sequence[Tensor]) -> Update:
        (beta1, beta2), (kept, step, eps) = self.betas, scalars

        def slots(x: Tensor, gradient: Tensor, old: Sequence[Tensor]) -> list[Tensor]:
            first = beta1 * old[0] + (1 - beta1) * gradient
            return [first, beta2 * old[1] + (1 - beta2) * gradient * gradient]

        def weight(x: Tensor, gradient: Tensor, new: Sequence[Tensor]) -> Tensor:
            return kept * x - step * new[0] / (apply("sqrt", new[1]) + eps)

        return Update(slots, weight)
