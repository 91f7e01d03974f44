"""Opens a model with the producer that knows its kind."""

import functools

from pyweb._waiting import wait
from pyweb.errors import InputError, ModelError, OutOfMemoryError
from pyweb.executor.programs import ProgramCache
from pyweb.frontend.checkpoint import config_of
from pyweb.frontend.gguf.checkpoint import read_gguf
from pyweb.frontend.gguf.reader import MAGIC
from pyweb.frontend.graph import Graph
from pyweb.frontend.onnx.model import Model, Nodes, read_nodes
from pyweb.frontend.safetensors.adapter import read_adapter
from pyweb.frontend.safetensors.checkpoint import read_folder
from pyweb.loader.engine import Engine
from pyweb.loader.settings import Settings
from pyweb.loader.stored import Export, is_export
from pyweb.sources.locate import CONFIG
from pyweb.sources.source import Source


async def open_engine(
    model: Source | Graph, programs: ProgramCache | None, settings: Settings
) -> Engine:
    if isinstance(model, Source) and await is_export(model):
        if settings.adapter:
            raise InputError("an export takes no adapter. Export the model with it.")
        return Engine(await Export.open(model, programs, settings), programs, settings)
    return Engine.of(await read_graph(model, settings), programs, settings)


async def read_graph(model: Source | Graph, settings: Settings) -> Graph:
    """Returns the graph in a model's files. Add a new file format here."""
    if isinstance(model, Graph):
        return model
    if graph := await checkpoint_graph(model, settings):
        return graph
    return await prepare_onnx(model, await read_onnx(model, settings), settings)


async def checkpoint_graph(source: Source, settings: Settings) -> Graph | None:
    """Returns the graph of a GGUF file or of a folder of safetensors, and for others None."""
    blob, config = await source.fetch(), await config_of(source)
    is_gguf = await blob.read(0, min(blob.size, 4)) == MAGIC or source.file_name.endswith(".gguf")
    if config is None and not is_gguf:
        if source.file_name.endswith(".safetensors"):
            raise ModelError(f"{source.name} has only weights. Name its folder, with {CONFIG}.")
        return None
    # Only such a model needs the arrays and the families, which take a while to import.
    from pyweb.models._families import family_of
    from pyweb.models._graph import ModelGraph

    if settings.initializers or settings.sizes_by_name or settings.sizes_by_denotation:
        raise InputError("only an ONNX model takes initializers and free dimension overrides.")
    if config is not None:
        family_of(config, source.name)  # before the weights are downloaded
    adapter = await read_adapter(settings.adapter) if settings.adapter else None
    checkpoint = await (read_gguf(source) if config is None else read_folder(source, config))
    graph = await wait(
        functools.partial(
            ModelGraph, checkpoint, bits=settings.quantize, log=settings.log, adapter=adapter
        )
    )
    if settings.memory_limit is not None and graph.weight_bytes > settings.memory_limit:
        raise OutOfMemoryError(
            f"the weights of {source.name} take {graph.weight_bytes:,} bytes, but gpu_mem_limit is"
            f" {settings.memory_limit:,}. Use a smaller model, or fewer bits."
        )
    await source.conclude(valid=True)
    source.release()
    return graph


async def read_onnx(source: Source, settings: Settings) -> Nodes:
    if settings.quantize:
        raise InputError(
            f"{source.name} is not quantized as it loads. Use pyweb quantize for ONNX."
        )
    if settings.adapter:
        raise InputError(f"{source.name} takes no adapter, which is for GGUF and safetensors.")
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
