"""Gives each Gradient node a subgraph: the nodes that compute its `y` from its `xs` and `zs`."""

import dataclasses

from pyweb.errors import ModelError
from pyweb.frontend.onnx.graph import Graph, Node, ValueInfo
from pyweb.frontend.onnx.passes.dead_code import prune


def attach_differentiated(graph: Graph) -> Graph:
    nodes: list[Node] = []
    for node in graph.nodes:
        if (node.domain, node.op_type) == ("ai.onnx.preview.training", "Gradient"):
            body = _body(
                node, dataclasses.replace(graph, nodes=(*nodes, *graph.nodes[len(nodes) + 1 :]))
            )
            node = dataclasses.replace(node, attributes=node.attributes | {"body": body})
        nodes.append(node)
    return dataclasses.replace(graph, nodes=tuple(nodes))


def _body(node: Node, graph: Graph) -> Graph:
    given = [*node.attributes.get("xs", ()), *node.attributes.get("zs", ())]
    result = str(node.attributes.get("y"))
    body = prune(
        Graph(
            inputs=tuple(map(ValueInfo, given)),
            outputs=(ValueInfo(result),),
            nodes=tuple(x for x in graph.nodes if set(given).isdisjoint(x.outputs)),
            constants={name: x for name, x in graph.constants.items() if name not in given},
        )
    )
    defined = {"", *given, *body.constants, *(name for x in body.nodes for name in x.outputs)}
    if lacking := sorted({result, *(name for x in body.nodes for name in x.inputs)} - defined):
        raise ModelError(
            f"{node} needs {lacking} for {result!r}, but has them in neither xs nor zs."
        )
    return body
