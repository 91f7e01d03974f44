"""Follows runs from plan to plan as an executor would, with sizes alone and for many at once.

Where data would decide, every outcome is followed: both arms of a branch, a loop that ends after
any turn, and a range of values for a count. Of a long loop, the first turns are taken one by one,
and later ones are extrapolated.
"""

import functools
import itertools
import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from pyweb.export.cover import ContentNeeded, Cover
from pyweb.export.grid import Range, sizes_in
from pyweb.export.sketches import (
    Column,
    Open,
    Rows,
    Sizes,
    Sketch,
    at,
    bind,
    columns,
    length_of,
    merged,
    sketches_in,
    structure,
    with_columns,
    with_sketches,
)
from pyweb.ir import dtypes
from pyweb.ir.dims import MAX_SIZE
from pyweb.ir.dtypes import Array
from pyweb.plan import schema
from pyweb.plan.schema import Plan, Reference, Weight

_ANY_COUNT = Range(0)
_DENSE = 32  # every value of a count up to this is tried
_ROWS_TRIED_IN_FULL = 12  # with all values of a count; each other row gets one
_FIRST_TURNS, _MOST_TURNS = 3, 64  # that are taken one by one


@dataclass(kw_only=True)
class Walker:
    """`constants` has the array of each constant stage that has been met, by its weight's name."""

    cover: Cover
    evaluate: Callable[[Weight], Array | None]
    counts: Range = _ANY_COUNT  # the values to try where data decides a size
    roots: Collection[int] = ()
    constants: dict[str, Sketch] = field(default_factory=dict)

    # What the walk has found: the plans that it used, and the fate of the first rows.
    used: dict[Plan, None] = field(default_factory=dict)
    too_large: set[int] = field(default_factory=set)
    undecided: set[int] = field(default_factory=set)  # whose fate depends on their data
    read: set[int] = field(default_factory=set)  # the `id` of each content that decided something

    def call(self, name: str, rows: Rows) -> list[Rows]:
        """Returns the rows that come to a return, with its outputs as their values."""
        waiting, returned = {name: [rows]}, []
        while waiting:
            groups, waiting = waiting, {}
            for current, parts in groups.items():
                for group in merged(parts):
                    for following, result in self._step(current, group):
                        if following is None:
                            returned.append(result)
                        else:
                            waiting.setdefault(following, []).append(result)
        return merged(returned)

    def _step(self, name: str, rows: Rows) -> Iterator[tuple[str | None, Rows]]:
        """Yields the rows after one plan, each with the name of the next, or None at a return."""
        try:
            served, too_large = self.cover.assign(name, rows)
        except ContentNeeded as needed:
            for group in self._with_elements(rows, needed.array):
                yield from self._step(name, group)
            return
        self.too_large.update(too_large.tolist())
        for plan, group in served:
            self.used[plan] = None
            yield from self._exit(plan, group, self._arrays(plan, group))

    def _arrays(self, plan: Plan, rows: Rows) -> dict[int, Any]:
        """Returns a plan's inputs and the results of its stages."""
        arrays = bind(plan, rows.values)
        assert arrays is not None
        sizes = Sizes(plan, arrays)
        read = [x.array for x in plan.sizes.symbols if x.is_element] + [x for x, _ in plan.pinned]
        self.read.update(id(arrays[number].content) for number in read)
        for stage in plan.stages:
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
        self, plan: Plan, rows: Rows, arrays: Mapping[int, Any]
    ) -> Iterator[tuple[str | None, Rows]]:
        exit = plan.exit
        if isinstance(exit, schema.Return):
            yield None, replace(rows, values=_resolve(exit.outputs, arrays))
            return
        values = {name: rows.values[name] for name in plan.passed_on}
        values |= {name: _resolve(reference, arrays) for name, reference in plan.live.items()}
        if isinstance(exit, schema.Branch):
            for arm in (exit.then, exit.otherwise):
                yield arm, replace(rows, values=values)
            return
        assert not isinstance(exit, schema.HostCall)
        if isinstance(exit, schema.Loop):
            given = (exit.count, exit.condition, exit.carried, exit.captured)
            ends = self._loop(
                exit, Rows(rows.origins, _resolve(given, arrays), [values, rows.frame])
            )
        else:
            operands = _resolve(exit.values, arrays)
            ends = _jump(exit.operation, Rows(rows.origins, operands, [values, rows.frame]))
        for end in ends:
            kept, frame = end.frame
            yield exit.next, Rows(end.origins, kept | {exit.result: end.values}, frame)

    # Sizes that data decides.

    @functools.cached_property
    def _counts(self) -> Array:
        return sizes_in(self.counts, dense=_DENSE, roots=self.roots)

    def _with_counts(self, rows: Rows, number: int) -> tuple[Rows, list[Array]]:
        """Returns the rows, some of them many times over, and `number` columns of counts."""
        self.undecided.update(rows.origins.tolist())
        counts, random = self._counts, np.random.default_rng(0)
        spread = np.unique(np.geomspace(1, len(rows), _ROWS_TRIED_IN_FULL).astype(int) - 1)
        picked = np.concatenate([np.repeat(spread, len(counts)), np.arange(len(rows))])
        order = np.argsort(picked, kind="stable")

        def drawn(size: int) -> Array:  # small counts are the likelier
            return counts.take((random.random(size) ** 3 * len(counts)).astype(int))

        first = np.concatenate([np.tile(counts, len(spread)), drawn(len(rows))])
        others = [drawn(len(picked)) * random.integers(0, 2, len(picked)) for _ in range(number)]
        return rows[picked[order]], [x[order] for x in (first, *others)][:number]

    def _with_elements(self, rows: Rows, array: Sketch) -> Iterator[Rows]:
        """Yields the rows with many guesses at the elements of one of their arrays."""
        sizes = rows.mask(array.size)
        is_wanted = [x is array for x in sketches_in(rows.values)]
        for size in np.unique(sizes[sizes <= _DENSE]):
            group, elements = self._with_counts(rows[sizes == size], int(size))
            if array.dtype is dtypes.BOOL:
                elements = [x % 2 for x in elements]
            filled = [
                replace(x, elements=tuple(elements)) if wanted else x
                for x, wanted in zip(sketches_in(group.values), is_wanted, strict=True)
            ]
            yield replace(group, values=with_sketches(group.values, iter(filled)))

    # Loops.

    def _loop(self, loop: schema.Loop, rows: Rows) -> Iterator[Rows]:
        """Takes the values [count, condition, carried, captured], and yields the loop's results."""
        count = rows.values[0]
        if count is None or count.is_known:
            turns = MAX_SIZE if count is None else count.element(0)
            self.read.add(id(count and count.content))
        else:
            rows, (turns,) = self._with_counts(rows, 1)
        _, going, carried, captured = rows.values
        state = {"turn": 0, "turns": turns, "going": going or Sketch.of(_true(0))}
        state |= {"carried": carried, "before": None, "captured": captured}
        groups = [replace(rows, values=state | {"entries": [None] * loop.stacks})]
        for taken in itertools.count():
            following = []
            for group in merged(groups):
                may_end, may_go_on = _fates(group)
                yield from self._loop_results(loop, group[may_end])
                if len(group := group[may_go_on]) and not _can_skip(group, taken):
                    following += self._turn(loop, group)
                elif len(group):
                    for last in self._turn(loop, self._skipped(group)):
                        yield from self._loop_results(loop, last[_fates(last)[0]])
            if not (groups := following):
                return

    def _turn(self, loop: schema.Loop, rows: Rows) -> list[Rows]:
        state = rows.values
        turn = Sketch(dtypes.INT64, (), on_host=True, elements=(state["turn"],))
        going = replace(Sketch.of(_true(len(state["going"].shape))), shape=state["going"].shape)
        inputs = [turn, going, *state["carried"], *state["captured"]]
        values = dict(zip(loop.names, inputs, strict=True))
        after = []
        for end in self.call(loop.body, Rows(rows.origins, values, [state, rows.frame])):
            (state, frame), outputs = end.frame, list(end.values)
            going = state["going"] if loop.condition is None else outputs.pop(0)
            carried, entries = outputs[: len(loop.carried)], outputs[len(loop.carried) :]
            entries = list(map(_as_entry, entries, state["entries"]))
            state = state | {"turn": state["turn"] + 1, "going": going, "entries": entries}
            state |= {"carried": carried, "before": _opened(state["carried"])}
            after.append(Rows(end.origins, state, frame))
        return after

    def _skipped(self, rows: Rows) -> Rows:
        """Returns the rows at the start of their last turn, and of many others before it."""
        undecided = set(self.undecided)
        guessed, (counts,) = self._with_counts(rows, 1)
        self.undecided = undecided
        groups = []
        for group, turn in ((rows, rows.values["turns"] - 1), (guessed, counts)):
            state = group.values
            turn = np.clip(group.mask(turn) * 1.0, state["turn"], state["turns"] - 1.0)
            now, before = _opened(state["carried"]), state["before"]
            if structure(now) == structure(before):
                pairs = zip(columns(now), columns(before), strict=True)
                grown = [_extrapolated(a, b, turn - state["turn"]) for a, b in pairs]
                now = with_columns(now, grown)
            groups.append(replace(group, values=state | {"turn": turn, "carried": now}))
        (joined,) = merged(groups)
        sizes = (
            joined.mask(n >= 0) for x in sketches_in(joined.values["carried"]) for n in x.shape
        )
        return joined[functools.reduce(np.logical_and, sizes, joined.mask(True))]

    def _loop_results(self, loop: schema.Loop, rows: Rows) -> Iterator[Rows]:
        if not len(rows):
            return
        state, stacks = rows.values, []
        for entry in state["entries"]:
            stacks.append(entry and replace(entry, shape=(state["turn"], *entry.shape)))
            if entry and entry.dtype.bits < 32 and not entry.on_host:  # copies move whole words
                blocks = Open(state["turn"], replace(entry, shape=(1, *entry.shape)))
                self.call(loop.stack, Rows(rows.origins, {"entries": blocks}))
        yield replace(rows, values=[*state["carried"], *stacks])


