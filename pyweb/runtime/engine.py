"""One loaded model, with its caches."""

import functools
import gc
import itertools
import secrets
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from pyweb.devices.protocol import Gpu
from pyweb.errors import Error, OutOfMemoryError, UnsupportedError
from pyweb.kernels.choice import Preferences
from pyweb.model.graph import Graph
from pyweb.model.reader import read_model
from pyweb.ops.registry import host_reason, unsupported
from pyweb.passes import optimize
from pyweb.passes.dead_code import prune
from pyweb.passes.functions import inline_functions
from pyweb.runtime.caches import PlanCache
from pyweb.runtime.feeds import checked_feeds, checked_outputs, handed_out
from pyweb.runtime.interpreter import Run, stacking
from pyweb.runtime.plan import GpuStage, HostNode, Plan
from pyweb.runtime.planner import build_plan
from pyweb.runtime.replay import Replayer, Timings
from pyweb.runtime.routine import ENTROPY, Routine
from pyweb.runtime.values import leaves
from pyweb.sources.source import Source
from pyweb.tensor import dtypes


async def load_graph(source: Source) -> Graph:
    """The nodes that the outputs need, as the model spells them."""
    return prune(inline_functions(await read_model(source)))


def _routine(graph: Graph, outputs: tuple[str, ...]) -> Routine:
    return Routine(graph, outputs, len(outputs), is_model=True)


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
    def __init__(
        self, source: Source, graph: Graph, gpu: Gpu | None, variants: str, strict: bool
    ) -> None:
        if lacking := unsupported(graph.all_nodes()):
            listed = ", ".join(
                f"{what} (node {nodes[0].name!r})" for what, nodes in lacking.items()
            )
            raise UnsupportedError(f"{source.name} uses what pyweb does not support: {listed}.")
        preferences = Preferences.parse(variants, bool(gpu and gpu.adapter.is_software))
        self.model_nodes = sum(1 for _ in graph.all_nodes())
        self.graph = optimize(graph)
        self.source, self.gpu, self._strict = source, gpu, strict
        self._refuse(self._evident_host_work())
        self.plans = PlanCache()
        self.replayer = Replayer(gpu, source) if gpu else None
        self.host_nodes: dict[HostNode, None] = {}
        self._routine = functools.lru_cache(32)(functools.partial(_routine, self.graph))
        self._preferences = preferences if gpu else None
        self._entropy = map(functools.partial(_words, secrets.randbits(32)), itertools.count())
        self._stack = stacking()
        self._lock = threading.Lock()
        self._closed = False
        source.release()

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
        if self._strict and (listed := "; ".join(itertools.islice(reasons, 5))):
            raise UnsupportedError(f"strict is set, but the model needs the host: {listed}.")

    def _plan(
        self, routine: Routine, position: int, values: dict[str, Any]
    ) -> tuple[Plan, list[int]]:
        start = routine, position, tuple(values)
        with self._lock:
            if self._closed:
                raise Error("the session is closed.")
            if found := self.plans.find(start, values):
                return found
            self.source.check()
            with _without_collections():
                plan = build_plan(routine, position, values, self._preferences)
            self._refuse(f"{x.op_type} node {x.name!r}: {x.reason}" for x in plan.host_nodes)
            self.host_nodes |= dict.fromkeys(plan.host_nodes)
            if self.plans.add(start, plan) and self.replayer:
                stages = (stage for kept in self.plans for stage in kept.stages)
                self.replayer.retain({stage for stage in stages if isinstance(stage, GpuStage)})
            found = self.plans.find(start, values)
            assert found, "a plan holds for the values that it was traced with"
            return found

    def _start(self, timings: Timings | None = None) -> Run:
        return Run(self._plan, self.replayer, self.source, self._entropy, self._stack, timings)

    async def run(
        self, names: Sequence[str] | None, given: Mapping[str, Any], timings: Timings | None = None
    ) -> list[Any]:
        outputs, feeds = checked_outputs(self.graph, names), checked_feeds(self.graph, given)
        seen = {id(array): array for array in leaves(list(feeds.values()))}
        try:
            results = await self._start(timings).routine(self._routine(outputs), feeds)
        except MemoryError as error:
            raise OutOfMemoryError(f"the host has no memory left: {error}") from None
        finally:
            if self.replayer:
                self.replayer.trim()

        def owned(value: Any) -> Any:
            """No result is a feed, or the same array as another."""
            if not isinstance(value, np.ndarray):
                return value and list(map(owned, value))
            if id(value) in seen:
                return value.copy()
            return seen.setdefault(id(value), value)

        declared = {value.name: value for value in self.graph.outputs}
        return [
            handed_out(owned(x), declared[name]) for name, x in zip(outputs, results, strict=True)
        ]

    async def plans_for(self, given: Mapping[str, Any]) -> dict[Plan, list[int]]:
        """The plans that a run goes through, each with its registers."""
        routine = self._routine(checked_outputs(self.graph, None))
        feeds = checked_feeds(self.graph, given)
        plan, registers = self._plan(routine, 0, feeds | {ENTROPY: _words(0, 0)})
        if plan.end is None:
            return {plan: registers}
        run = self._start()
        await run.routine(routine, feeds)
        return run.plans

    def close(self) -> None:
        self._closed = True
        if self.replayer:
            self.replayer.close()


def _words(seed: int, count: int) -> dtypes.Array:
    return np.array([count % 2**32, seed], np.uint32)
