"""A plan: what to run for one segment of a graph, as plain data. Its sizes are tape registers.

A segment ends where a value must be read to go on, or at a loop. Most models are one segment. Its
stages hand arrays to each other by number, and one that runs wholly on the GPU has one stage.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

from pyweb.frontend.graph import Node
from pyweb.frontend.ops.context import HostCall
from pyweb.ir.dtypes import Array, DType
from pyweb.ir.tensor import Tensor
from pyweb.kernels.choice import Tunable
from pyweb.kernels.key import ProgramKey
from pyweb.runtime.routine import Repeat
from pyweb.runtime.tape import Register, Tape


class Held(NamedTuple):
    """The buffer of an array that is on the GPU before the stage, or stays there after it."""

    array: int


Place = int | str | Held  # a slot of the buffer pool, the fingerprint of a weight, or the above


@dataclass(frozen=True, eq=False)
class Dispatch:
    program: ProgramKey
    buffers: tuple[Place, ...]  # the output, then the inputs
    uniforms: tuple[Register, ...]
    workgroups: Register
    kernel: str
    variant: str
    reason: str
    nodes: tuple[Node, ...]
    operations: Register  # of floating point, counting a multiply-add as two
    bytes: Register  # read and written, each once
    tunable: Tunable | None


@dataclass(frozen=True, eq=False)
class Result:
    array: int
    place: Place
    dtype: DType
    shape: tuple[Register, ...]
    is_read: bool  # back to the host


@dataclass(frozen=True, eq=False)
class GpuStage:
    inputs: tuple[tuple[int, Place], ...]  # a host array, and where it is written
    residents: tuple[Held, ...]  # arrays that are on the GPU already
    leases: tuple[tuple[Held, Register], ...]  # buffers that outlive the stage, and their bytes
    dispatches: tuple[Dispatch, ...]
    results: tuple[Result, ...]
    slots: tuple[tuple[Register, ...], ...]  # the bytes of everything that each holds in turn
    live: tuple[tuple[Register, ...], ...]  # the bytes of what each dispatch keeps alive
    weights: dict[str, Tensor]
    faults: tuple[tuple[str, Register], ...]  # by code: the node, and the size picked from


@dataclass(frozen=True, eq=False)
class HostStage:
    """Primitives that NumPy computes. Their shapes are static."""

    inputs: dict[Tensor, int]
    results: dict[Tensor, int]
    nodes: tuple[Node, ...]  # by the tensors' origins


@dataclass(frozen=True, eq=False)
class SizesStage:
    """An array that the tape alone decides: a list of sizes, or an empty tensor."""

    array: int
    dtype: DType
    shape: tuple[Register, ...]
    elements: tuple[Register, ...]


Stage = GpuStage | HostStage | SizesStage


@dataclass(frozen=True)
class HostNode:
    """A node whose work is done by NumPy in every run."""

    name: str
    op_type: str
    reason: str


@dataclass(frozen=True, eq=False)
class Plan:
    """Its first arrays are the leaves of the values that it reads, in order.

    A value is written as the number of an array, a known constant, None, or a list of values.
    """

    reads: tuple[str, ...]
    signature: Any  # of the values read: their nesting, types, ranks and whereabouts
    symbols: tuple[tuple[int, bool, int], ...]  # the tape's inputs: array, element or axis, index
    tape: Tape
    pinned: dict[int, Array]  # arrays whose content decided something
    stages: tuple[Stage, ...]
    writes: dict[str, Any]
    action: Repeat | HostCall | None  # turns the last value written into what an operator asked for
    end: int | None  # the position of the node to go on with; None after the last
    host_nodes: tuple[HostNode, ...]