@functools.cache
def _true(rank: int) -> Array:
    return np.ones((1,) * rank, bool)


def _resolve(reference: Reference, arrays: Mapping[int, Any]) -> Any:
    if isinstance(reference, tuple):
        return [_resolve(item, arrays) for item in reference]
    if not isinstance(reference, schema.Extended):
        return None if reference is None else arrays[reference]
    sequence, items = arrays[reference.array], [arrays[item] for item in reference.items]
    if isinstance(sequence, list):
        return sequence + items
    return Open(sequence.length + len(items), items[-1] if items else sequence.item)


def _opened(carried: list[Any]) -> list[Any]:
    """Returns carried values with each sequence as a length, so that two turns can be compared."""
    return [Open(len(x), x[-1]) if isinstance(x, list) and x else x for x in carried]


def _extrapolated(now: Column, before: Column, turns: Array) -> Column:
    return now if np.all(now == before) else now + (now - before) * turns


def _as_entry(entry: Sketch, earlier: Sketch | None) -> Sketch:
    """Returns what stands for all entries of a stack. It is on the GPU if any of them is."""
    on_host = entry.on_host and (earlier is None or earlier.on_host)
    return Sketch(entry.dtype, entry.shape, on_host=on_host)


def _fates(rows: Rows) -> tuple[Array, Array]:
    """Returns the rows for which a loop may end before its next turn, and those that may go on."""
    state = rows.values
    has_turns, going = rows.mask(state["turn"] < state["turns"]), state["going"]
    if not going.is_known:
        return rows.mask(True), has_turns
    goes_on = has_turns & (going.element(0) != 0)
    return ~goes_on, goes_on


