"""Reads a config.json, and the safetensors files beside it."""

import re
from collections.abc import Mapping
from typing import Any

from pyweb.errors import ModelError, UnsupportedError
from pyweb.frontend.checkpoint import (
    LONGEST_JSON,
    Checkpoint,
    StoredTensor,
    array_in,
    check_apart,
    json_object,
    read_json,
)
from pyweb.ir import dtypes
from pyweb.sources.blob import Blob
from pyweb.sources.source import Source

_WHOLE, _INDEX = "model.safetensors", "model.safetensors.index.json"
_TYPES = {
    "F64": dtypes.FLOAT64,
    "F32": dtypes.FLOAT32,
    "F16": dtypes.FLOAT16,
    "BF16": dtypes.BFLOAT16,
    "I64": dtypes.INT64,
    "I32": dtypes.INT32,
    "I16": dtypes.INT16,
    "I8": dtypes.INT8,
    "U8": dtypes.UINT8,
    "BOOL": dtypes.BOOL,
}
# A model that also takes images has its language model under one of these.
LANGUAGE_MODEL = re.compile(r"^language_model\.|(?<=^model\.)language_model\.")
_COMPARED_AT_ONCE = 2**22  # bytes


async def read_folder(source: Source, config: Mapping[str, Any]) -> Checkpoint:
    """Returns the checkpoint of a source whose own file is `config`."""
    files = await _files(source)
    tensors: dict[str, StoredTensor] = {}
    for location, blob in files.items():
        for x in await read_tensors(blob, repr(location)):
            if tensors.setdefault(LANGUAGE_MODEL.sub("", x.name), x) is not x:
                raise ModelError(f"two files of {source.name} have a tensor {x.name!r}.")
    head, table = tensors.get("lm_head.weight"), tensors.get("model.embed_tokens.weight")
    if head and table and await _are_equal(head, table, source):
        tensors["lm_head.weight"] = table  # so that the GPU holds it once
    return Checkpoint(source=source, config=config, tensors=tensors)


async def _files(source: Source) -> dict[str, Blob]:
    try:
        return {_WHOLE: await source.fetch(_WHOLE)}
    except ModelError as error:
        try:
            blob = await source.fetch(_INDEX)
        except ModelError:
            raise ModelError(
                f"{source.name} needs {_WHOLE} or its index beside it: {error}"
                " To open an ONNX or a GGUF file, name that file."
            ) from None
    shards = (await read_json(blob, repr(_INDEX))).get("weight_map")
    if not isinstance(shards, dict) or not all(isinstance(x, str) for x in shards.values()):
        raise ModelError(f"{_INDEX!r} has no weight_map from tensors to files.")
    return {name: await source.fetch(name) for name in dict.fromkeys(shards.values())}


async def read_tensors(blob: Blob, file: str) -> list[StoredTensor]:
    start = bytes(await blob.read(0, min(blob.size, 64)))
    if start.startswith(b"version https://git-lfs"):
        raise ModelError(f"{file} is a Git LFS pointer, not the weights. Run git lfs pull.")
    length = int.from_bytes(start[:8], "little")
    if length > min(blob.size - 8, LONGEST_JSON):
        raise ModelError(f"{file} is no safetensors file, or its download was cut short.")
    header = json_object(await blob.read(8, 8 + length), f"the header of {file}")
    header.pop("__metadata__", None)
    placed = []
    for name, entry in header.items():
        what = f"tensor {name!r:.200} of {file}"
        match entry:
            case {
                "dtype": str(kind),
                "shape": [*shape],
                "data_offsets": [int(first), int(end)],
            } if first >= 0 and all(type(size) is int for size in shape):
                if kind not in _TYPES:
                    raise UnsupportedError(f"{what} is {kind!r:.20}, which pyweb does not read.")
                at = 8 + length + first
                tensor = StoredTensor(
                    name, await array_in(blob, at, _TYPES[kind], tuple(shape), what=what)
                )
                if tensor.nbytes == end - first:
                    placed.append((first, tensor))
                    continue
        raise ModelError(f"{what} is damaged: its type, shape and offsets do not agree.")
    check_apart(placed, file)
    return [tensor for _, tensor in placed]


async def _are_equal(a: StoredTensor, b: StoredTensor, source: Source) -> bool:
    if (a.data.dtype, a.data.shape) != (b.data.dtype, b.data.shape):
        return False
    for start in range(0, a.nbytes, _COMPARED_AT_ONCE):
        end = min(start + _COMPARED_AT_ONCE, a.nbytes)
        if bytes(await a.read(start, end)) != bytes(await b.read(start, end)):
            return False
        source.release()
    return True
