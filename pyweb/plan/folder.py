"""Writes plans into a folder, with the packed bytes of their weights, and reads them again.

`plans.json` has the format's name and version, the name of the plan that a run starts with, the
plans, and where each weight lies in `plans.bin`.
"""

import json
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pyweb.errors import ModelError
from pyweb.plan.codec import Extent, from_json, to_json
from pyweb.plan.schema import Plan, Weight

_HEADER = {"format": "pyweb-plans", "version": 1}
_JSON, _BYTES = "plans.json", "plans.bin"


@dataclass(frozen=True, kw_only=True)
class StoredPlans:
    entry: str
    plans: tuple[Plan, ...]
    weights: Mapping[str, Extent]
    data: Path

    def read(self, extent: Extent) -> bytes:
        return _read(self.data, extent)


async def write_plans(
    folder: Path,
    plans: Sequence[Plan],
    *,
    entry: str,
    pieces: Callable[[Weight], AsyncIterator[memoryview]],
) -> None:
    """Writes plans. `pieces` yields the packed bytes of a weight."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / _BYTES).open("wb") as data:

        def store(chunk: bytes) -> Extent:
            return data.tell(), data.write(chunk)

        extents = {}
        for name, weight in {x.name: x for plan in plans for x in plan.weights}.items():
            offset = data.tell()
            async for piece in pieces(weight):
                data.write(piece)
            extents[name] = offset, data.tell() - offset
        content = {"entry": entry, "weights": extents, "plans": to_json(tuple(plans), store)}
    (folder / _JSON).write_text(json.dumps(_HEADER | content, allow_nan=False), "ascii")


def read_plans(folder: Path) -> StoredPlans:
    """Reads what `write_plans` wrote. The weights stay in their file."""
    data = folder / _BYTES
    try:
        content = json.loads((folder / _JSON).read_bytes())
        if (header := {key: content.get(key) for key in _HEADER}) != _HEADER:
            raise ValueError(f"they are {header}, and this pyweb reads {_HEADER}")
        return StoredPlans(
            entry=content["entry"],
            plans=from_json(content["plans"], lambda extent: _read(data, extent)),
            weights={name: (offset, size) for name, (offset, size) in content["weights"].items()},
            data=data,
        )
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise ModelError(f"the plans in {str(folder)!r} cannot be read: {error}.") from None


def _read(path: Path, extent: Extent) -> bytes:
    offset, size = extent
    with path.open("rb") as file:
        file.seek(offset)
        data = file.read(size)
    if len(data) < size:
        raise ModelError(f"{str(path)!r} is cut off: it ends before byte {offset + size:,}.")
    return data
