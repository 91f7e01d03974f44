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
from pyweb.ir.dtypes import BFLOAT16, FLOAT16, DType
from pyweb.kernels.core.expr import Expr, Operand, Pick, Storage
from pyweb.kernels.core.layout import Axis, Layout
from pyweb.kernels.core.step import Choice, Step, UserCode


@dataclass(frozen=True)
class Uniform:
    index: int


Term = int | Uniform
Digits = tuple[tuple[Term, Term], ...]  # an axis's modes; the size of the outermost is left out
# How four neighbours along the last axis lie: in one aligned vector, evenly apart, or anywhere.
Access = Literal["vector", "strided", "scattered"]


class Address(NamedTuple):
    """A `Layout`, with terms for its sizes."""

    offset: Term
    axes: tuple[Digits, ...]
    access: Access


class Instruction(NamedTuple):
    """A flattened `Expr`, whose arguments are indices into its formula's instructions."""

    op: str
    dtype: DType
    args: tuple[int, ...] = ()
    address: Address | None = None
    binding: int = 0
    picks: tuple[tuple[Term, Digits, Term | None], ...] = ()  # size, modes and fault code
    literal: bytes = b""
    size: tuple[Term, ...] = ()  # low and high word


class Formula(NamedTuple):
    """An expression as a list, whose last instruction is its value.

    It has `extents` only if it must check indices.
    """

    rank: int
    instructions: tuple[Instruction, ...]
    extents: tuple[Term, ...]


class BufferType(NamedTuple):
    """How a buffer is declared. `vector` says whether it is accessed four elements at a time."""

    dtype: DType
    bits: int
    vector: bool


class Epilogue(NamedTuple):
    """The formula that is applied to a kernel's result, and the address that it is written to."""

    formula: Formula
    address: Address
    lanes: int
    limit: Term | None  # of the last axis, where a quad can be partial


@dataclass(frozen=True, kw_only=True)
class ProgramKey:
    template: str
    constants: tuple[tuple[str, Hashable], ...]
    sizes: tuple[tuple[str, Term], ...]
    operands: tuple[tuple[str, Formula], ...]
    epilogue: Epilogue
    others: tuple[Epilogue, ...]  # each updates one of the last inputs in place
    caches: int  # how many inputs before those are caches that the kernel writes
    inputs: tuple[BufferType, ...]
    output: BufferType
    reads_output: bool  # whether the output is also read, as one more input
    uniforms: int
    reports_faults: bool
    features: tuple[str, ...]
    user_code: UserCode | None


def program_key(step: Step, choice: Choice, faults: list[Pick]) -> tuple[ProgramKey, list[Size]]:
    """Returns a step's key, and the sizes that its uniforms must hold.

    Each index that the step checks is appended to `faults`. Its position in that list is its fault
    code.
    """
    builder = _KeyBuilder(step, choice, faults)
    return builder.build(), builder.uniforms


