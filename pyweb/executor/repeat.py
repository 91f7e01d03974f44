"""Records many turns of a loop at once, with no wait and next to no Python for each.

That needs a steady body: one GPU stage that reads nothing back, and keeps the shapes of what it
carries. Every turn is then the same dispatches on the same buffers, with copies between them: in
come the turn's uniforms and its number, and out go its entries and the carried values.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pyweb.devices.protocol import Command, Copy, Span
from pyweb.executor.arrays import DeviceArray, Lease
from pyweb.executor.bound_stage import BoundStage
from pyweb.executor.buffers import Buffers, padded, write
from pyweb.executor.plan_cache import Match
from pyweb.ir.dtypes import Array
from pyweb.plan import schema
from pyweb.plan.schema import ArrayType, Extended, GpuStage, ListType, Place, Plan, Result

# One recording holds at most this much, so that a run can be stopped in between.
_MOST_DISPATCHES = 8192
_MOST_OPERATIONS = 2**32


@dataclass(frozen=True, kw_only=True)
class SteadyBody:
    """Where the outputs of a steady body come from. What it only passes through is absent."""

    stage: GpuStage
    turn: int | None  # the array that holds the turn's number, if the body reads it
    condition: schema.ConstantStage | None  # if the body returns a constant, not the one it got
    # For each carried value, by its position: its array, if the body reads it, and its successor.
    replaced: dict[int, tuple[int | None, Result]]
    # For each carried sequence, by its position: its list, and what each turn adds.
    appended: dict[int, tuple[int, list[Result]]]
    entries: list[Result]


def steady_body(loop: schema.Loop, plan: Plan) -> SteadyBody | None:
    """Returns how to repeat a loop's body, if its plan has the form of a steady one."""
    constants = {x.array: x for x in plan.stages if isinstance(x, schema.ConstantStage)}
    has_one_stage = len(plan.gpu_stages) == len(plan.stages) - len(constants) == 1
    if not isinstance(plan.exit, schema.Return) or not has_one_stage:
        return None
    (stage,) = plan.gpu_stages
    if any(x.is_read for x in stage.results):
        return None
    results: dict[object, Result] = {x.array: x for x in stage.results}
    allocated = {Place("array", number) for number, _ in stage.allocations}
    turn, going, *carried = (_number(plan.inputs.get(name)) for name in loop.names)
    outputs, condition = list(plan.exit.outputs), None
    if loop.condition is not None and (returned := outputs.pop(0)) != going:
        if not isinstance(returned, int) or returned not in constants:
            return None
        condition = constants[returned]
    replaced, appended = {}, {}
    for place, (given, output) in enumerate(
        zip(carried[: len(loop.carried)], outputs, strict=False)
    ):
        if isinstance(output, Extended) and output.array == given:
            if not all(item in results for item in output.items):
                return None
            appended[place] = output.array, [results[item] for item in output.items]
        elif output in results and results[output].place in allocated:
            replaced[place] = given, results[output]
        elif given is None or output != given:
            return None
    for given, result in replaced.values():  # an entry may be a carried value as it came
        if given is not None:
            results[given] = replace(result, array=given, place=Place("array", given))
    entries = outputs[len(loop.carried) :]
    if not all(entry in results for entry in entries):
        return None
    return SteadyBody(
        stage=stage,
        turn=turn,
        condition=condition,
        replaced=replaced,
        appended=appended,
        entries=[results[entry] for entry in entries],
    )


def _number(kind: schema.ValueType) -> int | None:
    return kind.array if isinstance(kind, ArrayType | ListType) else None


def registers_by_turn(body: SteadyBody, match: Match, most: int) -> list[dict[int, int]]:
    """Returns the registers that change, for each of the next turns that the plan serves as it is.

    There are none if a carried value is about to change its shape, or is not yet on the GPU.
    """
    plan, registers, arrays, _ = match
    stage = body.stage
    for given, result in body.replaced.values():
        old, shape = arrays.get(-1 if given is None else given), _shape(result, registers)
        is_kept = isinstance(old, DeviceArray) and (old.dtype, old.shape) == (
            result.dtype.numpy,
            shape,
        )
        if given is not None and not is_kept:
            return []
    growth = {array: len(items) for array, items in body.appended.values()}
    steps = {
        index: 1 if symbol.array == body.turn else growth[symbol.array]
        for index, symbol in enumerate(plan.sizes.symbols)
        if symbol.array in growth or (symbol.array == body.turn and symbol.is_element)
    }
    if any(number == body.turn for number, _ in plan.pinned):
        return []
    operations = sum(registers[x.operations] for x in stage.dispatches)
    most = min(
        most,
        _MOST_DISPATCHES // max(len(stage.dispatches), 1),
        _MOST_OPERATIONS // max(operations, 1),
    )
    fixed = set(_structural_registers(stage))
    turns = []
    for changed in plan.sizes.sweep(registers, steps, count=most):
        if any(
            registers[register] != changed[register] for register in fixed.intersection(changed)
        ):
            break
        turns.append(changed)
    return turns


def _structural_registers(stage: GpuStage) -> Iterator[int]:
    """Yields the registers that shape a stage's commands and buffers, rather than its uniforms."""
    for x in stage.dispatches:
        yield from (x.workgroups,) if x.passes is None else (x.workgroups, x.passes)
    yield from (size for slot in stage.slots for size in slot)
    yield from (size for result in stage.results for size in result.shape)
    yield from (fault.size for fault in stage.faults)


