"""Turns a model into one that can be trained.

The weights that are trained become inputs, so that no pass folds them. Dropout and batch norms get
an input that tells whether they are training.
"""

import dataclasses
import difflib
import fnmatch
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from pyweb.errors import InputError
from pyweb.frontend.onnx.adapters import Adapter, adapted, adapter_candidates
from pyweb.frontend.onnx.custom import StandardOperators
from pyweb.frontend.onnx.graph import INTERNAL, Graph, Node, ValueInfo, private_name
from pyweb.ir import dtypes
from pyweb.ir.dtypes import Array
from pyweb.ir.primitives import LazyArray

__all__ = ["StandardOperators", "Trainable", "matching"]

TRAINING = private_name("training")
_TRAINABLE_TYPES = (dtypes.FLOAT32, dtypes.FLOAT16, dtypes.BFLOAT16)
_ACTIVATIONS = {"cross_entropy": "Softmax", "binary_cross_entropy": "Sigmoid"}


def matching(patterns: Sequence[str], names: Collection[str], what: str) -> list[str]:
    """Returns the names that some patterns match. Each must match one at least."""
    found = set()
    for pattern in patterns:
        own = (
            [pattern] if pattern in names else [x for x in names if fnmatch.fnmatchcase(x, pattern)]
        )
        if not own:
            near = difflib.get_close_matches(pattern.replace("*", ""), names, n=6, cutoff=0)
            raise InputError(f"{pattern!r} matches no {what}. The nearest are {near}.")
        found.update(own)
    return [name for name in names if name in found]


@dataclass(frozen=True, kw_only=True)
class Trainable:
    """`graph` takes the `inputs`, the `weights`, the `statistics` and then whether it is training.

    It gives the model's outputs, the value that the loss reads, and the new statistics.
    """

    graph: Graph
    inputs: tuple[ValueInfo, ...]
    outputs: tuple[ValueInfo, ...]
    weights: Mapping[str, Array | LazyArray]  # in the order of their first use
    statistics: Mapping[str, Array | LazyArray]  # the running ones of batch norms
    adapters: tuple[Adapter, ...]

    @staticmethod
    def of(
        graph: Graph,
        *,
        patterns: Sequence[str],
        adapt: Callable[[Sequence[Adapter]], Sequence[Adapter]],
        output: str | None,
        loss: object,
    ) -> "Trainable":
        """`adapt` picks the products that get adapters, and fills in their first weights."""
        inputs = tuple(x for x in graph.inputs if x.name not in graph.constants)
        norms = [x for x in graph.nodes if _is_batch_norm(x, graph)]
        fixed = {name for x in norms for name in x.inputs[3:]}
        names = [k for k, x in graph.constants.items() if _is_trainable(x) and k not in fixed]
        trained = set(matching(patterns, names, "initializer of floats"))
        adapters = tuple(adapt(adapter_candidates(graph)))
        graph, learning = adapted(graph, adapters), [x for x in norms if x.inputs[1] in trained]
        trained |= {name for x in adapters for name in x.weights}
        used = dict.fromkeys(name for node in graph.nodes for name in node.inputs)
        weights = {name: graph.constants[name] for name in used if name in trained}
        statistics = {name: graph.constants[name] for x in learning for name in x.inputs[3:]}
        changing = weights | statistics
        outputs = map(ValueInfo, [_before_activation(graph, output, loss), *map(_next, statistics)])
        given = [ValueInfo(k, dtypes.of(x.dtype), x.shape) for k, x in changing.items()]
        trainable = dataclasses.replace(
            graph,
            inputs=(*inputs, *given, ValueInfo(TRAINING, dtypes.BOOL, ())),
            outputs=(*graph.outputs, *outputs),
            nodes=tuple(_modal(node, is_learning=node in learning) for node in graph.nodes),
            constants={k: x for k, x in graph.constants.items() if k not in changing},
        )
        return Trainable(
            graph=trainable,
            inputs=inputs,
            outputs=graph.outputs,
            weights=weights,
            statistics=statistics,
            adapters=adapters,
        )


def _is_trainable(array: Array | LazyArray) -> bool:
    return dtypes.of(array.dtype) in _TRAINABLE_TYPES


def _is_batch_norm(node: Node, graph: Graph) -> bool:
    is_norm = (node.domain, node.op_type) == ("", "BatchNormalization")
    has_statistics = len(node.inputs) == 5 and all(x in graph.constants for x in node.inputs[3:])
    return is_norm and has_statistics and bool(node.attributes.get("spatial", 1))


def _next(name: str) -> str:
    return private_name(f"next {name}")


def _before_activation(graph: Graph, output: str | None, loss: object) -> str:
    """Returns the value that a loss reads. One that takes logits looks past a last activation."""
    names = [x.name for x in graph.outputs]
    if output is not None and output not in names:
        raise InputError(f"the model has no output {output!r}. Its outputs are {names}.")
    name = names[0] if output is None else output
    for node in graph.nodes:
        if (
            name in node.outputs
            and isinstance(loss, str)
            and node.op_type == _ACTIVATIONS.get(loss)
        ):
            return node.inputs[0]
    return name


def _modal(node: Node, *, is_learning: bool) -> Node:
    """Returns a node as it is for training."""
    kept = {k: x for k, x in node.attributes.items() if k in ("ratio", "epsilon", "momentum")}
    modal = dataclasses.replace(node, attributes=kept, domain=INTERNAL, replaces=node.originals)
    if is_learning:
        outputs = (node.outputs[0], *map(_next, node.inputs[3:]))
        inputs = (TRAINING, *node.inputs)
        return dataclasses.replace(modal, op_type="ModalBatchNorm", inputs=inputs, outputs=outputs)
    if (node.domain, node.op_type) == ("", "Dropout"):
        inputs = (TRAINING, *node.inputs[:2])
        return dataclasses.replace(modal, op_type="ModalDropout", inputs=inputs)
    if "accuracy_level" in node.attributes:  # rounding to int8 would hide small updates
        return dataclasses.replace(node, attributes=node.attributes | {"accuracy_level": 0})
    return node
