"""The questions that an operator can ask about run-time values while it is traced.

Tensors are lazy, so an operator that needs a value calls `known`, `branch`, `settled`, `loop` or
`on_host`. If the answer is not at hand, the function being traced ends before the operator's node,
with an exit that obtains it. The next function starts at that node, and traces it again with the
answer. An operator must therefore ask its questions in a fixed order.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Literal, NoReturn, Protocol, cast

from pyweb.errors import UnsupportedError
from pyweb.frontend.onnx.graph import INTERNAL, Graph, Node, ValueInfo
from pyweb.ir import dims, dtypes
from pyweb.ir import primitives as p
from pyweb.ir.dims import Dim, Size
from pyweb.ir.dtypes import Array
from pyweb.ir.evaluate import evaluate
from pyweb.ir.float_sizes import whole_numbers
from pyweb.ir.function import HostFunction, LeftOut
from pyweb.ir.inputs import Inputs
from pyweb.ir.ops import stack, stored
from pyweb.ir.origins import current_origin
from pyweb.ir.tensor import SMALL, Tensor, as_tensor, make
from pyweb.ir.traversal import is_constant, walk
from pyweb.ir.values import Nothing, OpenItems, Slices, Value

_MOST_UNROLLED = 1024


@dataclass(frozen=True, eq=False)
class ReadRequest:
    """Asks for `value` on the host, and for `others` wherever they are computed."""

    value: Tensor
    others: tuple[Tensor, ...] = ()


@dataclass(frozen=True, eq=False)
class BranchRequest:
    condition: Tensor


@dataclass(frozen=True, eq=False, kw_only=True)
class LoopRequest:
    """Asks for a loop, whose `body` is a graph as ONNX's Loop has it."""

    body: Graph
    count: Tensor | None
    condition: Tensor | None
    carried: tuple[Value, ...]
    captured: tuple[Value, ...]


@dataclass(frozen=True, eq=False)
class HostRequest:
    function: HostFunction
    arguments: tuple[Value, ...]
    reason: str


@dataclass(frozen=True, eq=False)
class SequenceRequest:
    operation: Literal["list", "at", "pack"]
    sequence: OpenItems
    arguments: tuple[Tensor, ...]


Request = ReadRequest | SequenceRequest | BranchRequest | LoopRequest | HostRequest


class Tracer(Protocol):
    inputs: Inputs
    is_ahead_of_time: bool
    is_differentiating: bool  # if so, no float may pass from one function to the next
    any_count: Dim | None

    def for_any_count(self) -> AbstractContextManager[None]:
        """Traces a block in which `any_count` is a hypothetical size.

        It raises `NotRowwise` if the block asks a question, or holds only for some counts.
        """

    def node_of(self, origin: int | None) -> str:
        """Returns the node that a tensor of this origin belongs to, for a message."""

    def answer(self) -> Any:
        """Counts a question of the current node, and returns its answer, or None if it has none."""

    def suspend(self, request: Request) -> NoReturn:
        """Ends the function with an exit that answers the question counted last."""

    def call(self, graph: Graph, inputs: Sequence[Value]) -> list[Value]:
        """Traces a subgraph in place."""

    def entropy(self) -> tuple[Tensor, int]:
        """Returns two words, a count of runs and a random seed; and a number for this draw."""


class NotTracing(Exception):
    """An operator needs a run, so it cannot be folded."""


# An operator's parameters are its schema, so the tracer cannot be one. It is a context variable,
# which is local to one thread or task.
TRACER: ContextVar[Tracer | None] = ContextVar("tracer", default=None)


def tracer() -> Tracer:
    if (current := TRACER.get()) is None:
        raise NotTracing
    return current


@dataclass(frozen=True)
class Body:
    """A subgraph, with what it reads from outside. Calling it traces it in place."""

    graph: Graph
    captured: tuple[Value, ...]

    def __call__(self, *inputs: Value) -> list[Value]:
        return tracer().call(self.graph, [*inputs, *self.captured])


def leave_out(condition: Callable[[], bool], which: str) -> None:
    """Ahead of time, refuses the sizes that meet a condition. The node's name follows `which`."""
    current = TRACER.get()
    if current and current.is_ahead_of_time and condition():
        raise LeftOut(f"no sizes {which} {current.node_of(current_origin())}")


def _ask(request: Request) -> list[Any]:
    answer = tracer().answer()
    if answer is None:
        tracer().suspend(request)
    return list(answer)


