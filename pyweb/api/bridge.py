"""What the npm package calls. Its executor is in JavaScript, and Python compiles for it.

An array crosses as {type, shape, bytes}, with no bytes if it is on the GPU. Plans and names cross
as JSON text. The page refers to each open model by a number of its own choosing.
"""

import json
import math
import zipfile
from collections.abc import Awaitable, Callable
from typing import Any

import js
import numpy as np
from pyodide.ffi import jsnull, to_js

from pyweb.api.exporting import Exporter
from pyweb.api.inspection import Inspector
from pyweb.api.options import TUNING_FILE, GraphOptimizationLevel, SessionOptions, settings_of
from pyweb.api.producers import read_graph
from pyweb.api.session import InferenceSession
from pyweb.diagnostics import tuning_file
from pyweb.diagnostics.explain import KernelReport
from pyweb.errors import Error, InputError
from pyweb.frontend.gguf.reader import read_file
from pyweb.frontend.graph import Mode
from pyweb.ir import dtypes
from pyweb.ir.inputs import OnDevice
from pyweb.kernels.core.target import NUMPY, Target
from pyweb.loader import description
from pyweb.loader.engine import Engine
from pyweb.loader.remote import RemotePlanner
from pyweb.sources.browser import BrowserSource
from pyweb.text.gguf import tokenizer_files

_MOST_MADE_UP = 2**28  # bytes of one input


class _Model:
    def __init__(
        self, source: BrowserSource, options: SessionOptions, planner: RemotePlanner
    ) -> None:
        self.source, self.options, self.planner = source, options, planner
        self.session: InferenceSession | None = None  # which the inspector times

    def feeds(self, request: Any) -> dict[str, Any]:
        """Returns the inspector's made-up inputs, which are too large to be made on the page."""
        fillings = json.loads(request.fillings)
        return {x["name"]: self._filled(**x) for x in fillings}

    def _filled(self, *, name: str, shape: list[int], value: float, items: int = 0) -> Any:
        interface = self.planner.engine.interface
        dtype = interface.input(name).dtype or dtypes.FLOAT32
        if (size := math.prod(shape) * dtype.numpy.itemsize * max(items, 1)) > _MOST_MADE_UP:
            raise InputError(
                f"input {name!r} would take {size // 10**6:,} MB, and the inspector makes up at"
                f" most {_MOST_MADE_UP // 10**6}. Choose smaller sizes."
            )
        element = dtype.encode(str(value) if dtype is dtypes.STRING else value)
        array = interface.to_public(name, np.broadcast_to(element, shape).copy())
        return [array] * items if items else array


_models: dict[int, _Model] = {}  # the page has one Python, so these belong to the process


async def handle(method: str, number: int, request: Any, progress: Any) -> Any:
    """Answers a call with {value} or {error}.

    An exception would leak its frames into JavaScript.
    """
    try:
        if method == "open":
            value = await _open(number, request, progress)
        elif method == "tokenizer":
            value = await _tokenizer(request, progress)
        elif method == "release":
            value = _release(number)
        else:
            value = await _METHODS[method](_models[number], request)
        answer: dict[str, Any] = {"value": value}
    except MemoryError:
        answer = {"error": {"name": "OutOfMemoryError", "message": "Python has no memory left."}}
    except Error as error:
        answer = {"error": {"name": type(error).__name__, "message": str(error)}}
    return to_js(answer, dict_converter=js.Object.fromEntries, create_pyproxies=False)


def _taken(value: Any) -> Any:
    """Returns a value from JavaScript as a run holds it."""
    if value is None or value is jsnull:
        return None
    if not hasattr(value, "shape"):
        return list(map(_taken, value))
    dtype, shape = dtypes.BY_NAME[value.type], tuple(value.shape)
    if getattr(value, "bytes", None) is None:
        return OnDevice(dtype.numpy, shape)
    return dtypes.from_bytes(bytearray(value.bytes.to_memoryview()), dtype, shape)


def _given(value: Any) -> Any:
    """Reverses `_taken`."""
    if value is None or isinstance(value, list):
        return jsnull if value is None else list(map(_given, value))
    array = np.asarray(value)
    return {
        "type": dtypes.of(array.dtype).name,
        "shape": array.shape,
        "bytes": dtypes.to_bytes(array),
    }


