"""Reads and writes safetensors files, and recognises the model that a trainer has opened."""

import hashlib
import json
import math
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from pyweb._files import destination, replacing
from pyweb.errors import InputError
from pyweb.ir import dtypes
from pyweb.ir.dtypes import Array
from pyweb.sources.source import File, Source

_TYPES = {
    "F32": "<f4",
    "I64": "<i8",
    "I32": "<i4",
    "I16": "<i2",
    "I8": "i1",
    "U8": "u1",
    "BOOL": "?",
}
_HASHED_AT_ONCE = 2**23


def check_is_not_the_model(path: Path, source: Source | None) -> None:
    own = [file.path for file in source.files()] if source else []
    if isinstance(source, File) and isinstance(source.origin, Path):  # a notebook only has copies
        own += [source.origin, *(source.origin.parent / x for x in source.locations)]
    for x in own:
        is_linked = path.exists() and x.exists() and path.samefile(x)
        if is_linked or destination(path) == destination(x):
            raise InputError(
                f"{str(path)!r} is the model that is being trained. Choose another name."
            )


async def fingerprint(source: Source, locations: Iterable[str]) -> str:
    """Returns a hash of a model's own file, and of those at some locations."""
    digest = hashlib.sha256()
    for location in (None, *sorted(locations)):
        blob = await source.fetch(location)
        for start in range(0, blob.size, _HASHED_AT_ONCE):
            digest.update(await blob.read(start, min(start + _HASHED_AT_ONCE, blob.size)))
    source.release()
    return digest.hexdigest()


def hash_of(arrays: Mapping[str, Array], text: str = "") -> str:
    """Returns a hash of some text, and of the names, types, shapes and elements of some arrays."""
    digest = hashlib.sha256(text.encode())
    for name in sorted(arrays):
        digest.update(f"{name} {dtypes.describe(arrays[name])}".encode())
        digest.update(dtypes.to_bytes(arrays[name]))
    return digest.hexdigest()


def write_safetensors(path: Path, arrays: Mapping[str, Array], metadata: Mapping[str, str]) -> None:
    entries, end, names = {}, 0, {np.dtype(x): name for name, x in _TYPES.items()}
    arrays = dict(sorted(arrays.items(), key=lambda x: -x[1].itemsize))  # so that each is aligned
    for name, x in arrays.items():
        offsets = [end, end := end + x.nbytes]
        entries[name] = {"dtype": names[x.dtype], "shape": x.shape, "data_offsets": offsets}
    text = json.dumps({"__metadata__": metadata, **entries}).encode()
    text += b" " * (-len(text) % 8)
    with replacing(path) as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for x in arrays.values():
            file.write(x.tobytes())


def read_safetensors(path: Path) -> tuple[dict[str, Array], dict[str, str]]:
    """Returns a file's arrays and its metadata. One that is not valid raises a built-in error."""
    data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    entries = json.loads(data[8:start])
    metadata, arrays, end = entries.pop("__metadata__", {}), {}, 0
    for name, x in sorted(entries.items(), key=lambda entry: entry[1]["data_offsets"]):
        array = np.frombuffer(data, _TYPES[x["dtype"]], math.prod(x["shape"]), start + end)
        if x["data_offsets"] != [end, end := end + array.nbytes]:
            raise ValueError(f"{name!r} is not where it should be")
        arrays[name] = array.reshape(x["shape"])
    if start + end != len(data):
        raise ValueError("it goes on after its last tensor")
    return arrays, metadata
