"""A plan: what to run, as plain data. Every size in it is a register of its tape.

Stages hand arrays to each other by number. A model that runs wholly on the GPU has one stage.
"""

from dataclasses import dataclass

from pyweb.kernels.key import ProgramKey
from pyweb.runtime.tape import Register, Tape
from pyweb.tensor.dtypes import Array, DType
from pyweb.tensor.lazy import Tensor

Place = int | str  # a slot of the buffer pool, or the fingerprint of a weight


@dataclass(frozen=True)
class Dispatch:
    program: ProgramKey
    buffers: tuple[Place, ...]  # the output, then the inputs
    uniforms: tuple[Register, ...]
    workgroups: Register
    kernel: str
    variant: str
    reason: str
    nodes: tuple[int, ...]  # positions in the graph


@dataclass(frozen=True)
class Result:
    array: int
    place: Place
    dtype: DType
    shape: tuple[Register, ...]


@dataclass(frozen=True, eq=False)
class GpuStage:
    inputs: tuple[tuple[int, int], ...]  # an array, and the slot that it is written to
    dispatches: tuple[Dispatch, ...]
    results: tuple[Result, ...]
    slots: tuple[tuple[Register, ...], ...]  # the bytes of everything that each holds in turn
    live: tuple[tuple[Register, ...], ...]  # the bytes of what each dispatch keeps alive
    weights: dict[str, Tensor]
    faults: tuple[tuple[int | None, Register], ...]  # by code: the node, and the size picked from


@dataclass(frozen=True, eq=False)
class HostStage:
    """Primitives that NumPy computes. Their shapes are static."""

    inputs: dict[Tensor, int]
    results: dict[Tensor, int]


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
    """The first arrays are the feeds, in the order of the model's inputs."""

    tape: Tape
    pinned: dict[str, Array]  # feeds whose content decided a shape
    stages: tuple[Stage, ...]
    outputs: tuple[int, ...]
    host_nodes: tuple[HostNode, ...]
