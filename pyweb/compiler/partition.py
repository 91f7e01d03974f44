"""Divides a function's work into parts that alternate between NumPy and the GPU.

A tensor's level is the earliest at which its inputs exist: even for NumPy, and odd for the GPU.
Each level is one part, and what a later part reads of it becomes an input there.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from pyweb.ir import dtypes
from pyweb.ir import primitives as p
from pyweb.ir.tensor import Tensor
from pyweb.ir.traversal import is_constant, replace, walk
from pyweb.kernels.core.target import Target


@dataclass(frozen=True, eq=False)
class Output:
    tensor: Tensor
    array: int
    is_read: bool  # whether the host needs it


@dataclass(frozen=True, eq=False)
class Part:
    """Work for one device. Its leaves are constants, or inputs that are numbered by their array."""

    on_gpu: bool
    outputs: tuple[Output, ...]


def is_host_input(tensor: Tensor) -> bool:
    return isinstance(tensor.op, p.Input) and tensor.op.on_host


def work(roots: Sequence[Tensor]) -> list[Tensor]:
    """Returns the tensors that are computed in every run, and the inputs that are on the GPU."""
    return [x for x in walk(roots, stop=is_constant) if not x.is_constant and not is_host_input(x)]


def host_work(roots: Sequence[Tensor], target: Target) -> dict[Tensor, str]:
    """Returns the tensors that NumPy must compute, each with the reason."""
    if not target.has_gpu:
        return dict.fromkeys(work(roots), 'the device is "cpu"')
    reasons = {}
    for tensor in work(roots):
        for x in (tensor, *tensor.inputs):
            if x.dtype in dtypes.ON_HOST:
                reasons[tensor] = f"WebGPU has no {x.dtype}"
                break
    return reasons


def divide(
    roots: Sequence[Tensor],
    *,
    on_host: Collection[Tensor],
    read: Collection[Tensor],
    numbers: Iterator[int],
) -> tuple[list[Part], dict[Tensor, int]]:
    """Returns the parts in order, and the number of each root's array."""
    levels: dict[Tensor, int] = {}
    handed_on = dict.fromkeys(roots)
    read = set(read)
    for tensor in work(roots):
        level = max((levels.get(x, 0) for x in tensor.inputs), default=0)
        if (level % 2 == 1) == (tensor in on_host):
            level += 1
        levels[tensor] = level
        earlier = [x for x in tensor.inputs if levels.get(x, level) != level]
        handed_on |= dict.fromkeys(earlier)
        if tensor in on_host:
            read.update(earlier)
    by_level = defaultdict(list)
    for tensor in handed_on:
        by_level[levels[tensor]].append(tensor)

    parts = []
    inputs: dict[Tensor, Tensor] = {}
    for level, tensors in sorted(by_level.items()):
        on_gpu, outputs = level % 2 == 1, []
        for old, new in zip(tensors, replace(tensors, inputs), strict=True):
            output = Output(new, next(numbers), is_read=old in read)
            leaf = p.Input(output.array, on_host=output.is_read or not on_gpu)
            inputs[old] = Tensor(leaf, (), old.shape, old.dtype)
            outputs.append(output)
        parts.append(Part(on_gpu, tuple(outputs)))
    return parts, {root: inputs[root].input_number for root in roots}
