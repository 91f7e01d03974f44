"""Makes a function's inputs from examples, with symbols for the sizes that may vary.

Which sizes vary is declared beforehand: by the model, or by the function that computed the value.
It is never learnt from earlier runs, so an example always gives the same function.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from pyweb.ir import dtypes
from pyweb.ir import primitives as p
from pyweb.ir.dims import Dim, Scope, Size
from pyweb.ir.dtypes import Array
from pyweb.ir.evaluate import fingerprint
from pyweb.ir.function import Exit, Function, Pinned, Symbol
from pyweb.ir.origins import current_origin
from pyweb.ir.tensor import SMALL, Tensor, constant, sizes
from pyweb.ir.values import Items, Nothing, OpenItems, Slices, Value

# A hint for a size: an int is its expected value, equal strings may be equal sizes, None is any.
Label: TypeAlias = int | str | None


@dataclass(frozen=True)
class Declared:
    """What is known of a tensor beforehand: labels for its axes, and for its integer elements."""

    shape: tuple[Label, ...] | None = None
    elements: tuple[Label, ...] = ()


@dataclass(frozen=True, eq=False, repr=False)
class Captured:
    """A constant that is built into a callee. A run passes nothing for it."""

    tensor: Tensor

    def __repr__(self) -> str:
        return fingerprint(self.tensor)


@dataclass(frozen=True)
class DeclaredSlices:
    """Declares `Slices`. A run passes only their underlying tensor."""

    tensor: Declaration
    axis: int
    step: int
    keepdims: bool


@dataclass(frozen=True)
class DeclaredOpen:
    """Declares a sequence whose length is symbolic."""


Declaration: TypeAlias = (
    "Declared | Captured | DeclaredSlices | DeclaredOpen | tuple[Declaration, ...]"
)


@dataclass(frozen=True)
class OnDevice:
    """An example of an array on the GPU, for tracing a function before anything has run."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]


class Declarer:
    """Declares the values that one function hands to another. Equal sizes get equal labels."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._labels: dict[Hashable, str] = {}

    def label(self, size: Size) -> Label:
        if not isinstance(size, Dim):
            return size
        return self._labels.setdefault(size.key, f"{self._prefix}{len(self._labels)}")

    def declare(self, value: Value, *, capture: bool = False) -> Declaration:
        """Returns a value's declaration. With `capture`, constants are built into it."""
        if isinstance(value, list):
            return tuple(self.declare(item, capture=capture) for item in value)
        if isinstance(value, Slices):
            tensor = self.declare(value.tensor, capture=capture)
            return DeclaredSlices(tensor, axis=value.axis, step=value.step, keepdims=value.keepdims)
        if not isinstance(value, Tensor):
            return DeclaredOpen()  # an empty optional too, since a loop may fill it with a sequence
        if capture and value.is_constant:
            return Captured(value)
        elements = value.op.array.flat if isinstance(value.op, p.Sizes) else ()
        return Declared(tuple(map(self.label, value.shape)), tuple(map(self.label, elements)))


def without_constants(value: Value) -> Value:
    """Returns a value without its captured constants, which is what a run must pass."""
    if isinstance(value, list):
        return Items(map(without_constants, value))
    if isinstance(value, Slices):
        return without_constants(value.tensor)
    return Nothing() if isinstance(value, Tensor) and value.is_constant else value


