"""Tunings as JSON: {"format": "pyweb-tuning", "version": 1, "adapters": {name: {key: tiling}}}."""

import json
import warnings
from collections.abc import Mapping
from pathlib import Path

from pyweb._files import destination, exclusively, replacing
from pyweb.errors import ModelError
from pyweb.sources.locate import source_of

_HEADER = {"format": "pyweb-tuning", "version": 1}

Adapters = dict[str, dict[str, str]]


def is_path(location: str) -> bool:
    """Returns whether a tuning file is local, and so can be written."""
    return not location.startswith(("http://", "https://", "hf:"))


def _parsed(data: bytes) -> Adapters:
    content = json.loads(data)
    if not isinstance(content, dict) or content.get("format") != _HEADER["format"]:
        raise ValueError("it is not a tuning file")
    if content.get("version") != _HEADER["version"]:
        raise ValueError(f"its version is {content.get('version')!r}, which this pyweb cannot read")
    adapters = content.get("adapters")
    if not isinstance(adapters, dict) or not all(
        isinstance(entries, dict) and all(isinstance(x, str) for x in entries.values())
        for entries in adapters.values()
    ):
        raise ValueError("its entries are damaged")
    return adapters


async def read(location: str) -> Adapters | None:
    """Returns a file's tunings. If it cannot be used, it warns and returns None."""
    try:
        blob = await source_of(location, lambda *_: None).fetch()
        return _parsed(bytes(await blob.read(0, blob.size)))
    except (ModelError, ValueError, RecursionError) as error:
        warn(location, str(error).rstrip("."))
        return None


async def read_for(location: str, adapter: str) -> Mapping[str, str]:
    """Returns a file's tunings for one adapter. If it has none, it warns."""
    adapters = await read(location)
    if adapters is not None and adapter not in adapters:
        warn(location, f"it is for {list(adapters)}, not for {adapter!r}")
    return (adapters or {}).get(adapter, {})


def warn(location: str, reason: str) -> None:
    warnings.warn(
        f"the tuning file {location!r} is ignored: {reason}.", RuntimeWarning, stacklevel=1
    )


def add(path: Path, adapter: str, entries: Mapping[str, str]) -> None:
    """Adds entries to a file. It keeps all others, also those that are being added elsewhere."""
    with exclusively(destination(path).parent):
        adapters = _parsed(path.read_bytes()) if path.exists() else {}
        adapters[adapter] = adapters.get(adapter, {}) | dict(entries)
        with replacing(path) as file:
            file.write(json.dumps(_HEADER | {"adapters": adapters}, indent=1).encode() + b"\n")
