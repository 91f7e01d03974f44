"""What an operator can ask of the run that it is traced for.

Tensors are lazy, so an operator that needs a value calls `known`, `settled`, `loop` or `on_host`.
Where the answer is not at hand, the trace ends before the node. What was traced so far is run, and
the node is traced again, with the answer. An operator must therefore ask in a fixed order.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias, cast

from pyweb.frontend.graph import INTERNAL, Graph, Node, ValueInfo
from pyweb.ir import dims, dtypes
from pyweb.ir import primitives as p
from pyweb.ir.dims import Size
from pyweb.ir.dtypes import Array
from pyweb.ir.evaluate import evaluate
from pyweb.ir.functions import stored
from pyweb.ir.tensor import SMALL, Tensor, as_tensor, make, walk


class Items(list[Any]):
    """An ONNX sequence. A plain list that an operator returns is its several outputs."""


class Nothing:
    """An ONNX optional without a value. One with a value is that value."""


Value: TypeAlias = Tensor | Items | Nothing
HostFunction = Callable[..., Sequence[Any] | Awaitable[Sequence[Any]]]


@dataclass(frozen=True)
class Loop:
    """`body` maps (turn, condition, states, captured) to (condition, states, entries)."""

    body: Graph
    states: int
    conditional: bool


@dataclass(frozen=True)
class HostCall:
    function: HostFunction
    reason: str
    node: Node | None = None


@dataclass(frozen=True)
class Request:
    """The action gets `read` on the host, `kept` wherever they are, and `captured` constants as
    constants. Without an action, they are the answer themselves."""

    read: Sequence[Value] = ()
    kept: Sequence[Value] = ()
    captured: Sequence[Value] = ()
    action: Loop | HostCall | None = None


class Tracer(Protocol):
    def ask(self, request: Request | None) -> list[Any] | None:
        """Without a request it only counts a question, and gives an answer that it may hold."""

    def content(self, leaf: Tensor) -> Tensor:
        """An input on the host as a constant, or as sizes."""

    def call(self, graph: Graph, inputs: Sequence[Value]) -> list[Value]: ...

    def entropy(self) -> tuple[Tensor, int]:
        """Two words, a count of runs and the session's own seed; and a number for this draw."""


class NotTracing(Exception):
    """An operator needs a run, so it cannot be folded."""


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


def _answer(request: Request) -> list[Any]:
    return cast(list[Any], tracer().ask(request))


def settled(read: Tensor, *kept: Tensor) -> list[Tensor]:
    """The same tensors once they are computed: the first on the host, the others where they are."""
    return _answer(Request([read], kept))


def on_host(
    function: HostFunction, *inputs: Value, reason: str = "WebGPU has no string"
) -> list[Tensor]:
    return _answer(Request(inputs, action=HostCall(function, reason)))


def loop(
    body: Body, count: Tensor | None, condition: Tensor | None, states: Sequence[Value]
) -> list[Any]:
    """The last states, then each further output of the body stacked, or `Nothing` after no turn."""
    limits = [Nothing() if x is None else x for x in (count, condition)]
    # A large fed array would otherwise be uploaded again for every turn.
    captured = [
        stored(x) if isinstance(x, Tensor) and _is_fed(x) and not _is_small(x) else x
        for x in body.captured
    ]
    action = Loop(body.graph, len(states), condition is not None)
    return _answer(Request(limits, states, captured, action))


def recur(
    step: str,
    count: Size,
    states: Sequence[Tensor],
    captured: Sequence[Tensor | None],
    entries: int,
    stops: bool = False,
    **attributes: Any,
) -> list[Any]:
    """A loop over one internal operator, which maps (turn, states, captured) to (states, entries).

    If it `stops`, the operator yields before them whether to go on.
    """
    names = [f"state {i}" for i in range(len(states))]
    given = {f"captured {i}": x for i, x in enumerate(captured)}
    inputs = ("turn", *names, *("" if x is None else name for name, x in given.items()))
    outputs = ["further"] * stops + [f"output {i}" for i in range(len(states) + entries)]
    present = {name: x for name, x in given.items() if x is not None}
    graph = Graph(
        tuple(map(ValueInfo, ["turn", "condition", *names, *present])),
        tuple(map(ValueInfo, outputs if stops else ["condition", *outputs])),
        (Node(step, inputs, tuple(outputs), attributes, INTERNAL, name=step),),
        {},
    )
    condition = as_tensor(True, dtypes.BOOL) if stops else None
    body = Body(graph, tuple(present.values()))
    return loop(body, as_tensor(count, dtypes.INT64), condition, states)


def _is_fed(x: Tensor) -> bool:
    return isinstance(x.op, p.Input) and x.op.on_host and x.dtype not in dtypes.ON_HOST


def _is_small(x: Tensor) -> bool:
    return dims.value(x.size) <= SMALL


def _decided(tensor: Tensor) -> Tensor:
    """The tensor without inputs under it. Arithmetic on small host arrays needs no run."""
    current = TRACER.get()
    if current is None:
        return tensor

    def needs_a_run(x: Tensor) -> bool:
        if isinstance(x.op, p.Input):
            return not x.op.on_host or not (x is tensor or _is_small(x))
        return not x.is_constant and not _is_small(x)

    order = walk([tensor], stop=lambda x: x.is_constant or needs_a_run(x))
    if answer := current.ask(Request([tensor]) if any(map(needs_a_run, order)) else None):
        order = answer
    rebuilt: dict[Tensor, Tensor] = {}
    for x in order:
        if isinstance(x.op, p.Input):
            rebuilt[x] = current.content(x)
        elif x.inputs and not x.is_constant:
            rebuilt[x] = make(x.op, [rebuilt[y] for y in x.inputs], x.shape, x.dtype)
        else:
            rebuilt[x] = x
    return rebuilt[order[-1]]


def known(tensor: Tensor) -> Array:
    """The content of a tensor that decides a shape or a branch."""
    return tensor.dtype.decode(evaluate([_decided(tensor)])[0])


def known_sizes(values: Tensor | Sequence[int]) -> list[Size]:
    """An input or attribute that lists sizes. Symbolic ones stay symbolic."""
    if not isinstance(values, Tensor):
        return list(values)
    decided = _decided(values)
    if isinstance(decided.op, p.Sizes):
        return list(decided.op.array.flat)
    return [int(value) for value in evaluate([decided])[0].flat]


def known_size(value: Tensor | int) -> Size:
    (size,) = known_sizes(value if isinstance(value, Tensor) else [value])
    return size


def known_ints(values: Tensor | Sequence[int]) -> list[int]:
    return [int(value) for value in known_sizes(values)]
