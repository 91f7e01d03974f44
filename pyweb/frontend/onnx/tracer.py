"""Turns nodes into a `Function`, by running their operators on lazy tensors.

A trace starts at an `Entry`, and goes on to the end of its block, or to a node that asks what only
a run can tell. There it ends in an exit, whose callees are entries at that same node.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NoReturn

from pyweb.errors import Error, InputError, ModelError
from pyweb.frontend.onnx.block import Block
from pyweb.frontend.onnx.graph import Graph, Node, ValueInfo, private_name
from pyweb.frontend.onnx.ops import context
from pyweb.frontend.onnx.ops.context import TRACER, Request
from pyweb.frontend.onnx.ops.registry import host_reason
from pyweb.frontend.onnx.passes.dead_code import prune
from pyweb.frontend.onnx.precision import Precision, returning_nodes
from pyweb.ir import dims, dtypes
from pyweb.ir import function as ir
from pyweb.ir.function import Function, Origin, State
from pyweb.ir.inputs import Declaration, Declared, DeclaredOpen, Declarer, Inputs, without_constants
from pyweb.ir.stretching import Stretching, stretching
from pyweb.ir.tensor import OperandError, Tensor, set_origin
from pyweb.ir.traversal import walk
from pyweb.ir.values import Items, Slices, Value, tensors_in
from pyweb.library.selected_rows import NotRowwise

_DRAWS_A_NODE = 1024
_STACK = Graph(
    inputs=(ValueInfo("entries"),),
    outputs=(ValueInfo("stack"),),
    nodes=(
        Node(
            "ConcatFromSequence",
            ("entries",),
            ("stack",),
            attributes={"axis": 0},
            name="a loop's entries",
        ),
    ),
    constants={},
)


def digest(*parts: object) -> str:
    """Returns a short name for values whose `repr` is the same in every process."""
    return hashlib.blake2b(ascii(parts).encode(), digest_size=10).hexdigest()


@dataclass(frozen=True, eq=False)
class Entry:
    """A `Callee` that traces a block from the node at `position` on.

    `declared` has every value that is at hand there, and `decisions` the arms that the node at that
    position is known to take. The values that are `widened` are float16, and handed over as
    float32. A loop's result is listed there under its name from `_item`.
    """

    block: Block
    declared: Mapping[str, Declaration]
    position: int = 0
    decisions: Mapping[str, bool] = field(default_factory=dict)
    widened: frozenset[str] = frozenset()

    @cached_property
    def name(self) -> str:
        identity = digest(self.block.name, self.declared, self.decisions, *sorted(self.widened))
        return f"{self.block.name.partition(':')[0]}@{self.position}:{identity}"

    def trace(self, examples: Mapping[str, Any]) -> Function:
        state = Stretching(is_ahead_of_time=self.block.options.ahead_of_time)
        with dims.recording() as guards, stretching(state):
            tracer = _Tracer(self, examples, guards)
            token = TRACER.set(tracer)
            try:
                return tracer.run()
            except OperandError as error:
                return tracer.refuse(tracer.blame(error))
            except Error as error:
                return tracer.refuse(error)
            finally:
                TRACER.reset(token)


class _Suspended(Exception):
    """Unwinds an operator whose question has no answer yet."""

    def __init__(self, request: Request) -> None:
        self.request = request


class _Tracer:
    """The state of one trace. It is the `context.Tracer` that operators talk to."""

    def __init__(self, entry: Entry, examples: Mapping[str, Any], guards: dims.Guards) -> None:
        self.inputs = Inputs(symbolic=not entry.block.options.for_numpy)
        self.is_ahead_of_time = entry.block.options.ahead_of_time
        self.is_differentiating = False
        self.any_count: dims.Dim | None = None
        self._entry, self._block, self._examples = entry, entry.block, examples
        self._guards = guards
        self._computed: dict[str, Value] = {}
        self._given: dict[str, Value] = {}
        self._weights: dict[str, Tensor] = {}
        self._precision = Precision(widen=entry.block.options.widen)
        outputs = entry.block.graph.outputs if entry.block.is_model else ()
        self._declared_types = {x.name: x.dtype for x in entry.block.graph.outputs}
        self._returning = returning_nodes(entry.block.graph, (x.name for x in outputs))
        self._origins: list[Origin] = []
        self._position = entry.position
        self._innermost: tuple[Node, Sequence[Value | None]] | None = None  # with its inputs
        self._questions = self._draws = 0

    def run(self) -> Function:
        nodes = self._block.graph.nodes
        try:
            for position in range(self._entry.position, len(nodes)):
                self._position, self._questions, self._draws = position, 0, 0
                node = nodes[position]
                inputs = [self._value(name) if name else None for name in node.inputs]
                self._computed |= self._build(node, inputs, is_nested=False)
        except _Suspended as suspended:
            return self._suspended(suspended.request)
        return self._returned()

    def refuse(self, error: Error) -> Function:
        """Raises an error. Ahead of time, returns a function that refuses what its guards admit."""
        if not self.is_ahead_of_time:
            raise error from None
        return self._function(ir.Refusal(error))

    def blame(self, error: OperandError) -> Error:
        """Returns a `ModelError` if no input could have avoided the clash, else an `InputError`."""
        declared = self._block.graph.inputs if self._block.is_model else ()
        is_static = all(
            x.shape is not None and all(isinstance(size, int) for size in x.shape) for x in declared
        )
        is_start = not self._entry.position and not self._entry.decisions
        if declared and is_static and is_start and not self.inputs.has_used_content:
            return ModelError(str(error))
        examples = {x.name: self._examples.get(x.name) for x in declared}
        fed = [
            f"{name!r} {dtypes.describe(x)}" for name, x in examples.items() if hasattr(x, "shape")
        ]
        return InputError(f"the model cannot take {', '.join(fed) or 'these inputs'}. {error}")

    # What operators call; see `context.Tracer`.

    @contextmanager
    def for_any_count(self) -> Iterator[None]:
        count = self.any_count = self.inputs.scope.hypothetical()
        known = len(self._guards)
        try:
            yield
        finally:
            self.any_count = None
            recorded = list(self._guards.items())[known:]
            on_count = [self._guards.pop(k) for k, x in recorded if dims.depends_on(x.size, count)]
        if any(guard.required and not guard.is_check for guard in on_count):
            raise NotRowwise

    def answer(self) -> Any:
        if self.any_count is not None:
            return None
        self._questions += 1
        name = self._question
        if name in self._entry.declared:
            return self._value(name)
        return self._entry.decisions.get(name)

    def suspend(self, request: Request) -> NoReturn:
        raise _Suspended(request) if self.any_count is None else NotRowwise

    def call(self, graph: Graph, inputs: Sequence[Value]) -> list[Value]:
        if len(inputs) != len(graph.inputs):
            raise OperandError(f"a subgraph of {len(graph.inputs)} inputs is given {len(inputs)}")
        weights = self._block.options.weights
        values: dict[str, Value] = {k: weights.tensor(x) for k, x in graph.constants.items()}
        values |= zip((value.name for value in graph.inputs), inputs, strict=True)
        for node in graph.nodes:
            values |= self._build(node, [values.get(name) for name in node.inputs], is_nested=True)
        return [values[value.name] for value in graph.outputs]

    def node_of(self, origin: int | None) -> str:
        op_type, name = ("", "") if origin is None else self._origins[origin].nodes[-1]
        return f"{op_type} node {name!r}" if op_type else "the model"

    def entropy(self) -> tuple[Tensor, int]:
        self._draws += 1
        return self.inputs.entropy(), self._position * _DRAWS_A_NODE + self._draws

    # Nodes and their values.

    @property
    def _question(self) -> str:
        """The name under which the answer to the latest question is passed."""
        return private_name(f"answer {self._position}/{self._questions}")

    @property
    def _asker(self) -> Node:
        """The node that is being built, within any subgraph."""
        assert self._innermost
        return self._innermost[0]

    def _awaited(self, exit: ir.Exit) -> tuple[str, str]:
        """Returns the asking node, and those of its inputs that the exit reads or computes from."""
        assert self._innermost
        node, inputs = self._innermost
        given = {
            x: name for name, y in zip(node.inputs, inputs, strict=True) for x in tensors_in(y)
        }
        below = walk(tensors_in(exit.read), stop=given.__contains__)
        names = [given[x] for x in below if x in given and not x.is_constant]
        listed = ", ".join(repr(name) for name in names if name.isprintable())
        return str(node.originals[-1]), listed or "a computed value"

    def _value(self, name: str) -> Value:
        if name in self._computed:
            return self._computed[name]
        if name in self._entry.declared:
            if name not in self._given:
                given = self.inputs.add(name, self._examples.get(name), self._entry.declared[name])
                self._given[name] = self._in_own_type(name, given)
            return self._given[name]
        if name not in self._weights:
            array = self._block.graph.constants[name]
            self._weights[name] = self._block.options.weights.tensor(array)
        return self._weights[name]

    def _in_own_type(self, name: str, given: Value) -> Value:
        """Returns an input as float16 again, if it was widened to be handed over."""
        if name in self._entry.widened:
            return self._precision.narrowed(given)
        if isinstance(given, Items):
            return Items(self._in_own_type(_item(name, i), x) for i, x in enumerate(given))
        return given

    def _build(
        self, node: Node, inputs: Sequence[Value | None], *, is_nested: bool
    ) -> dict[str, Value]:
        originals = tuple((x.op_type, x.name) for x in node.originals)
        self._origins.append(Origin(originals, outputs=() if is_nested else node.outputs))
        self._innermost = node, inputs
        with set_origin(len(self._origins) - 1):
            return self._precision.build(
                node,
                inputs,
                is_returned=node in self._returning,
                is_differentiated=self.is_differentiating,
            )

    # The ways in which a function ends.

    def _function(self, exit: ir.Exit, **fields: Any) -> Function:
        guards, origins = tuple(self._guards.values()), tuple(self._origins)
        return self.inputs.function(
            self._entry.name, exit, guards=guards, origins=origins, **fields
        )

    def _returned(self) -> Function:
        block = self._block
        exit = ir.Return(
            on_host=tuple(self._output(name, is_read=True) for name in block.on_host),
            on_device=tuple(map(self._output, block.on_device)),
        )
        state = tuple(self._state(*pair) for pair in block.state.items())
        waits_for = (block.owner, "its condition, in every iteration") if block.owner else None
        return self._function(exit, state=state, waits_for=waits_for)

    def _output(self, name: str, *, is_read: bool = False) -> Value:
        """Returns a result in its declared type. One that is only inspected is not rounded."""
        value = context.as_listed(self._value(name))
        if not self._precision.widen:
            return value
        declared = self._declared_types.get(name)
        is_looked_at = is_read and name not in self._declared_types
        if declared is dtypes.FLOAT32 or (is_looked_at and self._precision.is_rounded(value)):
            return self._precision.widened(value)
        return self._precision.narrowed(value) if declared is dtypes.FLOAT16 else value

    def _state(self, name: str, output: str) -> State:
        before, after = self._value(name), self._output(output)
        assert isinstance(before, Tensor)
        if not isinstance(after, Tensor) or (after.dtype, after.shape) != (
            before.dtype,
            before.shape,
        ):
            raise InputError(f"output {output!r} is {after}, but is bound to {before}.")
        # An earlier function may have passed it on under a second name.
        return State(before, after, may_be_aliased=self._entry.position > 0)

    def _suspended(self, request: Request) -> Function:
        """Ends the function before the current node, and declares what the next one gets."""
        entry, position = self._entry, self._position
        answers = private_name(f"answer {position}/")

        def is_needed(name: str) -> bool:
            return self._block.last_use.get(name, -1) >= position or name.startswith(answers)

        declarer = Declarer(prefix=self._question)
        live = {name: x for name, x in self._computed.items() if is_needed(name)}
        rounded = [name for name, x in live.items() if self._precision.is_rounded(x)]
        live |= {name: self._precision.widened(live[name]) for name in rounded}
        passed_on = {name: x for name, x in entry.declared.items() if is_needed(name)}
        declared = passed_on | {k: declarer.declare(x, capture=True) for k, x in live.items()}
        decisions = {name: x for name, x in entry.decisions.items() if is_needed(name)}
        widened = frozenset([*rounded, *filter(is_needed, entry.widened)])
        resumed = Entry(
            self._block, declared, position=position, decisions=decisions, widened=widened
        )
        exit = self._exit(request, resumed, declarer)
        return self._function(
            exit,
            waits_for=self._awaited(exit),
            live={name: without_constants(x) for name, x in live.items()},
            passed_on=tuple(passed_on),
        )

    def _exit(self, request: Request, resumed: Entry, declarer: Declarer) -> ir.Exit:
        result = self._question

        def given(*answer: Declaration) -> Entry:
            return replace(resumed, declared={**resumed.declared, result: answer})

        def taking(arm: bool) -> Entry:
            return replace(resumed, decisions={**resumed.decisions, result: arm})

        match request:
            case context.ReadRequest(value, others):
                following = given(*map(declarer.declare, (value, *others)))
                return ir.Readback(value=value, others=others, result=result, next=following)
            case context.SequenceRequest(operation, sequence, arguments):
                return ir.SequenceAccess(
                    operation=operation,
                    sequence=sequence,
                    arguments=arguments,
                    origin=len(self._origins) - 1,
                    result=result,
                    next=given(),
                )
            case context.BranchRequest(condition):
                return ir.Branch(condition=condition, then=taking(True), otherwise=taking(False))
            case context.HostRequest(function, arguments, reason):
                work = ir.HostWork(
                    name=f"{self._asker.op_type}:{self._identity()}",
                    function=function,
                    reason=host_reason(self._asker) or reason,
                    origin=len(self._origins) - 1,
                )
                return ir.HostCall(work=work, arguments=arguments, result=result, next=given())
        return self._loop(request, resumed, declarer)

    def _loop(self, request: context.LoopRequest, resumed: Entry, declarer: Declarer) -> ir.Loop:
        request, inputs, results = self._widened_loop(request)
        result = self._question
        carried = [_declare_for_loop(declarer, x, capture=False) for x in request.carried]
        stacks = [_stack_of(x) for x in request.body.outputs[1 + len(carried) :]]
        stack = Block(name="stack", graph=_STACK, options=self._block.options, on_device=("stack",))
        return ir.Loop(
            count=request.count,
            condition=request.condition,
            carried=request.carried,
            captured=tuple(
                x if isinstance(x, Items) else without_constants(x) for x in request.captured
            ),
            names=tuple(x.name for x in request.body.inputs),
            stacks=len(stacks),
            body=replace(self._body(request, declarer), widened=frozenset(inputs)),
            stack=Entry(stack, {"entries": DeclaredOpen()}),
            result=result,
            next=replace(
                resumed,
                declared={**resumed.declared, result: (*carried, *stacks)},
                widened=resumed.widened.union(_item(result, index) for index in results),
            ),
        )

    def _widened_loop(
        self, loop: context.LoopRequest
    ) -> tuple[context.LoopRequest, list[str], list[int]]:
        """Returns a loop that hands its float16 tensors over as float32.

        It also returns the names of those among the body's inputs, and their indices in its
        results.
        """
        precision, count = self._precision, len(loop.carried)
        if not precision.widen:
            return loop, [], []
        values = [*loop.carried, *loop.captured]
        inputs = [
            index
            for index, x in enumerate(values)
            if isinstance(x, Tensor | Slices)
            and (_is_float16(x) if index < count else precision.is_rounded(x))
        ]
        values = [precision.widened(x) if i in inputs else x for i, x in enumerate(values)]
        condition, *outputs = loop.body.outputs
        results = [
            index
            for index, x in enumerate(outputs)
            if (index in inputs if index < count else x.dtype is dtypes.FLOAT16)
        ]
        names = {outputs[index].name for index in results}
        results = [index for index, x in enumerate(outputs) if x.name in names]
        outputs = [replace(x, dtype=dtypes.FLOAT32) if x.name in names else x for x in outputs]
        widened = replace(
            loop,
            body=replace(loop.body, outputs=(condition, *outputs)),
            carried=tuple(values[:count]),
            captured=tuple(values[count:]),
        )
        return widened, [loop.body.inputs[2 + index].name for index in inputs], results

    def _body(self, loop: context.LoopRequest, declarer: Declarer) -> Entry:
        """Returns a loop's body. A carried value is expected to keep its first shape."""
        condition, *results = (x.name for x in loop.body.outputs)
        on_host = () if loop.condition is None else (condition,)
        block = Block(
            name=f"body:{self._identity()}",
            graph=prune(loop.body, [*on_host, *results]),
            options=self._block.options,
            owner=str(self._asker.originals[-1]),
            on_host=on_host,
            on_device=tuple(results),
        )
        declared = [
            Declared(),  # the iteration number
            Declared() if loop.condition is None else declarer.declare(loop.condition),
            *(_declare_for_loop(declarer, x, capture=False) for x in loop.carried),
            *(_declare_for_loop(declarer, x, capture=True) for x in loop.captured),
        ]
        return Entry(block, dict(zip((x.name for x in loop.body.inputs), declared, strict=True)))

    def _identity(self) -> str:
        """Returns a digest of this trace so far.

        Traces have the same one only if they took one path.
        """
        inputs = [_kind(x) for x in self.inputs.named.values()]
        guards = [(sorted(x.size.terms.items()), x.relation) for x in self._guards.values()]
        pinned = [dtypes.to_bytes(x.content) for x in self.inputs.pinned.values()]
        return digest(self._entry.name, inputs, guards, pinned)


def _is_float16(value: Value) -> bool:
    return isinstance(value, Tensor) and value.dtype is dtypes.FLOAT16


def _item(name: str, index: int) -> str:
    return f"{name}/{index}"


def _declare_for_loop(declarer: Declarer, value: Value, *, capture: bool) -> Declaration:
    """Declares an input of a loop's body. A sequence's length stays symbolic, since it may grow."""
    return DeclaredOpen() if isinstance(value, Items) else declarer.declare(value, capture=capture)


def _kind(value: Value) -> object:
    """Returns what guards do not capture of an input: its nesting, type, rank and device."""
    if isinstance(value, list):
        return list(map(_kind, value))
    inputs = [x for x in tensors_in(value) if not x.is_constant]
    return type(value).__name__, [(x.op, x.dtype, x.rank) for x in inputs]


def _stack_of(entry: ValueInfo) -> Declared:
    """Declares a loop's stacked output, from the shape that the body declares for one entry."""
    if entry.shape is None:
        return Declared()
    return Declared((None, *(size if isinstance(size, int) else None for size in entry.shape)))
