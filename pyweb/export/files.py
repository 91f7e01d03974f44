"""Writes the files of an export that are named after their content: shards and plans."""

import gzip
import hashlib
from collections.abc import Callable, Collection, Iterable, Sequence

from pyweb.export.variants import Variant
from pyweb.loader.supplier import GraphSupplier
from pyweb.plan.encoding import Encoder
from pyweb.plan.manifest import HashedFile, Shard
from pyweb.plan.schema import Plan, Weight
from pyweb.plan.stored import to_json
from pyweb.plan.wire import ExportedPlan, PlanFile

Write = Callable[[str, bytes], object]  # takes a file's name and its content

SHARD = 2**23  # bytes. A browser checks each whole before it goes to the GPU.


def _hashed(write: Write, data: bytes, *, stem: str) -> HashedFile:
    digest = hashlib.sha256(data).hexdigest()
    write(name := f"{stem}-{digest[:16]}.bin", data)
    return {"file": name, "size": len(data), "sha256": digest}


def gpu_weights(plans: Iterable[Plan]) -> dict[str, Weight]:
    return {x.name: x for plan in plans for stage in plan.gpu_stages for x in stage.weights}


async def write_plans(
    write: Write, variants: Sequence[Variant], *, usual: Collection[Plan], supplier: GraphSupplier
) -> HashedFile:
    """Writes the plans of one family, and returns the file's entry for `model.json`."""
    encoder = Encoder(constants=await supplier.constants_of(x.plan for x in variants))
    plans: list[ExportedPlan] = [
        {
            "features": x.features,
            "adapter": x.adapter,
            "isUsual": x.portable in usual,
            **encoder.plan(x.plan),
        }
        for x in variants
    ]
    data = to_json(PlanFile(programs=encoder.programs(), plans=plans))
    # With the suffix .gz, some servers would have the browser unpack it, and so change its hash.
    return _hashed(write, gzip.compress(data, compresslevel=6, mtime=0), stem="plans")


async def write_shards(
    write: Write, groups: Iterable[Iterable[Weight]], supplier: GraphSupplier
) -> list[Shard]:
    """Writes weights, and returns the shards' entries. Each group starts a shard of its own."""
    shards: list[Shard] = []
    data, parts = bytearray(), list[tuple[str, int, int]]()

    def finish() -> None:
        if data:
            shard = _hashed(write, bytes(data), stem="weights")
            shards.append({**shard, "parts": list(parts)})
        data.clear()
        parts.clear()

    for group in groups:
        for weight in group:
            offset = 0
            async for whole in supplier.pieces(weight):
                piece = whole.cast("B")
                while piece:
                    taken, piece = piece[: SHARD - len(data)], piece[SHARD - len(data) :]
                    parts.append((weight.name, offset, len(taken)))
                    data += taken
                    offset += len(taken)
                    if len(data) == SHARD:
                        finish()
        finish()
    return shards
