"""`Cover`: the plans for one kind of adapter. It builds another for any row that has none."""

import contextvars
import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from pyweb.compiler import compile
from pyweb.errors import Error, OutOfMemoryError, UnsupportedError
from pyweb.export.sketches import Rows, Sizes, Sketch, bind, columns, example, sketches_in
from pyweb.ir import dims, dtypes
from pyweb.ir import function as ir
from pyweb.ir.dtypes import Array
from pyweb.ir.traversal import is_constant, walk
from pyweb.kernels.core.target import Target
from pyweb.plan.schema import HostNode, Plan

DEFAULT_BINDING = 2**27  # bytes that every adapter can bind
LARGEST_BINDING = 2**31 - 256  # and that the best can

_MOST_PLANS = 256  # of one name, and as many refusals
_PINS_TO_JUDGE = 16  # plans for exact values, after which their number is extrapolated
# A plan that is only faster, and not needed, is built within these budgets.
_MOST_TILINGS, _MOST_TILINGS_A_NAME = 40, 10


class HostWorkFound(Exception):
    """A plan needs NumPy or Python for these nodes."""

    def __init__(self, nodes: tuple[HostNode, ...]) -> None:
        self.nodes = nodes


class ContentNeeded(Exception):
    """A plan reads the elements of an array, and the rows do not have them."""

    def __init__(self, array: Sketch) -> None:
        self.array = array


class TooManyPlans(UnsupportedError):
    pass


class Built(NamedTuple):
    """A plan and its function. With a `refusal`, its guards mark inputs that the model refuses."""

    plan: Plan
    function: ir.Function
    refusal: Error | None


class Assignment(NamedTuple):
    """The rows that each plan serves, and those for which a tensor is too large."""

    served: list[tuple[Plan, Rows]]
    too_large: Array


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
    return attempt(max_binding=LARGEST_BINDING, may_split=False)


@dataclass(kw_only=True)
class Cover:
    """`callees` has every function that a plan names. `report` is told of each new plan."""

    target: Target
    callees: dict[str, ir.Callee]
    report: Callable[[], object]
    allows_pins: bool = True  # whether a new plan may be for exact values
    built: list[Built] = field(default_factory=list)
    _tilings: Counter[str] = field(default_factory=Counter)

    @property
    def plans(self) -> list[Plan]:
        return [x.plan for x in self.built if not x.refusal]

    def assign(self, name: str, rows: Rows) -> Assignment:
        """Finds or builds the plans of a name for all rows that the model takes."""
        search = _Search(rows)
        for built in self.built:
            if built.plan.name == name:
                search.try_plan(built)
        while (row := search.first_without_plan()) is not None:
            self._add(name, search, row)
        while (row := search.first_without_best_plan()) is not None:
            if (
                self._tilings.total() >= _MOST_TILINGS
                or self._tilings[name] >= _MOST_TILINGS_A_NAME
            ):
                break
            self._tilings[name] += 1
            self._add(name, search, row)
        return search.assignment()

    def _add(self, name: str, search: "_Search", row: int) -> None:
        try:
            built = self._build(name, example(search.rows.values, row))
        except (OutOfMemoryError, UnsupportedError):
            if not any(x.plan.name == name for x in self.built):
                raise
            search.give_up_from(row)
            return
        if built.plan.pins and not self.allows_pins:
            raise _too_many(built.plan)
        search.try_plan(built)  # which may find that the example lacked some content
        self.built.append(built)
        self.report()
        search.give_up_on(row)
        self._check_number(built, search)

    def _build(self, name: str, examples: Mapping[str, Any]) -> Built:
        function = contextvars.copy_context().run(self.callees[name].trace, examples)
        if isinstance(function.exit, ir.Refusal):
            empty = dataclasses.replace(function, exit=ir.Return())
            return Built(compile_for_export(empty, self.target), empty, function.exit.error)
        plan = compile_for_export(function, self.target)
        if plan.host_nodes:
            raise HostWorkFound(plan.host_nodes)
        for callee in function.exit.callees:
            self.callees.setdefault(callee.name, callee)
        return Built(plan, function, None)

    def _check_number(self, latest: Built, search: "_Search") -> None:
        """Refuses to go on as soon as it is clear that the plans would be too many."""
        alike = [
            x.plan
            for x in self.built
            if x.plan.name == latest.plan.name and bool(x.refusal) == bool(latest.refusal)
        ]
        is_pinned = latest.plan.pins and sum(bool(x.pins) for x in alike) >= _PINS_TO_JUDGE
        if len(alike) + (search.classes_left(latest.plan) if is_pinned else 0) > _MOST_PLANS:
            raise _too_many(latest.plan)