def settled(read: Tensor, *kept: Tensor) -> list[Tensor]:
    """Computes the tensors now, and returns the first on the host and the others where they are."""
    if tracer().is_differentiating:
        return [*_ask(ReadRequest(read)), *kept]
    return _ask(ReadRequest(read, kept))


def on_host(
    function: HostFunction, *inputs: Value, reason: str = "WebGPU has no string"
) -> list[Tensor]:
    """Returns the results of a Python function of arrays, which is called in every run."""
    return _ask(HostRequest(function, tuple(map(as_listed, inputs)), reason))


def on_sequence(
    operation: Literal["list", "at", "pack"], sequence: OpenItems, *arguments: Tensor
) -> list[Any]:
    """Returns what the executor finds inside a sequence of symbolic length. See `schema.Jump`."""
    return _ask(SequenceRequest(operation, sequence, arguments))


def branch(condition: Tensor) -> bool:
    """Returns which arm to trace. A condition that the GPU computes ends the function."""
    current = TRACER.get()
    if current is None:
        return bool(known(condition).item())
    if (decision := current.answer()) is not None:
        return bool(decision)
    if condition.size != 1:
        raise ValueError("the condition must have one element")
    if _needs_a_run(condition, current) or (
        current.is_ahead_of_time and _fixes_a_value(condition, current.inputs)
    ):
        current.suspend(BranchRequest(condition))
    return bool(evaluate([_from_contents(condition, current.inputs)])[0].item())


def loop(
    body: Body, count: Tensor | None, condition: Tensor | None, states: Sequence[Value]
) -> list[Any]:
    """Returns a loop's last states, and then each further output of its body, stacked.

    If the loop never runs, a stack is `Nothing`.
    """
    if tracer().is_differentiating:
        return _unrolled(body, count, condition, states)
    captured = tuple(map(_resident_if_large, body.captured))
    return _ask(
        LoopRequest(
            body=body.graph,
            count=count,
            condition=condition,
            carried=tuple(map(as_listed, states)),
            captured=captured,
        )
    )


def _unrolled(
    body: Body, count: Tensor | None, condition: Tensor | None, states: Sequence[Value]
) -> list[Any]:
    """Unrolls a loop while tracing, and returns what `loop` does."""
    iterations = _MOST_UNROLLED + 1 if count is None else int(known_size(count))
    going: Any = as_tensor(True, dtypes.BOOL) if condition is None else condition
    carried, entries = list(map(as_listed, states)), list[Any]()
    while len(entries) < iterations and (condition is None or branch(going)):
        if len(entries) == _MOST_UNROLLED:
            raise UnsupportedError(f"a gradient passes through at most {_MOST_UNROLLED} iterations")
        going, *results = body(as_tensor(len(entries), dtypes.INT64), going, *carried)
        carried = results[: len(carried)]
        entries.append(results[len(carried) :])
    stacks = range(len(body.graph.outputs) - 1 - len(carried))
    return [
        *carried,
        *(stack([x[i] for x in entries], 0) if entries else Nothing() for i in stacks),
    ]


def recur(
    step: str,
    count: Size,
    states: Sequence[Tensor],
    captured: Sequence[Tensor | None],
    entries: int,
    stops: bool = False,
    **attributes: Any,
) -> list[Any]:
    """Loops over the internal operator `step`, and returns what `loop` does.

    The operator maps (iteration, states, captured) to the next states and `entries` further
    outputs. If it `stops`, it yields before them whether to go on.
    """
    state_names = [f"state {i}" for i in range(len(states))]
    captured_names = ["" if x is None else f"captured {i}" for i, x in enumerate(captured)]
    results = [f"output {i}" for i in range(len(states) + entries)]
    body_outputs = ["further" if stops else "condition", *results]
    node = Node(
        step,
        ("turn", *state_names, *captured_names),
        tuple(body_outputs if stops else results),
        attributes=attributes,
        domain=INTERNAL,
        name=step,
    )
    body_inputs = ["turn", "condition", *state_names, *filter(None, captured_names)]
    graph = Graph(
        inputs=tuple(map(ValueInfo, body_inputs)),
        outputs=tuple(map(ValueInfo, body_outputs)),
        nodes=(node,),
        constants={},
    )
    body = Body(graph, tuple(x for x in captured if x is not None))
    condition = as_tensor(True, dtypes.BOOL) if stops else None
    return loop(body, as_tensor(count, dtypes.INT64), condition, states)


