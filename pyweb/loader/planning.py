"""`Compiler`: builds the plans that a run finds missing, by tracing a graph and compiling it."""

import contextvars
import functools
import itertools
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from pyweb._logging import INFO, WARNING, Log
from pyweb.compiler import compile
from pyweb.devices.protocol import Gpu
from pyweb.errors import InputError, UnsupportedError
from pyweb.frontend.decoder import Decoder
from pyweb.frontend.graph import Call, Graph, Mode
from pyweb.ir.function import Callee, HostCall, HostWork
from pyweb.kernels.catalog import with_variants
from pyweb.kernels.core.target import NUMPY, Target
from pyweb.loader.settings import Settings
from pyweb.loader.supplier import GraphSupplier
from pyweb.plan.schema import HostNode, Plan

_MANY_PLANS = 8
_KEPT_ENTRIES = 32  # combinations of fed inputs and wanted outputs


class Names:
    """Finds the callees and the host work that plans name, for as long as such a plan lives."""

    def __init__(self) -> None:
        self.callees: WeakValueDictionary[str, Callee] = WeakValueDictionary()
        self.work: WeakValueDictionary[str, HostWork] = WeakValueDictionary()
        self._owners: WeakKeyDictionary[Plan, list[object]] = WeakKeyDictionary()

    def register(self, callee: Callee) -> Callee:
        """Registers a callee, and returns the first that has its name.

        The caller keeps it alive.
        """
        return self.callees.setdefault(callee.name, callee)

    def keep_for(self, plan: Plan, callees: Iterable[Callee], work: Iterable[HostWork]) -> None:
        kept: list[object] = [self.register(callee) for callee in callees]
        self._owners[plan] = kept + [self.work.setdefault(x.name, x) for x in work]


def refuse_host_work(reasons: Iterable[str]) -> None:
    if listed := "; ".join(itertools.islice(reasons, 5)):
        raise UnsupportedError(f"strict is set, but the model needs the host: {listed}.")


@dataclass(frozen=True, eq=False, kw_only=True)
class Planner:
    """An `executor.Planner` for one target. It adds nodes that need the host to `host_nodes`."""

    target: Target
    names: Names
    graph_name: str
    supplier: GraphSupplier
    strict: bool
    log: Log
    host_nodes: dict[HostNode, None]
    _built: Counter[str] = field(default_factory=Counter)  # plans per function of the model

    async def __call__(self, name: str, values: Mapping[str, Any]) -> Plan:
        # A copied context keeps an interrupt from leaving a tracer or an origin set.
        self.supplier.announce("planning")
        try:
            return contextvars.copy_context().run(self._build, name, values)
        finally:
            self.supplier.announce("")

    def _build(self, name: str, values: Mapping[str, Any]) -> Plan:
        function = self.names.callees[name].trace(values)
        plan = compile(function, self.target)
        if self.strict:
            refuse_host_work(f"{x.op_type} node {x.name!r}: {x.reason}" for x in plan.host_nodes)
        work = [function.exit.work] if isinstance(function.exit, HostCall) else []
        self.names.keep_for(plan, function.exit.callees, work)
        self.host_nodes.update(dict.fromkeys(plan.host_nodes))
        self.log(INFO, "built plan %s of %s", name, self.graph_name)
        self._warn_if_unsettled(plan)
        return plan

    def _warn_if_unsettled(self, plan: Plan) -> None:
        """Warns once, when one function of the model has been specialized for many exact values."""
        if not (plan.pins and self.target.has_gpu) or _MANY_PLANS in self._built.values():
            return
        function_name = plan.name.partition(":")[0]
        self._built[function_name] += 1
        if self._built[function_name] == _MANY_PLANS:
            message = "%s keeps being planned, as %s needs to know %s. See pyweb explain."
            self.log(WARNING, message, self.graph_name, *plan.pins[0])


def target_of(gpu: Gpu | None, settings: Settings, tuned: Mapping[str, str]) -> Target:
    if not gpu:
        return NUMPY
    return Target(
        software=gpu.adapter.is_software,
        max_binding=gpu.max_binding,
        features=gpu.features,
        fast_float16=settings.fast_float16,
        tuned=tuned,
    )


class Compiler:
    """An `engine.PlanSource` that compiles a graph on demand, for a GPU or else for NumPy."""

    def __init__(self, graph: Graph, gpu: Gpu | None, settings: Settings, mode: Mode) -> None:
        if settings.strict:
            on_cpu = [] if gpu else ['the device is "cpu"']
            refuse_host_work([*on_cpu, *graph.evident_host_work()])
        self.graph, self.signature, self.source = graph, graph.signature, graph.source
        self.mode, self._gpu, self._settings = mode, gpu, settings
        self.host_nodes: dict[HostNode, None] = {}
        self._names = Names()
        self.supplier = GraphSupplier(graph.source, graph.weights, self._names.work)
        self.entry = functools.lru_cache(_KEPT_ENTRIES)(functools.partial(graph.entry, mode=mode))
        self.tune({})

    @property
    def planner(self) -> Planner:
        """The current planner. It is rebuilt after a device loss, since the adapter may differ."""
        if self._gpu and self._epoch is not self._gpu.epoch:
            self.tune(self._planner.target.tuned)
        return self._planner

    def decoder(self) -> Decoder:
        """Returns the graph as a language model, with the cache that the settings ask for."""
        decoder = self.graph.decoder()
        if not self._settings.float16_cache:
            return decoder
        if not self._settings.float32_activations:
            raise InputError(
                "pyweb.float16_cache needs float32 activations, which are switched off."
            )
        return decoder.with_float16_cache()

    def tune(self, tuned: Mapping[str, str]) -> None:
        """Switches to a new planner, which prefers these tilings."""
        epoch = self._gpu and self._gpu.epoch
        self._planner = self.planner_with(tuned)
        self._epoch = epoch

    def planner_with(self, tuned: Mapping[str, str]) -> Planner:
        """Returns a planner for the device as it is now, that prefers the tuned tilings."""
        return self.planner_for(target_of(self._gpu, self._settings, tuned))

    def planner_for(self, target: Target) -> Planner:
        return Planner(
            target=with_variants(target, self._settings.variants),
            names=self._names,
            graph_name=self.graph.name,
            supplier=self.supplier,
            strict=self._settings.strict,
            log=self._settings.log,
            host_nodes=self.host_nodes,
        )

    def stored_plans(self) -> None:
        return None

    def register(self, entry: Callee | str) -> Callee:
        assert not isinstance(entry, str)
        return self._names.register(entry)

    async def accepted(self, feeds: dict[str, Any]) -> dict[str, Any]:
        return feeds

    def entry_for(self, call: Call) -> tuple[Callee, None]:
        return self.entry(call), None
