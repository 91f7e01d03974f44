"""`Function` is the immutable result of tracing a model for one class of inputs.

A function is a graph of tensors over named inputs, and it ends in an exit. Most models are one
function that returns. Where the host must act on a computed value, the exit is a branch, a loop, a
readback or a host call instead, and names the `Callee` that goes on from there.

A callee is traced only when it is asked for, because its meaning depends on its inputs: the arm
of a branch may be invalid for shapes that never take it. A session asks when a run gets there.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

from pyweb.errors import Error, UnsupportedError
from pyweb.ir.dims import Guard
from pyweb.ir.dtypes import Array
from pyweb.ir.tensor import Tensor
from pyweb.ir.values import OpenItems, Value, tensors_in

HostFunction = Callable[..., Sequence[Any] | Awaitable[Sequence[Any]]]


class Symbol(NamedTuple):
    """Where a symbolic size comes from: an input's axis or length, or one of its elements."""

    input: int
    is_element: bool
    position: int


class Pinned(NamedTuple):
    """The value that an input must have, because the node `origin` read it during tracing."""

    content: Array
    origin: int | None


@dataclass(frozen=True)
class Origin:
    """The nodes of a model that some tensors were traced from."""

    nodes: tuple[tuple[str, str], ...]  # the type and the name of each
    outputs: tuple[str, ...] = ()  # the model's names for what they compute


class Callee(Protocol):
    """A function that has not been traced yet. Callees with the same name are interchangeable."""

    @property
    def name(self) -> str: ...

    def trace(self, examples: Mapping[str, Any]) -> Function:
        """Returns the function for inputs like these. See `inputs.Inputs` for what they may be."""


class Exit:
    """How a function ends."""

    @property
    def read(self) -> Sequence[Value | None]:
        """The values that the host needs."""
        return ()

    @property
    def kept(self) -> Sequence[Value | None]:
        """The values that stay where they are computed."""
        return ()

    @property
    def callees(self) -> Sequence[Callee]:
        return ()


@dataclass(frozen=True, eq=False, kw_only=True)
class Return(Exit):
    """Ends the call. The caller gets the outputs `on_host`, and then those `on_device`."""

    on_host: tuple[Value, ...] = ()
    on_device: tuple[Value, ...] = ()

    @property
    def read(self) -> Sequence[Value]:
        return self.on_host

    @property
    def kept(self) -> Sequence[Value]:
        return self.on_device


@dataclass(frozen=True, eq=False, kw_only=True)
class Readback(Exit):
    """Reads `value` back to the host, and calls `next` with `[value, *others]` as `result`."""

    value: Tensor
    others: tuple[Tensor, ...]
    result: str
    next: Callee

    @property
    def read(self) -> Sequence[Value]:
        return [self.value]

    @property
    def kept(self) -> Sequence[Value]:
        return self.others

    @property
    def callees(self) -> Sequence[Callee]:
        return [self.next]


@dataclass(frozen=True, eq=False, kw_only=True)
class SequenceAccess(Exit):
    """Accesses a sequence of symbolic length, and calls `next` with the items as `result`.

    The operations are those of a plan's `Jump`.
    """

    operation: Literal["list", "at", "pack"]
    sequence: OpenItems
    arguments: tuple[Tensor, ...]
    origin: int
    result: str
    next: Callee

    @property
    def read(self) -> Sequence[Value]:
        return self.arguments

    @property
    def kept(self) -> Sequence[Value]:
        return [self.sequence]

    @property
    def callees(self) -> Sequence[Callee]:
        return [self.next]


@dataclass(frozen=True, eq=False, kw_only=True)
class Branch(Exit):
    """Goes on with one of two arms. Each includes what follows the branch, and is fused with it."""

    condition: Tensor
    then: Callee
    otherwise: Callee

    @property
    def read(self) -> Sequence[Value]:
        return [self.condition]

    @property
    def callees(self) -> Sequence[Callee]:
        return [self.then, self.otherwise]


@dataclass(frozen=True, eq=False, kw_only=True)
class Loop(Exit):
    """Calls `body` at most `count` times while `condition` holds, and goes on with `next`.

    The body's inputs are called `names`: the iteration number, the condition, the carried values
    and the captured ones. It returns the next condition if the loop has one, the next carried
    values, and one entry for each of `stacks` outputs. `stack` joins blocks of entries, its input
    "entries". The input `result` of `next` lists the last carried values and then the stacks.
    """

    count: Tensor | None
    condition: Tensor | None
    carried: tuple[Value, ...]
    captured: tuple[Value, ...]
    names: tuple[str, ...]
    stacks: int
    body: Callee
    stack: Callee
    result: str
    next: Callee

    @property
    def read(self) -> Sequence[Value | None]:
        return [self.count, self.condition]

    @property
    def kept(self) -> Sequence[Value]:
        return [*self.carried, *self.captured]

    @property
    def callees(self) -> Sequence[Callee]:
        return [self.body, self.stack, self.next]


@dataclass(frozen=True, eq=False)
class HostWork:
    """A Python function that does what no primitive can, such as decoding an image."""

    name: str
    function: HostFunction
    reason: str
    origin: int


@dataclass(frozen=True, eq=False, kw_only=True)
class HostCall(Exit):
    """Calls Python, and then calls `next` with the list of returned values as `result`."""

    work: HostWork
    arguments: tuple[Value, ...]
    result: str
    next: Callee

    @property
    def read(self) -> Sequence[Value]:
        return self.arguments

    @property
    def callees(self) -> Sequence[Callee]:
        return [self.next]


class LeftOut(UnsupportedError):
    """Ahead of time, refuses sizes that the model takes, but that are not worth their plans.

    Its text is a phrase that starts with "no sizes".
    """


@dataclass(frozen=True, eq=False)
class Refusal(Exit):
    """Ends a function traced ahead of time: every input that passes its guards raises `error`."""

    error: Error


@dataclass(frozen=True, eq=False)
class State:
    """An input that a run updates in place, such as a key-value cache.

    Everything in the function reads the old content. When it has returned, the memory of `before`
    holds `after`. With `may_be_aliased`, another input may view that memory too.
    """

    before: Tensor
    after: Tensor
    may_be_aliased: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class Function:
    """A graph of tensors over inputs and constants. It is valid for inputs that pass its guards."""

    name: str
    inputs: Mapping[str, Value]
    exit: Exit
    state: tuple[State, ...] = ()
    entropy: Tensor | None = None  # an input of two words that differ in every call

    # The exit's callees get these beside its result: values computed here, and forwarded inputs.
    live: Mapping[str, Value] = field(default_factory=dict)
    passed_on: tuple[str, ...] = ()

    input_count: int = 0  # counts all numbered inputs: arrays, lists and the entropy
    symbols: tuple[Symbol, ...] = ()
    guards: tuple[Guard, ...] = ()
    pinned: Mapping[int, Pinned] = field(default_factory=dict)  # by the input's number
    origins: tuple[Origin, ...] = ()
    waits_for: tuple[str, str] | None = None  # the node that needs a readback, and what it reads

    @property
    def results(self) -> list[Tensor]:
        """Every tensor that must exist as an array when the function ends."""
        after = [state.after for state in self.state]
        values = [*self.exit.read, *self.exit.kept, *after, *self.live.values()]
        return list(dict.fromkeys(tensors_in(values)))
