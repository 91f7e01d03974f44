"""Reduce, Normalize and Softmax: the kernels that reduce the rows of an operand `x` [M, N].

In the variant "workgroup" 64 invocations share a row, and in "serial" each has its own.
"""

from dataclasses import dataclass
from typing import ClassVar

from pyweb.ir import primitives as p
from pyweb.ir.dims import Dim, Size, at_most_for_speed, ceil_div, divides, prod, same
from pyweb.ir.tensor import Tensor
from pyweb.kernels.builder import Builder, result_of
from pyweb.kernels.codegen.formulas import quad, register
from pyweb.kernels.core.expr import Operand
from pyweb.kernels.core.step import Choice, Kernel, Step
from pyweb.kernels.core.target import Target
from pyweb.kernels.core.tiling import Tiling, forced_or, tuned_or

_WORKGROUP = 64
_MANY_ROWS = 16384  # which fill a GPU with one invocation each
SERIAL_LENGTH = 16384  # longer loops near a driver's cap, and lose precision


class RowKernel(Kernel):
    variants = ("workgroup", "serial")
    operations_an_element: ClassVar[int]

    def choose(self, step: Step, target: Target) -> Choice:
        x = step.operands["x"]
        count, length = x.shape
        if at_most_for_speed(length, SERIAL_LENGTH):
            default = _default_variant(x, target, is_reduction=isinstance(self, Reduce))
            variant, reason = forced_or(step, target, *default)
            candidates = list(map(Tiling, self.variants))
        else:
            variant, reason, candidates = "workgroup", f"rows are longer than {SERIAL_LENGTH}", []
        tiling, reason, tunable = tuned_or(
            step, target, Tiling(variant), reason=reason, candidates=candidates
        )
        # The second comparison makes the limit a required guard, where one invocation has the row.
        is_serial = tiling.variant == "serial" and length <= SERIAL_LENGTH
        return Choice(
            variant=tiling.variant,
            reason=reason,
            template=self.name,
            workgroups=ceil_div(count, _WORKGROUP) if is_serial else count,
            constants={
                **vars(self),
                "threads_per_row": 1 if is_serial else _WORKGROUP,
                "ragged": not divides(4, length),
                "T": register(x.expr.dtype),
                "Quad": quad(x.expr.dtype),
            },
            sizes={"N": length},
            uniforms={"M": count},
            tunable=tunable,
            features=() if is_serial else tuple({"subgroups"} & target.features),
        )

    def operations(self, step: Step) -> Size:
        return self.operations_an_element * prod(step.operands["x"].shape)


def _default_variant(x: Operand, target: Target, *, is_reduction: bool) -> tuple[str, str]:
    length = x.shape[1]
    if target.software:
        return "serial", target.family_reason
    if isinstance(length, int) and length <= 32:
        return "serial", "rows are short"
    is_many = (
        is_reduction and isinstance(length, Dim) and not at_most_for_speed(x.shape[0], _MANY_ROWS)
    )
    if is_many and at_most_for_speed(length, 32):
        return "serial", "rows are many and short"
    leading = [layout.axes[0] for _, layout in x.expr.loads]
    are_interleaved = any(axis and same(axis[-1].stride, 1) for axis in leading)
    if isinstance(length, int) and length <= 256 and are_interleaved:
        return "serial", "neighbouring rows lie side by side"
    return "workgroup", target.family_reason


@dataclass(frozen=True)
class Reduce(RowKernel):
    name = "reduce"
    lanes = 1
    operations_an_element = 1

    function: str


@dataclass(frozen=True)
class Normalize(RowKernel):
    name = "normalize"
    operations_an_element = 6

    epsilon: float
    centre: bool


@dataclass(frozen=True)
class Softmax(RowKernel):
    name = "softmax"
    operations_an_element = 5

    log: bool


def lower(builder: Builder, tensor: Tensor, op: p.Reduce | p.Normalize | p.Softmax) -> Operand:
    """Launches a row kernel, with the reduced axes as rows. All axes keep their order in memory."""
    x = builder.inlined(tensor.inputs[0], passes=1 if isinstance(op, p.Reduce) else 3)
    nesting = x.natural_order
    kept = [axis for axis in nesting if axis not in op.axes]
    folded = [axis for axis in nesting if axis in op.axes]
    x = x.group(kept, folded)
    kernel: RowKernel
    if isinstance(op, p.Reduce):
        kernel, shape = Reduce(op.function), x.shape[:1]
    elif isinstance(op, p.Softmax):
        kernel, shape = Softmax(op.log), x.shape
    else:
        kernel, shape = Normalize(float(op.epsilon), op.centre), x.shape
    storage = builder.launch(kernel, tensor, shape=shape, operands={"x": x})
    return result_of(tensor, storage, kept + folded)
