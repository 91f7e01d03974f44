"""Kernels in which each invocation does a binary search of `keys`, for one element of [M, N].

They are a search and a merge sort. The sort's number of passes is a size, as a scan's is.
"""

from dataclasses import dataclass

from pyweb.ir import primitives as p
from pyweb.ir.dims import Size, ceil_div, count_reached, prod
from pyweb.ir.tensor import Tensor
from pyweb.kernels import walking
from pyweb.kernels.builder import Builder, result_of
from pyweb.kernels.codegen.formulas import register
from pyweb.kernels.core.expr import Operand
from pyweb.kernels.core.step import Choice, Kernel, Step
from pyweb.kernels.core.target import Target

_RUN = 16  # keys that the first pass sorts by counting


@dataclass(frozen=True)
class Sort(Kernel):
    name = "sort"
    lanes = 1

    descending: bool

    def choose(self, step: Step, target: Target) -> Choice:
        keys = step.operands["keys"]
        count, length = keys.shape
        return Choice(
            variant="merge",
            reason="an invocation bisects for one element",
            template="sort",
            workgroups=ceil_div(count * length, 64),
            passes=_passes(length),
            constants={"descending": self.descending, "T": register(keys.expr.dtype), "run": _RUN},
            uniforms={"M": count, "N": length, "passes": _passes(length)},
        )

    def operations(self, step: Step) -> Size:
        keys = step.operands["keys"]
        return prod(keys.shape) * _passes(keys.shape[1]) * _RUN


def _passes(length: Size) -> Size:
    return 1 + count_reached(length - 1, first=_RUN, ratio=2)


@dataclass(frozen=True)
class Search(Kernel):
    name = "search"
    lanes = 1

    def choose(self, step: Step, target: Target) -> Choice:
        keys, (count, length) = step.operands["keys"], step.shape
        return Choice(
            variant="direct",
            reason="an invocation bisects for one element",
            template="search",
            workgroups=ceil_div(count * length, 64),
            constants={"T": register(keys.expr.dtype)},
            uniforms={"M": count, "N": length, "width": keys.shape[1]},
        )


def lower_sort(builder: Builder, tensor: Tensor, op: p.Argsort) -> Operand:
    """Launches a sort, whose output has room for a second order after the result."""
    kernel, operands = Sort(op.descending), {"keys": builder.buffer_of(tensor.inputs[0])}
    return walking.launch(builder, kernel, tensor, shape=(2, *tensor.shape), operands=operands)


def lower_search(builder: Builder, tensor: Tensor, op: p.Search) -> Operand:
    keys, queries = tensor.inputs
    fitted = builder.fitted([builder.buffer_of(keys), builder.operand(queries)])
    operands = dict(zip(["keys", "queries"], fitted, strict=True))
    return result_of(
        tensor, builder.launch(Search(), tensor, shape=tensor.shape, operands=operands)
    )
