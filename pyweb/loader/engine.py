"""`Engine`: one loaded model, with its plans and its memory on one device."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

from pyweb.errors import UnsupportedError
from pyweb.executor.arrays import DeviceArray
from pyweb.executor.executor import Controls, Executor, NoPlan
from pyweb.executor.plan_cache import Match, PlanCache
from pyweb.executor.programs import ProgramCache
from pyweb.executor.supplier import Supplier
from pyweb.frontend.graph import Call, Graph, Mode, Signature
from pyweb.ir.function import Callee
from pyweb.loader.binding import OutputBinding
from pyweb.loader.feeds import Interface
from pyweb.loader.planning import Compiler, Planner
from pyweb.loader.settings import Settings
from pyweb.loader.stored import Export
from pyweb.plan.schema import HostNode, Plan, Return
from pyweb.sources.source import Source

Entry = Callee | str  # a function to trace, or the name of plans that are stored


class PlanSource(Protocol):
    """Where an engine's plans come from: a `Compiler` with a graph, or an `Export`."""

    signature: Signature
    source: Source | None
    host_nodes: dict[HostNode, None]

    @property
    def supplier(self) -> Supplier: ...

    @property
    def planner(self) -> Planner | None:
        """Builds the plans that a run finds missing."""

    def stored_plans(self) -> PlanCache | None:
        """Returns the plans that exist before any run."""

    def register(self, entry: Entry) -> Entry:
        """Registers an entry, and returns the one that has its name. The caller keeps it alive."""

    async def accepted(self, feeds: dict[str, Any]) -> dict[str, Any]:
        """Returns a caller's checked feeds as the plans take them."""

    def entry_for(self, call: Call) -> tuple[Entry, Sequence[int] | None]:
        """Returns the entry for a call, and the indices of the wanted outputs, or None for all."""


class Engine:
    """Runs a model's plans on a device. Without `programs`, they run on NumPy."""

    def __init__(
        self, plans: PlanSource, programs: ProgramCache | None, settings: Settings
    ) -> None:
        self.plans, self.settings, self.signature = plans, settings, plans.signature
        self.gpu = programs.gpu if programs else None
        self.interface = Interface(plans.signature)
        self.executor = Executor(
            programs, plans.supplier, memory_limit=settings.memory_limit, plans=plans.stored_plans()
        )

    @staticmethod
    def of(
        graph: Graph, programs: ProgramCache | None, settings: Settings, mode: Mode | None = None
    ) -> "Engine":
        """Returns an engine that compiles a graph on demand.

        With a `mode` that is not for NumPy and no `programs`, it plans for a GPU that is elsewhere.
        """
        gpu = programs.gpu if programs else None
        mode = mode or Mode(for_numpy=programs is None)
        return Engine(Compiler(graph, gpu, settings, mode), programs, settings)

    @property
    def compiler(self) -> Compiler:
        """The compiler, for new plans, inner values and tuning. An export has none, and raises."""
        if not isinstance(self.plans, Compiler):
            raise UnsupportedError("an export only runs. For this, open the ONNX model.")
        return self.plans

    @property
    def source(self) -> Source:
        if not self.plans.source:
            raise UnsupportedError("this model was not read from a file.")
        return self.plans.source

    def entry(self, feeds: Mapping[str, Any], outputs: Sequence[str]) -> Callee:
        """Returns the callee that computes the named values of the graph, and reads them back."""
        return self.compiler.entry(Call(fed=tuple(feeds), on_host=tuple(outputs)))

    async def execute(
        self,
        entry: Entry,
        feeds: Mapping[str, Any],
        *,
        controls: Controls | None = None,
        planner: Planner | None = None,
        targets: Sequence[DeviceArray | None] = (),
    ) -> list[Any]:
        """Runs an entry on feeds that have been checked."""
        await self.executor.recover()
        entry = self.plans.register(entry)
        planner = planner or self.plans.planner
        with self._explaining(feeds):
            return await self.executor.run(
                name_of(entry), feeds, planner=planner, controls=controls, targets=targets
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
        outputs = self.interface.outputs(names)
        feeds = await self.plans.accepted(self.interface.feeds(given))
        binding = await OutputBinding.create(self.gpu, feeds, outputs, kept=kept or {})
        entry, wanted = self.plans.entry_for(binding.call)
        targets = binding.targets if wanted is None else ()
        results = await self.execute(
            entry, binding.feeds, controls=controls, planner=planner, targets=targets
        )
        results = results if wanted is None else [results[index] for index in wanted]
        return list(map(self.interface.to_public, outputs, binding.finish(results)))

    async def first_plan(self, entry: Entry, feeds: Mapping[str, Any]) -> Match:
        """Returns the plan that a run would start with, without running it."""
        await self.executor.recover()
        entry = self.plans.register(entry)
        with self._explaining(feeds):
            return await self.executor.plan_for(name_of(entry), feeds, self.plans.planner)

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

    @contextlib.contextmanager
    def _explaining(self, feeds: Mapping[str, Any]) -> Iterator[None]:
        try:
            yield
        except NoPlan:
            assert isinstance(self.plans, Export)
            raise self.plans.refusal(feeds) from None


def name_of(entry: Entry) -> str:
    return entry if isinstance(entry, str) else entry.name