def _shape(result: Result, registers: Sequence[int]) -> tuple[int, ...]:
    return tuple(registers[axis] for axis in result.shape)


class Repetition:
    """The buffers and the commands of some turns. All its calls need the device's lock."""

    def __init__(
        self, body: SteadyBody, match: Match, turns: Sequence[Mapping[int, int]], buffers: Buffers
    ) -> None:
        self.count = len(turns)
        self.carried: dict[int, Any] = {}  # the values after the last turn, by place
        self.entries: list[list[DeviceArray]] = []  # for each stack, blocks of its entries
        self._body, self._turns, self._buffers = body, turns, buffers
        self._registers, self._arrays = match.registers, match.arrays
        self._leases: list[Lease] = []  # which must live until the commands are submitted

    def own_buffers(self) -> tuple[dict[Place, Span], list[Copy]]:
        """Returns the buffers of the body's arrays, and the copies that fill them at first.

        A carried value gets a buffer of its own, since it is overwritten in every turn.
        """
        stage, copies = self._body.stage, []
        own = {
            Place("array", number): self._arrays[number].lease.span for number in stage.residents
        }
        for number, size in stage.allocations:
            own[Place("array", number)] = self._lease(self._registers[size]).span
        for place, (given, result) in self._body.replaced.items():
            self.carried[place] = array = self._like(result)
            if given is not None:
                own[Place("array", given)] = array.lease.span
                copies.append(_copy(self._arrays[given].lease.span, array))
        return own, copies

    def commands(
        self, bound: BoundStage, dispatches: Sequence[Command | Copy], places: Mapping[Place, Span]
    ) -> list[Command | Copy]:
        """Returns the commands of all turns, given those of one."""
        body, count = self._body, len(self._turns)
        # Each of these has one copy for every turn.
        before = [self._uploads(number, places[place]) for number, place in body.stage.uploads]
        if (table := self._uniform_table(bound)) is not None:
            bound.invalidate()
            before.append(self._rows(table, bound.uniforms))
        after = [self._collect_entries(result, places) for result in body.entries]
        for place, (number, results) in body.appended.items():
            items = [[self._like(result) for result in results] for _ in range(count)]
            self.carried[place] = [*self._arrays[number], *(x for row in items for x in row)]
            for result, column in zip(results, zip(*items, strict=True), strict=True):
                after.append([_copy(places[result.place], item) for item in column])
        for place, (_, result) in body.replaced.items():  # last, as an entry may be the old value
            after.append([_copy(places[result.place], self.carried[place])] * count)
        commands: list[Command | Copy] = []
        for turn in range(count):
            commands += [copies[turn] for copies in before]
            commands += dispatches
            commands += [copies[turn] for copies in after]
        return commands

    def _lease(self, size: int) -> Lease:
        self._leases.append(self._buffers.lease(size))
        return self._leases[-1]

    def _like(self, result: Result, *leading: int) -> DeviceArray:
        shape, dtype = (*leading, *_shape(result, self._registers)), result.dtype.numpy
        return DeviceArray(
            self._lease(int(np.prod(shape, dtype=np.int64)) * dtype.itemsize), dtype, shape
        )

    def _rows(self, table: Array, target: Span) -> list[Copy]:
        """Uploads a table, and returns the copy of each of its rows to the target."""
        staging, size = self._lease(table.nbytes).span, padded(table[0].nbytes, 4)
        write(self._buffers.gpu, staging.buffer, table)
        return [
            Copy(Span(staging.buffer, row * size, size), target.buffer) for row in range(len(table))
        ]

    def _uploads(self, number: int, target: Span) -> list[Copy]:
        """Returns the copies that put a host array in its slot, which every turn reuses."""
        array, count = self._arrays[number], len(self._turns)
        if number == self._body.turn:
            return self._rows(array.item() + np.arange(count, dtype=np.int64), target)
        return self._rows(array[None], target) * count

    def _uniform_table(self, bound: BoundStage) -> Array | None:
        """Returns each turn's uniforms, or None if they are the same in all."""
        changing = [register for register in self._turns[0] if register in bound.sources]
        if not changing:
            return None
        table = np.tile(bound.uniform_words(self._registers), (len(self._turns), 1))
        for register in changing:
            column = np.array([turn[register] % 2**32 for turn in self._turns], np.uint32)
            table[:, bound.sources == register] = column[:, None]
        return table

    def _collect_entries(self, result: Result, places: Mapping[Place, Span]) -> list[Copy]:
        """Makes room for one output's entries, and returns the copy for each turn."""
        source, count, single = places[result.place], len(self._turns), self._like(result, 1)
        if single.nbytes % 4:  # copies move whole words
            self.entries.append([self._like(result, 1) for _ in range(count)])
            return [_copy(source, block) for block in self.entries[-1]]
        block, size = self._like(result, count), single.nbytes
        self.entries.append([block])
        entry = Span(source.buffer, 0, size)
        return [Copy(entry, block.lease.span.buffer, turn * size) for turn in range(count)]


def _copy(source: Span, target: DeviceArray) -> Copy:
    return Copy(Span(source.buffer, 0, padded(target.nbytes, 4)), target.lease.span.buffer)
