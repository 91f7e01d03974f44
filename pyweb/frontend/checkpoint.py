"""`Checkpoint`: a model's settings and weights, without its code.

GGUF files and safetensors folders both become one, in the names that transformers uses. The code
is a family in `pyweb/models/`.
"""

import contextlib
import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pyweb.errors import ModelError
from pyweb.ir import dims
from pyweb.ir.dtypes import Array, DType
from pyweb.ir.primitives import LazyArray
from pyweb.sources.blob import Blob, Bytes
from pyweb.sources.locate import CONFIG
from pyweb.sources.source import Source

LONGEST_JSON = 2**27  # bytes
_READ_AT_ONCE = 2**16  # bytes of a tensor that is held from the start


@dataclass(frozen=True, eq=False)
class StoredTensor:
    """A tensor as its file has it. With a GGUF `block_type`, `data` has rows of blocks as bytes."""

    name: str  # in the file
    data: Array | LazyArray
    block_type: str | None = None
    # llama.cpp's converter changes some tensors, which these undo.
    interleaved_heads: int = 0  # the heads, in each of which the rows of the two halves alternate
    offset: float = 0.0  # which has been added to each element

    @property
    def nbytes(self) -> int:
        return math.prod(self.data.shape) * self.data.dtype.itemsize

    async def read(self, start: int, end: int) -> memoryview:
        """Returns a range of its bytes."""
        if isinstance(self.data, LazyArray):
            return await self.data.read(start, end)
        return self.data.reshape(-1).view(np.uint8)[start:end].data


@dataclass(frozen=True, eq=False, kw_only=True)
class Checkpoint:
    """A model's config and tensors.

    `config` is a folder's config.json, or a GGUF file's `metadata` translated into those terms.

    Only a GGUF file has `metadata`, which includes its tokenizer. A folder has files instead.
    """

    source: Source
    config: Mapping[str, Any]
    tensors: Mapping[str, StoredTensor]
    metadata: Mapping[str, Any] = field(default_factory=dict)

    @property
    def is_gguf(self) -> bool:
        return bool(self.metadata)

    async def file(self, name: str) -> bytes | None:
        """Returns a small file of the model's folder, or None if there is none."""
        blob = None if self.is_gguf else await self.source.find(name)
        return bytes(await blob.read(0, blob.size)) if blob else None


def json_object(data: memoryview, what: str) -> dict[str, Any]:
    try:
        value = json.loads(bytes(data))
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{what} is not valid JSON: {error}.") from None
    if not isinstance(value, dict):
        raise ModelError(f"{what} is not a JSON object.")
    return value


async def read_json(blob: Blob, what: str) -> dict[str, Any]:
    if blob.size > LONGEST_JSON:
        raise ModelError(f"{what} takes {blob.size:,} bytes, but the limit is {LONGEST_JSON:,}.")
    return json_object(await blob.read(0, blob.size), what)


async def starts_as_json(source: Source) -> bool:
    """Returns whether a source starts with a brace, as no ONNX or GGUF file does."""
    blob = await source.fetch()
    return bytes(await blob.read(0, min(blob.size, 8))).lstrip(b"\xef\xbb\xbf \r\n\t")[:1] == b"{"


async def config_of(source: Source) -> dict[str, Any] | None:
    """Returns a source's content, if it is a folder's config.json under any name."""
    if source.file_name == CONFIG:
        return await read_json(await source.fetch(), source.name)
    if await starts_as_json(source):
        with contextlib.suppress(ModelError):
            config = await read_json(await source.fetch(), source.name)
            return config if "model_type" in config else None
    return None


async def array_in(
    blob: Blob, start: int, dtype: DType, shape: tuple[int, ...], *, what: str
) -> Array | LazyArray:
    """Returns an array that lies in a file, without copying a large one."""
    if len(shape) > 8 or not all(0 < size <= dims.MAX_SIZE for size in shape):
        raise ModelError(f"{what} has the shape {list(shape[:9])}, which is empty or too large.")
    size = math.prod(shape) * dtype.numpy.itemsize
    if start + size > blob.size:
        raise ModelError(
            f"{what} ends at byte {start + size:,}, but its file has {blob.size:,}."
            " The file is damaged, or its download was cut short."
        )
    if isinstance(blob, Bytes) or size <= _READ_AT_ONCE:
        return np.frombuffer(await blob.read(start, start + size), dtype.numpy).reshape(shape)
    return LazyArray(dtype.numpy, shape, lambda first, end: blob.read(start + first, start + end))


def check_apart(starts: Iterable[tuple[int, StoredTensor]], file: str) -> None:
    """Refuses tensors that share bytes. A small file could otherwise claim any amount of memory."""
    end = 0
    for start, tensor in sorted(starts, key=lambda pair: pair[0]):
        if start < end:
            raise ModelError(f"{file} is damaged: tensor {tensor.name!r} overlaps another.")
        end = start + tensor.nbytes
