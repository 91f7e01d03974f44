"""Folds nodes whose inputs are all constant, and bypasses Identity nodes.

Only small results are computed here. A node that derives a large tensor from weights stays, and is
computed once, while its result is uploaded. So does one whose result float16 would round.
"""

import dataclasses

from pyweb.errors import Error, InputError, ModelError
from pyweb.frontend.onnx.graph import Graph, Node
from pyweb.frontend.onnx.ops.context import NotTracing
from pyweb.frontend.onnx.precision import Precision
from pyweb.ir.primitives import Constant
from pyweb.ir.tensor import OperandError, Tensor, constant


def fold_constants(graph: Graph, *, always_runs: bool) -> Graph:
    """Folds a graph's constants.

    Unless it `always_runs`, an invalid node stays, and fails only if a run reaches it.
    """
    constants = dict(graph.constants)
    known = {name: constant(array) for name, array in graph.fixed().items()}
    outputs = {value.name for value in graph.outputs}
    aliases: dict[str, str] = {}
    nodes = []
    for node in graph.nodes:
        if not aliases.keys().isdisjoint(node.inputs):
            node = dataclasses.replace(node, inputs=tuple(aliases.get(x, x) for x in node.inputs))
        is_identity = (node.domain, node.op_type) == ("", "Identity") and len(node.inputs) == 1
        if is_identity and node.inputs[0] and outputs.isdisjoint(node.outputs):
            aliases[node.outputs[0]] = node.inputs[0]
            continue
        if all(name in known for name in node.inputs if name) and (
            results := _try_build(node, known, always_runs=always_runs)
        ):
            known |= results
            arrays = {k: x.op.array for k, x in results.items() if isinstance(x.op, Constant)}
            if len(arrays) == len(results):
                constants |= arrays
                continue
        nodes.append(node)
    return dataclasses.replace(graph, nodes=tuple(nodes), constants=constants)


def _try_build(
    node: Node, known: dict[str, Tensor], *, always_runs: bool
) -> dict[str, Tensor] | None:
    """Returns a constant node's outputs, or None if the tracer must build it."""
    precision = Precision(widen=True)
    try:
        results = precision.build(node, [known.get(name) for name in node.inputs])
    except NotTracing:
        return None
    except (OperandError, Error) as error:
        if not always_runs:
            return None
        if isinstance(error, OperandError | InputError):
            raise ModelError(str(error)) from None
        raise
    tensors = {name: x for name, x in results.items() if isinstance(x, Tensor)}
    if len(tensors) < len(results) or any(map(precision.is_rounded, tensors.values())):
        return None
    return tensors