def _too_many(plan: Plan) -> TooManyPlans:
    if not plan.pins:
        return TooManyPlans(f"one part of the model needs over {_MOST_PLANS} plans")
    node, value = plan.pins[0]
    return TooManyPlans(f"{node} needs a plan for each value of {value}")


class _Search:
    """Which of some rows have a plan so far, and which have the best one."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self._plans: list[Plan] = []
        self._chosen = np.full(len(rows), -1)
        self._is_best = np.zeros(len(rows), bool)
        self._is_dropped = np.zeros(len(rows), bool)
        self._is_too_large = np.zeros(len(rows), bool)
        for x in sketches_in(rows.values):
            self._is_too_large |= rows.mask(x.size * x.dtype.bits // 8 > LARGEST_BINDING)

    def first_without_plan(self) -> int | None:
        return next(iter(np.flatnonzero(self._is_open).tolist()), None)

    def first_without_best_plan(self) -> int | None:
        return next(iter(np.flatnonzero((self._chosen >= 0) & ~self._is_best).tolist()), None)

    @property
    def _is_open(self) -> Array:
        is_open: Array = (self._chosen < 0) & ~self._is_dropped & ~self._is_too_large
        return is_open

    def try_plan(self, built: Built) -> None:
        plan, rows = built.plan, self.rows
        if (arrays := bind(plan, rows.values)) is None:
            return
        for array in _arrays_read(plan, arrays):
            if array.content is not None:  # a fed value has the sample's shape, or is not known
                for size, wanted in zip(array.shape, array.content.shape, strict=True):
                    self._is_dropped |= rows.mask(size != wanted)
        sizes = Sizes(plan, arrays)
        is_right = rows.mask(sizes.holding(required=True)) & ~self._is_dropped
        if built.refusal:
            self._is_dropped |= is_right & (self._chosen < 0)
            return
        is_best = is_right & sizes.holding(required=False)
        self._chosen[(is_right & (self._chosen < 0)) | (is_best & ~self._is_best)] = len(
            self._plans
        )
        self._is_best |= is_best
        self._plans.append(plan)
        self._is_too_large |= rows.mask(sizes.largest_buffer() > LARGEST_BINDING)

    def give_up_on(self, row: int) -> None:
        """Makes sure that a row is not traced again."""
        self._is_best[row] = True
        self._is_dropped[row] |= self._chosen[row] < 0

    def give_up_from(self, row: int) -> None:
        """Takes a row to be too large, and with it all that are no smaller in any size."""
        is_larger = np.ones(len(self.rows), bool)
        for column in columns(self.rows.values):
            if not isinstance(column, int):
                is_larger &= column >= column[row]
        self._is_too_large |= is_larger
        self._is_best |= is_larger

    def classes_left(self, plan: Plan) -> int:
        """Returns how many values the open rows have, of the sizes that a plan is fixed to."""
        arrays = bind(plan, self.rows.values)
        assert arrays is not None
        sizes = Sizes(plan, arrays)
        fixed = (sizes[x.register] for x in plan.sizes.guards if x.relation == "zero")
        vectors = [x[self._is_open] for x in fixed if isinstance(x, np.ndarray)]
        return max((len(np.unique(x)) for x in vectors), default=0)

    def assignment(self) -> Assignment:
        masks = (self._chosen == number for number in range(len(self._plans)))
        served = [(x, self.rows[y]) for x, y in zip(self._plans, masks, strict=True) if y.any()]
        return Assignment(served, self.rows.origins[self._is_too_large & (self._chosen < 0)])


def _arrays_read(plan: Plan, arrays: Mapping[int, Any]) -> Iterator[Sketch]:
    """Yields the inputs whose elements decide whether a plan holds."""
    for number, _ in plan.pinned:
        if not arrays[number].is_known:
            if arrays[number].dtype is dtypes.BOOL:
                raise ContentNeeded(arrays[number])
            node, _ = plan.pins[-1]
            raise UnsupportedError(
                f"{node} takes a shape from values that the model computes from its data,"
                " and needs a plan for each."
            )
        yield arrays[number]
    for symbol in plan.sizes.symbols:
        if symbol.is_element:
            if not arrays[symbol.array].is_known:
                raise ContentNeeded(arrays[symbol.array])
            yield arrays[symbol.array]