class _KeyBuilder:
    def __init__(self, step: Step, choice: Choice, faults: list[Pick]) -> None:
        self.uniforms: list[Size] = []
        self._inputs = step.inputs
        self._bindings = {x: index for index, x in enumerate([*self._inputs, step.overwrites])}
        self._bindings |= {x.overwrites: self._bindings[x.output] for x in step.others}
        self._step = step
        self._choice = choice
        self._faults = faults
        self._uniform_of: dict[Hashable, Uniform] = {}
        self._vectors: set[Storage | None] = set()

    def build(self) -> ProgramKey:
        step, choice = self._step, self._choice
        terms = [(name, self._extent(size)) for name, size in choice.sizes.items()]
        terms += [(name, self._uniform(size)) for name, size in choice.uniforms.items()]
        operands = {name: self._formula(x, lanes=4) for name, x in step.operands.items()}
        *others, epilogue = map(self._epilogue, (*step.others, step))
        self._vectors.update(step.caches, (x.output for x in step.others))
        return ProgramKey(
            template=choice.template,
            constants=tuple(choice.constants.items()),
            sizes=tuple(terms),
            operands=tuple(operands.items()),
            epilogue=epilogue,
            others=tuple(others),
            caches=len(step.caches),
            inputs=tuple(BufferType(x.dtype, x.bits, x in self._vectors) for x in self._inputs),
            output=BufferType(step.output.dtype, step.output.bits, step.stores_quads),
            reads_output=step.overwrites is not None,
            uniforms=len(self.uniforms),
            reports_faults=any(x.extents for x in (epilogue.formula, *operands.values())),
            features=choice.features,
            user_code=choice.user_code,
        )

    def _epilogue(self, step: Step) -> Epilogue:
        lanes = step.kernel.lanes
        is_ragged = lanes == 4 and not step.stores_quads
        return Epilogue(
            formula=self._formula(Operand(step.epilogue, step.shape), lanes),
            address=self._address(step.output_layout, "vector" if step.stores_quads else "strided"),
            lanes=lanes,
            limit=self._extent(step.shape[-1]) if is_ragged else None,
        )

    def _uniform(self, size: Size, identity: Hashable = None) -> Uniform:
        # Equal static values get a uniform each, or the key would depend on their being equal.
        identity = identity or (len(self.uniforms) if isinstance(size, int) else size.key)
        if identity not in self._uniform_of:
            self._uniform_of[identity] = Uniform(len(self.uniforms))
            self.uniforms.append(size)
        return self._uniform_of[identity]

    def _term(self, size: Size) -> Term:
        return size % 2**32 if isinstance(size, int) else self._uniform(size)

    def _extent(self, size: Size) -> Term:
        return self._uniform(size) if self._choice.shared else self._term(size)

    def _stride(self, stride: Size) -> Term:
        """Returns a stride's term. 0 and 1 are baked in always, since they shape the code."""
        return self._term(stride) if same(stride, 0) or same(stride, 1) else self._extent(stride)

    def _digits(self, axis: Axis) -> Digits:
        return tuple(
            (self._term(mode.size) if index else 0, self._stride(mode.stride))
            for index, mode in enumerate(axis)
        )

    def _address(self, layout: Layout, access: Access) -> Address:
        start = layout.offset
        offset = 0 if same(start, 0) else self._uniform(start, ("offset", dims.key(start)))
        return Address(offset, tuple(map(self._digits, layout.axes)), access)

    def _formula(self, operand: Operand, lanes: int) -> Formula:
        indices: dict[Instruction, int] = {}
        index_of: dict[Expr, int] = {}
        for part in operand.expr.parts:
            instruction = self._instruction(part, tuple(index_of[x] for x in part.args), lanes)
            index_of[part] = indices.setdefault(instruction, len(indices))
        checked = operand.expr.checks_indices
        extents = tuple(map(self._uniform, operand.shape)) if checked else ()
        return Formula(len(operand.shape), tuple(indices), extents)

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
            if not pick.clamped:
                self._faults.append(pick)
        binding = self._bindings[part.storage] if part.storage else 0
        address = self._address(part.layout, access)
        return Instruction(
            part.op, part.dtype, args, address=address, binding=binding, picks=tuple(picks)
        )


def _lane_stride(layout: Layout) -> Size | None:
    """Returns the stride between the elements of a quad, or None if it is not constant."""
    last = layout.axes[-1]
    if len(last) > 1 and not divides(4, last[-1].size):
        return None
    return last[-1].stride if last else 0


def _access(part: Expr, layout: Layout) -> Access:
    """Returns how a load reads a quad. A vector load must be aligned for any gathered index."""
    stride = _lane_stride(layout)
    if stride is None:
        return "scattered"
    modes = [mode for axis in (*(p.modes for p in part.picks), *layout.axes) for mode in axis]
    indices = [_lane_stride(x.layout) for x in part.below if x.layout]
    is_vector = (
        same(stride, 1)
        and part.storage is not None
        and (part.dtype.bits == 32 or part.dtype in (FLOAT16, BFLOAT16))
        and all(divides(4, x) for x in (layout.offset, *(mode.stride for mode in modes[:-1])))
        and all(step is not None and same(step, 0) for step in indices)
    )
    return "vector" if is_vector else "strided"
