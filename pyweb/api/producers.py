"""Opens a model with the producer that knows its kind."""

import functools

from pyweb._waiting import wait
from pyweb.executor.programs import ProgramCache
from pyweb.frontend.graph import Graph
from pyweb.frontend.onnx.model import Model, Nodes, read_nodes
from pyweb.loader.engine import Engine
from pyweb.loader.settings import Settings
from pyweb.loader.stored import Export, is_export
from pyweb.sources.source import Source


async def open_engine(
    model: Source | Graph, programs: ProgramCache | None, settings: Settings
) -> Engine:
    if isinstance(model, Source) and await is_export(model):
        return Engine(await Export.open(model, programs, settings), programs, settings)
    return Engine.of(await read_graph(model, settings), programs, settings)


async def read_graph(model: Source | Graph, settings: Settings) -> Graph:
    """Returns the graph in a model's files. A new kind of file gets its line here."""
    if isinstance(model, Graph):
        return model
    return await prepare_onnx(model, await read_onnx(model, settings), settings)


async def read_onnx(source: Source, settings: Settings) -> Nodes:
    return await read_nodes(
        source,
        sizes_by_name=settings.sizes_by_name,
        sizes_by_denotation=settings.sizes_by_denotation,
        initializers=settings.initializers,
    )


async def prepare_onnx(source: Source, nodes: Nodes, settings: Settings) -> Graph:
    prepare = functools.partial(
        Model.prepare, source=source, rewrites=settings.rewrites, widen=settings.float32_activations
    )
    model = await wait(prepare, nodes)
    source.release()
    return model
