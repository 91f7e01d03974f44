"""A `Step` is one dispatch before its variant is chosen. Its `Kernel` makes that choice."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

from pyweb.ir.dims import Shape, Size, divides, prod
from pyweb.kernels.core.expr import Expr, Operand, Storage
from pyweb.kernels.core.layout import Layout
from pyweb.kernels.core.target import Target
from pyweb.plan.schema import Tunable

MAX_INPUTS = 6  # of WebGPU's 8 storage buffers, one is written and one takes index faults
_FREE = ("load", "literal", "size", "position", "result", "cast")


class Kernel:
    """A kind of dispatch. A subclass is a frozen dataclass of the kernel's parameters."""

    name: ClassVar[str]
    variants: ClassVar[tuple[str, ...]] = ()  # those that a user can force
    lanes: ClassVar[int] = 4  # neighbours along the last axis that an invocation stores at once

    def choose(self, step: Step, target: Target) -> Choice:
        """Chooses a variant and its tiling.

        Comparing a symbolic size records a guard, and so costs a plan. Where either answer gives a
        right result, compare with `dims.at_most_for_speed`.
        """
        raise NotImplementedError

    def operations(self, step: Step) -> Size:
        """Returns the least number of operations that a step needs.

        A multiply-add counts as two.
        """
        parts = (part for x in (*step.others, step) for part in x.epilogue.parts)
        return prod(step.shape) * sum(part.op not in _FREE for part in parts)

    def elements_written(self, step: Step) -> Size:
        return prod(step.shape)


@dataclass(frozen=True, eq=False, kw_only=True)
class Step:
    """`kernel` computes a result for each element of `shape`; `epilogue` turns it into the output.

    The output is dense, with its axes nested in `order`. The template knows the `operands` by their
    names. `origins` are those of the tensors that the step computes. A step that `overwrites` a
    storage uses that storage's buffer as its output, and reads the old content from there. Its
    dispatch may also compute `others` of its kind and size. Each invocation reads for all of them
    before it writes. Its kernel may write to the `caches`, which its operands read.
    """

    kernel: Kernel
    shape: Shape
    order: tuple[int, ...]
    operands: Mapping[str, Operand] = field(default_factory=dict)
    epilogue: Expr
    output: Storage
    origins: frozenset[int]
    overwrites: Storage | None = None
    others: tuple[Step, ...] = ()
    caches: tuple[Storage, ...] = ()

    @property
    def inputs(self) -> list[Storage]:
        """The storages that are bound beside the output. Those that it updates come last."""
        steps = (*self.others, self)
        exprs = [*(x.expr for x in self.operands.values()), *(x.epilogue for x in steps)]
        read = dict.fromkeys(storage for expr in exprs for storage in expr.storages)
        written = {storage for x in steps for storage in (x.output, x.overwrites)}
        updated = [*self.caches, *(x.output for x in self.others)]
        return [x for x in read if x not in written and x not in self.caches] + updated

    @property
    def output_layout(self) -> Layout:
        return Layout.dense(self.shape, self.order)

    @property
    def stores_quads(self) -> bool:
        """Whether an invocation owns four aligned elements, as types narrower than a word need.

        Buffers are padded, so the last quad of a flat output may reach beyond its end.
        """
        return self.kernel.lanes == 4 and (len(self.shape) == 1 or divides(4, self.shape[-1]))

    def traffic(self) -> Size:
        """Returns the bytes moved if each buffer is read once.

        A gather counts only what it picks.
        """
        exprs = [(x.expr, x.shape) for x in self.operands.values()]
        exprs += [(x.epilogue, x.shape) for x in (*self.others, self)]
        elements = {}
        for expr, shape in exprs:
            for load in expr.parts:
                if load.storage and load.layout:
                    moving = (x.size for axis in load.layout.axes for x in axis if x.moves)
                    elements[load.storage] = prod(shape if load.picks else moving)
        written = self.kernel.elements_written(self) * (self.output.bits // 8)
        return sum((count * x.bits // 8 for x, count in elements.items()), written)


class UserCode(NamedTuple):
    """The WGSL of a custom kernel, which comes before the template's."""

    name: str
    source: str


@dataclass(frozen=True, eq=False, kw_only=True)
class Choice:
    """A kernel's variant for one step, with all that its template needs.

    The template's variables are the `constants`, the `sizes`, which are baked in where they are
    static, and the `uniforms`, which never are. A `shared` program bakes in no size or stride, and
    so serves many layers. That suits software adapters, which compile slowly.

    With `passes`, the dispatch is run that many times, and `u.pass_index` counts them.
    That bounds the loops of a kernel that walks along an axis of any length.
    """

    variant: str
    reason: str
    template: str  # under shaders/wgsl, without its extension
    workgroups: Size
    constants: Mapping[str, Hashable] = field(default_factory=dict)
    sizes: Mapping[str, Size] = field(default_factory=dict)
    uniforms: Mapping[str, Size] = field(default_factory=dict)
    passes: Size | None = None
    tunable: Tunable | None = None
    features: tuple[str, ...] = ()
    shared: bool = False
    is_approximate: bool = False  # whether it rounds more coarsely than its primitive
    user_code: UserCode | None = None
