"""`Cover`: the plans for one kind of adapter, and how to build another."""

import contextvars
import dataclasses
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pyweb.compiler import compile, describe
from pyweb.errors import Error, OutOfMemoryError, UnsupportedError
from pyweb.ir import dims
from pyweb.ir import function as ir
from pyweb.ir.traversal import is_constant, walk
from pyweb.kernels.core.target import Target
from pyweb.plan.schema import HostNode, Plan

DEFAULT_BINDING = 2**27  # bytes that every adapter can bind
LARGEST_BINDING = 2**31 - 256  # bytes that the best adapters can bind
MOST_PLANS = 256  # of one name, and as many refusals

_ANY_BINDING = 2**256  # so that a plan has no guard for memory. An executor checks its own limit.
_LARGE_PIN = 2**16


class HostWorkFound(Exception):
    """A plan needs NumPy or Python for these nodes."""

    def __init__(self, nodes: tuple[HostNode, ...]) -> None:
        self.nodes = nodes


class TooManyPlans(UnsupportedError):
    @staticmethod
    def like(plan: Plan) -> "TooManyPlans":
        if not plan.pins:
            return TooManyPlans(f"one part of the model needs over {MOST_PLANS} plans")
        node, value = plan.pins[0]
        return TooManyPlans(f"{node} needs a plan for each value of {value}")


class Built(NamedTuple):
    """A plan and its function. With a `refusal`, its guards mark inputs that are refused."""

    plan: Plan
    function: ir.Function
    refusal: Error | None = None


def compile_for_export(function: ir.Function, target: Target) -> Plan:
    """Compiles so that no size is fixed for the sake of splitting a tensor.

    A static function is split for WebGPU's default limit. A dynamic one gets as far as each
    device's own limit lets it.
    """

    def attempt(**changes: Any) -> Plan:
        changed = dataclasses.replace(target, **changes)
        return contextvars.copy_context().run(compile, function, changed)

    if all(dims.is_static(x.shape) for x in walk(function.results, stop=is_constant)):
        try:
            plan = attempt(max_binding=DEFAULT_BINDING)
            if not plan.host_nodes:
                return plan
        except OutOfMemoryError:
            pass
    return attempt(max_binding=_ANY_BINDING, may_split=False)


@dataclass(kw_only=True)
class Cover:
    """The plans built so far for one target.

    `callees` has every function that a plan names. `report` is called for each new plan.
    """

    target: Target
    callees: dict[str, ir.Callee]
    report: Callable[[], object]
    allows_pins: bool = True  # whether a new plan may be for exact values
    built: dict[str, list[Built]] = field(default_factory=lambda: defaultdict(list))  # by name

    @property
    def count(self) -> int:
        return sum(map(len, self.built.values()))

    def build(self, name: str, examples: Mapping[str, Any]) -> Built:
        function = contextvars.copy_context().run(self.callees[name].trace, examples)
        built = self._leaving_out(function) or self._compiled(function)
        alike = sum(bool(x.refusal) == bool(built.refusal) for x in self.built[name])
        if alike >= MOST_PLANS:
            raise TooManyPlans.like(built.plan)
        self.built[name].append(built)
        self.report()
        return built

    def _compiled(self, function: ir.Function) -> Built:
        if isinstance(function.exit, ir.Refusal):
            return self._refusing(function, function.exit.error)
        plan = compile_for_export(function, self.target)
        if plan.host_nodes:
            raise HostWorkFound(plan.host_nodes)
        for callee in function.exit.callees:
            self.callees.setdefault(callee.name, callee)
        return Built(plan, function)

    def _refusing(self, function: ir.Function, error: Error) -> Built:
        empty = dataclasses.replace(function, exit=ir.Return(), live={}, state=())
        return Built(compile_for_export(empty, self.target), empty, error)

    def _leaving_out(self, function: ir.Function) -> Built | None:
        """Refuses a function that fixes a large size, if smaller sizes have a common plan.

        That happens where a model computes a size in floats, which are exact only up to 2²⁴.
        """
        if all(x.refusal or x.plan.pins for x in self.built[function.name]):
            return None
        for index, guard in enumerate(function.guards):
            if guard.is_pin and abs(guard.size.terms.get((), 0)) > _LARGE_PIN:
                node = describe(function.origins, guard.origin)
                error = ir.LeftOut(f"no sizes so large that {node} needs a plan for each")
                before = dataclasses.replace(function, guards=function.guards[:index], pinned={})
                return self._refusing(before, error)
        return None
