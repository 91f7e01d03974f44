"""Plans as JSON. `docs/export-format.md` says what each field means.

The encoder is type-checked against this, and `web/src/executor/wire.ts` is generated from it by
`python -m tests.plan.test_wire`.
"""

from collections.abc import Sequence
from typing import Literal, NotRequired, TypeAlias, TypedDict

Register: TypeAlias = int  # the number of the line of a size program that computes a size
Integer: TypeAlias = int | str  # one that a double cannot hold is written as text
Term: TypeAlias = tuple[Integer, *tuple[Register, ...]]  # a coefficient, and its factors
Line: TypeAlias = (
    tuple[Literal["constant"], Integer]
    | tuple[Literal["symbol"], int]
    | tuple[Literal["div", "min", "max"], Register, Register]
    | tuple[Literal["sum"], *tuple[Term, ...]]
)
Place: TypeAlias = tuple[Literal["slot", "array"], int] | tuple[Literal["weight"], str]


class ArrayType(TypedDict):
    array: int
    type: str
    rank: int
    onHost: bool


class ListType(TypedDict):
    list: int


class Extended(TypedDict):
    list: int
    items: Sequence[int]


ValueType: TypeAlias = "ArrayType | ListType | Sequence[ValueType] | None"
Reference: TypeAlias = "int | Extended | Sequence[Reference] | None"


class Program(TypedDict):
    wgsl: str
    inputs: int
    updated: int
    reportsFaults: bool
    features: Sequence[str]


class Dispatch(TypedDict):
    """`kernel` and `nodes` are for profiles. An export has neither."""

    program: int
    buffers: Sequence[Place]
    uniforms: Sequence[Register]
    workgroups: Register
    passes: Register | None
    operations: Register
    traffic: Register
    kernel: NotRequired[str]
    nodes: NotRequired[Sequence[tuple[str, str]]]


class Result(TypedDict):
    array: int
    place: Place
    type: str
    shape: Sequence[Register]
    isRead: bool


class GpuStage(TypedDict):
    kind: Literal["gpu"]
    weights: Sequence[tuple[str, int]]
    slots: Sequence[Sequence[Register]]
    uploads: Sequence[tuple[int, Place]]
    residents: Sequence[int]
    allocations: Sequence[tuple[int, Register]]
    dispatches: Sequence[Dispatch]
    results: Sequence[Result]
    faults: Sequence[tuple[str, Register] | tuple[str, Register, str]]


class SizesStage(TypedDict):
    kind: Literal["sizes"]
    array: int
    type: str
    shape: Sequence[Register]
    elements: Sequence[Register]


class ConstantStage(TypedDict):
    kind: Literal["constant"]
    array: int
    type: str
    shape: Sequence[int]
    data: str


class EntropyStage(TypedDict):
    kind: Literal["entropy"]
    array: int


class HostStage(TypedDict):
    kind: Literal["host"]
    number: int
    inputs: Sequence[int]
    results: Sequence[int]


Stage: TypeAlias = GpuStage | SizesStage | ConstantStage | EntropyStage | HostStage


class Return(TypedDict):
    kind: Literal["return"]
    outputs: Sequence[Reference]
    read: int
    state: Sequence[tuple[int, int]]


class Branch(TypedDict):
    kind: Literal["branch"]
    condition: int
    ifTrue: str
    ifFalse: str


class Continued(TypedDict):
    result: str
    next: str


class Jump(Continued):
    kind: Literal["jump"]
    operation: Literal["list", "at", "pack"]
    values: Sequence[Reference]
    node: str


class HostCall(Continued):
    kind: Literal["call"]
    work: str
    values: Sequence[Reference]
    node: str


class Loop(Continued):
    kind: Literal["loop"]
    count: int | None
    condition: int | None
    carried: Sequence[Reference]
    captured: Sequence[Reference]
    names: Sequence[str]
    stacks: int
    body: str
    stack: str


Exit: TypeAlias = Return | Branch | Jump | HostCall | Loop


class StoredPlan(TypedDict):
    name: str
    inputs: Sequence[tuple[str, ValueType]]
    pinned: Sequence[tuple[int, str]]
    symbols: Sequence[tuple[int, bool, int]]
    lines: Sequence[Line]
    guards: Sequence[tuple[Register, Literal["zero", "nonzero", "nonnegative"], bool]]
    stages: Sequence[Stage]
    exit: Exit
    live: Sequence[tuple[str, Reference]]
    passedOn: Sequence[str]


class ExportedPlan(StoredPlan):
    features: Sequence[str]
    adapter: str | None
    isUsual: bool


class PlanFile(TypedDict):
    programs: Sequence[Program]
    plans: Sequence[ExportedPlan]
