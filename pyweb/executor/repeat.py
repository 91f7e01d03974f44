"""Records many iterations of a loop at once, with no wait and almost no Python per iteration.

That needs a steady body: one GPU stage that reads nothing back but its condition. Every iteration
then runs the same programs on the same buffers. Copies before it load its uniforms and its number,
and copies after it save its entries, its condition and the carried values. Sizes may change between
iterations, as those of a growing state do, while the plan's guards hold.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pyweb.devices.protocol import Command, Copy, Span
from pyweb.executor.arrays import DeviceArray, Lease
from pyweb.executor.bound_stage import BoundStage
from pyweb.executor.buffers import Buffers, padded, write
from pyweb.executor.plan_cache import Match
from pyweb.ir.dtypes import BOOL, Array
from pyweb.plan import schema
from pyweb.plan.schema import ArrayType, Extended, GpuStage, ListType, Place, Plan, Result
from pyweb.plan.sizes import Line

# One recording holds at most this much, so that a run can be stopped in between.
_MOST_DISPATCHES = 8192
_MOST_WORK = 2**32  # operations, and bytes of traffic
# If the GPU computes the condition, batches are smaller: iterations past the end are wasted.
_MOST_RISKED, _MOST_RISKED_WORK = 32, 2**23


@dataclass(frozen=True, kw_only=True)
class SteadyBody:
    """Says where a steady body's outputs come from. Values that pass through are not listed."""

    stage: GpuStage
    iteration_array: int | None  # the array with the iteration's number, if the body reads it
    condition: schema.ConstantStage | None  # if the body returns a constant condition
    computed_condition: Result | None  # if the GPU computes it
    # Maps a carried value's position to its array, if the body reads it, and to its next value.
    replaced: dict[int, tuple[int | None, Result]]
    # Maps a carried sequence's position to its list, and to the items that an iteration appends.
    appended: dict[int, tuple[int, list[Result]]]
    entries: list[Result]


def steady_body(loop: schema.Loop, plan: Plan) -> SteadyBody | None:
    """Returns how to repeat a loop's body, if its plan has the form of a steady one."""
    constants: dict[object, schema.ConstantStage] = {
        x.array: x for x in plan.stages if isinstance(x, schema.ConstantStage)
    }
    has_one_stage = len(plan.gpu_stages) == len(plan.stages) - len(constants) == 1
    if not isinstance(plan.exit, schema.Return) or not has_one_stage:
        return None
    (stage,) = plan.gpu_stages
    results: dict[object, Result] = {x.array: x for x in stage.results}
    allocated = {Place("array", number) for number, _ in stage.allocations}
    iteration_array, going, *carried = (_number(plan.inputs.get(name)) for name in loop.names)
    outputs, condition, computed = list(plan.exit.outputs), None, None
    if loop.condition is not None and (returned := outputs.pop(0)) != going:
        condition, computed = constants.get(returned), results.get(returned)
        if not condition and not (computed and computed.is_read and computed.dtype is BOOL):
            return None
    if any(x.is_read and x is not computed for x in stage.results):
        return None
    replaced, appended = {}, {}
    for index, (given, output) in enumerate(
        zip(carried[: len(loop.carried)], outputs, strict=False)
    ):
        if isinstance(output, Extended) and output.array == given:
            if not all(item in results for item in output.items):
                return None
            appended[index] = output.array, [results[item] for item in output.items]
        elif output in results and results[output].place in allocated:
            replaced[index] = given, results[output]
        elif given is None or output != given:
            return None
    for given, result in replaced.values():  # an entry may be an unchanged carried input
        if given is not None:
            results[given] = replace(result, array=given, place=Place("array", given))
    entries = outputs[len(loop.carried) :]
    if not all(entry in results for entry in entries):
        return None
    return SteadyBody(
        stage=stage,
        iteration_array=iteration_array,
        condition=condition,
        computed_condition=computed,
        replaced=replaced,
        appended=appended,
        entries=[results[entry] for entry in entries],
    )


def _number(kind: schema.ValueType) -> int | None:
    return kind.array if isinstance(kind, ArrayType | ListType) else None


