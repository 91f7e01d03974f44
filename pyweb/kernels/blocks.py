"""Register blocking for any fused expression whose neighbouring outputs read the same elements.

That is so for a stencil, and for a reduction over pairs, such as the distances between two sets of
points. An invocation computes a block of outputs, and loads each element that they share once. It
is for software adapters, where a load costs far more than arithmetic.
"""

import dataclasses
import itertools
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from pyweb.ir import dims
from pyweb.ir.dims import Shape, Size, at_most_for_speed, ceil_div, exact_div, nominal, prod, same
from pyweb.kernels.codegen.formulas import register
from pyweb.kernels.core.expr import Declined, Expr, Operand, Storage
from pyweb.kernels.core.layout import Axis, Layout, Mode, varies
from pyweb.kernels.core.step import Choice, Kernel, Step
from pyweb.kernels.core.target import Target
from pyweb.kernels.pointwise import Pointwise
from pyweb.kernels.rows import SERIAL_LENGTH, Reduce

# A block's side lengths, with a reduction and without. The smaller is used where a driver would
# take seconds to compile the larger one's shader.
_SIDES = {True: (8, 4), False: (6, 4)}
_NARROW = 4  # the side along a short axis, such as one of coordinates
_MOST_LOADS, _MOST_PARTS = 128, 3072  # of a block
_THREADS = 16  # of a workgroup; few, so that a small output still gives each core one
_LEAST_GAIN = 3  # the factor by which loads and stores per output must fall
_LEAST_WORK = 2**18  # elements; below it, compiling the long shader costs more than it saves


@dataclass(frozen=True, eq=False)
class Blocks(Kernel):
    """Computes a block of outputs per invocation.

    Each operand's expression is a "block", with one argument for each of those outputs.

    An operand is indexed by block, and has one more axis. `function` reduces that axis of `x` to a
    "total" for each output, and `y` computes the outputs from the totals. A stencil has only `y`.
    """

    name = "blocks"
    lanes = 1

    sides: tuple[int, ...]  # of a block, along each axis of the step
    function: str  # or "" if there is nothing to fold
    work: Size

    def choose(self, step: Step, target: Target) -> Choice:
        x, y = step.operands.get("x", step.operands["y"]), step.operands["y"]
        *counts, length = x.shape
        return Choice(
            variant="registers",
            reason="neighbouring outputs share their loads",
            template="blocks",
            workgroups=ceil_div(prod(counts), _THREADS),
            constants={
                "threads": _THREADS,
                "sides": self.sides,
                "corners": tuple(itertools.product(*map(range, self.sides))),
                "function": self.function,
                "T": register(x.expr.dtype),
                "Output": register(y.expr.dtype),
            },
            sizes={"N": length} | {f"size{axis}": n for axis, n in enumerate(step.shape)},
        )

    def operations(self, step: Step) -> Size:
        return self.work


def blocked(step: Step, target: Target) -> Step:
    """Returns a pointwise step or a reduction in blocks, if that saves enough loads."""
    if not target.software or target.forced.get(Reduce.name) or step.overwrites or step.others:
        return step
    if not isinstance(step.kernel, Reduce | Pointwise):
        return step
    y = Operand(step.epilogue, step.shape).group([0], [])
    x, function = step.operands.get("x", y), getattr(step.kernel, "function", "")
    if len(x.expr.loads) < 2 or nominal(prod(x.shape)) < _LEAST_WORK or step.output.bits != 32:
        return step
    if any(z.has_loop or any(part.picks for part in z.parts) for z in (x.expr, y.expr)):
        return step
    shape = _axes(x)
    try:
        x, y = (z.reshape((*shape, z.shape[1])) for z in (x, y))
    except Declined:
        return step
    if any(len(modes) > 1 for z in (x, y) for modes in _output_axes(z)):
        return step
    sides = _sides(x, folds=bool(function))
    # The second comparison makes the limit on an invocation's loop a required guard.
    length = x.shape[-1]
    if not sides or not (at_most_for_speed(length, SERIAL_LENGTH) and length <= SERIAL_LENGTH):
        return step
    sides = tuple(
        _NARROW if side > _NARROW and at_most_for_speed(size, _NARROW) else side
        for side, size in zip(sides, shape, strict=True)
    )
    return dataclasses.replace(
        step,
        kernel=Blocks(sides, function, work=step.kernel.operations(step)),
        shape=shape,
        order=tuple(range(len(shape))),
        operands={"y": _in_blocks(y, sides)} | ({"x": _in_blocks(x, sides)} if function else {}),
        epilogue=Expr("result", y.expr.dtype),
    )


