"""One run: goes through a routine segment by segment, and through the turns of its loops."""

import itertools
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pyweb._waiting import give_way, keeping_ctrl_c, wait
from pyweb.compiler.gpu_stage import describe
from pyweb.errors import Error, InputError
from pyweb.frontend.graph import Graph, Node, ValueInfo
from pyweb.frontend.ops.context import HostCall
from pyweb.ir.dtypes import Array
from pyweb.ir.evaluate import evaluate, fetched
from pyweb.runtime.plan import GpuStage, HostStage, Plan, SizesStage
from pyweb.runtime.replay import Replayer, Timing
from pyweb.runtime.routine import ENTROPY, RESULT, Repeat, Routine
from pyweb.runtime.values import DeviceArray, leaves
from pyweb.sources.source import Source

Planner = Callable[[Routine, int, dict[str, Any]], tuple[Plan, list[int]]]

_TURNS_AT_A_TIME = 64  # before other tasks, and a cancellation, get their chance
_STACKING = Node(
    "ConcatFromSequence",
    ("entries",),
    ("stack",),
    {"axis": 0, "new_axis": 1},
    name="a loop's entries",
)


def stacking() -> Routine:
    return Routine(Graph((ValueInfo("entries"),), (), (_STACKING,), {}), ["stack"], read=0)


def _filled(value: Any, arrays: dict[int, Any]) -> Any:
    if isinstance(value, list):
        return [_filled(item, arrays) for item in value]
    return arrays[value] if isinstance(value, int) else value


class Stopped(Error):
    pass


@dataclass
class Controls:
    """What a caller may want of one run beside its outputs."""

    timings: list[Timing] | None = None  # is filled
    stopped: Callable[[], bool] = bool
    tuned: Mapping[str, str] | None = None  # in place of the session's


@dataclass
class Run:
    plan: Planner
    replayer: Replayer | None
    source: Source
    entropy: Iterator[Array]
    stack: Routine
    controls: Controls
    plans: dict[Plan, list[int]] = field(default_factory=dict)  # those used, and their registers

    async def routine(
        self, routine: Routine, values: dict[str, Any], targets: Sequence[DeviceArray | None] = ()
    ) -> list[Any]:
        """`targets` are where the outputs may be computed."""
        values[ENTROPY] = next(self.entropy)
        position = 0
        while True:
            if self.controls.stopped():
                raise Stopped("the run was stopped, because RunOptions.terminate is set.")
            plan, registers = self.plan(routine, position, values)
            self.plans[plan] = registers
            arrays = dict(enumerate(leaves([values[name] for name in plan.reads])))
            pairs = zip(plan.writes[RESULT] if plan.end is None else (), targets, strict=False)
            wanted = {array: x for array, x in pairs if x and isinstance(array, int)}
            for stage in plan.stages:
                if isinstance(stage, GpuStage):
                    assert self.replayer
                    await self.replayer.run(stage, registers, arrays, wanted, self.controls.timings)
                elif isinstance(stage, HostStage):
                    await self._on_host(stage, arrays)
                else:
                    arrays[stage.array] = _sizes(stage, registers)
            if plan.end is None:
                return list(_filled(plan.writes[RESULT], arrays))
            position = plan.end
            values = {k: x for k, x in values.items() if routine.last_use.get(k, -1) >= position}
            values |= {name: _filled(value, arrays) for name, value in plan.writes.items()}
            arrays.clear()
            answer = next(reversed(plan.writes))
            if isinstance(plan.action, Repeat):
                with keeping_ctrl_c():
                    values[answer] = await self._loop(plan.action, *values.pop(answer))
            elif plan.action:
                values[answer] = await _called(plan.action, values[answer])

    async def _loop(
        self, loop: Repeat, count: Array | None, condition: Array | None, *rest: Any
    ) -> list[Any]:
        names = [value.name for value in loop.body.graph.inputs]
        states, captured = list(rest[: loop.states]), rest[loop.states :]
        entries: list[list[Any]] = [[] for _ in loop.body.outputs[loop.conditional + loop.states :]]
        going = np.array(True) if condition is None else condition
        for turn in itertools.count() if count is None else range(count.item()):
            if not going.item():
                break
            if turn % _TURNS_AT_A_TIME == _TURNS_AT_A_TIME - 1:
                await give_way()
            inputs = [np.array(turn, np.int64), going, *states, *captured]
            outputs = await self.routine(loop.body, dict(zip(names, inputs, strict=True)))
            going = outputs.pop(0) if loop.conditional else going
            states = outputs[: loop.states]
            for sequence, entry in zip(entries, outputs[loop.states :], strict=True):
                sequence.append(entry)
        return [*states, *[await self._stacked(sequence) for sequence in entries]]

    async def _stacked(self, entries: list[Any]) -> Any:
        if not entries:
            return None
        if self.replayer and (copied := self.replayer.stacked(entries)):
            return copied
        return (await self.routine(self.stack, {"entries": entries}))[0]

    async def _on_host(self, stage: HostStage, arrays: dict[int, Any]) -> None:
        self.source.check()
        roots = list(stage.results)
        given = {tensor: arrays[number] for tensor, number in stage.inputs.items()}
        given |= await fetched(roots, given)
        results = await wait(evaluate, roots, given, lambda x: describe(stage.nodes, x.origin))
        for number, result in zip(stage.results.values(), results, strict=True):
            arrays[number] = np.array(result, order="C")


def _sizes(stage: SizesStage, registers: list[int]) -> Array:
    elements = np.array([registers[x] for x in stage.elements], np.int64)
    return stage.dtype.encode(elements).reshape([registers[axis] for axis in stage.shape])


async def _called(call: HostCall, arguments: list[Any]) -> list[Any]:
    try:
        results = await wait(call.function, *arguments)
        return list(await results if isinstance(results, Awaitable) else results)
    except (Error, ArithmeticError, LookupError, OSError, TypeError, ValueError) as error:
        kind = type(error) if isinstance(error, Error) else InputError
        raise kind(f"{call.node}: {error}.") from error
