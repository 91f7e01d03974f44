"""Chooses the weights of an ONNX model that some patterns ask to train, or refuses."""

import dataclasses
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from pyweb.errors import UnsupportedError
from pyweb.frontend.onnx.graph import Graph, Node, ValueInfo, private_name
from pyweb.frontend.onnx.reader.torch_record import read_torch_record
from pyweb.frontend.onnx.training.parameters import (
    Parameter,
    find_parameters,
    float_initializers,
    shared_problem,
    with_copies,
)
from pyweb.frontend.onnx.training.uses import Uses, values_of
from pyweb.frontend.patterns import matches, matching
from pyweb.ir import dtypes
from pyweb.sources.source import Source

_REMEDY = (
    "Pass the torch.nn.Module itself, or export it with torch.onnx.export(..., optimize=False)."
)


@dataclass(frozen=True, kw_only=True)
class Selection:
    """The weights to train. In `graph`, each of them is one initializer of the outermost graph."""

    graph: Graph
    trained: frozenset[str]
    frozen: Mapping[str, tuple[int, ...]]
    learning: tuple[Node, ...]  # the batch norms that use and update the batch's statistics
    transposes: Mapping[str, str]  # the file's initializers that hold a trained weight's transpose
    copies: Mapping[str, str]  # the initializers that the file has as an Identity of another
    true_names: Mapping[str, str]  # of the initializers that an exporter has renamed


def _is_batch_norm(node: Node) -> bool:
    return (node.domain, node.op_type) == ("", "BatchNormalization")


async def select(graph: Graph, source: Source, patterns: Sequence[str]) -> Selection:
    """Selects the weights to train.

    An exact name may be any float initializer, but a wildcard matches only parameters.
    """
    record = await read_torch_record(source)
    statistics = {name for x in graph.all_nodes() if _is_batch_norm(x) for name in x.inputs[3:5]}
    counts = Counter(name for x in _graphs(graph) for name in x.constants)
    inner = {x for y in _graphs(graph)[1:] for x in float_initializers(y)} - statistics
    found = await find_parameters(hoisted(graph, inner), record, statistics)
    listed = {x.name: x for x in found.listed}
    known = {name for x in found.listed for name in (x.name, *x.aliases)}
    named = [x for x in float_initializers(found.graph) if x in patterns and x not in statistics]
    listed |= {x: Parameter(name=x) for x in named if x not in known}
    matching(patterns, [*listed, *(known - listed.keys())], "parameter")
    wanted = [x for x in listed.values() if _is_wanted(x, patterns)]
    for x in wanted:
        _check(x, patterns, is_repeated=counts[x.name] > 1)
    trained = frozenset(x.name for x in wanted)
    transposes = {name: x.name for x in wanted for name in x.transposes}
    # Only what is trained leaves its subgraph, so that the passes still see the rest as constants.
    result = hoisted(with_copies(graph, found.copies), inner & trained)
    result = await _with_transposes(result, transposes)
    learning = _learning(result, trained, patterns)
    if record and not any(x.op_type == "Constant" for x in result.nodes):
        uses = Uses(result)
        for name in (name for x in learning for name in x.inputs[3:]):
            if problem := shared_problem(name, uses, record):
                raise UnsupportedError(f"{name!r} {problem}. {_REMEDY}")
    shapes = {k: x.shape for y in _graphs(found.graph) for k, x in y.constants.items()}
    frozen = {
        x.name: shapes[x.name] if x.name in shapes else shapes[x.transposes[0]][::-1]
        for x in found.listed
        if x.name not in trained and (x.name in shapes or x.transposes)
    }
    return Selection(
        graph=result,
        trained=trained,
        frozen=frozen | _quantized(result),
        learning=learning,
        transposes=transposes,
        copies=found.copies,
        true_names={name: x.name for x in found.listed for name in x.transposes},
    )


def select_as_stored(graph: Graph, patterns: Sequence[str]) -> Selection:
    """Selects among all initializers as they are stored, as version 1 checkpoints did."""
    statistics = {name for x in graph.nodes if _is_batch_norm(x) for name in x.inputs[3:5]}
    names = [x for x in float_initializers(graph) if x not in statistics]
    trained = frozenset(x for x in names if matches(patterns, x))
    return Selection(
        graph=graph,
        trained=trained,
        frozen={x: graph.constants[x].shape for x in names if x not in trained},
        learning=_learning(graph, trained, ()),
        transposes={},
        copies={},
        true_names={},
    )