def _can_skip(rows: Rows, taken: int) -> bool:
    """Returns whether to skip turns: once they are many, and change sizes by fixed steps."""
    state = rows.values
    if taken < _FIRST_TURNS or np.all(state["turns"] <= _MOST_TURNS):
        return False
    now, before = _opened(state["carried"]), state["before"]
    if taken >= _MOST_TURNS:
        return True
    is_alike = structure(now) == structure(before)
    return is_alike and all(map(np.array_equal, columns(now), columns(before)))


def _jump(operation: str, rows: Rows) -> Iterator[Rows]:
    """Takes a jump's values, and yields its results."""
    if operation == "list" and not isinstance(rows.values[0], Open):
        yield rows
        return
    sequence = rows.values[0]
    items = [sequence.item] if isinstance(sequence, Open) else sequence
    if operation == "at":
        yield from (replace(rows, values=[item]) for item in items)
    elif operation == "pack" and items:
        yield replace(rows, values=_packed(*rows.values))
    elif operation == "list":
        lengths = rows.mask(sequence.length)
        for length in np.unique(lengths[lengths <= _MOST_TURNS]):
            group = rows[lengths == length]
            yield replace(group, values=[[group.values[0].item] * int(length)])


def _packed(sequence: list[Sketch] | Open, axis: Sketch, new_axis: Sketch) -> list[Sketch]:
    """Returns what `runtime.sequences.pack` does."""
    count = length_of(sequence)
    items, times = ([sequence.item], count) if isinstance(sequence, Open) else (sequence, 1)
    items = [x for x in items if np.any(x.size)] or items
    last, is_new = items[-1], bool(new_axis.element(0))
    place = at(axis.element(0), 0) % (len(last.shape) + is_new)
    joined = count if is_new else times * sum(x.shape[place] for x in items)
    whole = (*last.shape[:place], joined, *last.shape[place + (not is_new) :])
    on_host = all(x.on_host for x in items)
    offsets = Sketch(dtypes.INT32, (count,), on_host=True)
    return [
        Sketch(last.dtype, (math.prod(whole),), on_host=on_host),
        offsets,
        replace(offsets),
        Sketch(dtypes.INT64, (len(whole),), on_host=True, elements=whole),
    ]
