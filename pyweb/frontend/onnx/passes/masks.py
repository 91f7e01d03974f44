"""Saves the readbacks of indexing by a mask. PyTorch writes a NonZero for every `x[mask]`."""

import dataclasses

from pyweb.frontend.onnx.graph import INTERNAL, Graph, Node, ValueInfo, private_name
from pyweb.ir.dtypes import INT64

# A node that counts, or that is too costly to compute for rows that are not selected.
_UNSUITABLE = {"NonZero", "Compress", "Unique", "NonMaxSuppression"}
_UNSUITABLE |= {"MatMul", "Gemm", "Einsum", "Conv", "MatMulNBits"}


def share_non_zeros(graph: Graph) -> Graph:
    """Counts a mask only once, however often the model asks for its NonZero, or for its sum.

    For `x[mask] = y` PyTorch first expands the mask to the shape of `x`, which often is its own.
    """
    producers = {name: node for node in graph.nodes if not node.domain for name in node.outputs}
    found: dict[str, str] = {}  # each mask's indices

    def counted_mask(name: str, *through: str) -> str | None:
        while name not in found:
            node = producers.get(name)
            is_narrowing = node and node.attributes.get("to", INT64.code) != INT64.code
            if not node or node.op_type not in through or not node.inputs or is_narrowing:
                return None
            name = node.inputs[0]
        return name

    nodes = []
    for node in graph.nodes:
        nodes.append(node)
        if node.domain or not node.inputs or len(node.outputs) != 1:
            continue
        source, (output,) = node.inputs[0], node.outputs
        if node.op_type == "NonZero":
            if mask := counted_mask(source, "Expand", "Unsqueeze"):
                nodes[-1] = _internal(node, "NonZeroAgain", (source, mask, found[mask]))
            found.setdefault(source, output)
        elif node.op_type == "ReduceSum" and (mask := counted_mask(source, "Cast", "Reshape")):
            total = private_name(f"sum {output}")
            nodes[-1] = dataclasses.replace(node, outputs=(total,))
            nodes.append(_internal(node, "CountAgain", (total, mask, found[mask])))
    return dataclasses.replace(graph, nodes=tuple(nodes))


def merge_masked_updates(graph: Graph) -> Graph:
    """Makes one node of each `data[mask] = f(x[mask])`. See `library.selected_rows`.

    It holds a NonZero and all that depends on it, if every such path ends in a ScatterND.
    """
    for node in graph.nodes:
        if (node.domain, node.op_type) == ("", "NonZero") and len(node.outputs) == 1:
            graph = _merged(graph, node) or graph
    return graph


def _merged(graph: Graph, start: Node) -> Graph | None:
    position = graph.nodes.index(start)
    counted = set(start.outputs)  # the values whose size or content depends on the count
    results: dict[str, None] = {}
    late: set[str] = set()  # what is computed from the results, outside the new node
    before, after = list(graph.nodes[:position]), list[Node]()
    inside = [_internal(start, "Selected")]
    for node in graph.nodes[position + 1 :]:
        outputs = filter(None, node.outputs)
        if counted.isdisjoint(node.inputs):
            is_late = any(name in late or name in results for name in node.inputs)
            late.update(outputs if is_late else ())
            (after if is_late else before).append(node)
        elif node.subgraphs or node.op_type in _UNSUITABLE or not late.isdisjoint(node.inputs):
            return None
        elif _overwrites_rows(node) and node.inputs[0] not in counted:
            results |= dict.fromkeys(outputs)
            inside.append(_internal(node, "ScatterRows"))
        else:
            counted.update(outputs)
            inside.append(node)
    if not results or any(x.name in counted for x in graph.outputs):
        return None
    own = {"", *counted, *results}
    captured = tuple(dict.fromkeys(x for node in inside for x in node.inputs if x not in own))
    body = Graph(tuple(map(ValueInfo, captured)), tuple(map(ValueInfo, results)), tuple(inside), {})
    merged = Node(
        "MaskedUpdate",
        captured,
        tuple(results),
        attributes={"body": body},
        domain=INTERNAL,
        name=inside[-1].name,
        replaces=inside[-1].originals,
        captured=len(captured),
    )
    return dataclasses.replace(graph, nodes=(*before, merged, *after))


def _overwrites_rows(node: Node) -> bool:
    is_scatter = (node.domain, node.op_type, len(node.inputs)) == ("", "ScatterND", 3)
    return is_scatter and node.attributes.get("reduction", "none") == "none"


def _internal(node: Node, op_type: str, inputs: tuple[str, ...] = ()) -> Node:
    """Returns an internal node in place of another, by default with the same inputs."""
    inputs, outputs = inputs or node.inputs, node.outputs
    return Node(op_type, inputs, outputs, domain=INTERNAL, name=node.name, replaces=node.originals)
