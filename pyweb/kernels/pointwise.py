"""The kernel for elementwise work that is not fused into another. It runs only an epilogue."""

from dataclasses import dataclass

from pyweb.ir.dims import ceil_div
from pyweb.kernels.core.step import Choice, Kernel, Step
from pyweb.kernels.core.target import Target


@dataclass(frozen=True)
class Pointwise(Kernel):
    name = "pointwise"

    def choose(self, step: Step, target: Target) -> Choice:
        (size,) = step.shape
        return Choice(
            variant="flat",
            reason="no kernel before it can take this work on",
            template="pointwise",
            workgroups=ceil_div(size, 4 * 64),
            uniforms={"N": size},  # baking it in gains nothing, and prevents sharing
        )
