"""Follows runs from plan to plan as an executor would, but with sizes alone, and all at once.

Where data would decide, every outcome is followed: both arms of a branch, a loop that ends after
any iteration, and any value of a count.
"""

import functools
import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from pyweb.errors import Error
from pyweb.export.applying import Applied
from pyweb.export.cover import Cover
from pyweb.export.invariants import Invariant
from pyweb.export.proof import Proof
from pyweb.export.regions import Region
from pyweb.export.sequences import Sequences
from pyweb.export.sketches import Open, Sketch, State, identity, labelled, merged, structure
from pyweb.export.solver import may_have_points
from pyweb.export.unknowns import Condition, Unknowns, at_most, equal
from pyweb.ir import dims, dtypes
from pyweb.ir.dims import MAX_SIZE
from pyweb.ir.dtypes import Array
from pyweb.plan import schema
from pyweb.plan.schema import Plan, Reference, Weight

MOST_UNROLLED = 64  # iterations that are followed one by one, if they change sizes
_MOST_UNROLLED_STATES = 8  # where data decides the size of each item, they multiply
_TYPICAL_COUNT = 1024


@dataclass(kw_only=True)
class Walker:
    """Follows all runs of an entry symbolically, and collects the plans that they use.

    `constants` has the array of each constant stage that has been met, by its weight's name.
    A walk that `is_typical` takes small counts only, and the fastest plans.
    """

    cover: Cover
    evaluate: Callable[[Weight], Array | None]
    unknowns: Unknowns
    sequences: Sequences
    is_typical: bool = False
    constants: dict[str, Sketch] = field(default_factory=dict)

    # What the walk has found.
    used: dict[Plan, None] = field(default_factory=dict)
    proofs: list[Proof] = field(default_factory=list)
    read: set[int] = field(default_factory=set)  # the `id` of each content that decided something

    @property
    def refused(self) -> list[tuple[Region, Error]]:
        return [pair for proof in self.proofs for pair in proof.refused]

    def call(self, name: str, start: State) -> list[State]:
        """Returns the states that come to a return, with its outputs as their values."""
        waiting, returned = {name: [start]}, []
        call = object()  # labels this call's counts, which are distinct from any other call's
        while waiting:
            groups, waiting = waiting, {}
            for current, states in groups.items():
                for region, values in merged(states):
                    for following, end in self._step(current, region, labelled(values, call)):
                        if following is None:
                            returned.append(end)
                        else:
                            waiting.setdefault(following, []).append(end)
        return returned

    def _step(self, name: str, region: Region, values: Any) -> Iterator[tuple[str | None, State]]:
        """Yields the states after one plan, each with the name of the next, or None at a return."""
        if self.is_typical:
            region = region.where(*self._small_counts(values))
        self.proofs.append(proof := Proof(self.cover, name, State(region, values), self.is_typical))
        for applied, served in list(proof.run()):
            self.used[applied.plan] = None
            self.read.update(id(x.content) for x in applied.read)
            yield from self._exit(applied.plan, State(served, values), self._arrays(applied))

    def _small_counts(self, values: Mapping[str, Any]) -> Iterator[Condition]:
        for x in (x for value in values.values() if isinstance(value, list) for x in value):
            if isinstance(x, Sketch) and x.label and dims.same(x.size, 1):
                yield at_most(x.element(0, self.unknowns), _TYPICAL_COUNT)

    def _arrays(self, sizes: Applied) -> dict[int, Any]:
        """Returns a plan's inputs and the results of its stages."""
        arrays = dict(sizes.arrays)
        for stage in sizes.plan.stages:
            match stage:
                case schema.GpuStage():
                    for x in stage.results:
                        shape = tuple(sizes[axis] for axis in x.shape)
                        arrays[x.array] = Sketch(x.dtype, shape, on_host=x.is_read)
                case schema.SizesStage():
                    shape = tuple(sizes[axis] for axis in stage.shape)
                    elements = tuple(sizes[x] for x in stage.elements)
                    arrays[stage.array] = Sketch(stage.dtype, shape, True, elements)
                case schema.ConstantStage():
                    arrays[stage.array] = self._constant(stage.weight)
                case schema.EntropyStage():
                    arrays[stage.array] = Sketch(dtypes.UINT32, (2,), on_host=True)
        return arrays

    def _constant(self, weight: Weight) -> Sketch:
        if weight.name not in self.constants:
            result, content = weight.recipe[-1], self.evaluate(weight)
            self.constants[weight.name] = Sketch(result.dtype, result.shape, True, content=content)
        return self.constants[weight.name]

    def _exit(
        self, plan: Plan, state: State, arrays: Mapping[int, Any]
    ) -> Iterator[tuple[str | None, State]]:
        exit, region = plan.exit, state.region

        def resolve(reference: Reference) -> Any:
            if isinstance(reference, tuple):
                return list(map(resolve, reference))
            if isinstance(reference, schema.Extended):
                items = [arrays[item] for item in reference.items]
                return self.sequences.extended(arrays[reference.array], items, region)
            return None if reference is None else arrays[reference]

        if isinstance(exit, schema.Return):
            yield None, State(region, resolve(exit.outputs))
            return
        values = {name: state.values[name] for name in plan.passed_on}
        values |= {name: resolve(reference) for name, reference in plan.live.items()}
        if isinstance(exit, schema.Branch):
            for arm in (exit.then, exit.otherwise):
                yield arm, State(region, values)
            return
        assert not isinstance(exit, schema.HostCall)
        if isinstance(exit, schema.Loop):
            given = resolve((exit.count, exit.condition, exit.carried, exit.captured))
            ends: Iterable[State] = _Loop(self, exit, *given).ends(region)
        else:
            ends = self.sequences.jump(exit.operation, State(region, resolve(exit.values)))
        for end in ends:
            yield exit.next, State(end.region, values | {exit.result: end.values})


