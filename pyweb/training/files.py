"""Checkpoints, which are safetensors files."""

import hashlib
import json
import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from pyweb._files import replacing
from pyweb.errors import InputError, ModelError
from pyweb.ir.dtypes import Array
from pyweb.sources.source import Source

HEADER = {"format": "pyweb-checkpoint", "version": "1"}
_TYPES = {"F32": "<f4", "I32": "<i4"}
_HASHED_AT_ONCE = 2**23


def check_is_not_the_model(path: Path, source: Source) -> None:
    if any(path.exists() and path.samefile(file.path) for file in source.files()):
        raise InputError(f"{str(path)!r} is the model that is being trained. Choose another name.")


async def fingerprint(source: Source) -> str:
    """Returns a hash of a model's files."""
    digest = hashlib.sha256()
    for location in (None, *sorted(source.locations)):
        blob = await source.fetch(location)
        for start in range(0, blob.size, _HASHED_AT_ONCE):
            digest.update(await blob.read(start, min(start + _HASHED_AT_ONCE, blob.size)))
    source.release()
    return digest.hexdigest()


def write_checkpoint(path: Path, arrays: Mapping[str, Array], metadata: Mapping[str, str]) -> None:
    entries, end = {}, 0
    for name, x in arrays.items():
        kind = "F32" if x.dtype.kind == "f" else "I32"
        entries[name] = {"dtype": kind, "shape": x.shape, "data_offsets": [end, end + x.nbytes]}
        end += x.nbytes
    text = json.dumps({"__metadata__": {**HEADER, **metadata}, **entries}).encode()
    text += b" " * (-len(text) % 8)
    with replacing(path) as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for x in arrays.values():
            file.write(x.tobytes())


def read_checkpoint(path: Path) -> tuple[dict[str, Array], dict[str, str]]:
    """Returns a checkpoint's arrays and its metadata."""
    try:
        data = path.read_bytes()
        start = 8 + int.from_bytes(data[:8], "little")
        entries = json.loads(data[8:start])
        metadata = entries.pop("__metadata__", {})
        if (found := {key: metadata.get(key) for key in HEADER}) != HEADER:
            raise ValueError(f"it is {found}, and not {HEADER}")
        arrays = {
            name: np.frombuffer(
                data, _TYPES[x["dtype"]], math.prod(x["shape"]), start + x["data_offsets"][0]
            ).reshape(x["shape"])
            for name, x in entries.items()
        }
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise ModelError(f"{str(path)!r} is no checkpoint that pyweb can read: {error}.") from None
    return arrays, metadata
