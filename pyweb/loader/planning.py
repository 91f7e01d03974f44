"""Builds the plans that a run finds missing, by tracing a callee and compiling its function."""

import contextvars
import itertools
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from pyweb._logging import INFO, WARNING, Log
from pyweb.compiler import compile
from pyweb.errors import UnsupportedError
from pyweb.ir.function import Callee, HostCall, HostWork
from pyweb.kernels.core.target import Target
from pyweb.plan.schema import HostNode, Plan
from pyweb.sources.source import Source

_MANY_PLANS = 8


class Names:
    """Finds the callees and the host work that plans name, for as long as such a plan lives."""

    def __init__(self) -> None:
        self.callees: WeakValueDictionary[str, Callee] = WeakValueDictionary()
        self.work: WeakValueDictionary[str, HostWork] = WeakValueDictionary()
        self._owners: WeakKeyDictionary[Plan, list[object]] = WeakKeyDictionary()

    def register(self, callee: Callee) -> Callee:
        """Returns the callee that its name stands for. The caller must keep it alive."""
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
    source: Source
    strict: bool
    log: Log
    host_nodes: dict[HostNode, None]
    _built: Counter[str] = field(default_factory=Counter)  # plans by their place in the model

    async def __call__(self, name: str, values: Mapping[str, Any]) -> Plan:
        # In a context of its own, so that an interrupt cannot leave a tracer or an origin set.
        self.source.announce("planning")
        try:
            return contextvars.copy_context().run(self._build, name, values)
        finally:
            self.source.announce("")

    def _build(self, name: str, values: Mapping[str, Any]) -> Plan:
        self.source.check()
        function = self.names.callees[name].trace(values)
        plan = compile(function, self.target)
        if self.strict:
            refuse_host_work(f"{x.op_type} node {x.name!r}: {x.reason}" for x in plan.host_nodes)
        work = [function.exit.work] if isinstance(function.exit, HostCall) else []
        self.names.keep_for(plan, function.exit.callees, work)
        self.host_nodes.update(dict.fromkeys(plan.host_nodes))
        self.log(INFO, "built plan %s of %s", name, self.source.name)
        self._warn_if_unsettled(plan)
        return plan

    def _warn_if_unsettled(self, plan: Plan) -> None:
        """Warns once, when one place of the model has been planned for many exact values."""
        if not (plan.pins and self.target.has_gpu) or _MANY_PLANS in self._built.values():
            return
        place = plan.name.partition(":")[0]
        self._built[place] += 1
        if self._built[place] == _MANY_PLANS:
            message = "%s keeps being planned, as %s needs to know %s. See pyweb explain."
            self.log(WARNING, message, self.source.name, *plan.pins[0])
