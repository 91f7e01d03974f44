"""A call of a function that the model defines is replaced by the function's body."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator

from pyweb.errors import ModelError
from pyweb.frontend.graph import Graph, LocalFunction, Node, Reference, private_name

_MOST_NODES = 1_000_000
_DEEPEST = 48  # calls and subgraphs within each other


def inline_functions(graph: Graph) -> Graph:
    if (count := _Census(graph).count(graph.nodes, ())) > _MOST_NODES:
        raise ModelError(f"the model has {count:,} nodes, but the limit is {_MOST_NODES:,}.")
    calls = itertools.count()

    def expanded(node: Node, depth: int) -> Iterator[Node]:
        _check_depth(depth)
        if function := graph.functions.get((node.domain, node.op_type)):
            for inner in _body(function, node, next(calls)):
                yield from expanded(inner, depth + 1)
        else:
            yield node.with_subgraphs(lambda inner: inlined(inner, depth + 1))

    def inlined(inner: Graph, depth: int) -> Graph:
        nodes = tuple(made for node in inner.nodes for made in expanded(node, depth))
        return dataclasses.replace(inner, nodes=nodes, functions={})

    return inlined(graph, 0)


def _check_depth(depth: int) -> None:
    if depth > _DEEPEST:
        raise ModelError(f"functions and graphs are nested more than {_DEEPEST} deep.")


class _Census:
    """Counts nodes as they would be with every call replaced, without replacing any."""

    def __init__(self, graph: Graph) -> None:
        self._functions = graph.functions
        self._sizes: dict[LocalFunction, int] = {}

    def count(self, nodes: Iterable[Node], around: tuple[object, ...]) -> int:
        _check_depth(len(around))
        return sum(self._size(node, around) for node in nodes)

    def _size(self, node: Node, around: tuple[object, ...]) -> int:
        function = self._functions.get((node.domain, node.op_type))
        if function and function in around:
            raise ModelError(f"the function {node.op_type!r} calls itself.")
        inner = sum(self.count(x.nodes, (*around, x)) for x in node.subgraphs.values())
        if not function:
            return 1 + inner
        if function not in self._sizes:
            within, defaults = (*around, function), function.defaults.values()
            held = sum(self.count(x.nodes, within) for x in defaults if isinstance(x, Graph))
            self._sizes[function] = (self.count(function.nodes, within) or 1) * (1 + held)
        return self._sizes[function] * (
            1 + inner
        )  # any of its nodes may take a graph that is passed


def _body(function: LocalFunction, call: Node, number: int) -> Iterator[Node]:
    names = {"": ""} | dict(
        zip(function.inputs, itertools.chain(call.inputs, itertools.repeat("")), strict=False)
    )
    given = function.defaults | call.attributes

    def renamed(name: str) -> str:
        return names.get(name, private_name(f"{number}/{name}"))

    def resolved(node: Node) -> Node:
        attributes = {
            name: given[value.name] if isinstance(value, Reference) else value
            for name, value in node.attributes.items()
            if not isinstance(value, Reference) or value.name in given
        }
        return dataclasses.replace(node, attributes=attributes).with_subgraphs(
            lambda graph: dataclasses.replace(graph, nodes=tuple(map(resolved, graph.nodes)))
        )

    for node in function.nodes:
        yield dataclasses.replace(
            resolved(node),
            inputs=tuple(map(renamed, node.inputs)),
            outputs=tuple(map(renamed, node.outputs)),
            name=f"{call.name}/{node.name}",
        )
    for inner, outer in zip(function.outputs, call.outputs, strict=False):
        if outer:
            yield Node("Identity", (renamed(inner),), (outer,), name=call.name)