class Inputs:
    """Collects a function's inputs while it is traced. Guards must be recording meanwhile.

    An example is a NumPy array, anything else with a `dtype` and a `shape` for an array on the GPU,
    None for an empty optional, or a list of examples. Without `symbolic`, every size is fixed.
    """

    def __init__(self, *, symbolic: bool = True) -> None:
        self.named: dict[str, Value] = {}
        self.pinned: dict[int, Pinned] = {}
        self._symbolic = symbolic
        self.scope = Scope()
        self._symbols: list[Symbol] = []
        self._labelled: dict[str, Size] = {}
        self._count = 0
        self._on_host: dict[Tensor, tuple[Array, Declared]] = {}
        self._contents: dict[Tensor, Tensor] = {}
        self._entropy: Tensor | None = None

    def add(self, name: str, example: Any, declaration: Declaration | None = None) -> Value:
        self.named[name] = self._value(example, declaration)
        return self.named[name]

    def entropy(self) -> Tensor:
        """Returns two words that differ in every call: a count of calls, and a random seed."""
        if self._entropy is None:
            self._entropy = self._input((2,), dtypes.UINT32, on_host=True)
        return self._entropy

    def has_content(self, tensor: Tensor) -> bool:
        """Returns whether an input's elements can be looked at while tracing."""
        return tensor in self._on_host

    @property
    def has_used_content(self) -> bool:
        return bool(self._contents)

    @staticmethod
    def reads_as_sizes(tensor: Tensor) -> bool:
        """Returns whether an input is a few integers, whose elements can be symbols."""
        return tensor.dtype in (dtypes.INT32, dtypes.INT64) and tensor.size <= SMALL

    def content(self, tensor: Tensor) -> Tensor:
        """Returns the elements of an input: a few integers as sizes, and others as a constant."""
        if tensor not in self._contents:
            (array, declared), number = self._on_host[tensor], tensor.input_number
            shape = tuple(map(int, tensor.shape))
            if not self.reads_as_sizes(tensor):
                self.pinned[number] = Pinned(array.copy(), current_origin())
                self._contents[tensor] = constant(self.pinned[number].content)
            else:
                values = array.ravel().tolist()
                elements = self._sizes(number, values, declared.elements, is_element=True)
                self._contents[tensor] = sizes(elements, tensor.dtype).reshape(*shape)
        return self._contents[tensor]

    def function(self, name: str, exit: Exit, **fields: Any) -> Function:
        """Returns the function over these inputs. `fields` are passed on to `Function`."""
        return Function(
            name=name,
            inputs=dict(self.named),
            exit=exit,
            entropy=self._entropy,
            input_count=self._count,
            symbols=tuple(self._symbols),
            pinned=dict(self.pinned),
            **fields,
        )

    def _value(self, example: Any, declaration: Declaration | None) -> Value:
        if isinstance(declaration, Captured):
            return declaration.tensor
        if isinstance(declaration, DeclaredSlices):
            whole = self._value(example, declaration.tensor)
            assert isinstance(whole, Tensor)
            return Slices(
                whole, declaration.axis, step=declaration.step, keepdims=declaration.keepdims
            )
        if isinstance(declaration, DeclaredOpen) and isinstance(example, list):
            (length,) = self._sizes(self._count, [len(example)], (), is_element=False)
            self._count += 1
            return OpenItems(self._count - 1, length)
        if isinstance(example, list):
            declared_items = iter(declaration if isinstance(declaration, tuple) else ())
            return Items(self._value(item, next(declared_items, None)) for item in example)
        if example is None:
            return Nothing()
        declared = declaration if isinstance(declaration, Declared) else Declared()
        shape = self._sizes(self._count, example.shape, declared.shape or (), is_element=False)
        on_host = isinstance(example, np.ndarray)
        tensor = self._input(shape, dtypes.of(example.dtype), on_host=on_host)
        if on_host:
            self._on_host[tensor] = example, declared
        return tensor

    def _input(self, shape: Sequence[Size], dtype: dtypes.DType, *, on_host: bool) -> Tensor:
        self._count += 1
        return Tensor(p.Input(self._count - 1, on_host), (), tuple(shape), dtype)

    def _sizes(
        self, number: int, values: Sequence[int], labels: Sequence[Label], *, is_element: bool
    ) -> list[Size]:
        if len(labels) != len(values):
            labels = [None] * len(values)
        return [
            self._size(Symbol(number, is_element, position), value, label)
            for position, (value, label) in enumerate(zip(values, labels, strict=True))
        ]

    def _size(self, symbol: Symbol, value: int, label: Label) -> Size:
        self._symbols.append(symbol)
        if not self._symbolic or label == value:
            return self.scope.fixed(len(self._symbols) - 1, value)
        size = self.scope.symbol(len(self._symbols) - 1, value)
        # Exporters give one name to axes that may differ, so a label is only a hint, checked by a
        # guard. A size that differs from its expected value is guarded too, and gets its own
        # function.
        hinted = self._labelled.setdefault(label, size) if isinstance(label, str) else label
        return hinted if hinted is not None and hinted == size else size