def _axes(x: Operand) -> Shape:
    """Recovers the output's axes, which `x` [outputs, reduced] has flattened into one.

    They are read off the modes of its loads. Where modes have merged, the distance between a
    stencil's taps reveals one more axis.
    """
    storage, layout = max(x.expr.loads, key=lambda load: len(load[1].axes[0]))
    *outer, (size, stride) = layout.axes[0] or [Mode(1, 0)]
    shifts = [other.offset - layout.offset for own, other in x.expr.loads if own is storage]
    shifts = [shift if nominal(shift) > 0 else -shift for shift in shifts if nominal(shift)]
    inner = None
    if shifts and not same(stride, 0):
        inner = exact_div(min(shifts, key=nominal), stride)
    count = None if inner is None or same(inner, 1) else exact_div(size, inner)
    last = (size,) if inner is None or count is None else (count, inner)
    return (*(mode.size for mode in outer), *last)


def _output_axes(x: Operand) -> list[Axis]:
    return [modes for part in x.expr.parts if part.layout for modes in part.layout.axes[:-1]]


def _sides(x: Operand, *, folds: bool) -> tuple[int, ...] | None:
    """Returns the block with the fewest loads for each output, or None if it gains too little."""
    rank = len(x.shape) - 1

    loads = [load for load in x.expr.loads if not folds or varies(load[1].axes[-1])]
    long = [axis for axis in range(rank) if nominal(x.shape[axis]) >= _SIDES[folds][0]]

    def cost(block: Sequence[int]) -> float:
        return _distinct_loads(loads, block) / math.prod(block) + (not folds)

    def along(axes: Sequence[int], side: int) -> tuple[int, ...]:
        return tuple(side if axis in axes else 1 for axis in range(rank))

    best = sorted(long, key=lambda axis: cost(along([axis], 2)))[:2]
    for side in _SIDES[folds]:
        block = min(along(best[:1], side), along(best, side), key=cost)
        is_short = len(x.expr.parts) * math.prod(block) <= _MOST_PARTS
        if is_short and _distinct_loads(x.expr.loads, block) <= _MOST_LOADS:
            return block if 0 < cost(block) * _LEAST_GAIN <= cost(along([], 1)) else None
    return None


def _distinct_loads(loads: Sequence[tuple[Storage, Layout]], sides: Sequence[int]) -> int:
    seen: set[Hashable] = set()
    for storage, layout in loads:
        walk = tuple(tuple(dims.key(mode.stride) for mode in modes) for modes in layout.axes)
        starts = [layout.offset]
        for side, modes in zip(sides, layout.axes, strict=False):
            stride = modes[0].stride if modes else 0
            starts = [start + i * stride for start in starts for i in range(side)]
        seen.update((storage, walk, dims.key(start)) for start in starts)
    return len(seen)


def _in_blocks(x: Operand, sides: Sequence[int]) -> Operand:
    """Returns `x` as a view for each output of a block. The program key merges equal loads."""
    views = [x]
    for axis, side in enumerate(sides):
        if side > 1:
            count = ceil_div(x.shape[axis], side)
            views = [y.narrow(axis, i, count, step=side) for y in views for i in range(side)]
    outputs = tuple(_with_total(view.expr, index) for index, view in enumerate(views))
    block = Expr("block", x.expr.dtype, outputs)
    return Operand(block, views[0].shape, x.origins)


def _with_total(expr: Expr, index: int) -> Expr:
    """Returns an epilogue that reads one of a block's totals, in place of the kernel's result."""
    number = str(index).encode()
    return expr.rebuilt(lambda x: Expr("total", x.dtype, literal=number) if x.op == "result" else x)
