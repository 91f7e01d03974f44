"""Finds the parameters that an ONNX model's author meant, among its initializers.

Exporters store constants as initializers too. They merge equal weights, transpose or fold others
under new names, and so untie tied ones. Each function here describes one kind of file: which of its
parameters can be brought back, and what keeps the others from being trained.
"""

import dataclasses
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

from pyweb.frontend.onnx.graph import Graph, Node
from pyweb.frontend.onnx.reader.torch_record import TorchRecord
from pyweb.frontend.onnx.training.uses import Uses, is_named_like_a_weight, values_of
from pyweb.ir import dtypes

_TRAINABLE_TYPES = (dtypes.FLOAT32, dtypes.FLOAT16, dtypes.BFLOAT16)
_ANONYMOUS = re.compile(r"onnx::|\d+$|/")  # how the older exporter's own names start


@dataclass(frozen=True, kw_only=True)
class Parameter:
    """A tensor that patterns may ask to train, by its `name` or one of its `aliases`."""

    name: str
    aliases: tuple[str, ...] = ()
    transposes: tuple[str, ...] = ()  # the initializers that hold its transpose
    problem: str = ""  # why it cannot be trained
    doubt: str = ""  # why it is trained only by its exact name in the file
    is_placed: bool = True  # whether its aliases tell which module owns it


@dataclass(frozen=True)
class Parameters:
    """`graph` has an initializer of its own for each of the `copies`, in place of an Identity."""

    graph: Graph
    listed: list[Parameter]
    copies: Mapping[str, str] = field(default_factory=dict)  # with the initializers that they equal


def float_initializers(graph: Graph) -> list[str]:
    return [k for k, x in graph.constants.items() if dtypes.of(x.dtype) in _TRAINABLE_TYPES]


async def find_parameters(
    graph: Graph, record: TorchRecord | None, statistics: Collection[str]
) -> Parameters:
    """Returns a model's parameters.

    `statistics` are the batch norms' running means and variances.
    """
    if record:
        return Parameters(graph, _recorded(graph, record))
    if graph.about.get("producer_name") == "pytorch":
        return await _of_the_older_exporter(graph, statistics)
    uses, names = Uses(graph), [x for x in float_initializers(graph) if x not in statistics]
    found = [await _by_its_uses(graph, uses, name) for name in names]
    return Parameters(graph, [x for x in found if x])


async def _by_its_uses(graph: Graph, uses: Uses, name: str) -> Parameter | None:
    """Returns an initializer as a parameter, unless it is a constant."""
    roles = await uses.roles(name)
    if roles <= {"constant"}:
        return None
    if "constant" in roles:
        return Parameter(name=name, doubt="serves both as a weight and as a constant")
    if len(list(uses.computing(name))) > 1:
        values = await values_of(graph.constants[name])
        if values.size and values.min() == values.max():
            doubt = "has one value throughout and several readers, as weights that were merged have"
            return Parameter(name=name, doubt=doubt)
    return Parameter(name=name)


# PyTorch's default exporter.


def _recorded(graph: Graph, record: TorchRecord) -> list[Parameter]:
    uses, floats = Uses(graph), float_initializers(graph)
    transposes: dict[str, list[str]] = {}
    for name in floats:
        if source := _transposed_parameter(name, uses, record):
            transposes.setdefault(source, []).append(name)
    recovered = {name for names in transposes.values() for name in names}
    folded = {x for k, sources in record.folded.items() if k not in recovered for x in sources}
    read = {name for call in record.calls.values() for name in call.reads}
    # The exporter's optimizer turns every Constant node into an initializer.
    is_plain = not record.folded and any(x.op_type == "Constant" for x in graph.nodes)
    absent = {x for x in record.parameters if x not in graph.constants and x not in read | folded}
    aliases = _tied_names(record, absent)
    absent -= {name for names in aliases.values() for name in names}
    tied = {name for names in aliases.values() for name in names}

    def problem(name: str) -> str:
        if name in folded:
            return "was folded into another initializer"
        if name not in graph.constants:
            return "" if name in transposes else "was merged with an equal tensor, or removed"
        return "" if is_plain else shared_problem(name, uses, record)

    return [
        Parameter(
            name=name,
            aliases=(*aliases.get(name, ()), *transposes.get(name, ())),
            transposes=tuple(transposes.get(name, ())),
            problem=problem(name),
        )
        for name in record.parameters
        if name not in tied and not (is_plain and name in absent)
        if name in floats or name not in graph.constants
    ]


def shared_problem(name: str, uses: Uses, record: TorchRecord) -> str:
    """Returns how an initializer differs from the module's tensor of that name, or ""."""
    for node, _ in uses.direct[name]:
        call = record.calls.get(node.outputs[0])
        if not call or call.is_rewritten:
            return "was changed by the exporter's optimizer"
        if node.inputs.count(name) > call.reads.count(name):
            return "stands for an equal tensor too"
    return ""


