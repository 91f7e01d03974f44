"""`Model` is an ONNX model as a `Graph`, and the entry point of the ONNX front end."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from pyweb.errors import UnsupportedError
from pyweb.frontend.decoder import Decoder
from pyweb.frontend.graph import Call, Graph, Mode, Signature, Traceable, ValueInfo, private_name
from pyweb.frontend.onnx.block import Block, TraceOptions, WeightNames
from pyweb.frontend.onnx.decoder import OnnxDecoder
from pyweb.frontend.onnx.graph import INTERNAL, Node
from pyweb.frontend.onnx.graph import Graph as Nodes
from pyweb.frontend.onnx.ops.registry import host_reason, unsupported
from pyweb.frontend.onnx.passes import optimize
from pyweb.frontend.onnx.passes.channel_blocks import resolve_channel_blocks
from pyweb.frontend.onnx.passes.dead_code import prune
from pyweb.frontend.onnx.passes.functions import inline_functions
from pyweb.frontend.onnx.passes.gradients import attach_differentiated
from pyweb.frontend.onnx.reader.model import read_model
from pyweb.frontend.onnx.tracer import Entry, digest
from pyweb.ir import dtypes
from pyweb.ir.dtypes import Array
from pyweb.ir.function import Callee, Origin
from pyweb.sources.source import Source

__all__ = ["Model", "Nodes", "read_nodes", "signature_of"]


async def read_nodes(
    source: Source,
    *,
    sizes_by_name: Mapping[str, int],
    sizes_by_denotation: Mapping[str, int],
    initializers: Mapping[str, Array],
) -> Nodes:
    """Reads the nodes that the outputs need, as the model spells them."""
    read = inline_functions(await read_model(source, initializers))
    graph = resolve_channel_blocks(prune(attach_differentiated(read)))
    sizes = dict(sizes_by_name)

    def with_fixed_axes(value: ValueInfo) -> ValueInfo:
        shape = list(value.shape or ())
        for index, (axis, meaning) in enumerate(zip(shape, value.denotations, strict=False)):
            size = sizes_by_denotation.get(meaning.upper())
            if isinstance(axis, str):
                size = sizes.get(axis) if size is None else sizes.setdefault(axis, size)
            shape[index] = axis if size is None or isinstance(axis, int) else size
        return dataclasses.replace(value, shape=value.shape and tuple(shape))

    inputs, outputs = (tuple(map(with_fixed_axes, x)) for x in (graph.inputs, graph.outputs))
    return dataclasses.replace(graph, inputs=inputs, outputs=outputs)


def signature_of(nodes: Nodes) -> Signature:
    return Signature(
        inputs=tuple(x for x in nodes.inputs if x.name not in nodes.constants),
        outputs=nodes.outputs,
        overridable=tuple(x for x in nodes.inputs if x.name in nodes.constants),
        metadata=nodes.about,
    )


@dataclass(eq=False, kw_only=True)
class Model(Graph):
    """An ONNX model. `original` has the file's nodes, and `graph` has them after the passes.

    With `widen`, it computes float16 in float32 between its nodes. See `precision`.
    """

    original: Nodes
    graph: Nodes
    weight_names: WeightNames
    widen: bool
    source: Source | None

    def __post_init__(self) -> None:
        self.name = self.source.name if self.source else "the model"
        self.signature, self.weights = signature_of(self.graph), self.weight_names.arrays

    @staticmethod
    def prepare(original: Nodes, *, source: Source | None, rewrites: bool, widen: bool) -> "Model":
        """Checks that every node is supported, and runs the passes."""
        if lacking := unsupported(original.all_nodes()):
            listed = ", ".join(f"{what} (node {x[0].name!r})" for what, x in lacking.items())
            name = source.name if source else "the model"
            raise UnsupportedError(f"{name} uses what pyweb does not support: {listed}.")
        graph = optimize(original, rewrites)
        names = WeightNames.of(graph)
        return Model(original=original, graph=graph, weight_names=names, widen=widen, source=source)

    def entry(self, call: Call, mode: Mode) -> Callee:
        state, fed = dict(call.state), set(call.fed)
        block = Block(
            name=f"model:{digest(list(call.on_host), list(call.on_device), state)}",
            graph=prune(self.graph, [*call.on_host, *call.on_device, *state, *state.values()]),
            options=TraceOptions(
                weights=self.weight_names,
                widen=self.widen,
                for_numpy=mode.for_numpy,
                ahead_of_time=mode.ahead_of_time,
            ),
            on_host=call.on_host,
            on_device=call.on_device,
            state=state,
            is_model=True,
        )
        return Entry(block, {x.name: x.declared for x in self.graph.inputs if x.name in fed})

    def within(self, name: str, signature: Signature, function: Traceable) -> Graph:
        """Wraps the model in a Python function.

        The function is one node, so each readback traces all of it again.
        """
        inputs, outputs = (tuple(x.name for x in y) for y in (signature.inputs, signature.outputs))
        attributes = {"function": function, "body": self.graph}
        node = Node("Traced", inputs, outputs, attributes, domain=INTERNAL, name=name)
        nodes = Nodes(signature.inputs, signature.outputs, nodes=(node,), constants={})
        return dataclasses.replace(self, graph=nodes)

    def decoder(self) -> Decoder:
        return OnnxDecoder(self.graph, lambda nodes: dataclasses.replace(self, graph=nodes))

    @cached_property
    def node_count(self) -> int:
        return sum(1 for _ in self.original.all_nodes())

    def evident_host_work(self) -> Iterator[str]:
        yield from super().evident_host_work()
        for node in self.graph.all_nodes():
            if reason := host_reason(node):
                yield f"{node}: {reason}"

    def observable_values(self) -> dict[str, Origin]:
        """Returns the values that are computed and used both before the passes and after them."""
        spelled = {name for node in self.original.nodes for name in node.outputs}
        used = {name for node in self.graph.nodes for name in node.inputs}
        used |= {value.name for value in self.graph.outputs}
        return {
            name: Origin(tuple((x.op_type, x.name) for x in node.originals), node.outputs)
            for node in self.graph.nodes
            for name in node.outputs
            if name and name in spelled and name in used and not name.startswith(private_name(""))
        }

    def rewritten_values(self) -> list[str]:
        rewritten = {name for node in self.graph.nodes if node.replaces for name in node.outputs}
        return [name for name in self.observable_values() if name in rewritten]

    def with_inputs_for(self, given: Mapping[str, dtypes.DType]) -> tuple["Model", dict[str, str]]:
        """Returns a model in which these results of nodes are inputs, for `as_reference`.

        Their nodes still compute them, under new names, which are returned too.
        """
        renamed = {name: f"{name} (computed)" for name in given}
        nodes = tuple(
            dataclasses.replace(node, outputs=tuple(renamed.get(x, x) for x in node.outputs))
            for node in self.original.nodes
        )
        inputs = (*self.original.inputs, *itertools.starmap(ValueInfo, given.items()))
        outputs = tuple(
            dataclasses.replace(x, name=renamed.get(x.name, x.name)) for x in self.original.outputs
        )
        cut = dataclasses.replace(self.original, nodes=nodes, inputs=inputs, outputs=outputs)
        return dataclasses.replace(self, original=cut), renamed

    def as_reference(self, outputs: Sequence[str], *, widen: bool, rewrites: bool) -> "Model":
        dtype = dtypes.FLOAT32 if widen else None
        declared = {} if widen else {x.name: x for x in self.original.outputs}
        infos = tuple(declared.get(name) or ValueInfo(name, dtype) for name in outputs)
        return Model.prepare(
            dataclasses.replace(self.original, outputs=infos),
            source=self.source,
            rewrites=rewrites,
            widen=widen or self.widen,
        )
