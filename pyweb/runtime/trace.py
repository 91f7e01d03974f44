"""Runs one segment of a routine on lazy tensors, with symbols for the sizes that vary."""

import dataclasses
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from pyweb.errors import InputError, ModelError
from pyweb.frontend.graph import Graph, Node, private_name
from pyweb.frontend.ops.context import TRACER, HostCall, Items, Nothing, Request, Value
from pyweb.frontend.ops.registry import build
from pyweb.ir import dims, dtypes
from pyweb.ir.dims import Dim, Scope, Size
from pyweb.ir.dtypes import Array
from pyweb.ir.primitives import Elementwise, Input, Sizes
from pyweb.ir.tensor import SMALL, OperandError, Tensor, constant, credit, sizes
from pyweb.runtime.feeds import described
from pyweb.runtime.routine import ENTROPY, RESULT, Routine
from pyweb.runtime.values import DeviceArray, Known


class _Unanswered(Exception):
    def __init__(self, name: str, request: Request) -> None:
        self.name, self.request = name, request


def _weight(graph: Graph, name: str) -> Tensor:
    # Subgraphs may reuse a name for another array.
    return constant(graph.constants[name], f"{name}@{id(graph.constants[name])}")


class Trace:
    """Traces from `start` to the routine's end, or to a node that asks what is not yet known.

    It leaves `live`, the values that later nodes read, and `request`, whose answer is called
    `answer`. At the routine's end that request is for its outputs. With `widen`, float16 values are
    float32 between the model's inputs and its outputs.
    """

    def __init__(
        self, routine: Routine, start: int, values: Mapping[str, Any], symbolic: bool, widen: bool
    ) -> None:
        self._widen = widen
        self.scope = Scope()
        self.reads: dict[str, Value] = {}
        self.inputs: list[Tensor] = []
        self.symbols: list[tuple[int, bool, int]] = []
        self.pinned: dict[int, Array] = {}
        self.nodes: list[Node] = []
        self._routine, self._start, self._values, self._symbolic = routine, start, values, symbolic
        self._arrays: list[tuple[str, tuple[int, ...], Any]] = []
        self._named: dict[str, Size] = {}
        self._contents: dict[Tensor, Tensor] = {}
        self._weights: dict[str, Tensor] = {}
        self._wide: dict[Tensor, Tensor] = {}
        self._made: dict[str, Value] = {}
        self._position = start
        self._questions = self._draws = 0
        self.end: int | None = None
        token = TRACER.set(self)
        try:
            self.answer, self.request = RESULT, self._run()
        except _Unanswered as unanswered:
            self.answer, self.request, self.end = (
                unanswered.name,
                unanswered.request,
                self._position,
            )
        except OperandError as error:
            raise self._blamed(error) from None
        finally:
            TRACER.reset(token)
        later = len(routine.graph.nodes) + 1 if self.end is None else self.end
        self.live = {k: x for k, x in self._made.items() if routine.last_use.get(k, -1) >= later}
        for name, value in self.live.items():
            self._pass_on_what_varies(name, (), value)
        for place, value in enumerate([*self.request.read, *self.request.kept]):
            self._pass_on_what_varies(self.answer, (place,), None if self.request.action else value)

    def _pass_on_what_varies(self, name: str, path: tuple[int, ...], value: Value | None) -> None:
        if isinstance(value, Tensor):
            elements = list(value.op.array.flat) if isinstance(value.op, Sizes) else []
            for is_element, listed in enumerate([value.shape, elements]):
                for index in (i for i, size in enumerate(listed) if isinstance(size, Dim)):
                    self._routine.declare_dynamic((name, path, bool(is_element), index))

    def _run(self) -> Request:
        routine = self._routine
        for self._position in range(self._start, len(routine.graph.nodes)):  # noqa: B020
            node = routine.graph.nodes[self._position]
            self._questions = self._draws = 0
            self._made |= self._build(node, [self._get(x) if x else None for x in node.inputs])
        outputs = list(map(self._get, routine.outputs))
        for place, x in enumerate(outputs if self._widen else ()):
            if (
                isinstance(x, Tensor)
                and routine.types.get(routine.outputs[place]) is dtypes.FLOAT16
            ):
                outputs[place] = x.cast(dtypes.FLOAT16)
        count = routine.read
        return Request(outputs[:count], outputs[count:])

    def _blamed(self, error: OperandError) -> Exception:
        declared = self._routine.declared
        fixed = all(
            shape is not None and all(isinstance(n, int) for n in shape)
            for shape in declared.values()
        )
        if declared and fixed and not (self._start or self.pinned or self._contents):
            return ModelError(str(error))
        fed = [
            f"{k!r} {described(x)}"
            for k, x in self._values.items()
            if k in declared and hasattr(x, "shape")
        ]
        return InputError(f"the model cannot take {', '.join(fed) or 'these inputs'}. {error}")

    def _build(self, node: Node, inputs: Sequence[Value | None]) -> dict[str, Value]:
        origin = len(self.nodes)
        self.nodes.append(node)
        try:
            made = build(node, list(map(self._widened, inputs)) if self._widen else inputs)
        except _Unanswered as unanswered:
            request = unanswered.request
            credit(tensors_in([*request.read, *request.kept, *request.captured]), origin)
            if isinstance(request.action, HostCall) and not request.action.node:
                action = dataclasses.replace(request.action, node=node)
                unanswered.request = dataclasses.replace(request, action=action)
            raise
        credit(tensors_in(list(made.values())), origin)
        return made

    def _widened(self, value: Value | None) -> Value | None:
        if isinstance(value, Items):
            return Items(map(self._widened, value))
        if not isinstance(value, Tensor) or value.dtype is not dtypes.FLOAT16:
            return value
        if value not in self._wide:
            is_cast = isinstance(value.op, Elementwise) and value.op.function == "cast"
            self._wide[value] = (value.inputs[0] if is_cast else value).cast(dtypes.FLOAT32)
        return self._wide[value]

    def _get(self, name: str) -> Value:
        if name in self._made:
            return self._made[name]
        if name in self._values:
            if name not in self.reads:
                self.reads[name] = self._lazy(name, self._values[name])
            return self.reads[name]
        if name not in self._weights:
            self._weights[name] = _weight(self._routine.graph, name)
        return self._weights[name]

    def _lazy(self, name: str, value: Any, path: tuple[int, ...] = ()) -> Value:
        if isinstance(value, list):
            return Items(self._lazy(name, item, (*path, i)) for i, item in enumerate(value))
        if value is None or isinstance(value, Known):
            return value.tensor if value else Nothing()
        number, rank = len(self.inputs), len(value.shape)
        labels: Sequence[int | str | None] = [0] * rank
        if name in self._routine.declared and not path:
            labels = self._routine.declared[name] or [None] * rank
        shape = []
        for axis, (label, length) in enumerate(zip(labels, value.shape, strict=True)):
            what = (name, path[:1], False, axis) if isinstance(label, int) else None
            size = self._symbol((number, False, axis), length, what)
            # Exporters give one name to axes that may differ, so a name is a hint, under a guard.
            if isinstance(label, str) and self._named.setdefault(label, size) == size:
                size = self._named[label]
            shape.append(size)
        consumable = isinstance(value, DeviceArray) and value.consumable
        leaf = Input(number, isinstance(value, np.ndarray), consumable)
        self.inputs.append(Tensor(leaf, (), tuple(shape), dtypes.of(value.dtype)))
        self._arrays.append((name, path[:1], value))
        return self.inputs[-1]

    def _symbol(self, source: tuple[int, bool, int], value: int, what: Hashable) -> Size:
        """`what` names a size that is static until it changes. None is dynamic from the start."""
        self.symbols.append(source)
        varies = what is None or self._routine.varies(what, value)
        dynamic = self._symbolic and varies and 0 <= value <= dims.MAX_SIZE
        return (self.scope.axis if dynamic else self.scope.fixed)(len(self.symbols) - 1, value)

    def ask(self, request: Request | None) -> list[Any] | None:
        name = private_name(f"answer {self._position}/{self._questions}")
        self._questions += 1
        if name in self._values:
            answer = self._get(name)
            assert isinstance(answer, list)
            return list(answer)
        if request is None:
            return None
        self._routine.last_use[name] = self._position
        raise _Unanswered(name, request)

    def content(self, leaf: Tensor) -> Tensor:
        assert isinstance(leaf.op, Input)
        number = leaf.op.number
        name, path, array = self._arrays[number]
        if array.size > SMALL or leaf.dtype not in (dtypes.INT32, dtypes.INT64):
            return constant(self.pinned.setdefault(number, array.copy()))
        if leaf not in self._contents:
            values = [
                self._symbol((number, True, index), int(value), (name, path, True, index))
                for index, value in enumerate(array.flat)
            ]
            self._contents[leaf] = sizes(values, leaf.dtype).reshape(*map(int, leaf.shape))
        return self._contents[leaf]

    def call(self, graph: Graph, inputs: Sequence[Value]) -> list[Value]:
        if len(inputs) != len(graph.inputs):
            raise OperandError(f"a subgraph of {len(graph.inputs)} inputs is given {len(inputs)}")
        values: dict[str, Value] = {name: _weight(graph, name) for name in graph.constants}
        values |= zip((value.name for value in graph.inputs), inputs, strict=True)
        for node in graph.nodes:
            values |= self._build(node, [values.get(name) for name in node.inputs])
        return [values[value.name] for value in graph.outputs]

    def entropy(self) -> tuple[Tensor, int]:
        words = self._get(ENTROPY)
        assert isinstance(words, Tensor)
        self._draws += 1
        return words, self._position * 1024 + self._draws


def tensors_in(value: Any) -> list[Tensor]:
    if isinstance(value, list):
        return [tensor for item in value for tensor in tensors_in(item)]
    return [value] if isinstance(value, Tensor) else []