class _Loop:
    """Follows one loop. Between iterations, its values are a dict with the keys of `_start`."""

    def __init__(
        self,
        walker: Walker,
        loop: schema.Loop,
        count: Sketch | None,
        going: Sketch | None,
        carried: list[Any],
        captured: list[Any],
    ) -> None:
        self._walker, self._loop, self._captured = walker, loop, captured
        self._count = MAX_SIZE if count is None else count.element(0, walker.unknowns)
        walker.read.add(id(count and count.content))
        self._start = {
            "index": 0,
            "going": going or Sketch.of(_true(0)),
            "carried": carried,
            "entries": [None] * loop.stacks,
        }

    def ends(self, region: Region) -> Iterator[State]:
        """Yields the loop's results. Long loops are followed until their states repeat."""
        is_short = region.bounds(self._count)[1] <= MOST_UNROLLED
        states, before = [State(region, self._start)], None
        for index in itertools.count():
            shapes = {identity(x.values["carried"]) for x in states}
            is_long = not is_short or len(states) > _MOST_UNROLLED_STATES
            if not states or (index and (is_long or shapes == before)):
                break
            for state in states:
                yield from self._results(state)
            states, before = merged([y for x in states for y in self._iterate(x)]), shapes
        for state in self._all_after(states):
            yield from self._results(state)

    def _all_after(self, waiting: list[State]) -> list[State]:
        """Returns states that contain these, and all that any number of iterations lead to."""
        if not waiting:
            return []
        region = functools.reduce(Region.hull, (x.region for x in waiting))
        found: dict[Hashable, Invariant] = {}
        while waiting:
            state = waiting.pop()
            carried = [
                self._walker.sequences.opened(x, state.region) for x in state.values["carried"]
            ]
            state = State(state.region, labelled(state.values | {"carried": carried}, None))
            kind = structure(state.values)
            wider = found[kind].widened(state) if kind in found else Invariant(state.values)
            if wider:
                found[kind] = wider
                waiting += self._iterate(State(region, wider.values))
        return [State(region, x.values) for x in found.values()]

    def _iterate(self, state: State) -> list[State]:
        loop, (region, values) = self._loop, state
        flag = values["going"].element(0, self._walker.unknowns)
        region = region.where(at_most(values["index"] + 1, self._count), equal(flag, 1))
        index = Sketch(dtypes.INT64, (), on_host=True, elements=(values["index"],))
        going = replace(Sketch.of(_true(len(values["going"].shape))), shape=values["going"].shape)
        inputs = [index, going, *values["carried"], *self._captured]
        named, after = dict(zip(loop.names, inputs, strict=True)), []
        for end in self._walker.call(loop.body, State(region, named)):
            outputs = list(end.values)
            following = {
                "index": values["index"] + 1,
                "going": values["going"] if loop.condition is None else outputs.pop(0),
                "carried": outputs[: len(loop.carried)],
                "entries": list(map(_as_entry, outputs[len(loop.carried) :], values["entries"])),
            }
            after.append(State(end.region, following))
        return after

    def _results(self, state: State) -> Iterator[State]:
        """Yields the results of the runs that may end in a state."""
        (region, values), index = state, state.values["index"]
        if not dims.same(index, 0):
            region = region.where(at_most(index, self._count))
        flag = values["going"].element(0, self._walker.unknowns)
        if region.implies(equal(flag, 1)):
            region = region.where(at_most(self._count, index))
        if not may_have_points(region):
            return
        stacks = [x and replace(x, shape=(index, *x.shape)) for x in values["entries"]]
        for entry in values["entries"]:
            if entry and entry.dtype.bits < 32 and not entry.on_host:  # copies move whole words
                block = replace(entry, shape=(1, *entry.shape))
                blocks = Open(self._walker.unknowns.new(1), (block,))
                self._walker.call(self._loop.stack, State(region, {"entries": blocks}))
        yield State(region, [*values["carried"], *stacks])


@functools.cache
def _true(rank: int) -> Array:
    return np.ones((1,) * rank, bool)


def _as_entry(entry: Sketch, earlier: Sketch | None) -> Sketch:
    """Returns one sketch for all entries of a stack. It is on the GPU if any of them is."""
    on_host = entry.on_host and (earlier is None or earlier.on_host)
    return Sketch(entry.dtype, entry.shape, on_host=on_host)
