"""One dispatch, before a variant is chosen for it."""

from dataclasses import dataclass, field
from typing import Any

from pyweb.ir.dims import Shape, divides
from pyweb.kernels.expr import Expr, Operand, Storage
from pyweb.kernels.layout import Layout

MAX_INPUTS = 6  # of WebGPU's 8 storage buffers, one is written and one takes index faults


@dataclass(frozen=True, eq=False)
class Step:
    """`kernel` computes a result for each element of `shape`; `epilogue` turns it into the output.

    The output is dense, with its axes nested in `order`. The "pointwise" kernel is all epilogue.
    """

    kernel: str
    shape: Shape
    order: tuple[int, ...]
    epilogue: Expr
    output: Storage
    nodes: frozenset[int]
    operands: dict[str, Operand] = field(default_factory=dict)
    attributes: dict[str, Any] = field(default_factory=dict)

    @property
    def inputs(self) -> list[Storage]:
        exprs = [*(operand.expr for operand in self.operands.values()), self.epilogue]
        return list(dict.fromkeys(storage for expr in exprs for storage in expr.storages))

    @property
    def target(self) -> Layout:
        return Layout.dense(self.shape, self.order)

    @property
    def lanes(self) -> int:
        """How many neighbours along the last axis an invocation stores at once."""
        return 1 if self.kernel in ("reduce", "merge", "search", "custom") else 4

    @property
    def stores_quads(self) -> bool:
        """Whether an invocation owns four aligned elements, as types narrower than a word need.

        Buffers are padded, so the last quad of a flat output may reach beyond its end.
        """
        return self.lanes == 4 and (len(self.shape) == 1 or divides(4, self.shape[-1]))
