"""Reads the plans and the weights of an export, and checks each file against its hash."""

import gzip
import hashlib
import json
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Final

from pyweb.errors import ModelError
from pyweb.plan.conforming import conforms
from pyweb.plan.encoding import decode_plan, decode_program
from pyweb.plan.manifest import HashedFile, Manifest
from pyweb.plan.schema import Plan
from pyweb.plan.wire import PlanFile, StoredPlan

MANIFEST = "model.json"
FORMAT: Final = "pyweb-model"
VERSION: Final = 2
_DAMAGED = "it is damaged, or has been edited. Export the model again"

Read = Callable[[str], Awaitable[memoryview]]  # returns the content of a file beside the manifest


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Reports the exceptions that a damaged manifest causes as a `ModelError` that names it."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ModelError(f"{name} is no export that pyweb can read: {error}.") from None


def to_json(content: object) -> bytes:
    return json.dumps(content, allow_nan=False, separators=(",", ":")).encode("ascii")


def sealed(manifest: Manifest) -> Manifest:
    """Returns a manifest with the hash of all that a run depends on. Spacing does not matter."""
    hashed = {key: x for key, x in manifest.items() if key not in ("sha256", "metadata")}
    return {**manifest, "sha256": hashlib.sha256(to_json(hashed)).hexdigest()}


def _is_whole(manifest: Manifest) -> bool:
    """Returns whether it has its hash. Version 1 has none, so its parts must fit together."""
    if not conforms(manifest, Manifest):
        return False
    if "sha256" in manifest or manifest["version"] > 1:
        return sealed(manifest)["sha256"] == manifest.get("sha256")
    ends: dict[str, int] = {}
    for shard in manifest["shards"]:
        for name, offset, size in shard["parts"]:
            if offset != ends.get(name, 0):
                return False
            ends[name] = offset + size
    placed = {name for x in manifest["ranges"] for name, _ in x["places"]}
    return (
        all(x["size"] == sum(size for *_, size in x["parts"]) for x in manifest["shards"])
        and placed <= {x["name"] for x in manifest["inputs"]}
        and manifest["plans"].keys() == {"hardware", "software"}
    )


def _fits_version_1(manifest: Manifest, plans: Sequence[StoredPlan]) -> bool:
    """Returns whether each entry has plans, which take only what the manifest declares."""
    declared = {manifest["entry"]: {x["name"]: x["type"] for x in manifest["inputs"]}}
    if (decoder := manifest["decoder"]) and "steps" not in decoder:
        types = {x["name"]: x["type"] for x in decoder["inputs"]} | {decoder["length"]: "uint8"}
        types |= {x["name"]: x["type"] for x in decoder["cache"]}
        types |= {x["name"]: x["type"] for x in decoder["states"]}
        declared |= {decoder["prompt"]: types, decoder["token"]: types}
    for plan in plans:
        if plan["name"] not in declared:
            continue
        types = declared[plan["name"]]
        for name, kind in plan["inputs"]:
            if name not in types:
                return False
            if isinstance(kind, dict) and kind.get("type", types[name]) != types[name]:
                return False
    return declared.keys() <= {plan["name"] for plan in plans}


def parse_manifest(data: bytes) -> Manifest:
    manifest: Manifest = json.loads(data)
    if manifest.get("format") != FORMAT:
        raise ValueError(f"its format is not {FORMAT}")
    if manifest.get("version") not in (1, 2):
        raise ValueError(f"its version is {manifest.get('version')!r}, and not 1 or 2")
    if not _is_whole(manifest):
        raise ValueError(_DAMAGED)
    return manifest


class StoredFiles:
    def __init__(self, manifest: Manifest, read: Read) -> None:
        self._manifest, self._read = manifest, read
        self._checked: set[str] = set()
        self._parts: dict[str, list[tuple[HashedFile, int, int]]] = defaultdict(list)
        for shard in manifest["shards"]:
            start = 0
            for name, _, size in shard["parts"]:
                self._parts[name].append((shard, start, start + size))
                start += size

    async def plans(self, *, software: bool, features: Collection[str], adapter: str) -> list[Plan]:
        """Returns the plans that an adapter can run, the preferred ones first."""
        file = self._manifest["plans"]["software" if software else "hardware"]
        content: PlanFile = json.loads(gzip.decompress(await self._content(file)))
        if self._manifest["version"] == 1 and not _fits_version_1(self._manifest, content["plans"]):
            raise ValueError(_DAMAGED)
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

    async def _content(self, entry: HashedFile) -> memoryview:
        name, data = entry["file"], await self._read(entry["file"])
        if len(data) != entry["size"]:
            raise ModelError(f"{name!r} has {len(data):,} bytes, and not {entry['size']:,}.")
        if name not in self._checked and hashlib.sha256(data).hexdigest() != entry["sha256"]:
            raise ModelError(f"{name!r} has been altered: its hash is not the export's.")
        self._checked.add(name)
        return data