def _is_wanted(parameter: Parameter, patterns: Sequence[str]) -> bool:
    if not parameter.is_placed and any("*" in x for x in patterns):
        return True
    return any(matches(patterns, name) for name in (parameter.name, *parameter.aliases))


def _check(parameter: Parameter, patterns: Sequence[str], *, is_repeated: bool) -> None:
    name = parameter.name
    if is_repeated:
        raise UnsupportedError(f"several subgraphs have an initializer {name!r}. Rename them.")
    if parameter.problem:
        raise UnsupportedError(
            f"train asks for {name!r}, which {parameter.problem} in this file. {_REMEDY}"
        )
    if parameter.doubt and name not in patterns:
        raise UnsupportedError(
            f"train may ask for {name!r}, which {parameter.doubt}. {_REMEDY}"
            " To train it as the file has it, list its exact name."
        )


def _learning(graph: Graph, trained: Collection[str], patterns: Sequence[str]) -> tuple[Node, ...]:
    """Returns the batch norms whose scale is trained, or that have none and match a pattern."""
    for node in (x for y in _graphs(graph)[1:] for x in y.nodes):
        if _is_batch_norm(node) and node.inputs[1] in trained:
            raise UnsupportedError(f"{node} is in a subgraph, and can only stay frozen.")
    return tuple(
        x
        for x in graph.nodes
        if _is_batch_norm(x) and x.attributes.get("spatial", 1)
        if len(x.inputs) == 5 and all(name in graph.constants for name in x.inputs[3:])
        if x.inputs[1] in trained
        or (x.inputs[1] not in graph.constants and matches(patterns, x.inputs[3]))
    )


def _quantized(graph: Graph) -> dict[str, tuple[int, ...]]:
    """Returns the shapes of the weights that are stored as integers."""
    shapes: dict[str, tuple[int, ...]] = {}
    for node in graph.nodes:
        if node.op_type == "MatMulNBits":
            shapes[node.inputs[1]] = node.attributes["N"], node.attributes["K"]
        elif node.op_type == "DequantizeLinear" and node.inputs[0] in graph.constants:
            shapes[node.inputs[0]] = graph.constants[node.inputs[0]].shape
    return shapes


async def _with_transposes(graph: Graph, transposes: Mapping[str, str]) -> Graph:
    """Returns the graph with a Transpose of the true weight for each of these initializers."""
    constants, nodes = dict(graph.constants), []
    for name, source in transposes.items():
        array = constants.pop(name)
        if source not in constants:
            constants[source] = dtypes.of(array.dtype).encode((await values_of(array)).T)
        nodes.append(Node("Transpose", (source,), (name,), version=13, name=name))
    inputs = tuple(x for x in graph.inputs if x.name not in transposes)
    return dataclasses.replace(
        graph, inputs=inputs, nodes=(*nodes, *graph.nodes), constants=constants
    )


def _graphs(graph: Graph) -> list[Graph]:
    return [graph, *(x for node in graph.all_nodes() for x in node.subgraphs.values())]


def hoisted(graph: Graph, names: Collection[str]) -> Graph:
    """Returns the graph with these initializers moved out of its subgraphs, which capture them."""
    constants, nodes = dict(graph.constants), []
    for node in graph.nodes:
        node = node.with_subgraphs(lambda inner: hoisted(inner, names))
        moved = {
            k: x for y in node.subgraphs.values() for k, x in y.constants.items() if k in names
        }
        constants |= moved
        nodes.append(_capturing(node, list(moved)) if moved else node)
    return dataclasses.replace(graph, nodes=tuple(nodes), constants=constants)


def _capturing(node: Node, names: Sequence[str]) -> Node:
    def capture(graph: Graph) -> Graph:
        own = [x if x in graph.constants else private_name(f"unused {x}") for x in names]
        constants = {k: x for k, x in graph.constants.items() if k not in names}
        return dataclasses.replace(
            graph, inputs=(*graph.inputs, *map(ValueInfo, own)), constants=constants
        )

    inputs, captured = (*node.inputs, *names), node.captured + len(names)
    return dataclasses.replace(node.with_subgraphs(capture), inputs=inputs, captured=captured)
