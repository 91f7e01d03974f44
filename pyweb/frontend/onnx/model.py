"""`Model`: an ONNX model that is ready to be traced. It is the front end's door."""

import dataclasses
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from pyweb.errors import UnsupportedError
from pyweb.frontend.onnx.block import Block, TraceOptions, WeightNames
from pyweb.frontend.onnx.graph import Graph, ValueInfo, private_name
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
from pyweb.ir.inputs import Declaration, Declared
from pyweb.sources.source import Source

__all__ = ["FixedAxes", "Graph", "Model", "ValueInfo", "load_graph"]


@dataclass(frozen=True)
class FixedAxes:
    """Sizes for dynamic axes, by an axis's name or by its denotation in upper case."""

    by_name: Mapping[str, int] = field(default_factory=dict)
    by_denotation: Mapping[str, int] = field(default_factory=dict)


async def load_graph(source: Source, fixed: FixedAxes, initializers: Mapping[str, Array]) -> Graph:
    """Reads the nodes that the outputs need, as the model spells them."""
    read = inline_functions(await read_model(source, initializers))
    graph = resolve_channel_blocks(prune(attach_differentiated(read)))
    sizes = dict(fixed.by_name)

    def with_fixed_axes(value: ValueInfo) -> ValueInfo:
        shape = list(value.shape or ())
        for place, (axis, meaning) in enumerate(zip(shape, value.denotations, strict=False)):
            size = fixed.by_denotation.get(meaning.upper())
            if isinstance(axis, str):
                size = sizes.get(axis) if size is None else sizes.setdefault(axis, size)
            shape[place] = axis if size is None or isinstance(axis, int) else size
        return dataclasses.replace(value, shape=value.shape and tuple(shape))

    inputs, outputs = (tuple(map(with_fixed_axes, x)) for x in (graph.inputs, graph.outputs))
    return dataclasses.replace(graph, inputs=inputs, outputs=outputs)


@dataclass(frozen=True, eq=False)
class Model:
    """`original` has the nodes as the file spells them, and `graph` as the passes left them."""

    original: Graph
    graph: Graph
    options: TraceOptions

    @staticmethod
    def prepare(
        original: Graph,
        *,
        name: str,
        rewrites: bool,
        for_numpy: bool,
        widen: bool,
        ahead_of_time: bool = False,
    ) -> "Model":
        """Checks that every node is supported, and runs the passes. `name` is for messages."""
        if lacking := unsupported(original.all_nodes()):
            listed = ", ".join(f"{what} (node {x[0].name!r})" for what, x in lacking.items())
            raise UnsupportedError(f"{name} uses what pyweb does not support: {listed}.")
        graph = optimize(original, rewrites)
        options = TraceOptions(
            weights=WeightNames.of(graph),
            for_numpy=for_numpy,
            widen=widen,
            ahead_of_time=ahead_of_time,
        )
        return Model(original, graph, options)

    @staticmethod
    def without_nodes(
        inputs: Sequence[ValueInfo], outputs: Sequence[ValueInfo], about: dict[str, Any]
    ) -> "Model":
        """Returns what an export still knows of its model. It cannot be traced."""
        graph = Graph(tuple(inputs), tuple(outputs), nodes=(), constants={}, about=about)
        options = TraceOptions(weights=WeightNames({}), for_numpy=False, widen=False)
        return Model(graph, graph, options)

    @staticmethod
    def empty(*, for_numpy: bool) -> "Model":
        """Returns a model with nothing in it, for an engine that runs only Python's functions."""
        model = Model.without_nodes((), (), {})
        return dataclasses.replace(
            model, options=dataclasses.replace(model.options, for_numpy=for_numpy)
        )

    @staticmethod
    def as_spelled(graph: Graph, inputs: Sequence[ValueInfo]) -> "Model":
        """Returns a model that can be looked at, and not traced, with only these inputs."""
        graph = dataclasses.replace(graph, inputs=tuple(inputs))
        return dataclasses.replace(Model.without_nodes((), (), {}), original=graph, graph=graph)

    @property
    def inputs(self) -> list[ValueInfo]:
        """The inputs that have no initializer."""
        return [x for x in self.graph.inputs if x.name not in self.graph.constants]

    @property
    def overridable_initializers(self) -> list[ValueInfo]:
        return [x for x in self.graph.inputs if x.name in self.graph.constants]

    @property
    def outputs(self) -> tuple[ValueInfo, ...]:
        return self.graph.outputs

    @cached_property
    def node_count(self) -> int:
        return sum(1 for _ in self.original.all_nodes())

    def entry(
        self,
        fed: Collection[str],
        *,
        on_host: Sequence[str] = (),
        on_device: Sequence[str] = (),
        state: Mapping[str, str] | None = None,
        parameters: Collection[str] = (),
    ) -> Callee:
        """Returns the callee that computes any of the model's values from the inputs `fed`.

        The keyword arguments are those of a `Block`. A parameter must be an overridable
        initializer, since the passes may fold any other.
        """
        state = state or {}
        block = Block(
            name=f"model:{digest(list(on_host), list(on_device), state, sorted(parameters))}",
            graph=prune(self.graph, [*on_host, *on_device, *state, *state.values()]),
            options=self.options,
            on_host=tuple(on_host),
            on_device=tuple(on_device),
            state=state,
            parameters=parameters,
            is_model=True,
        )
        return Entry(block, {x.name: _declared(x) for x in self.graph.inputs if x.name in fed})

    def evident_host_work(self) -> Iterator[str]:
        """Yields the work that needs the host whatever the inputs. The rest shows in a plan."""
        for value in (*self.graph.inputs, *self.graph.outputs):
            if value.dtype in dtypes.ON_HOST:
                yield f"{value.name!r} is {value.dtype}, which WebGPU lacks"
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
        """Returns the observable values that a rewrite computes, in place of the model's nodes."""
        rewritten = {name for node in self.graph.nodes if node.replaces for name in node.outputs}
        return [name for name in self.observable_values() if name in rewritten]

    def as_reference(self, outputs: Sequence[str], *, widen: bool, rewrites: bool) -> "Model":
        """Returns the model for NumPy, with any values as outputs.

        With `widen`, float16 is computed and returned as float32.
        """
        declared = {} if widen else {x.name: x for x in self.original.outputs}
        infos = tuple(declared.get(name) or ValueInfo(name) for name in outputs)
        return Model.prepare(
            dataclasses.replace(self.original, outputs=infos),
            name="the model",
            rewrites=rewrites,
            for_numpy=True,
            widen=widen or self.options.widen,
        )


def _declared(value: ValueInfo) -> Declaration:
    return Declared(None if "seq" in value.containers else value.shape)
