"""A call of a function that the model defines is replaced by the function's body."""

import dataclasses
import itertools
from collections.abc import Iterator

from pyweb.errors import ModelError
from pyweb.model.graph import Function, Graph, Node, Reference, private_name


def inline_functions(graph: Graph) -> Graph:
    calls = itertools.count()

    def expanded(node: Node, callers: tuple[Function, ...]) -> Iterator[Node]:
        function = graph.functions.get((node.domain, node.op_type))
        if function is None:
            yield node.with_subgraphs(lambda inner: inlined(inner, callers))
        elif function in callers:
            raise ModelError(f"the function {node.op_type!r} calls itself.")
        else:
            for inner in _body(function, node, next(calls)):
                yield from expanded(inner, (*callers, function))

    def inlined(inner: Graph, callers: tuple[Function, ...]) -> Graph:
        nodes = tuple(made for node in inner.nodes for made in expanded(node, callers))
        return dataclasses.replace(inner, nodes=nodes, functions={})

    return inlined(graph, ())


def _body(function: Function, call: Node, number: int) -> Iterator[Node]:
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
