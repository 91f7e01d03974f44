"""Runs test cases that arrive as JSON, the same way on both hosts. The sender judges them."""

import base64
import json
from collections.abc import Iterable
from typing import Any

import numpy as np

from pyweb._waiting import IN_BROWSER
from pyweb.api.options import SessionOptions
from pyweb.api.session import InferenceSession
from pyweb.errors import Error

# The "outputs" of each run and whether any work was "on_host"; or an "error" and its "run".
Answer = dict[str, Any]


def encode(value: Any) -> Any:
    """Returns an array, a list of them or None as JSON values."""
    if value is None or isinstance(value, list):
        return value and list(map(encode, value))
    array = np.asarray(value)
    if array.dtype.kind in "OUS":
        strings = [x.decode() if isinstance(x, bytes) else str(x) for x in array.flat]
        return {"shape": array.shape, "strings": strings}
    data = base64.b64encode(array.tobytes()).decode()
    return {"shape": array.shape, "type": array.dtype.name, "width": array.itemsize, "data": data}


def decode(value: Any) -> Any:
    """Reverses `encode`. A type that this NumPy lacks becomes unsigned integers."""
    if not isinstance(value, dict):
        return value and list(map(decode, value))
    if "strings" in value:
        return np.array(value["strings"], object).reshape(value["shape"])
    dtype = value["type"] if value["type"] in np.sctypeDict else f"u{value['width']}"
    return np.frombuffer(base64.b64decode(value["data"]), dtype).reshape(value["shape"])


async def run_cases(request: str, models: Iterable[Any]) -> str:
    """Returns an `Answer` for each case, as JSON. In a browser, each model is a Blob."""
    cases = zip(json.loads(request), models, strict=True)
    return json.dumps([await _run(*x) | {"in_browser": IN_BROWSER} for x in cases])


async def _run(case: dict[str, Any], model: Any) -> Answer:
    outputs, session = [], None
    try:
        options = SessionOptions()
        options.add_session_config_entry("pyweb.variants", case["variants"])
        if IN_BROWSER:
            from pyweb.sources.browser import BrowserSource

            model = BrowserSource(model, None)
        with await InferenceSession.create(model, options, device=case["device"]) as session:
            for feeds in case["feeds"]:
                decoded = {name: decode(x) for name, x in feeds.items()}
                outputs.append(encode(await session.run_async(None, decoded)))
            return {"outputs": outputs, "on_host": bool(session.stats.host_nodes)}
    except Exception as error:  # a case that breaks pyweb itself is a result like any other
        kind = "" if isinstance(error, Error) else "unexpected "
        run = None if session is None else len(outputs)
        return {"error": f"{kind}{type(error).__name__}: {error}", "run": run}
