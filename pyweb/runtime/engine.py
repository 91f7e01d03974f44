"""One loaded model, with its caches."""

import functools
import gc
import itertools
import secrets
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from pyweb._logging import INFO, Log
from pyweb.compiler.planner import build_plan
from pyweb.devices.protocol import Gpu
from pyweb.errors import Error, OutOfMemoryError, UnsupportedError
from pyweb.frontend.graph import Graph
from pyweb.frontend.ops.registry import host_reason, unsupported
from pyweb.frontend.passes import optimize
from pyweb.frontend.passes.dead_code import prune
from pyweb.frontend.passes.functions import inline_functions
from pyweb.frontend.reader.model import read_model
from pyweb.ir import dtypes
from pyweb.kernels.choice import Preferences
from pyweb.runtime.binding import Binding
from pyweb.runtime.caches import PlanCache
from pyweb.runtime.feeds import Interface
from pyweb.runtime.interpreter import Controls, Run, stacking
from pyweb.runtime.plan import GpuStage, HostNode, Plan
from pyweb.runtime.replay import Counts, Replayer
from pyweb.runtime.routine import ENTROPY, Routine
from pyweb.runtime.values import DeviceArray
from pyweb.sources.source import Source


@dataclass(frozen=True)
class Settings:
    variants: str = ""
    strict: bool = False
    rewrites: bool = True
    float32_activations: bool = False
    memory_limit: int | None = None
    log: Log = field(default_factory=Log)


async def load_graph(source: Source) -> Graph:
    """The nodes that the outputs need, as the model spells them."""
    return prune(inline_functions(await read_model(source)))


def _routine(graph: Graph, outputs: tuple[str, ...], read: int) -> Routine:
    return Routine(graph, outputs, read, is_model=True)


