"""A plan: what to run for one function, as JSON values and bytes.

A plan reads named values, runs its stages, and takes its exit. The stages hand arrays to each other
by number, and a plan that runs wholly on the GPU has one. Every size is a register of the plan's
size program. Other plans, weights and host work are referred to by name.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from pyweb.ir.dtypes import DType
from pyweb.plan.sizes import Register, SizeProgram

Json: TypeAlias = "bool | int | float | str | tuple[Json, ...] | dict[str, Json] | None"


@dataclass(frozen=True)
class Extended:
    """The list that has the number `array`, followed by more arrays."""

    array: int
    items: tuple[int, ...]


# A value: the number of an array, a sequence, or None for an empty optional.
Reference: TypeAlias = "int | tuple[Reference, ...] | Extended | None"


@dataclass(frozen=True)
class ArrayType:
    """The type of an input array. `array` is its number within the plan."""

    array: int
    dtype: DType
    rank: int
    on_host: bool


@dataclass(frozen=True)
class ListType:
    """The type of an input sequence. It is numbered like an array, whose one axis is its length."""

    array: int


ValueType: TypeAlias = "ArrayType | ListType | tuple[ValueType, ...] | None"


@dataclass(frozen=True)
class Origin:
    """A part of the model: the type and name of some nodes, and the names of their outputs."""

    nodes: tuple[tuple[str, str], ...]
    outputs: tuple[str, ...]


@dataclass(frozen=True)
class HostNode:
    """A node whose work is done by NumPy in every run."""

    name: str
    op_type: str
    reason: str


class Cause(NamedTuple):
    """A node, and the value that it needs on the host. Both are text for a person."""

    node: str
    value: str


# Work for NumPy.


@dataclass(frozen=True, kw_only=True)
class Instruction:
    """One primitive, by name, on the results of earlier instructions. Its shape is static.

    A constant has its elements in `data`, or else is the source's weight `attributes["name"]`.
    """

    primitive: str
    attributes: dict[str, Json]
    inputs: tuple[int, ...]
    dtype: DType
    shape: tuple[int, ...]
    data: bytes | None = None
    node: str | None = None  # to name in an error


@dataclass(frozen=True, eq=False)
class Weight:
    """A constant. Its `recipe` says how it is packed from the source's weights, or derived.

    `name` identifies its content. It has `size` bytes, with `bits` for each element.
    """

    name: str
    size: int
    bits: int
    recipe: tuple[Instruction, ...]


# Work for the GPU.

# A dispatch's uniforms start with three words of the executor's: the first workgroup of the slice
# that is run, in blocks; the number of the pass; and zero. The plan's own follow.
EXECUTOR_WORDS = 3
BLOCK = 256  # workgroups
GRID_WIDTH = 32768  # more workgroups are folded into rows of this many


@dataclass(frozen=True)
class Program:
    """A compute shader. It binds uniforms, its output, `inputs` buffers, and any fault word.

    It also writes the last `updated` of its inputs. `features` are the optional ones that it needs,
    by WGSL's names. If it has a user's kernel, that is called `user_kernel`, and takes up the first
    `user_lines` lines.
    """

    wgsl: str
    inputs: int
    reports_faults: bool
    features: tuple[str, ...]
    updated: int = 0
    user_kernel: str | None = None
    user_lines: int = 0


class Place(NamedTuple):
    """A buffer: a slot of the pool that all plans share, a weight by name, or an array's own."""

    kind: Literal["slot", "weight", "array"]
    key: int | str


