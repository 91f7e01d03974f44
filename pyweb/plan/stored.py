"""Reads the plans and the weights of an export, and checks each file against its hash."""

import gzip
import hashlib
import json
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator
from contextlib import contextmanager

from pyweb.errors import ModelError
from pyweb.plan.encoding import Json, decode_plan, decode_program
from pyweb.plan.schema import Plan

MANIFEST = "model.json"
HEADER: Json = {"format": "pyweb-model", "version": 2}

Read = Callable[[str], Awaitable[memoryview]]  # returns the content of a file beside the manifest


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turns what a damaged manifest causes into an error that names it."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ModelError(f"{name} is no export that pyweb can read: {error}.") from None


def parse_manifest(data: bytes) -> Json:
    manifest: Json = json.loads(data)
    if manifest.get("format") != HEADER["format"]:
        raise ValueError(f"its format is not {HEADER['format']}")
    if manifest["version"] not in (1, 2):  # which differ only in their decoder
        raise ValueError(f"its version is {manifest['version']!r}, and not 1 or 2")
    return manifest


class StoredFiles:
    def __init__(self, manifest: Json, read: Read) -> None:
        self._manifest, self._read = manifest, read
        self._checked: set[str] = set()
        self._parts: dict[str, list[tuple[Json, int, int]]] = defaultdict(list)
        for shard in manifest["shards"]:
            start = 0
            for name, _, size in shard["parts"]:
                self._parts[name].append((shard, start, start + size))
                start += size

    async def plans(self, *, software: bool, features: Collection[str], adapter: str) -> list[Plan]:
        """Returns the plans that an adapter can run, the preferred ones first."""
        file = self._manifest["plans"]["software" if software else "hardware"]
        content = json.loads(gzip.decompress(await self._content(file)))
        programs = list(map(decode_program, content["programs"]))
        return [
            decode_plan(x, programs)
            for x in content["plans"]
            if x["adapter"] in (None, adapter) and set(x["features"]) <= set(features)
        ]

    async def pieces(self, weight: str) -> AsyncIterator[memoryview]:
        if weight not in self._parts:
            raise ModelError(f"the export has no shard with the weight {weight!r}.")
        for shard, start, end in self._parts[weight]:
            yield (await self._content(shard))[start:end]

    async def _content(self, entry: Json) -> memoryview:
        name, data = entry["file"], await self._read(entry["file"])
        if len(data) != entry["size"]:
            raise ModelError(f"{name!r} has {len(data):,} bytes, and not {entry['size']:,}.")
        if name not in self._checked and hashlib.sha256(data).hexdigest() != entry["sha256"]:
            raise ModelError(f"{name!r} has been altered: its hash is not the export's.")
        self._checked.add(name)
        return data
