"""The optimizers, with PyTorch's rules and defaults.

Their settings reach a step as numbers that are fed, so any of them may change between steps.
"""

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
    """The base of optimizers.

    `lr` is a number, or a function of the count of updates so far, and may be changed between
    steps.
    """

    lr: Rate = 1e-3

    def __post_init__(self) -> None:
        """Checks the settings. Each step does so again."""

    @property
    def _slots(self) -> tuple[str, ...]:
        """The names of the tensors that it keeps for each weight."""
        raise NotImplementedError

    def _numbers(self, update: int) -> list[float]:
        """Returns what the host feeds to an update, after `update` earlier ones."""
        raise NotImplementedError

    @staticmethod
    def _scalars(numbers: Sequence[Tensor], count: Tensor) -> list[Tensor]:
        """Returns the scalars that all weights share in update number `count`, from 1 on."""
        return list(numbers)

    @staticmethod
    def _rule(scalars: Sequence[Tensor]) -> Update:
        raise NotImplementedError

    def _rate(self, update: int) -> float:
        self.__post_init__()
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
        if not (0 <= self.momentum < 1 and 0 <= self.weight_decay < math.inf):
            raise InputError("momentum must be within [0, 1), and weight_decay at least 0.")

    @property
    def _slots(self) -> tuple[str, ...]:
        return ("velocity",) if self.momentum else ()

    def _numbers(self, update: int) -> list[float]:
        shares = (1, self.momentum) if self.nesterov else (0, 1)
        return [self._rate(update), self.weight_decay, self.momentum, *shares]

    @staticmethod
    def _rule(scalars: Sequence[Tensor]) -> Update:
        rate, decay, momentum, of_gradient, of_velocity = scalars

        def slots(x: Tensor, gradient: Tensor, old: Sequence[Tensor]) -> list[Tensor]:
            return [momentum * velocity + (gradient + decay * x) for velocity in old]

        def weight(x: Tensor, gradient: Tensor, new: Sequence[Tensor]) -> Tensor:
            decayed = gradient + decay * x
            return x - rate * (of_gradient * decayed + of_velocity * new[0] if new else decayed)

        return Update(slots, weight)


@dataclass
class AdamW(Optimizer):
    """Adam with decoupled `weight_decay`, which shrinks the weights directly."""

    _: KW_ONLY
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.01

    def __post_init__(self) -> None:
        are_betas = len(self.betas) == 2 and all(0 <= x < 1 for x in self.betas)
        if not (are_betas and self.eps > 0 and 0 <= self.weight_decay < math.inf):
            raise InputError(
                "betas must be within [0, 1), eps above 0, and weight_decay at least 0."
            )

    @property
    def _slots(self) -> tuple[str, ...]:
        return "first_moment", "second_moment"

    def _numbers(self, update: int) -> list[float]:
        """Returns an update's numbers. Terms that would cancel in float32 are computed here."""
        rate, (first, second) = self._rate(update), self.betas
        logarithms = (math.log(max(beta, 1e-30)) for beta in self.betas)
        kept = 1 - rate * self.weight_decay
        return [rate, self.eps, *logarithms, kept, first, second, 1 - first, 1 - second]

    @staticmethod
    def _scalars(numbers: Sequence[Tensor], count: Tensor) -> list[Tensor]:
        rate, eps, *logarithms = numbers[:4]
        first_share, second_share = (-apply("expm1", count * x) for x in logarithms)
        root = apply("sqrt", second_share)
        return [rate * root / first_share, eps * root, *numbers[4:]]

    @staticmethod
    def _rule(scalars: Sequence[Tensor]) -> Update:
        step, eps, kept, beta1, beta2, rest1, rest2 = scalars

        def slots(x: Tensor, gradient: Tensor, old: Sequence[Tensor]) -> list[Tensor]:
            return [beta1 * old[0] + rest1 * gradient, beta2 * old[1] + rest2 * gradient * gradient]

        def weight(x: Tensor, gradient: Tensor, new: Sequence[Tensor]) -> Tensor:
            return kept * x - step * new[0] / (apply("sqrt", new[1]) + eps)

        return Update(slots, weight)
