"""The values that a function computes with: tensors, sequences of them, and empty optionals."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from pyweb.ir.dims import Size, ceil_div, minimum
from pyweb.ir.tensor import Tensor


class Items(list[Any]):
    """A sequence of known length. It is a type of its own, as operators return lists of outputs."""


@dataclass(frozen=True, eq=False)
class Slices:
    """A tensor as the sequence of its slices along an axis, each `step` long but for the last."""

    tensor: Tensor
    axis: int
    step: int
    keepdims: bool

    @property
    def length(self) -> Size:
        return ceil_div(self.tensor.shape[self.axis], self.step)

    def item(self, index: Size) -> Tensor:
        if not self.keepdims:
            return self.tensor.entry(self.axis, index)
        start = index * self.step
        count = 1 if self.step == 1 else minimum(self.step, self.tensor.shape[self.axis] - start)
        return self.tensor.narrow(self.axis, start, count)

    def items(self) -> Items:
        return Items(map(self.item, range(self.length)))


@dataclass(frozen=True, eq=False)
class OpenItems:
    """A sequence of symbolic length: the opaque input list `number`, followed by `appended`."""

    number: int
    length: Size
    appended: tuple[Tensor, ...] = ()

    def with_appended(self, item: Tensor) -> OpenItems:
        return replace(self, length=self.length + 1, appended=(*self.appended, item))


class Nothing:
    """An empty optional. An optional that has a value is represented by that value."""


Value: TypeAlias = Tensor | Items | Slices | OpenItems | Nothing


def tensors_in(value: Value | Sequence[Any] | None) -> list[Tensor]:
    """Returns the tensors in a value, or in a list of values."""
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in tensors_in(item)]
    if isinstance(value, OpenItems):
        return list(value.appended)
    if isinstance(value, Slices):
        return [value.tensor]
    return [value] if isinstance(value, Tensor) else []