def as_listed(value: Value) -> Value:
    """Returns slices as a list of tensors, for a reader that does not know how they were cut."""
    return value.items() if isinstance(value, Slices) else value


def _resident_if_large(x: Value) -> Value:
    """Puts a large fed array on the GPU, so that a loop does not upload it in every iteration."""
    if isinstance(x, Slices):
        return dataclasses.replace(x, tensor=cast(Tensor, _resident_if_large(x.tensor)))
    if isinstance(x, Tensor) and isinstance(x.op, p.Input) and x.op.on_host:
        is_large = x.dtype not in dtypes.ON_HOST and not dims.at_most_for_speed(x.size, SMALL)
        return stored(x) if is_large else x
    return x


def _needs_a_run(tensor: Tensor, current: Tracer) -> bool:
    """Returns whether a tensor needs a run: it is neither a host input nor small work on those.

    Ahead of time, so does a reduction of any number of elements, such as the longest of `lengths`.
    """
    below = [x for x in walk([tensor], stop=is_constant) if not x.is_constant]
    if any(isinstance(x.op, p.Input) and not current.inputs.has_content(x) for x in below):
        return True
    reduced = (x.inputs[0] for x in below if isinstance(x.op, p.Reduce))
    if current.is_ahead_of_time and not all(dims.is_static(x.shape) for x in reduced):
        return True
    if isinstance(tensor.op, p.Input):
        return False
    # Static sizes are compared first, since they may decide without a guard.
    sizes = sorted((x.size for x in below), key=lambda size: not isinstance(size, int))
    return any(size > SMALL for size in sizes)


def _fixes_a_value(tensor: Tensor, inputs: Inputs) -> bool:
    """Returns whether evaluating a tensor pins exact values, beyond flags and single integers."""
    leaves = [x for x in walk([tensor], stop=is_constant) if isinstance(x.op, p.Input)]
    if not all(dims.same(x.size, 1) for x in leaves):
        return True
    if not all(x.dtype is dtypes.BOOL or inputs.reads_as_sizes(x) for x in leaves):
        return True
    return not _from_contents(tensor, inputs).is_constant


def _from_contents(tensor: Tensor, inputs: Inputs) -> Tensor:
    """Rebuilds a tensor with each input replaced by its content."""
    rebuilt: dict[Tensor, Tensor] = {}
    for x in walk([tensor], stop=is_constant):
        if isinstance(x.op, p.Input):
            rebuilt[x] = inputs.content(x)
        elif x.inputs and not x.is_constant:
            rebuilt[x] = make(x.op, [rebuilt[y] for y in x.inputs], x.shape, x.dtype)
        else:
            rebuilt[x] = x
    return rebuilt[tensor]


def _decided(tensor: Tensor) -> Tensor:
    """Returns an equal tensor that depends on no input, reading it back if necessary."""
    current = TRACER.get()
    if current is None:
        return tensor
    if (answer := current.answer()) is not None:
        (tensor,) = answer
    elif _needs_a_run(tensor, current):
        current.suspend(ReadRequest(tensor))
    return _from_contents(tensor, current.inputs)


def known(tensor: Tensor) -> Array:
    """Returns a tensor's values at trace time. Different values get a different plan."""
    return tensor.dtype.decode(evaluate([_decided(tensor)])[0])


def known_sizes(values: Tensor | Sequence[int]) -> list[Size]:
    """Returns the sizes that an input or an attribute lists. Symbolic ones stay symbolic."""
    if not isinstance(values, Tensor):
        return list(values)
    decided = _decided(values)
    if isinstance(decided.op, p.Sizes):
        return list(decided.op.array.flat)
    return [int(value) for value in evaluate([decided])[0].flat]


def known_size(value: Tensor | int) -> Size:
    (size,) = known_sizes(value if isinstance(value, Tensor) else [value])
    return size


def known_number(value: Tensor) -> Size | float:
    """Returns a scalar's value. A whole number that was computed from sizes stays symbolic."""
    decided = _decided(value)
    if isinstance(decided.op, p.Sizes):
        return cast(Size, decided.op.array.item())
    if not decided.is_constant and (whole := whole_numbers(decided, truncate=False)) is not None:
        return cast(Size, whole.item())
    number: float = value.dtype.decode(evaluate([decided])[0]).item()
    return (
        int(number)
        if float(number).is_integer() and abs(number) < 2**63 and value.dtype.is_float
        else number
    )


def known_ints(values: Tensor | Sequence[int]) -> list[int]:
    return [int(value) for value in known_sizes(values)]
