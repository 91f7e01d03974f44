"""Inlines the calls of the functions that a model defines."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator

from pyweb.errors import ModelError
from pyweb.frontend.onnx.graph import Graph, LocalFunction, Node, Reference, private_name

_MOST_NODES = 1_000_000
_DEEPEST = 48  # calls and subgraphs within each other


def inline_functions(graph: Graph) -> Graph:
    """Returns the graph with every call replaced. Recursion and runaway growth are refused."""
    if (count := _NodeCounter(graph).count(graph.nodes, ())) > _MOST_NODES:
        raise ModelError(f"the model has {count:,} nodes, but the limit is {_MOST_NODES:,}.")
    calls = itertools.count()

    def expand(node: Node, depth: int) -> Iterator[Node]:
        _check_depth(depth)
        if function := graph.functions.get((node.domain, node.op_type)):
            for inner in _instantiate(function, node, next(calls)):
                yield from expand(inner, depth + 1)
        else:
            yield node.with_subgraphs(lambda inner: inline(inner, depth + 1))

    def inline(inner: Graph, depth: int) -> Graph:
        nodes = tuple(made for node in inner.nodes for made in expand(node, depth))
        return dataclasses.replace(inner, nodes=nodes, functions={})

    return inline(graph, 0)


def _check_depth(depth: int) -> None:
    if depth > _DEEPEST:
        raise ModelError(f"functions and graphs are nested more than {_DEEPEST} deep.")


class _NodeCounter:
    """Bounds the number of nodes that inlining would produce, without producing any.

    `enclosing` lists the functions and subgraphs that the nodes lie in, outermost first.
    """

    def __init__(self, graph: Graph) -> None:
        self._functions = graph.functions
        self._sizes: dict[LocalFunction, int] = {}

    def count(self, nodes: Iterable[Node], enclosing: tuple[object, ...]) -> int:
        _check_depth(len(enclosing))
        return sum(self._size(node, enclosing) for node in nodes)

    def _size(self, node: Node, enclosing: tuple[object, ...]) -> int:
        function = self._functions.get((node.domain, node.op_type))
        if function is not None and function in enclosing:
            raise ModelError(f"the function {node.op_type!r} calls itself.")
        inner = sum(self.count(x.nodes, (*enclosing, x)) for x in node.subgraphs.values())
        if function is None:
            return 1 + inner
        if function not in self._sizes:
            within, defaults = (*enclosing, function), function.defaults.values()
            held = sum(self.count(x.nodes, within) for x in defaults if isinstance(x, Graph))
            self._sizes[function] = (self.count(function.nodes, within) or 1) * (1 + held)
        # Every node of the function may refer to the graphs that the call passes as attributes.
        return self._sizes[function] * (1 + inner)


def _instantiate(function: LocalFunction, call: Node, number: int) -> Iterator[Node]:
    """Yields a function's nodes for one call. `number` keeps its local names apart from others'."""
    arguments = itertools.chain(call.inputs, itertools.repeat(""))  # the rest are omitted
    names = {"": ""} | dict(zip(function.inputs, arguments, strict=False))
    given = function.defaults | call.attributes

    def rename(name: str) -> str:
        return names.get(name, private_name(f"{number}/{name}"))

    def resolve_attributes(node: Node) -> Node:
        attributes = {
            name: given[value.name] if isinstance(value, Reference) else value
            for name, value in node.attributes.items()
            if not isinstance(value, Reference) or value.name in given
        }
        return dataclasses.replace(node, attributes=attributes).with_subgraphs(
            lambda graph: dataclasses.replace(
                graph, nodes=tuple(map(resolve_attributes, graph.nodes))
            )
        )

    for node in function.nodes:
        yield dataclasses.replace(
            resolve_attributes(node),
            inputs=tuple(map(rename, node.inputs)),
            outputs=tuple(map(rename, node.outputs)),
            name=f"{call.name}/{node.name}",
        )
    for inner, outer in zip(function.outputs, call.outputs, strict=False):
        if outer:
            yield Node("Identity", (rename(inner),), (outer,), name=call.name)
