"""Fused elementwise work: scalar functions over loads, each of which has its own layout.

A view changes the layouts and nothing else, which is why it costs no dispatch.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pyweb.ir.dims import Shape, Size, bounds, prod
from pyweb.ir.dtypes import BFLOAT16, FLOAT16, FLOAT32, DType
from pyweb.ir.tensor import Tensor
from pyweb.kernels.core.layout import Axis, Layout, varies


@dataclass(frozen=True, eq=False)
class Storage:
    """An array that steps read or write. The memory plan assigns it a buffer."""

    dtype: DType
    size: Size
    weight: Tensor | None = None  # the constant that fills it
    is_result: bool = False  # whether it is the result of a kernel that can take an epilogue
    overwrites: Storage | None = None  # an input whose buffer this is

    @property
    def is_weight(self) -> bool:
        return self.weight is not None

    @property
    def bits(self) -> int:
        """The width of an element. Only a weight packs several into a byte."""
        return self.dtype.packed if self.is_weight and self.dtype.packed else self.dtype.bits

    @property
    def nbytes(self) -> Size:
        return (self.size * self.bits + 7) // 8


class Pick(NamedTuple):
    """An axis of a gather's data, which an index addresses."""

    size: Size
    modes: Axis
    clamped: bool
    origin: int | None  # to blame for a bad index
    complaint: str = ""  # the error's message, if it is not "index out of range"


@dataclass(frozen=True, eq=False)
class Expr:
    """An expression for one element.

    `op` is a scalar function of `args`, "cast", "bitcast", or one of these:

    - "literal": the bytes in `literal`.
    - "size": the dimension in `size`.
    - "position": the address that `layout` gives, as a number.
    - "load": from `storage` at that address, moved along each of `picks` by the index in `args`.
    - "result": what the kernel that this expression follows has computed.
    """

    op: str
    dtype: DType
    args: tuple[Expr, ...] = ()
    layout: Layout | None = None
    storage: Storage | None = None
    picks: tuple[Pick, ...] = ()
    literal: bytes = b""
    size: Size = 0
    below: tuple[Expr, ...] = dataclasses.field(init=False, repr=False, default=())

    def __post_init__(self) -> None:
        parts = dict.fromkeys([part for arg in self.args for part in (*arg.below, arg)])
        object.__setattr__(self, "below", tuple(parts))

    @property
    def parts(self) -> tuple[Expr, ...]:
        """Every expression in this one, arguments first."""
        return (*self.below, self)

    @property
    def loads(self) -> list[tuple[Storage, Layout]]:
        return [(x.storage, x.layout) for x in self.parts if x.storage and x.layout]

    @property
    def storages(self) -> list[Storage]:
        return list(dict.fromkeys(storage for storage, _ in self.loads))

    @property
    def checks_indices(self) -> bool:
        return any(not pick.clamped for part in self.parts for pick in part.picks)

    @property
    def has_loop(self) -> bool:
        """Whether it needs a loop. Some drivers cap the trips of all loops together."""
        return any(
            (x.op in ("mod", "fmod") and x.dtype.is_float)
            or (x.op in ("div", "mod", "fmod") and x.dtype.bits == 64)
            or (x.op == "pow" and x.dtype.is_integer)
            for x in self.parts
        )

    def rebuilt(self, change: Callable[[Expr], Expr]) -> Expr:
        """Returns the expression with `change` applied to every part, arguments first."""
        done: dict[Expr, Expr] = {}
        for part in self.parts:
            args = tuple(done[arg] for arg in part.args)
            done[part] = change(part if args == part.args else dataclasses.replace(part, args=args))
        return done[self]


class Declined(Exception):
    """A layout cannot express the requested view. The caller can make a dense copy first."""


