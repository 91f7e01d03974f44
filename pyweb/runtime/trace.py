"""Runs a graph's operators on lazy tensors, with symbols for the dynamic axes of its inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pyweb.errors import InputError, ModelError
from pyweb.model.graph import Graph
from pyweb.ops.registry import build
from pyweb.runtime.feeds import described
from pyweb.runtime.legalize import credit
from pyweb.tensor import dtypes
from pyweb.tensor.dims import Scope, Size
from pyweb.tensor.dtypes import Array
from pyweb.tensor.host import reading_feeds
from pyweb.tensor.lazy import OperandError, Tensor, constant
from pyweb.tensor.primitives import Input


@dataclass(frozen=True)
class Trace:
    scope: Scope
    inputs: list[Tensor]
    outputs: list[Tensor]
    pinned: dict[str, Array]


def trace(
    graph: Graph, feeds: Mapping[str, Array], outputs: Sequence[str], symbolic: bool
) -> Trace:
    scope = Scope()
    inputs = _inputs(graph, feeds, scope, symbolic)
    values = {name: constant(array, name) for name, array in graph.constants.items()} | inputs
    pinned: dict[str, Array] = {}
    needed = set(outputs)
    nodes = []
    for position, node in reversed(list(enumerate(graph.nodes))):
        if not needed.isdisjoint(node.outputs):
            nodes.append((position, node))
            needed.update(filter(None, node.inputs))
    with reading_feeds(lambda name: pinned.setdefault(name, feeds[name].copy())):
        for position, node in reversed(nodes):
            try:
                made = build(node, [values.get(name) for name in node.inputs])
            except OperandError as error:
                if not scope.atoms and not pinned:
                    raise ModelError(str(error)) from None
                fed = ", ".join(f"{name!r} {described(array)}" for name, array in feeds.items())
                raise InputError(f"the model cannot take {fed}. {error}") from None
            credit(list(made.values()), position)
            values |= made
    return Trace(scope, list(inputs.values()), [values[name] for name in outputs], pinned)


def _inputs(
    graph: Graph, feeds: Mapping[str, Array], scope: Scope, symbolic: bool
) -> dict[str, Tensor]:
    declared = {value.name: value.shape for value in graph.inputs}
    named: dict[str, Size] = {}
    inputs = {}
    position = 0
    for name, array in feeds.items():
        shape = []
        for label, value in zip(declared[name] or (None,) * array.ndim, array.shape, strict=True):
            size = value if isinstance(label, int) else scope.axis(position, value)
            # Exporters give one name to axes that may differ, so a name is a hint, under a guard.
            if isinstance(label, str) and named.setdefault(label, size) == size:
                size = named[label]
            shape.append(size if symbolic else int(size))
            position += 1
        inputs[name] = Tensor(Input(name), (), tuple(shape), dtypes.of(array.dtype))
    return inputs
