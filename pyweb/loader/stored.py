"""`StoredEngine`: an engine for an export. It has all of its plans, and no model to trace."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from pyweb.errors import InputError, UnsupportedError
from pyweb.executor import transfer
from pyweb.executor.arrays import DeviceArray
from pyweb.executor.executor import Controls, Executor, NoPlan
from pyweb.executor.plan_cache import Match, PlanCache
from pyweb.executor.programs import ProgramCache
from pyweb.executor.supplier import StoredWeights
from pyweb.frontend.onnx.decoder import Decoder, Results
from pyweb.frontend.onnx.model import Model
from pyweb.ir import dtypes
from pyweb.ir.function import Callee
from pyweb.loader import description
from pyweb.loader.binding import OutputBinding
from pyweb.loader.engine import Engine, Settings
from pyweb.loader.planning import Planner
from pyweb.plan.encoding import Json
from pyweb.plan.stored import StoredFiles, parse_manifest, reading
from pyweb.sources.source import Source


async def is_export(source: Source) -> bool:
    """Returns whether a source is JSON. No ONNX file starts with a brace."""
    blob = await source.fetch()
    return bytes(await blob.read(0, min(blob.size, 8))).lstrip(b"\xef\xbb\xbf \r\n\t")[:1] == b"{"


def _needs_the_model() -> NoReturn:
    raise UnsupportedError("an export only runs. For this, open the ONNX model.")


@dataclass(frozen=True)
class _Stored:
    """A callee whose plans exist already."""

    name: str

    def trace(self, examples: Mapping[str, Any]) -> NoReturn:
        _needs_the_model()


class StoredEngine(Engine):
    _manifest: Json

    @staticmethod
    async def open(
        source: Source,
        programs: ProgramCache | None,
        settings: Settings,
        *,
        for_numpy: bool | None = None,
    ) -> Engine:
        if programs is None:
            raise UnsupportedError(f"{source.name} is an export, which runs only on WebGPU.")

        async def read(location: str | None) -> memoryview:
            source.check()
            blob = await source.fetch(location)
            return await blob.read(0, blob.size)

        with reading(source.name):
            manifest = parse_manifest(bytes(await read(None)))
            inputs, outputs = (
                list(map(description.to_value, manifest[x])) for x in ("inputs", "outputs")
            )
            model = Model.without_nodes(inputs, outputs, about=manifest["metadata"])
            engine, files = (
                StoredEngine(source, model, programs, settings),
                StoredFiles(manifest, read),
            )
            target = engine.planner.target
            plans = await files.plans(
                software=target.software,
                features=target.features,
                adapter=programs.gpu.adapter.name,
            )
        await source.conclude(valid=True)
        engine._manifest = manifest
        engine.executor = Executor(
            programs,
            StoredWeights(files),
            memory_limit=settings.memory_limit,
            plans=PlanCache.of(plans),
        )
        return engine

    def entry(self, feeds: Mapping[str, Any], outputs: Sequence[str]) -> Callee:
        if tuple(outputs) != self.interface.outputs(None):
            _needs_the_model()
        return _Stored(self._manifest["entry"])

    def find_decoder(self) -> Decoder:
        described = self._manifest["decoder"]
        return (
            description.to_decoder(described, self.model) if described else super().find_decoder()
        )

    def step_entry(
        self, decoder: Decoder, *, one_token: bool, results: Results, **options: bool
    ) -> tuple[Callee, int]:
        name = self._manifest["decoder"]["token" if one_token else "prompt"]
        return _Stored(name), 0 if results == "token" else 1

    async def execute(
        self,
        entry: Callee,
        feeds: Mapping[str, Any],
        *,
        controls: Controls | None = None,
        planner: Planner | None = None,
        targets: Sequence[DeviceArray | None] = (),
    ) -> list[Any]:
        if planner:
            _needs_the_model()
        if entry.name == self._manifest["entry"]:
            self._check_ranges(feeds)
        try:
            return await self.executor.run(entry.name, feeds, controls=controls)
        except NoPlan:
            raise self._outside(feeds) from None

    async def run(
        self,
        names: Sequence[str] | None,
        given: Mapping[str, Any],
        *,
        controls: Controls | None = None,
        planner: Planner | None = None,
        kept: Mapping[str, DeviceArray | None] | None = None,
    ) -> list[Any]:
        """Computes all outputs, from and to the host, and then puts each where it is wanted."""
        outputs, feeds = self.interface.outputs(names), self.interface.feeds(given)
        for name, x in feeds.items():
            feeds[name] = await transfer.download(x) if isinstance(x, DeviceArray) else x
            if self.interface.input(name).shape == () and getattr(x, "shape", None) == (1,):
                feeds[name] = feeds[name].reshape(())  # which is what the plans take
        binding = await OutputBinding.create(self.gpu, feeds, outputs, kept=kept or {})
        every = self.interface.outputs(None)
        entry = self.entry(feeds, every)
        results = await self.execute(entry, feeds, controls=controls, planner=planner)
        found = dict(zip(every, results, strict=True))
        wanted = [found[name] for name in (*binding.on_host, *binding.on_device)]
        return list(map(self.interface.to_public, outputs, binding.finish(wanted)))

    async def first_plan(self, entry: Callee, feeds: Mapping[str, Any]) -> Match:
        self._check_ranges(feeds)
        try:
            return await self.executor.plan_for(entry.name, feeds, None)
        except NoPlan:
            raise self._outside(feeds) from None

    async def plans_for(self, given: Mapping[str, Any]) -> NoReturn:
        _needs_the_model()

    def reference(self, outputs: Sequence[str], *, widen: bool, rewrites: bool) -> NoReturn:
        _needs_the_model()

    def _check_ranges(self, feeds: Mapping[str, Any]) -> None:
        for within in self._manifest["ranges"]:
            for name, axis in within["places"]:
                array = feeds[name]
                if not isinstance(array, np.ndarray) or (axis or 0) >= max(array.ndim, 1):
                    continue
                size = int(array.sum()) if axis is None else (array.shape or (1,))[axis]
                if size < within["min"] or (within["max"] is not None and size > within["max"]):
                    what = f"input {name!r}" if axis is None else f"axis {axis} of input {name!r}"
                    raise InputError(f"{what} is {size}, but the export takes {describe(within)}.")

    def _outside(self, feeds: Mapping[str, Any]) -> InputError:
        arrays = [f"{k!r} {dtypes.describe(x)}" for k, x in feeds.items() if hasattr(x, "shape")]
        taken = "; ".join(what_it_takes(self._manifest)) or "only the shapes of its sample"
        return InputError(
            f"the export has no plan for {', '.join(arrays[:8])}. As far as the model does, it"
            f" takes {taken}."
        )


def describe(within: Json) -> str:
    name, low, high = within["name"], within["min"], within["max"]
    return f"{name} from {low} " + ("up" if high is None else f"to {high}")


def what_it_takes(manifest: Json) -> list[str]:
    """Returns the ranges and the fixed values of an export, each as a phrase."""
    fixed = [f"{name} only as [{', '.join(x['elements'][:16])}]" for name, x in manifest["fixed"]]
    return [*map(describe, manifest["ranges"]), *fixed]
