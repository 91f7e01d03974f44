"""Turns a model into one that can be trained.

The weights that are trained become inputs, so that no pass folds them. Dropout and the batch norms
that learn get an input that tells whether they are training. Other batch norms never train.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pyweb.errors import UnsupportedError
from pyweb.frontend.onnx.graph import INTERNAL, Graph, Node, ValueInfo, private_name
from pyweb.frontend.onnx.training.adapters import Adapter, adapted
from pyweb.frontend.onnx.training.selection import Selection, hoisted
from pyweb.ir import dtypes
from pyweb.ir.dtypes import Array
from pyweb.ir.primitives import LazyArray

_TRAINING = private_name("training")


@dataclass(frozen=True, kw_only=True)
class ModalGraph:
    """A graph that takes the `inputs`, the `weights`, the `statistics` and a training flag.

    It gives the model's `outputs`, and then the new statistics.
    """

    graph: Graph
    inputs: tuple[ValueInfo, ...]
    outputs: tuple[ValueInfo, ...]
    weights: Mapping[str, Array | LazyArray]  # in the order of their first use
    statistics: Mapping[str, Array | LazyArray]  # the running ones of batch norms


def modal_graph(selection: Selection, adapters: Sequence[Adapter]) -> ModalGraph:
    graph = adapted(selection.graph, adapters)
    inputs = tuple(x for x in graph.inputs if x.name not in graph.constants)
    trained = selection.trained | {name for x in adapters for name in x.weights}
    # A Transpose that stands for an initializer is first in the graph, but is not its first use.
    used = [selection.transposes.get(x, x) for node in graph.nodes for x in node.inputs]
    used = [*used[len(selection.transposes) :], *sorted(trained)]
    weights = {name: graph.constants[name] for name in used if name in trained}
    statistics = {name: graph.constants[name] for x in selection.learning for name in x.inputs[3:]}
    changing, latest = weights | statistics, {name: name for name in statistics}
    nodes = [_learning(x, latest) if x in selection.learning else x for x in graph.nodes]
    modal = hoisted(_modal(dataclasses.replace(graph, nodes=tuple(nodes))), [_TRAINING])
    given = [ValueInfo(k, dtypes.of(x.dtype), x.shape) for k, x in changing.items()]
    _check_statistics_are_unread(graph)
    return ModalGraph(
        graph=dataclasses.replace(
            modal,
            inputs=(*inputs, *given, ValueInfo(_TRAINING, dtypes.BOOL, ())),
            outputs=(*graph.outputs, *map(ValueInfo, latest.values())),
            constants={
                k: x for k, x in modal.constants.items() if k not in changing and k != _TRAINING
            },
        ),
        inputs=inputs,
        outputs=graph.outputs,
        weights=weights,
        statistics=statistics,
    )


def _check_statistics_are_unread(graph: Graph) -> None:
    read = {name for x in graph.all_nodes() for name in x.inputs} | {x.name for x in graph.outputs}
    for node in graph.all_nodes():
        if node.op_type == "BatchNormalization" and read & set(filter(None, node.outputs[1:])):
            raise UnsupportedError(
                f"the model reads the statistics of {node}, which a trainer keeps itself."
            )


def _internal(node: Node, op_type: str, **fields: tuple[str, ...]) -> Node:
    kept = {k: x for k, x in node.attributes.items() if k in ("ratio", "epsilon", "momentum")}
    inputs, outputs = (_TRAINING, *fields["inputs"]), fields.get("outputs", node.outputs)
    return Node(
        op_type, inputs, outputs, kept, domain=INTERNAL, name=node.name, replaces=node.originals
    )


def _learning(node: Node, latest: dict[str, str]) -> Node:
    """Returns a batch norm that continues from the `latest` statistics, and notes its own there."""
    inputs = (*node.inputs[:3], *(latest[name] for name in node.inputs[3:]))
    latest |= {name: private_name(f"next {latest[name]}") for name in node.inputs[3:]}
    outputs = (node.outputs[0], *(latest[name] for name in node.inputs[3:]))
    return _internal(node, "ModalBatchNorm", inputs=inputs, outputs=outputs)


def _modal(graph: Graph) -> Graph:
    """Returns a graph as it is for training. Until it is hoisted, its mode is a constant."""
    nodes = tuple(_modal_node(x.with_subgraphs(_modal)) for x in graph.nodes)
    drops = any(x.op_type == "ModalDropout" for x in nodes)
    constants = graph.constants | ({_TRAINING: np.array(False)} if drops else {})
    return dataclasses.replace(graph, nodes=nodes, constants=constants)


def _modal_node(node: Node) -> Node:
    if (node.domain, node.op_type) == ("", "Dropout"):
        return _internal(node, "ModalDropout", inputs=node.inputs[:2])
    if (node.domain, node.op_type) == ("", "BatchNormalization"):
        attributes = {k: x for k, x in node.attributes.items() if k != "training_mode"}
        return dataclasses.replace(node, attributes=attributes, outputs=node.outputs[:1])
    if "accuracy_level" in node.attributes:  # rounding to int8 would hide small updates
        return dataclasses.replace(node, attributes=node.attributes | {"accuracy_level": 0})
    return node