class Tunable(NamedTuple):
    """`key` names a dispatch's work in a tuning file. The first candidate is the default tiling."""

    key: str
    candidates: tuple[str, ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class Dispatch:
    program: int  # among the stage's
    buffers: tuple[Place, ...]  # the output, then the inputs
    uniforms: tuple[Register, ...]
    workgroups: Register
    passes: Register | None  # if it is run several times
    operations: Register  # of floating point, counting a multiply-add as two
    traffic: Register  # bytes read and written, each once

    # The rest only describes it, for diagnostics.
    kernel: str
    variant: str
    reason: str
    origins: tuple[Origin, ...]
    first_live: tuple[Register, ...]  # the bytes of each tensor that becomes live here
    last_live: tuple[Register, ...]  # and of each that dies here
    tunable: Tunable | None
    is_approximate: bool  # whether it rounds its operands or its sums, by permission

    @property
    def nodes(self) -> list[tuple[str, str]]:
        """The type and name of each of the model's nodes that it fuses."""
        return list(dict.fromkeys(node for origin in self.origins for node in origin.nodes))


@dataclass(frozen=True, eq=False, kw_only=True)
class Result:
    array: int
    place: Place
    dtype: DType
    shape: tuple[Register, ...]
    is_read: bool  # back to the host


class Fault(NamedTuple):
    """What a fault code means: this node met an index beyond an axis of this size.

    If it has a `complaint`, that says what is wrong instead.
    """

    node: str
    size: Register
    complaint: str = ""


# Stages.


@dataclass(frozen=True, eq=False, kw_only=True)
class GpuStage:
    """Dispatches that are submitted together."""

    programs: tuple[Program, ...]
    weights: tuple[Weight, ...]
    slots: tuple[tuple[Register, ...], ...]  # for each slot, the bytes of each tensor it holds
    uploads: tuple[tuple[int, Place], ...]  # a host array, and where it is written
    residents: tuple[int, ...]  # arrays that are on the GPU already
    allocations: tuple[tuple[int, Register], ...]  # arrays that outlive the stage, and their bytes
    dispatches: tuple[Dispatch, ...]
    results: tuple[Result, ...]
    faults: tuple[Fault, ...]  # by code


@dataclass(frozen=True, eq=False)
class HostStage:
    """Primitives that NumPy computes. `results` pairs each array with its instruction."""

    instructions: tuple[Instruction, ...]
    results: tuple[tuple[int, int], ...]

    @property
    def inputs(self) -> list[int]:
        """The arrays that it reads."""
        numbers = (x.attributes["number"] for x in self.instructions if x.primitive == "Input")
        return [number for number in numbers if isinstance(number, int)]


@dataclass(frozen=True, eq=False, kw_only=True)
class SizesStage:
    """A host array that the size program alone decides: a list of sizes, or an empty tensor."""

    array: int
    dtype: DType
    shape: tuple[Register, ...]
    elements: tuple[Register, ...]


@dataclass(frozen=True, eq=False)
class ConstantStage:
    """A host array that is a constant."""

    array: int
    weight: Weight


@dataclass(frozen=True, eq=False)
class EntropyStage:
    """A host array of two uint32: a count of the calls that have drawn, and a random seed."""

    array: int


Stage = GpuStage | HostStage | SizesStage | ConstantStage | EntropyStage


# Exits. `next`, `then`, `otherwise`, `body` and `stack` are names of plans, and `result` is the
# name of the value, a sequence, that the next plan gets the exit's results as.


@dataclass(frozen=True, eq=False)
class Return:
    """Ends the call. Each pair of `state` is an array to overwrite, and its new content."""

    outputs: tuple[Reference, ...]
    read: int  # how many of them, from the first, the caller gets on the host
    state: tuple[tuple[int, int], ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class Jump:
    """Passes `values` to the next plan, after applying `operation` on behalf of `node`.

    "at" takes a list and a position, and gives that item. "pack" takes a list, an axis and whether
    that is new, and gives what `executor.sequences.pack` does. "list" changes nothing.
    """

    values: tuple[Reference, ...]
    operation: Literal["list", "at", "pack"] = "list"
    node: str = ""
    result: str
    next: str


@dataclass(frozen=True, eq=False, kw_only=True)
class Branch:
    condition: int
    then: str
    otherwise: str


@dataclass(frozen=True, eq=False, kw_only=True)
class Loop:
    """Calls `body` at most `count` times while `condition` holds.

    The body's inputs are called `names`: the iteration number, the condition, the carried values
    and the captured ones. It returns the next condition if the loop has one, the next carried
    values, and one entry for each of `stacks` outputs. The results are the last carried values and
    then the stacks, which are None if the loop never ran. Where copies cannot make a stack, the
    plan `stack` does: its input "entries" lists blocks of entries, to be joined along their first
    axis.
    """

    count: int | None
    condition: int | None
    carried: tuple[Reference, ...]
    captured: tuple[Reference, ...]
    names: tuple[str, ...]
    stacks: int
    body: str
    stack: str
    result: str
    next: str


@dataclass(frozen=True, eq=False, kw_only=True)
class HostCall:
    """Calls the Python function that is called `work`, on behalf of `node`."""

    work: str
    node: str
    arguments: tuple[Reference, ...]
    result: str
    next: str


Exit = Return | Jump | Branch | Loop | HostCall


@dataclass(frozen=True, eq=False, kw_only=True)
class Plan:
    """One compiled function.

    Several may share a name, and differ in input types, `pinned` or guards.
    """

    name: str
    inputs: dict[str, ValueType]
    pinned: tuple[tuple[int, bytes], ...]  # arrays that must have exactly this content
    sizes: SizeProgram
    stages: tuple[Stage, ...]
    exit: Exit

    # What the next plan gets, beside the exit's results: new values, and inputs that are passed on.
    live: dict[str, Reference]
    passed_on: tuple[str, ...]

    # The rest only describes it, for diagnostics.
    host_nodes: tuple[HostNode, ...]
    pins: tuple[Cause, ...]  # the sizes and values that it is specialized to
    readback: Cause | None  # why it reads back, if not for the run's outputs

    @property
    def gpu_stages(self) -> list[GpuStage]:
        return [stage for stage in self.stages if isinstance(stage, GpuStage)]

    @property
    def weights(self) -> list[Weight]:
        """Every constant whose bytes an executor needs."""
        weights = [weight for stage in self.gpu_stages for weight in stage.weights]
        return weights + [x.weight for x in self.stages if isinstance(x, ConstantStage)]
