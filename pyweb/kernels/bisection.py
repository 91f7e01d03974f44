"""Kernels in which each invocation does a binary search of `keys`, for one element of [M, N].

They are a search, and one pass of a merge sort.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass

from pyweb.ir import primitives as p
from pyweb.ir.dims import Size, ceil_div
from pyweb.ir.tensor import Tensor
from pyweb.kernels.builder import Builder, result_of
from pyweb.kernels.codegen.formulas import register
from pyweb.kernels.core.expr import Operand
from pyweb.kernels.core.step import Choice, Kernel, Step
from pyweb.kernels.core.target import Target


@dataclass(frozen=True, eq=False)
class MergePass(p.Primitive):
    """One pass of a merge sort, which merges an order's sorted runs of `width` in pairs."""

    width: int
    descending: bool


@dataclass(frozen=True)
class Merge(Kernel):
    name = "merge"
    lanes = 1

    width: int
    descending: bool

    def choose(self, step: Step, target: Target) -> Choice:
        return _choice(step, self.width, {"descending": self.descending})


@dataclass(frozen=True)
class Search(Kernel):
    name = "search"
    lanes = 1

    def choose(self, step: Step, target: Target) -> Choice:
        return _choice(step, step.operands["keys"].shape[1], {})


def _choice(step: Step, width: Size, constants: Mapping[str, Hashable]) -> Choice:
    count, length = step.shape
    return Choice(
        variant="direct",
        reason="an invocation bisects for one element",
        template=step.kernel.name,
        workgroups=ceil_div(count * length, 64),
        constants={**constants, "T": register(step.operands["keys"].expr.dtype)},
        uniforms={"M": count, "N": length, "width": width},
    )


def lower_merge(builder: Builder, tensor: Tensor, op: MergePass) -> Operand:
    keys, order = map(builder.buffer_of, tensor.inputs)
    kernel, operands = Merge(op.width, op.descending), {"keys": keys, "order": order}
    return result_of(tensor, builder.launch(kernel, tensor, shape=tensor.shape, operands=operands))


def lower_search(builder: Builder, tensor: Tensor, op: p.Search) -> Operand:
    keys, queries = tensor.inputs
    fitted = builder.fitted([builder.buffer_of(keys), builder.operand(queries)])
    operands = dict(zip(["keys", "queries"], fitted, strict=True))
    return result_of(
        tensor, builder.launch(Search(), tensor, shape=tensor.shape, operands=operands)
    )
