"""`Export`: the plans of an exported model, for an engine to run."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pyweb.errors import InputError, UnsupportedError
from pyweb.executor import transfer
from pyweb.executor.arrays import DeviceArray
from pyweb.executor.plan_cache import PlanCache
from pyweb.executor.programs import ProgramCache
from pyweb.executor.supplier import StoredWeights
from pyweb.frontend.checkpoint import config_of, starts_as_json
from pyweb.frontend.graph import Call, Signature
from pyweb.ir import dtypes
from pyweb.ir.function import Callee
from pyweb.kernels.catalog import with_variants
from pyweb.loader import description
from pyweb.loader.planning import target_of
from pyweb.loader.settings import Settings
from pyweb.plan.manifest import Manifest, Range
from pyweb.plan.schema import HostNode, Plan
from pyweb.plan.stored import StoredFiles, parse_manifest, reading
from pyweb.sources.source import Source


async def is_export(source: Source) -> bool:
    return await starts_as_json(source) and await config_of(source) is None


class Export:
    """An `engine.PlanSource` whose plans were all compiled ahead of time.

    The plans take every input from the host, and return every output to the host.
    """

    planner = None

    def __init__(self, source: Source, files: StoredFiles, manifest: Manifest, plans: list[Plan]):
        self.source: Source | None = source
        self.supplier, self.manifest, self._plans = StoredWeights(files), manifest, plans
        self.host_nodes: dict[HostNode, None] = {}
        self.signature = Signature(
            inputs=tuple(map(description.to_value, manifest["inputs"])),
            outputs=tuple(map(description.to_value, manifest["outputs"])),
            metadata=manifest["metadata"],
        )

    @staticmethod
    async def open(source: Source, programs: ProgramCache | None, settings: Settings) -> "Export":
        if programs is None:
            raise UnsupportedError(f"{source.name} is an export, which runs only on WebGPU.")

        async def read(location: str | None) -> memoryview:
            blob = await (source.fetch() if location is None else source.fetch_shipped(location))
            return await blob.read(0, blob.size)

        target, adapter = target_of(programs.gpu, settings, {}), programs.gpu.adapter.name
        target = with_variants(target, settings.variants)
        with reading(source.name):
            manifest = parse_manifest(bytes(await read(None)))
            files = StoredFiles(manifest, read)
            plans = await files.plans(
                software=target.software, features=target.features, adapter=adapter
            )
            export = Export(source, files, manifest, plans)
            used = {x.name for plan in plans for stage in plan.gpu_stages for x in stage.weights}
            for shard in manifest["shards"]:  # fetch now, since a re-export would remove them
                if any(name in used for name, _, _ in shard["parts"]):
                    await source.fetch_shipped(shard["file"])
        await source.conclude(valid=True)
        return export

    def stored_plans(self) -> PlanCache:
        return PlanCache.of(self._plans)

    def register(self, entry: Callee | str) -> Callee | str:
        return entry

    async def accepted(self, feeds: dict[str, Any]) -> dict[str, Any]:
        for x in self.signature.inputs:
            if isinstance(feeds[x.name], DeviceArray):
                feeds[x.name] = await transfer.download(feeds[x.name])
            if x.shape == () and getattr(feeds[x.name], "shape", None) == (1,):
                feeds[x.name] = feeds[x.name].reshape(())  # which is what the plans take
        self._check_ranges(feeds)
        return feeds

    def entry_for(self, call: Call) -> tuple[str, list[int]]:
        indices = {x.name: index for index, x in enumerate(self.signature.outputs)}
        return self.manifest["entry"], [indices[x] for x in (*call.on_host, *call.on_device)]

    def _check_ranges(self, feeds: Mapping[str, Any]) -> None:
        for within in self.manifest["ranges"]:
            for name, axis in within["places"]:
                array = feeds[name]
                if not isinstance(array, np.ndarray) or (axis or 0) >= max(array.ndim, 1):
                    continue
                size = int(array.sum()) if axis is None else (array.shape or (1,))[axis]
                low, high, step = within["min"], within["max"], within.get("step", 1)
                if size < low or (high is not None and size > high) or (size - low) % step:
                    what = f"input {name!r}" if axis is None else f"axis {axis} of input {name!r}"
                    raise InputError(f"{what} is {size}, but the export takes {describe(within)}.")

    def refusal(self, feeds: Mapping[str, Any]) -> InputError:
        arrays = [f"{k!r} {dtypes.describe(x)}" for k, x in feeds.items() if hasattr(x, "shape")]
        taken = "; ".join(what_it_takes(self.manifest)) or "only the shapes of its sample"
        return InputError(
            f"the export has no plan for {', '.join(arrays[:8])}. As far as the model does, it"
            f" takes {taken}."
        )


def describe(within: Range) -> str:
    name, low, high = within["name"], within["min"], within["max"]
    phrase = f"{name} from {low} " + ("up" if high is None else f"to {high}")
    if (step := within.get("step", 1)) == 1:
        return phrase
    return f"{phrase}, in {'steps' if low % step else 'multiples'} of {step}"


def what_it_takes(manifest: Manifest) -> list[str]:
    """Returns the ranges and the fixed values of an export, each as a phrase."""
    fixed = [f"{name} only as [{', '.join(x['elements'][:16])}]" for name, x in manifest["fixed"]]
    return [*map(describe, manifest["ranges"]), *fixed, *manifest.get("leftOut", ())]
