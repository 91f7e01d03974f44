"""One loaded model: finds or builds the plan for a set of feeds, and runs its stages."""

import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pyweb._waiting import wait
from pyweb.devices.protocol import Gpu
from pyweb.errors import Error, OutOfMemoryError, UnsupportedError
from pyweb.kernels.choice import Preferences
from pyweb.model.graph import Graph
from pyweb.model.reader import read_model
from pyweb.ops.registry import unsupported
from pyweb.passes import optimize
from pyweb.passes.dead_code import prune
from pyweb.passes.functions import inline_functions
from pyweb.runtime.caches import PlanCache
from pyweb.runtime.feeds import checked_feeds, checked_outputs
from pyweb.runtime.plan import GpuStage, HostNode, HostStage, Plan
from pyweb.runtime.planner import build_plan
from pyweb.runtime.replay import Replayer, Timings
from pyweb.sources.source import Source
from pyweb.tensor.dtypes import Array
from pyweb.tensor.host import evaluate, fetched


async def load_graph(source: Source) -> Graph:
    """The nodes that the outputs need, as the model spells them."""
    return prune(inline_functions(await read_model(source)))


class Engine:
    def __init__(self, source: Source, graph: Graph, gpu: Gpu | None, variants: str) -> None:
        if lacking := unsupported(graph.nodes):
            listed = ", ".join(
                f"{what} (node {nodes[0].name!r})" for what, nodes in lacking.items()
            )
            raise UnsupportedError(f"{source.name} uses what pyweb does not support: {listed}.")
        preferences = Preferences.parse(variants, bool(gpu and gpu.adapter.is_software))
        self.model_nodes = len(graph.nodes)
        self.graph = optimize(graph)
        self.plans = PlanCache()
        self.replayer = Replayer(gpu, source, self.graph.describe) if gpu else None
        self.host_nodes: dict[HostNode, None] = {}
        self.source = source
        self.gpu = gpu
        self._closed = False
        self._preferences = preferences if gpu else None
        self._lock = threading.Lock()
        source.release()

    def plan(self, outputs: tuple[str, ...], feeds: dict[str, Array]) -> tuple[Plan, list[int]]:
        request = outputs, tuple((name, array.ndim) for name, array in feeds.items())
        with self._lock:
            if found := self.plans.find(request, feeds):
                return found
            self.source.check()
            plan = build_plan(self.graph, feeds, outputs, self._preferences)
            registers = self.plans.add(request, feeds, plan)
            self.host_nodes |= dict.fromkeys(plan.host_nodes)
            if self.replayer:
                stages = (stage for kept in self.plans for stage in kept.stages)
                self.replayer.retain({stage for stage in stages if isinstance(stage, GpuStage)})
            return plan, registers

    async def run(
        self, names: Sequence[str] | None, given: Mapping[str, Any], timings: Timings | None = None
    ) -> list[Array]:
        if self._closed:
            raise Error("the session is closed.")
        outputs, feeds = checked_outputs(self.graph, names), checked_feeds(self.graph, given)
        try:
            plan, registers = self.plan(outputs, feeds)
            arrays = dict(enumerate(feeds.values()))
            for stage in plan.stages:
                if isinstance(stage, GpuStage):
                    assert self.replayer
                    await self.replayer.run(stage, registers, arrays, timings)
                elif isinstance(stage, HostStage):
                    await self._run_on_host(stage, arrays)
                else:
                    elements = np.array([registers[x] for x in stage.elements], np.int64)
                    shape = [registers[axis] for axis in stage.shape]
                    arrays[stage.array] = elements.astype(stage.dtype.numpy).reshape(shape)
        except MemoryError as error:
            raise OutOfMemoryError(f"the host has no memory left: {error}") from None
        # The caller owns every result: none is a feed, or the same array as another.
        return [
            arrays[x].copy() if x < len(feeds) or x in plan.outputs[:place] else arrays[x]
            for place, x in enumerate(plan.outputs)
        ]

    def close(self) -> None:
        self._closed = True
        if self.replayer:
            self.replayer.close()

    async def _run_on_host(self, stage: HostStage, arrays: dict[int, Array]) -> None:
        self.source.check()
        roots = list(stage.results)
        given = {tensor: arrays[number] for tensor, number in stage.inputs.items()}
        given |= await fetched(roots, given)
        results = await wait(evaluate, roots, given, lambda x: self.graph.describe(x.origin))
        for number, result in zip(stage.results.values(), results, strict=True):
            arrays[number] = np.array(result, order="C")