@dataclass(frozen=True, eq=False)
class Operand:
    """An expression over a shape, with the origins of the tensors that it computes."""

    expr: Expr
    shape: Shape
    origins: frozenset[int] = frozenset()

    @staticmethod
    def of(storage: Storage, shape: Shape, layout: Layout | None = None) -> Operand:
        """Returns a view of a storage, which is dense unless a layout is given."""
        load = Expr("load", storage.dtype, layout=layout or Layout.dense(shape), storage=storage)
        return Operand(load, shape)

    @property
    def is_direct(self) -> bool:
        """Whether it is a plain view of one buffer."""
        return self.expr.op == "load" and not self.expr.picks

    @property
    def unwidened(self) -> Operand:
        """The 16-bit operand of which this is only a cast to float32, or else this one."""
        is_widening = self.expr.op == "cast" and self.expr.dtype is FLOAT32
        if is_widening and self.expr.args[0].dtype in (FLOAT16, BFLOAT16):
            return dataclasses.replace(self, expr=self.expr.args[0])
        return self

    @property
    def follows_a_kernel(self) -> bool:
        """Whether it is elementwise work on a kernel's result, and so can be its epilogue."""
        return not self.is_direct and any(storage.is_result for storage in self.expr.storages)

    @property
    def main_load(self) -> Expr | None:
        """The load that matters most for speed: the one that is broadcast least."""

        def importance(load: Expr) -> tuple[int, bool]:
            return len(_strides(load)), bool(load.storage and load.storage.is_result)

        return max((x for x in self.expr.parts if x.storage), key=importance, default=None)

    @property
    def natural_order(self) -> list[int]:
        """The order of axes, outermost first, in which the main load reads memory sequentially."""
        order = list(range(len(self.shape)))
        if load := self.main_load:
            strides = _strides(load)
            moving = sorted(strides)
            for index, axis in zip(moving, sorted(moving, key=lambda a: -strides[a]), strict=True):
                order[index] = axis
        return order

    def cast(self, dtype: DType) -> Operand:
        if self.expr.dtype is dtype:
            return self
        return dataclasses.replace(self, expr=Expr("cast", dtype, (self.expr,)))

    def _viewed(self, shape: Shape, view: Callable[[Layout], Layout | None]) -> Operand:
        done: dict[Expr, Expr] = {}
        for x in self.expr.parts:
            layout = x.layout and view(x.layout)
            if x.layout and not layout:
                raise Declined
            args = tuple([done[arg] for arg in x.args])
            if layout is None and args == x.args:
                done[x] = x
            else:
                done[x] = Expr(x.op, x.dtype, args, layout=layout, storage=x.storage, picks=x.picks)
        return Operand(done[self.expr], shape, self.origins)

    def group(self, *groups: Sequence[int]) -> Operand:
        """Returns a view with one axis for each group of axes. An empty group is an axis of 1."""
        shape = tuple(prod(self.shape[axis] for axis in group) for group in groups)
        return self._viewed(shape, lambda layout: layout.grouped(groups))

    def permute(self, order: Sequence[int]) -> Operand:
        return self.group(*([axis] for axis in order))

    def expand(self, shape: Shape) -> Operand:
        return self._viewed(shape, lambda layout: layout.expanded(self.shape, shape))

    def stretch(self, shape: Shape) -> Operand:
        return self._viewed(shape, lambda layout: layout.stretched(self.shape, shape))

    def reshape(self, shape: Shape) -> Operand:
        return self._viewed(shape, lambda layout: layout.reshaped(shape))

    def narrow(self, axis: int, start: Size, count: Size, step: int = 1) -> Operand:
        shape = (*self.shape[:axis], count, *self.shape[axis + 1 :])
        return self._viewed(shape, lambda layout: layout.sliced(axis, start, count, step=step))


def _strides(load: Expr) -> dict[int, int]:
    """Returns a load's approximate stride along each axis.

    Gathered indices are assumed to ascend.
    """
    moves = []
    for pick, index in zip(load.picks, load.args, strict=True):
        for layout in (part.layout for part in index.parts if part.layout):
            moves += [(axis, pick.modes) for axis, own in enumerate(layout.axes) if varies(own)]
    moves += enumerate(load.layout.axes if load.layout else ())
    innermost = {axis: mode for axis, modes in moves for mode in modes if mode.moves}
    return {axis: max(map(abs, bounds(mode.stride))) for axis, mode in innermost.items()}