@contextmanager
def _without_collections() -> Iterator[None]:
    """Planning allocates fast and frees little, so the cycle collector would double its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Engine:
    def __init__(self, source: Source, graph: Graph, gpu: Gpu | None, settings: Settings) -> None:
        if lacking := unsupported(graph.all_nodes()):
            listed = ", ".join(
                f"{what} (node {nodes[0].name!r})" for what, nodes in lacking.items()
            )
            raise UnsupportedError(f"{source.name} uses what pyweb does not support: {listed}.")
        self._preferences = Preferences.parse(settings.variants, gpu)
        self.model_nodes = sum(1 for _ in graph.all_nodes())
        self.original, self.graph = graph, optimize(graph, settings.rewrites)
        self.source, self.gpu, self.settings = source, gpu, settings
        self._refuse(self._evident_host_work())
        self.interface = Interface(self.graph)
        self.plans, self.counts = PlanCache(), Counts()
        self.replayer = self._replayer()
        self.host_nodes: dict[HostNode, None] = {}
        self.tuned: Mapping[str, str] = {}  # replaced, never changed
        self.derived: dict[str, Any] = {}  # what others make from the graph, and keep with it
        self.routine = functools.lru_cache(32)(functools.partial(_routine, self.graph))
        self._entropy = map(functools.partial(_words, secrets.randbits(32)), itertools.count())
        self._stack = stacking()
        self._lock = threading.Lock()
        self._closed = False
        source.release()

    def _replayer(self) -> Replayer | None:
        limit = self.settings.memory_limit
        return Replayer(self.gpu, self.source, self.counts, limit) if self.gpu else None

    def _evident_host_work(self) -> Iterable[str]:
        """What can be told without inputs. The rest shows when a plan is built."""
        if not self.gpu:
            yield 'the device is "cpu"'
        for value in (*self.graph.inputs, *self.graph.outputs):
            if value.dtype in dtypes.ON_HOST:
                yield f"{value.name!r} is {value.dtype}, which WebGPU lacks"
        for node in self.graph.all_nodes():
            if reason := host_reason(node):
                yield f"{node}: {reason}"

    def _refuse(self, reasons: Iterable[str]) -> None:
        if self.settings.strict and (listed := "; ".join(itertools.islice(reasons, 5))):
            raise UnsupportedError(f"strict is set, but the model needs the host: {listed}.")

    def _plan(
        self, tuned: Mapping[str, str], routine: Routine, position: int, values: dict[str, Any]
    ) -> tuple[Plan, list[int]]:
        start = routine, position, tuple(values), tuple(tuned.items())
        with self._lock:
            if self._closed:
                raise Error("the session is closed.")
            if found := self.plans.find(start, values):
                return found
            self.source.check()
            preferences = replace(self._preferences, tuned=tuned) if self.gpu else None
            with _without_collections():
                widen = self.settings.float32_activations
                plan = build_plan(routine, position, values, preferences, widen)
            self._refuse(f"{x.op_type} node {x.name!r}: {x.reason}" for x in plan.host_nodes)
            self.settings.log(INFO, "built plan %d of %s", self.plans.built + 1, self.source.name)
            self.host_nodes |= dict.fromkeys(plan.host_nodes)
            if self.plans.add(start, plan) and self.replayer:
                stages = (stage for kept in self.plans for stage in kept.stages)
                self.replayer.retain({stage for stage in stages if isinstance(stage, GpuStage)})
            found = self.plans.find(start, values)
            assert found, "a plan holds for the values that it was traced with"
            return found

    async def start(self, controls: Controls | None = None) -> Run:
        """After a loss this opens the device again, and the run reloads the weights."""
        if self.gpu and self.gpu.is_lost:
            await self.gpu.reopen()
        if self.gpu and self.replayer and self.replayer.epoch is not self.gpu.epoch:
            with self._lock:
                if not self._closed and self.replayer.epoch is not self.gpu.epoch:
                    self._preferences = Preferences.parse(self.settings.variants, self.gpu)
                    self.plans.clear()
                    self.replayer = self._replayer()
        controls = controls or Controls()
        plan = functools.partial(
            self._plan, self.tuned if controls.tuned is None else controls.tuned
        )
        return Run(plan, self.replayer, self.source, self._entropy, self._stack, controls)

    async def execute(
        self,
        routine: Routine,
        feeds: dict[str, Any],
        controls: Controls | None = None,
        targets: Sequence[DeviceArray | None] = (),
    ) -> list[Any]:
        run = await self.start(controls)
        try:
            return await run.routine(routine, feeds, targets)
        except (MemoryError, OutOfMemoryError) as error:
            if run.replayer:
                run.replayer.shrink()
            if isinstance(error, OutOfMemoryError):
                raise
            raise OutOfMemoryError(f"the host has no memory left: {error}") from None
        finally:
            if run.replayer:
                run.replayer.trim()

    async def run(
        self,
        names: Sequence[str] | None,
        given: Mapping[str, Any],
        controls: Controls | None = None,
        kept: Mapping[str, DeviceArray | None] | None = None,
    ) -> list[Any]:
        """The outputs in `kept` stay on the GPU: in the array that is given, or in a new one."""
        outputs, feeds = self.interface.outputs(names), self.interface.feeds(given)
        binding = Binding(self.gpu, feeds, outputs, kept or {})
        routine = self.routine(binding.outputs, binding.read)
        results = await self.execute(routine, await binding.feeds(), controls, binding.targets)
        return list(map(self.interface.handed_out, outputs, binding.owned(results)))

    async def first_plan(self, routine: Routine, feeds: dict[str, Any]) -> tuple[Plan, list[int]]:
        return (await self.start()).plan(routine, 0, feeds | {ENTROPY: _words(0, 0)})

    async def plans_for(self, given: Mapping[str, Any]) -> dict[Plan, list[int]]:
        """The plans that a run goes through, each with its registers."""
        outputs, feeds = self.interface.outputs(None), self.interface.feeds(given)
        routine = self.routine(outputs, len(outputs))
        plan, registers = await self.first_plan(routine, feeds)
        if plan.end is None:
            return {plan: registers}
        run = await self.start()
        await run.routine(routine, feeds)
        return run.plans

    def close(self) -> None:
        self._closed = True
        if self.replayer:
            self.replayer.close()


def _words(seed: int, count: int) -> dtypes.Array:
    return np.array([count % 2**32, seed], np.uint32)