def next_iterations(
    body: SteadyBody, match: Match, *, most: int, done: int, max_binding: int
) -> list[list[int]]:
    """Returns the registers of each upcoming iteration that can be recorded in one batch.

    There are none if a carried value is about to change its type, or is not yet on the GPU. If the
    GPU computes the condition, the batch is no longer than the `done` iterations so far.
    """
    plan, registers, arrays, _ = match
    stage = body.stage
    if any(number == body.iteration_array for number, _ in plan.pinned):
        return []
    for given, result in body.replaced.values():
        old = arrays.get(-1 if given is None else given)
        kind = (old.dtype, len(old.shape)) if isinstance(old, DeviceArray) else None
        if given is not None and kind != (result.dtype.numpy, len(result.shape)):
            return []
    budget = _MOST_WORK
    if body.computed_condition:
        most, budget = min(most, done, _MOST_RISKED), _MOST_RISKED_WORK
    most = min(
        most,
        _MOST_DISPATCHES // max(len(stage.dispatches), 1),
        *(max_binding // max(_nbytes(x, registers), 1) for x in body.entries),
    )
    steps, successors = _changing_symbols(body, match)
    fixed = {size for x in (*body.entries, body.computed_condition) if x for size in x.shape}
    costs = [size for x in stage.dispatches for size in (x.operations, x.traffic)]
    iterations = []
    sweep = plan.sizes.sweep(registers, steps=steps, successors=successors)
    for changed in itertools.islice(sweep, most):
        values = registers.copy()
        for register, value in changed.items():
            values[register] = value
        budget -= sum([values[size] for size in costs])
        if budget < 0 or any(values[size] != registers[size] for size in fixed):
            break
        iterations.append(values)
    return iterations


def _changing_symbols(body: SteadyBody, match: Match) -> tuple[dict[int, int], dict[int, int]]:
    """Returns the symbols that grow by a step, and those that become the size of a result."""
    sizes = match.plan.sizes
    growth = {array: len(items) for array, items in body.appended.values()}
    results = dict(body.replaced.values())
    steps, successors = {}, {}
    for index, symbol in enumerate(sizes.symbols):
        if symbol.array in growth:
            steps[index] = growth[symbol.array]
        elif symbol.array == body.iteration_array and symbol.is_element:
            steps[index] = 1
        elif symbol.array in results:
            register = results[symbol.array].shape[symbol.position]
            size = match.arrays[symbol.array].shape[symbol.position]
            if sizes.lines[register] not in (Line("symbol", (index,)), Line("constant", (size,))):
                successors[index] = register
    return steps, successors


def _nbytes(result: Result, registers: Sequence[int]) -> int:
    return math.prod([registers[axis] for axis in result.shape]) * result.dtype.bits // 8


def _shape(result: Result, registers: Sequence[int]) -> tuple[int, ...]:
    return tuple(registers[axis] for axis in result.shape)


class Repetition:
    """The buffers and commands of a batch of iterations. All its methods need the device's lock.

    It leaves its inputs as they are, so the same iterations can be run again.
    """

    def __init__(
        self, body: SteadyBody, match: Match, iterations: Sequence[list[int]], buffers: Buffers
    ) -> None:
        self.count = len(iterations)
        self.carried: dict[int, Any] = {}  # the values after the last iteration, by position
        self.entries: list[list[DeviceArray]] = []  # for each stack, blocks of its entries
        self.conditions: list[Span] = []  # a word for each iteration, if the GPU computes them
        self.is_last = False  # whether the last iteration's condition is false
        self._body, self._iterations, self._buffers = body, iterations, buffers
        self._arrays = match.arrays
        self._leases: list[Lease] = []  # which must live until the commands are submitted
        self._columns = dict(enumerate(zip(*iterations, strict=True)))  # each register's values
        self._changing = {k for k, x in self._columns.items() if x.count(x[0]) < self.count}

    def largest(self, register: int) -> int:
        """Returns the greatest value that a register has in any iteration."""
        column: tuple[int, ...] = self._columns[register]
        return max(column) if register in self._changing else column[0]

    def own_buffers(self) -> tuple[dict[Place, Span], list[Copy]]:
        """Returns the buffers of the body's arrays, and the copies that initialize them.

        A carried value gets a buffer of its own, since it is overwritten in every iteration.
        """
        stage, last, copies = self._body.stage, self._iterations[-1], []
        own = {
            Place("array", number): self._arrays[number].lease.span for number in stage.residents
        }
        for number, size in stage.allocations:
            own[Place("array", number)] = self._lease(self.largest(size)).span
        for position, (given, result) in self._body.replaced.items():
            old = None if given is None else self._arrays[given]
            lease = self._lease(max(old.nbytes if old else 0, *self._sizes(result)))
            self.carried[position] = DeviceArray(lease, result.dtype.numpy, _shape(result, last))
            if given is not None and old:
                own[Place("array", given)] = lease.span
                copies.append(_copy(old.lease.span, lease, old.nbytes))
        return own, copies

    def commands(self, bound: BoundStage, places: Mapping[Place, Span]) -> list[Command | Copy]:
        """Returns the commands of all iterations. The stage must be bound to these places."""
        body = self._body
        # Each of these has one copy for every iteration.
        before = [self._uploads(number, places[place]) for number, place in body.stage.uploads]
        if (table := self._uniform_table(bound)) is not None:
            bound.invalidate()
            before.append(self._rows(table, bound.uniforms))
        after = [self._collect_entries(result, places) for result in body.entries]
        if body.computed_condition:
            after.append(self._collect_conditions(places[body.computed_condition.place]))
        for position, (number, results) in body.appended.items():
            items = [[self._like(x, registers) for x in results] for registers in self._iterations]
            self.carried[position] = [*self._arrays[number], *(x for row in items for x in row)]
            for result, column in zip(results, zip(*items, strict=True), strict=True):
                after.append([_copy(places[result.place], x.lease, x.nbytes) for x in column])
        for position, (_, result) in body.replaced.items():  # last: an entry may be the old value
            source, target = places[result.place], self.carried[position].lease
            sizes = self._sizes(result)
            copies = {size: _copy(source, target, size) for size in set(sizes)}
            after.append([copies[size] for size in sizes])
        commands: list[Command | Copy] = []
        for iteration, dispatches in enumerate(self._dispatches(bound)):
            commands += [copies[iteration] for copies in before]
            commands += dispatches
            commands += [copies[iteration] for copies in after]
        return commands

    def _dispatches(self, bound: BoundStage) -> list[list[Command | Copy]]:
        """Returns each iteration's dispatches, which are made only once if they are alike."""
        stage = self._body.stage
        sizes = (y for x in stage.dispatches for y in (x.workgroups, x.passes, x.operations))
        if self._changing.isdisjoint(sizes):
            return bound.commands([bound.launches(self._iterations[0])]) * self.count
        bound.invalidate()
        launches = [tuple(bound.launches(registers)) for registers in self._iterations]
        distinct = list(set(launches))
        commands = dict(zip(distinct, bound.commands(distinct), strict=True))
        return [commands[x] for x in launches]

    def _sizes(self, result: Result) -> list[int]:
        """Returns a result's bytes in each iteration."""
        if self._changing.isdisjoint(result.shape):
            return [_nbytes(result, self._iterations[0])] * self.count
        return [_nbytes(result, registers) for registers in self._iterations]

    def _lease(self, size: int) -> Lease:
        self._leases.append(self._buffers.lease(size))
        return self._leases[-1]

    def _like(self, result: Result, registers: Sequence[int], *leading: int) -> DeviceArray:
        lease = self._lease(math.prod(leading) * _nbytes(result, registers))
        return DeviceArray(lease, result.dtype.numpy, (*leading, *_shape(result, registers)))

    def _rows(self, table: Array, target: Span) -> list[Copy]:
        """Uploads a table, and returns the copy of each of its rows to the target."""
        staging, size = self._lease(table.nbytes).span, padded(table[0].nbytes, 4)
        write(self._buffers.gpu, staging.buffer, table)
        return [
            Copy(Span(staging.buffer, row * size, size), target.buffer) for row in range(len(table))
        ]

    def _uploads(self, number: int, target: Span) -> list[Copy]:
        """Returns the copies that put a host array in its slot, which every iteration reuses."""
        array = self._arrays[number]
        if number == self._body.iteration_array:
            return self._rows(array.item() + np.arange(self.count, dtype=np.int64), target)
        return self._rows(array[None], target) * self.count

    def _uniform_table(self, bound: BoundStage) -> Array | None:
        """Returns each iteration's uniforms, or None if they are the same in all."""
        changing = [register for register in self._changing if register in bound.sources]
        if not changing:
            return None
        table = np.tile(bound.uniform_words(self._iterations[0]), (self.count, 1))
        for register in changing:
            column = np.array([value % 2**32 for value in self._columns[register]], np.uint32)
            table[:, bound.sources == register] = column[:, None]
        return table

    def _collect_entries(self, result: Result, places: Mapping[Place, Span]) -> list[Copy]:
        """Allocates one output's entries, and returns the copy for each iteration."""
        source, registers = places[result.place], self._iterations[0]
        size = _nbytes(result, registers)
        if size % 4:  # copies move whole words
            self.entries.append([self._like(result, registers, 1) for _ in range(self.count)])
            return [_copy(source, block.lease, size) for block in self.entries[-1]]
        self.entries.append([self._like(result, registers, self.count)])
        return self._end_to_end(Span(source.buffer, 0, size), self.entries[-1][0].lease)

    def _collect_conditions(self, source: Span) -> list[Copy]:
        log = self._lease(8 * self.count)  # a readback has whole pairs of words
        self.conditions = [Span(log.span.buffer, 0, padded(4 * self.count, 8))]
        return self._end_to_end(Span(source.buffer, 0, 4), log)

    def _end_to_end(self, source: Span, target: Lease) -> list[Copy]:
        return [Copy(source, target.span.buffer, i * source.size) for i in range(self.count)]


def _copy(source: Span, target: Lease, size: int) -> Copy:
    return Copy(Span(source.buffer, 0, padded(size, 4)), target.span.buffer)
