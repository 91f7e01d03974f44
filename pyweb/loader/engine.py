"""`Engine`: one loaded model, with its plans and its memory on one device."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pyweb._logging import Log
from pyweb._waiting import wait
from pyweb.executor.arrays import DeviceArray
from pyweb.executor.executor import Controls, Executor
from pyweb.executor.plan_cache import Match
from pyweb.executor.programs import ProgramCache
from pyweb.frontend.onnx.decoder import Decoder, Results
from pyweb.frontend.onnx.model import FixedAxes, Graph, Model, load_graph
from pyweb.ir.dtypes import Array
from pyweb.ir.function import Callee
from pyweb.kernels.catalog import with_variants
from pyweb.kernels.core.target import NUMPY, Target
from pyweb.loader.binding import OutputBinding
from pyweb.loader.feeds import Interface
from pyweb.loader.planning import Names, Planner, refuse_host_work
from pyweb.loader.supplier import ModelSupplier
from pyweb.plan.schema import HostNode, Plan, Return
from pyweb.sources.source import Source

_KEPT_ENTRIES = 32  # combinations of fed inputs and wanted outputs


@dataclass(frozen=True, kw_only=True)
class Settings:
    variants: str = ""
    strict: bool = False
    rewrites: bool = True
    float32_activations: bool = False
    fast_float16: bool = False
    fixed_axes: FixedAxes = field(default_factory=FixedAxes)
    initializers: Mapping[str, Array] = field(default_factory=dict)  # in place of the model's
    memory_limit: int | None = None
    ahead_of_time: bool = False  # whether it is traced for an export
    log: Log = field(default_factory=Log)


class Engine:
    """Without `programs`, the model runs on NumPy."""

    def __init__(
        self, source: Source, model: Model, programs: ProgramCache | None, settings: Settings
    ) -> None:
        self.source, self.model, self.settings = source, model, settings
        self.gpu = programs.gpu if programs else None
        self.interface = Interface(model)
        self.host_nodes: dict[HostNode, None] = {}
        self._names = Names()
        self.supplier = ModelSupplier(source, model.options.weights.arrays, self._names.work)
        self.executor = Executor(programs, self.supplier, memory_limit=settings.memory_limit)
        self._entry = functools.lru_cache(_KEPT_ENTRIES)(functools.partial(_entry, model))
        self._epoch = self.gpu.epoch if self.gpu else None
        self.planner = self.planner_with({})

    @staticmethod
    async def open(
        source: Source,
        programs: ProgramCache | None,
        settings: Settings,
        *,
        for_numpy: bool | None = None,
    ) -> "Engine":
        """With `for_numpy` false and no `programs`, it plans for a GPU that is elsewhere."""
        graph = await load_graph(source, settings.fixed_axes, settings.initializers)
        return await Engine.of(source, graph, programs, settings, for_numpy=for_numpy)

    @staticmethod
    async def of(
        source: Source,
        graph: Graph,
        programs: ProgramCache | None,
        settings: Settings,
        *,
        for_numpy: bool | None = None,
    ) -> "Engine":
        """Does what `open` does, for a graph that has been read from the source."""
        prepare = functools.partial(
            Model.prepare,
            name=source.name,
            rewrites=settings.rewrites,
            for_numpy=programs is None if for_numpy is None else for_numpy,
            ahead_of_time=settings.ahead_of_time,
            widen=settings.float32_activations,
        )
        model = await wait(prepare, graph)
        source.release()
        if settings.strict:
            on_cpu = [] if programs else ['the device is "cpu"']
            refuse_host_work([*on_cpu, *model.evident_host_work()])
        return Engine(source, model, programs, settings)

    def planner_with(self, tuned: Mapping[str, str]) -> Planner:
        """Returns a planner for the device as it is now, that prefers the tuned tilings."""
        target = NUMPY
        if self.gpu:
            target = Target(
                software=self.gpu.adapter.is_software,
                max_binding=self.gpu.max_binding,
                features=self.gpu.features,
                fast_float16=self.settings.fast_float16,
                tuned=tuned,
            )
        return self.planner_for(target)

    def planner_for(self, target: Target) -> Planner:
        return Planner(
            target=with_variants(target, self.settings.variants),
            names=self._names,
            source=self.source,
            strict=self.settings.strict,
            log=self.settings.log,
            host_nodes=self.host_nodes,
        )

    async def recover(self) -> None:
        """Opens a lost device again. It may be another adapter, so planning starts afresh."""
        await self.executor.recover()
        if self.gpu and self._epoch is not (epoch := self.gpu.epoch):
            self.planner = self.planner_with(self.planner.target.tuned)
            self._epoch = epoch

    def entry(self, feeds: Mapping[str, Any], outputs: Sequence[str]) -> Callee:
        """Returns the callee that computes any of the model's values for the host."""
        return self._entry(tuple(feeds), tuple(outputs), (), ())

    def find_decoder(self) -> Decoder:
        return Decoder.find(self.model)

    def step_entry(
        self, decoder: Decoder, *, one_token: bool, results: Results, **options: bool
    ) -> tuple[Callee, int]:
        """Returns `Decoder.entry`'s callee, and the first of its outputs that is wanted."""
        return decoder.entry(one_token=one_token, results=results, **options), 0

    def register(self, callee: Callee) -> Callee:
        """Lets planners find a callee by its name, for as long as the result is kept."""
        return self._names.register(callee)

    async def execute(
        self,
        entry: Callee,
        feeds: Mapping[str, Any],
        *,
        controls: Controls | None = None,
        planner: Planner | None = None,
        targets: Sequence[DeviceArray | None] = (),
    ) -> list[Any]:
        """Runs a callee on feeds that have been checked."""
        await self.recover()
        entry = self._names.register(entry)
        return await self.executor.run(
            entry.name, feeds, planner=planner or self.planner, controls=controls, targets=targets
        )

    async def run(
        self,
        names: Sequence[str] | None,
        given: Mapping[str, Any],
        *,
        controls: Controls | None = None,
        planner: Planner | None = None,
        kept: Mapping[str, DeviceArray | None] | None = None,
    ) -> list[Any]:
        """Returns outputs for a caller's feeds.

        Those in `kept` stay on the GPU: in the array that is given, or else in a new one.
        """
        outputs, feeds = self.interface.outputs(names), self.interface.feeds(given)
        binding = await OutputBinding.create(self.gpu, feeds, outputs, kept=kept or {})
        entry = self._entry(tuple(feeds), binding.on_host, binding.on_device, binding.state)
        results = await self.execute(
            entry, binding.feeds, controls=controls, planner=planner, targets=binding.targets
        )
        return list(map(self.interface.to_public, outputs, binding.finish(results)))

    async def first_plan(self, entry: Callee, feeds: Mapping[str, Any]) -> Match:
        """Returns the plan that a run would start with, without running it."""
        await self.recover()
        entry = self._names.register(entry)
        return await self.executor.plan_for(entry.name, feeds, self.planner)

    async def plans_for(self, given: Mapping[str, Any]) -> dict[Plan, list[int]]:
        """Returns the plans that a run goes through, in order, each with its registers.

        The model is only run if its data decides what follows the first.
        """
        feeds = self.interface.feeds(given)
        entry = self.entry(feeds, self.interface.outputs(None))
        match = await self.first_plan(entry, feeds)
        if isinstance(match.plan.exit, Return):
            return {match.plan: match.registers}
        controls = Controls(is_rehearsal=True)
        await self.execute(entry, feeds, controls=controls)
        return controls.plans

    def reference(self, outputs: Sequence[str], *, widen: bool, rewrites: bool) -> "Engine":
        """Returns an engine that computes any of the model's values, on NumPy."""
        model = self.model.as_reference(outputs, widen=widen, rewrites=rewrites)
        return Engine(self.source, model, None, dataclasses.replace(self.settings, strict=False))


def _entry(
    model: Model,
    fed: tuple[str, ...],
    on_host: tuple[str, ...],
    on_device: tuple[str, ...],
    state: tuple[tuple[str, str], ...],
) -> Callee:
    return model.entry(fed, on_host=on_host, on_device=on_device, state=dict(state))