async def _open(number: int, request: Any, progress: Any) -> str:
    options = SessionOptions()
    for key, value in request.entries:
        options.add_session_config_entry(key, value)
    for name, size in request.freeDimensions:
        options.add_free_dimension_override_by_name(name, size)
    if not request.rewrites:
        options.graph_optimization_level = GraphOptimizationLevel.ORT_DISABLE_ALL
    external = {file.path: file.data for file in request.externalData}
    source = BrowserSource(request.model, progress, external, uses_cache=request.usesCache)
    target = await _target(getattr(request, "target", None), options)
    settings, mode = settings_of(options), Mode(for_numpy=not target.has_gpu)
    engine = Engine.of(await read_graph(source, settings), None, settings, mode)
    _models[number] = _Model(source, options, RemotePlanner(engine, target))
    model = engine.signature
    values = {
        "inputs": model.inputs,
        "outputs": model.outputs,
        "overridable": model.overridable,
    }
    described = {role: list(map(description.of_value, x)) for role, x in values.items()}
    return json.dumps(described | {"downloads": source.versions(), "isOffline": source.is_offline})


async def _tokenizer(request: Any, progress: Any) -> str:
    """Returns the JSON files that a GGUF's tokenizer stands for, by their names."""
    source = BrowserSource(request.model, progress)
    header = await read_file(await source.fetch(), source.name)
    files = tokenizer_files(header.metadata, source.name)
    await source.conclude(valid=True)  # so that a session does not download it again
    return json.dumps(files)


async def _target(adapter: Any, options: SessionOptions) -> Target:
    if adapter is None:
        return NUMPY
    location = options._entries.get(TUNING_FILE)
    return Target(
        software=bool(adapter.isSoftware),
        max_binding=int(adapter.maxBinding),
        features=frozenset(adapter.features),
        fast_float16=settings_of(options).fast_float16,
        tuned=await tuning_file.read_for(location, adapter.adapter) if location else {},
    )


def _release(number: int) -> Any:
    if (model := _models.pop(number, None)) and model.session:
        model.session.close()


async def _entry(model: _Model, request: Any) -> str:
    return json.dumps(model.planner.entry(list(request.fed), list(request.outputs)))


async def _decoder(model: _Model, request: Any) -> str:
    return json.dumps(description.of_layout(model.planner.decoder.layout))


async def _step(model: _Model, request: Any) -> str:
    return json.dumps(model.planner.step(description.to_kind(json.loads(request.kind))))


async def _plan(model: _Model, request: Any) -> str:
    name, *names = json.loads(request.names)
    examples = dict(zip(names, _taken(request.examples), strict=True))
    return json.dumps(await model.planner.plan(name, examples))


async def _weight(model: _Model, request: Any) -> Any:
    """Returns a weight's pieces. Each leaves Python's heap before the next is made."""
    return [to_js(piece) async for piece in model.planner.pieces(request.name)]


async def _compute(model: _Model, request: Any) -> Any:
    return _given(await model.planner.compute(request.stage, _taken(request.inputs)))


async def _call(model: _Model, request: Any) -> Any:
    return _given(await model.planner.call(request.work, _taken(request.values)))


async def _inspect(model: _Model, request: Any) -> Any:
    if not model.session:
        source: Any = model.source
        model.session = await InferenceSession.create(source, model.options, device="webgpu")
    inspector, feeds = Inspector(model.session), model.feeds(request)
    found, costs = await inspector.explain_async(feeds), await inspector.profile_async(feeds)

    def described(kernel: KernelReport) -> dict[str, Any]:
        return {field: getattr(kernel, field) for field in ("name", "reason", "nodes", "wgsl")}

    return {
        "modelNodes": found.model_nodes,
        "kernels": list(map(described, found.kernels)),
        "times": costs
        and [{"kernel": described(x.kernel), "milliseconds": 1e3 * x.seconds} for x in costs],
        "hostNodes": [(node.op_type, node.name, node.reason) for node in found.host_nodes],
    }


class _Pieces:
    """A file that `zipfile` can write to, and whose content stays outside Python's heap."""

    def __init__(self) -> None:
        self.pieces: list[Any] = []

    def write(self, data: bytes) -> int:
        self.pieces.append(to_js(data))
        return len(data)

    def flush(self) -> None:
        pass

    close = flush


async def _export(model: _Model, request: Any) -> Any:
    exporter, file = await Exporter.create(model.source, model.options), _Pieces()
    with zipfile.ZipFile(file, "w") as archive:

        def write(name: str, data: bytes) -> None:
            # Files are named by their content, so both families' plans may be one file.
            if name not in archive.namelist():
                archive.writestr(name, data)

        await exporter.write_async(write, samples=lambda: [model.feeds(request)])
    return file.pieces


_METHODS: dict[str, Callable[[_Model, Any], Awaitable[Any]]] = {
    "entry": _entry,
    "decoder": _decoder,
    "step": _step,
    "plan": _plan,
    "weight": _weight,
    "compute": _compute,
    "call": _call,
    "inspect": _inspect,
    "export": _export,
}
