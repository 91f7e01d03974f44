"""The program key: everything that a shader's text depends on, and nothing else.

Sizes that are static are baked in, unless the choice is to share the program. Those that can differ
between runs, and offsets, become uniforms, so that one program serves every size in a class and
every slice of a buffer.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from pyweb.ir import dims
from pyweb.ir.dims import Size, divides, same
from pyweb.ir.dtypes import FLOAT16, DType
from pyweb.kernels.choice import Choice
from pyweb.kernels.expr import Expr, Operand, Pick, Storage
from pyweb.kernels.layout import Axis, Layout
from pyweb.kernels.step import Step


@dataclass(frozen=True)
class Uniform:
    index: int


Term = int | Uniform
Digits = tuple[tuple[Term, Term], ...]  # an axis's modes; the size of the outermost is left out
# How four neighbours along the last axis lie: in one aligned vector, evenly apart, or anywhere.
Access = Literal["vector", "strided", "scattered"]


class Address(NamedTuple):
    offset: Term
    axes: tuple[Digits, ...]
    access: Access


class Instruction(NamedTuple):
    """An `Expr`, with positions in its formula for arguments."""

    op: str
    dtype: DType
    args: tuple[int, ...] = ()
    address: Address | None = None
    binding: int = 0
    picks: tuple[tuple[Term, Digits, Term | None], ...] = ()  # size, modes and fault code
    literal: bytes = b""
    size: tuple[Term, ...] = ()  # low and high word


class Formula(NamedTuple):
    """The last instruction is its value. It has extents only if it must check indices."""

    rank: int
    instructions: tuple[Instruction, ...]
    extents: tuple[Term, ...]


class Binding(NamedTuple):
    dtype: DType
    bits: int
    vector: bool


class Store(NamedTuple):
    formula: Formula
    address: Address
    lanes: int
    limit: Term | None  # of the last axis, where a quad can be partial


@dataclass(frozen=True)
class ProgramKey:
    template: str
    constants: tuple[tuple[str, Hashable], ...]
    sizes: tuple[tuple[str, Term], ...]
    operands: tuple[tuple[str, Formula], ...]
    store: Store
    inputs: tuple[Binding, ...]
    output: Binding
    uniforms: int
    reports_faults: bool
    features: tuple[str, ...]

    @property
    def custom(self) -> bool:
        return self.template == "custom"


class KeyBuilder:
    """Builds one step's key, and lists the uniforms and buffers that go with it.

    A pick's place in `faults`, which the steps of a stage share, is its fault code.
    """

    def __init__(self, step: Step, choice: Choice, faults: list[Pick]) -> None:
        self.uniforms: list[Size] = []
        self.inputs = step.inputs
        self._step = step
        self._choice = choice
        self._faults = faults
        self._places: dict[Hashable, Uniform] = {}
        self._vectors: set[Storage | None] = set()

    def build(self) -> ProgramKey:
        step, choice = self._step, self._choice
        terms = [(name, self._extent(size)) for name, size in choice.sizes.items()]
        terms += [(name, self._uniform(size)) for name, size in choice.uniforms.items()]
        operands = tuple((name, self._formula(x, 4)) for name, x in step.operands.items())
        formula = self._formula(Operand(step.epilogue, step.shape), step.lanes)
        address = self._address(step.target, "vector" if step.stores_quads else "strided")
        ragged = step.lanes == 4 and not step.stores_quads
        store = Store(
            formula, address, step.lanes, self._extent(step.shape[-1]) if ragged else None
        )
        return ProgramKey(
            choice.template,
            tuple(choice.constants.items()),
            tuple(terms),
            operands,
            store,
            tuple(
                Binding(storage.dtype, storage.bits, storage in self._vectors)
                for storage in self.inputs
            ),
            Binding(step.output.dtype, step.output.bits, step.stores_quads),
            len(self.uniforms),
            any(x.extents for x in (formula, *dict(operands).values())),
            choice.features,
        )

    def _uniform(self, size: Size, identity: Hashable = None) -> Uniform:
        # Static values that merely coincide get a place each: sharing would change the key.
        identity = identity or (len(self.uniforms) if isinstance(size, int) else size.key)
        if identity not in self._places:
            self._places[identity] = Uniform(len(self.uniforms))
            self.uniforms.append(size)
        return self._places[identity]

    def _term(self, size: Size) -> Term:
        return size % 2**32 if isinstance(size, int) else self._uniform(size)

    def _extent(self, size: Size) -> Term:
        return self._uniform(size) if self._choice.shared else self._term(size)

    def _stride(self, stride: Size) -> Term:
        """0 and 1 shape the code."""
        return self._term(stride) if same(stride, 0) or same(stride, 1) else self._extent(stride)

    def _digits(self, axis: Axis) -> Digits:
        return tuple(
            (self._term(mode.size) if place else 0, self._stride(mode.stride))
            for place, mode in enumerate(axis)
        )

    def _address(self, layout: Layout, access: Access) -> Address:
        start = layout.offset
        offset = 0 if same(start, 0) else self._uniform(start, ("offset", dims.key(start)))
        return Address(offset, tuple(map(self._digits, layout.axes)), access)

    def _formula(self, operand: Operand, lanes: int) -> Formula:
        places: dict[Instruction, int] = {}
        placed: dict[Expr, int] = {}
        for part in operand.expr.parts:
            instruction = self._instruction(part, tuple(placed[x] for x in part.args), lanes)
            placed[part] = places.setdefault(instruction, len(places))
        checked = operand.expr.checks_indices
        extents = tuple(map(self._uniform, operand.shape)) if checked else ()
        return Formula(len(operand.shape), tuple(places), extents)

    def _instruction(self, part: Expr, args: tuple[int, ...], lanes: int) -> Instruction:
        if part.op == "size":
            words = [part.size, part.size // 2**32][: part.dtype.bits // 32]
            return Instruction("size", part.dtype, size=tuple(map(self._term, words)))
        if part.layout is None:
            return Instruction(part.op, part.dtype, args, literal=part.literal)
        access = _access(part, part.layout) if lanes == 4 else "strided"
        if access == "vector":
            self._vectors.add(part.storage)
        picks = []
        for pick in part.picks:
            code = None if pick.clamped else self._uniform(len(self._faults))
            picks.append((self._term(pick.size), self._digits(pick.modes), code))
            self._faults += [] if pick.clamped else [pick]
        binding = self.inputs.index(part.storage) if part.storage else 0
        address = self._address(part.layout, access)
        return Instruction(part.op, part.dtype, args, address, binding, tuple(picks))


def _lane_stride(layout: Layout) -> Size | None:
    """How far apart the elements of a quad lie, if evenly."""
    last = layout.axes[-1]
    if len(last) > 1 and not divides(4, last[-1].size):
        return None
    return last[-1].stride if last else 0


def _access(part: Expr, layout: Layout) -> Access:
    stride = _lane_stride(layout)
    if stride is None:
        return "scattered"
    modes = [mode for axis in (*(p.modes for p in part.picks), *layout.axes) for mode in axis]
    indices = [_lane_stride(x.layout) for x in part.below if x.layout]
    is_vector = (
        same(stride, 1)
        and part.storage is not None
        and (part.dtype.bits == 32 or part.dtype is FLOAT16)
        and all(divides(4, x) for x in (layout.offset, *(mode.stride for mode in modes[:-1])))
        and all(step is not None and same(step, 0) for step in indices)
    )
    return "vector" if is_vector else "strided"