def _transposed_parameter(name: str, uses: Uses, record: TorchRecord) -> str | None:
    """Returns the weight of a linear layer, if an initializer is its transpose and nothing else."""
    sources = record.folded.get(name, frozenset())
    if len(sources) != 1 or (source := min(sources)) not in record.parameters:
        return None
    for node, index in uses.direct[name]:
        call = record.calls.get(node.outputs[0])
        is_product = (node.op_type, index) == ("MatMul", 1)
        if not (is_product and call and call.is_linear and source in call.reads):
            return None
    return source


def _tied_names(record: TorchRecord, absent: Collection[str]) -> dict[str, list[str]]:
    """Returns the aliases of tied parameters, found where a module reads another's tensor."""
    aliases: dict[str, list[str]] = {}
    for call in record.calls.values():
        for name in call.reads:
            own = f"{call.module}.{name.rpartition('.')[2]}"
            if own in absent and own not in aliases.get(name, ()):
                aliases.setdefault(name, []).append(own)
    return aliases


# PyTorch's older exporter, `dynamo=False`.


async def _of_the_older_exporter(graph: Graph, statistics: Collection[str]) -> Parameters:
    """Returns the parameters of a file from the older exporter.

    That writes the second of two equal tensors as an Identity, and makes up names for what it
    folds.
    """
    floats = set(float_initializers(graph))
    identities = [x for x in graph.nodes if x.op_type == "Identity" and x.inputs[0] in floats]
    copies = {x.outputs[0]: x.inputs[0] for x in identities if not x.outputs[0].startswith("/")}
    graph = with_copies(graph, copies)
    uses, listed, folded = Uses(graph), dict[str, Parameter](), []
    for name in float_initializers(graph):
        roles = set[str]() if name in statistics else await uses.roles(name)
        if roles <= {"constant"}:
            continue
        if _ANONYMOUS.match(name):
            folded.append(name)
        else:
            is_sure = "weight" in roles or is_named_like_a_weight(name)
            doubt = "" if is_sure else "may be a parameter or a buffer"
            listed[name] = Parameter(name=name, doubt=doubt)
    for name in folded:
        found = await _unfolded(graph, uses, name, is_copy=name in (*copies, *copies.values()))
        if known := listed.get(found.name):
            found = dataclasses.replace(
                known,
                aliases=known.aliases + found.aliases,
                transposes=known.transposes + found.transposes,
            )
        listed[found.name] = found
    return Parameters(graph, list(listed.values()), copies)


def with_copies(graph: Graph, copies: Mapping[str, str]) -> Graph:
    """Returns the graph with initializers in place of some Identity nodes of initializers."""
    return dataclasses.replace(
        graph,
        nodes=tuple(x for x in graph.nodes if x.outputs[0] not in copies),
        constants=graph.constants | {k: graph.constants[x] for k, x in copies.items()},
    )


async def _unfolded(graph: Graph, uses: Uses, name: str, *, is_copy: bool) -> Parameter:
    """Returns the parameter behind an initializer that the exporter has computed."""
    (node, index), *others = uses.direct[name]
    prefix = _module_prefix(node)
    guesses = (f"{prefix or ''}weight", f"{prefix or ''}bias")
    if (node.op_type, index, len(graph.constants[name].shape)) == ("MatMul", 1, 2) and not others:
        following = (x.node for x in uses.direct[node.outputs[0]] if x.node.op_type == "Add")
        biases = [x for y in following for x in y.inputs if x in graph.constants]
        own = next((x[:-4] + "weight" for x in biases if x.endswith("bias")), None)
        own = own or (None if is_copy or prefix is None else guesses[0])
        stored = graph.constants[name]
        for other, array in graph.constants.items():
            is_table = any(x.node.op_type == "Gather" for x in uses.direct[other])
            may_be_tied = (is_table or other == own) and array.shape == stored.shape[::-1]
            if may_be_tied and np.array_equal(await values_of(array), (await values_of(stored)).T):
                return Parameter(name=other, aliases=(name, own or name), transposes=(name,))
        if own and own not in graph.constants:
            return Parameter(name=own, aliases=(name,), transposes=(name,))
    doubt = "was folded from parameters that the file does not name"
    return Parameter(name=name, aliases=guesses, doubt=doubt, is_placed=prefix is not None)


def _module_prefix(node: Node) -> str | None:
    """Returns "a.b.0.c." for the node "/a/b/b.0/c/MatMul", or None if its name has no path."""
    if not node.name.startswith("/"):
        return None
    parts = node.name.split("/")[1:-1]
    pairs = zip(parts, [*parts[1:], ""], strict=False)
    return "".join(f"{part}." for part, after in pairs if not after.startswith(f"{part}."))
