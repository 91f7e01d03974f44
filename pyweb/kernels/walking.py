"""Shared code for the kernels that carry a state from pass to pass, as along a sequence.

A pass takes a bounded number of steps: some drivers end an invocation's loops after 65,535 trips in
all, and watchdogs end a long dispatch. It leaves the state in the output, where the next finds it.
"""

from collections.abc import Mapping

from pyweb.ir.dims import Shape, prod
from pyweb.ir.tensor import Tensor
from pyweb.kernels.builder import Builder, origins_of
from pyweb.kernels.core.expr import Expr, Operand, Storage
from pyweb.kernels.core.step import Kernel, Step

MOST_TRIPS = 49152  # of a pass's steps; the rest is left for loading and storing the state
_MOST_STEPS = 4096


def steps_a_pass(trips_a_step: int) -> int:
    """Returns how many steps a pass takes. A loop's last test counts as one of its trips."""
    return max(min(MOST_TRIPS // trips_a_step, _MOST_STEPS), 1)


def launch(
    builder: Builder,
    kernel: Kernel,
    tensor: Tensor,
    *,
    shape: Shape,
    operands: Mapping[str, Operand],
) -> Operand:
    """Adds a step that takes no epilogue, since it reads its own output, and returns the tensor.

    The output has `shape`, and starts with the tensor. Any further rows are the kernel's own.
    """
    operands = dict(zip(operands, builder.fitted(list(operands.values())), strict=True))
    output = Storage(tensor.dtype, prod(shape))
    step = Step(
        kernel=kernel,
        shape=shape,
        order=tuple(range(len(shape))),
        operands=operands,
        epilogue=Expr("result", tensor.dtype),
        output=output,
        origins=origins_of(tensor).union(*(x.origins for x in operands.values())),
    )
    builder.steps.append(step)
    return Operand.of(output, tensor.shape)
