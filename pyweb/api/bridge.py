"""What the npm package calls.

A tensor crosses as {type, dims, data}, its data bytes or strings. One that stays on the GPU has a
`handle` in place of its data. Sessions, such tensors and streams of tokens are all held by number.
"""

import dataclasses
import itertools
from collections.abc import Awaitable, Callable
from typing import Any
from weakref import WeakKeyDictionary

import js
import numpy as np
from pyodide.ffi import to_js

import pyweb
from pyweb.api.device import resolve
from pyweb.api.inspection import Inspector
from pyweb.sources.browser import BrowserSource
from pyweb.sources.locate import url_of

# The page refers to objects by number, and has one Python, so these belong to the process.
_held: dict[int, Any] = {}
_numbers = itertools.count(1)
_wrapped: WeakKeyDictionary[pyweb.Device, Any] = WeakKeyDictionary()  # the app's own devices


async def handle(method: str, number: int, request: Any, progress: Any, device: Any) -> Any:
    """Answers a call with {value} or {error}. An exception that crossed would leak its frames."""
    try:
        if method == "create":
            value = await _create(request, progress, device)
        elif method == "release":
            value = _release(number)
        else:
            value = await _METHODS[method](_found(number), request)
        answer = {"value": value}
    except pyweb.Error as error:
        answer = {"error": {"name": type(error).__name__, "message": str(error)}}
    return to_js(answer, dict_converter=js.Object.fromEntries, create_pyproxies=False)


def _hold(value: object) -> int:
    _held[number := next(_numbers)] = value
    return number


def _found(number: int) -> Any:
    if number not in _held:
        raise pyweb.InputError("the session or tensor has been released.")
    return _held[number]


def _release(number: int) -> Any:
    match _held.pop(number, None):
        case pyweb.InferenceSession() as session:
            session.close()
        case pyweb.Generation() as tokens:
            tokens.cancel()


async def _create(request: Any, progress: Any, own_device: Any) -> Any:
    options = pyweb.SessionOptions()
    for key, value in request.entries:
        options.add_session_config_entry(key, url_of(value))
    model = url_of(request.model) if isinstance(request.model, str) else request.model
    external = {file.path: file.data for file in request.externalData}
    source: Any = BrowserSource(model, progress, external)
    device: pyweb.Device | None
    if own_device:
        known = (device for device, own in _wrapped.items() if own == own_device)
        device = next(known, None) or pyweb.Device.wrap(own_device)
        _wrapped[device] = own_device
    else:
        device = await resolve(request.device)
    session = await pyweb.InferenceSession.create(source, options, device=device or "cpu")
    return {
        "id": _hold(session),
        "inputs": list(map(dataclasses.asdict, session.get_inputs())),
        "outputs": list(map(dataclasses.asdict, session.get_outputs())),
        "adapter": device and {"name": device.name, "isSoftware": device.is_software},
    }


def _input(tensor: Any, device: pyweb.Device | None) -> Any:
    shape = list(tensor.dims)
    if hasattr(tensor, "handle"):
        return _found(tensor.handle)
    if hasattr(tensor, "buffer") and device:
        return pyweb.OrtValue.from_buffer(tensor.buffer, shape, tensor.type, device)
    if tensor.type == "string":
        return np.array(list(tensor.data), object).reshape(shape)
    return np.frombuffer(tensor.data.to_memoryview(), tensor.type).reshape(shape)


def _feeds(session: pyweb.InferenceSession, request: Any) -> dict[str, Any]:
    return {name: _input(tensor, session.device) for name, tensor in request.feeds}


def _packed(array: Any) -> Any:
    """Returns an array in the form in which it crosses to JavaScript."""
    if array.dtype == object:
        return {"type": "string", "dims": array.shape, "data": array.ravel().tolist()}
    return {
        "type": array.dtype.name,
        "dims": array.shape,
        "data": array.ravel().view(np.uint8).data,
    }


async def _output(name: str, value: pyweb.OrtValue, *, on_page: bool) -> Any:
    """Returns an output for JavaScript. Its `GPUBuffer` goes along if the device is the page's."""
    if not value.is_tensor():
        raise pyweb.UnsupportedError(f"output {name!r} is no tensor. Name the others in fetches.")
    if value.device_name() == "cpu":
        return _packed(await value.numpy_async())
    dtype = value._dtype
    kind = f"uint{dtype.bits}" if dtype.is_foreign else dtype.numpy.name
    buffer = value.data_ptr() if on_page else None
    return {"type": kind, "dims": value.shape(), "handle": _hold(value), "buffer": buffer}


async def _run(session: pyweb.InferenceSession, request: Any) -> Any:
    names, kept, feeds = list(request.outputs), list(request.kept), _feeds(session, request)
    binding = session.io_binding()
    for name, value in feeds.items():
        binding.bind_cpu_input(name, value)
    for name in names:
        binding.bind_output(name, "webgpu" if name in kept else "cpu")
    await session.run_with_iobinding_async(binding)
    on_page = session.device in _wrapped
    return [
        await _output(*x, on_page=on_page) for x in zip(names, binding.get_outputs(), strict=True)
    ]


async def _download(value: pyweb.OrtValue, request: Any) -> Any:
    return _packed(await value.numpy_async())


async def _generate(session: pyweb.InferenceSession, request: Any) -> int:
    given = request.to_py()
    return _hold(pyweb.generate(session, given["prompt"], **dict(given["options"])))


async def _next(tokens: pyweb.Generation, request: Any) -> int | None:
    return await anext(tokens, None)


async def _inspect(session: pyweb.InferenceSession, request: Any) -> Any:
    feeds = _feeds(session, request)
    inspector = Inspector(session)
    found, costs = await inspector.explain_async(feeds), await inspector.profile_async(feeds)
    milliseconds = [1e3 * x.seconds for x in costs or ()]
    kernels = [
        {"name": x.name, "reason": x.reason, "nodes": x.nodes, "wgsl": x.wgsl, "milliseconds": time}
        for x, time in itertools.zip_longest(found.kernels, milliseconds[: len(found.kernels)])
    ]
    hosted = [(node.op_type, node.name, node.reason) for node in found.host_nodes]
    return {"modelNodes": found.model_nodes, "kernels": kernels, "hostNodes": hosted}


_METHODS: dict[str, Callable[[Any, Any], Awaitable[Any]]] = {
    "run": _run,
    "download": _download,
    "generate": _generate,
    "next": _next,
    "inspect": _inspect,
}
