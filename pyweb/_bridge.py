"""What the npm package calls. A tensor crosses as {type, dims, data}, its data bytes or strings."""

import dataclasses
from collections.abc import Awaitable, Callable
from typing import Any

import js
import numpy as np
from pyodide.ffi import to_js

import pyweb
from pyweb._device import resolve
from pyweb.diagnostics.explain import explained
from pyweb.diagnostics.profile import profiled
from pyweb.sources.browser import BrowserSource
from pyweb.sources.locate import url_of
from pyweb.tensor.dtypes import Array

_sessions: dict[int, pyweb.InferenceSession] = {}


async def handle(method: str, number: int, request: Any, progress: Any, device: Any) -> Any:
    """Answers {value} or {error}: an exception that crossed would keep its frames alive."""
    try:
        if method == "create":
            value = await _create(number, request, progress, device)
        else:
            value = await _METHODS[method](number, request)
        answer = {"value": value}
    except pyweb.Error as error:
        answer = {"error": {"name": type(error).__name__, "message": str(error)}}
    return to_js(answer, dict_converter=js.Object.fromEntries, create_pyproxies=False)


async def _create(number: int, request: Any, progress: Any, own_device: Any) -> Any:
    options = pyweb.SessionOptions()
    options.add_session_config_entry("pyweb.variants", request.variants)
    model = url_of(request.model) if isinstance(request.model, str) else request.model
    external = {file.path: file.data for file in request.externalData}
    source: Any = BrowserSource(model, progress, external)
    device = pyweb.Device.wrap(own_device) if own_device else await resolve(request.device)
    session = await pyweb.InferenceSession.create(source, options, device=device or "cpu")
    _sessions[number] = session
    return {
        "inputs": list(map(dataclasses.asdict, session.get_inputs())),
        "outputs": list(map(dataclasses.asdict, session.get_outputs())),
        "adapter": device and {"name": device.name, "isSoftware": device.is_software},
    }


def _array(tensor: Any) -> Array:
    shape = list(tensor.dims)
    if tensor.type == "string":
        return np.array(list(tensor.data), object).reshape(shape)
    return np.frombuffer(tensor.data.to_memoryview(), tensor.type).reshape(shape)


def _tensor(name: str, array: Any) -> Any:
    if not isinstance(array, np.ndarray):
        raise pyweb.UnsupportedError(f"output {name!r} is no tensor. Name the others in fetches.")
    if array.dtype == object:
        return {"type": "string", "dims": array.shape, "data": array.ravel().tolist()}
    return {
        "type": array.dtype.name,
        "dims": array.shape,
        "data": array.ravel().view(np.uint8).data,
    }


def _feeds(request: Any) -> dict[str, Array]:
    return {name: _array(tensor) for name, tensor in request.feeds}


async def _run(number: int, request: Any) -> Any:
    outputs = await _sessions[number].run_async(list(request.outputs), _feeds(request))
    return list(map(_tensor, request.outputs, outputs))


async def _inspect(number: int, request: Any) -> Any:
    session, feeds = _sessions[number], _feeds(request)
    found = await explained(session, feeds)
    seconds = {x.kernel.dispatch: 1e3 * x.seconds for x in await profiled(session, feeds) or ()}
    kernels = [
        {"name": x.name, "reason": x.dispatch.reason, "nodes": x.nodes, "wgsl": x.wgsl}
        | {"milliseconds": seconds.get(x.dispatch)}
        for x in found.kernels
    ]
    hosted = [(node.op_type, node.name, node.reason) for node in found.host_nodes]
    return {"modelNodes": found.model_nodes, "kernels": kernels, "hostNodes": hosted}


async def _release(number: int, request: Any) -> None:
    _sessions.pop(number).close()


_METHODS: dict[str, Callable[[int, Any], Awaitable[Any]]] = {
    "run": _run,
    "inspect": _inspect,
    "release": _release,
}
