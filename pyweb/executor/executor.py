"""Runs plans: the stages of each, and then its exit, which may lead to other plans."""

from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pyweb._waiting import Mutex, give_way
from pyweb.errors import Error, InputError, ModelError, OutOfMemoryError
from pyweb.executor import sequences, transfer
from pyweb.executor.arrays import DeviceArray, memory_of
from pyweb.executor.entropy import entropy_source
from pyweb.executor.plan_cache import Match, PlanCache
from pyweb.executor.programs import ProgramCache
from pyweb.executor.repeat import Repetition, SteadyBody, next_iterations, steady_body
from pyweb.executor.replay import Counts, Deferred, Replayer
from pyweb.executor.supplier import Supplier
from pyweb.executor.timing import Timing
from pyweb.ir.dtypes import Array
from pyweb.plan import schema
from pyweb.plan.schema import Plan, Reference

# Builds the plan with a given name for given inputs. Equal planners must build equal plans.
Planner = Callable[[str, Mapping[str, Any]], Awaitable[Plan]]

_MOST_ITERATIONS = 2**63
_FEWEST_REPEATED = 2
_ITERATIONS_AT_A_TIME = 64  # then other tasks, and a cancellation, get a chance


class Stopped(Error):
    pass


class NoPlan(InputError):
    """No stored plan accepts the inputs, and there is no planner to build one."""


def never() -> bool:
    return False


@dataclass(kw_only=True)
class Controls:
    """Per-run options, and what a run reports beside its outputs."""

    should_stop: Callable[[], bool] = never  # asked before each plan
    is_rehearsal: bool = False  # whether it must leave the session's random numbers as they are
    timings: list[Timing] | None = None  # is filled with each dispatch's
    plans: dict[Plan, list[int]] = field(default_factory=dict)  # those used, with their registers
    # With a list, a run need not wait for its last readback. Its outputs on the host are then
    # valid only once each function in the list has been awaited.
    deferred: list[Deferred] | None = None


class Executor:
    """The plans and the GPU memory of one model. Without `programs`, it has no GPU."""

    def __init__(
        self,
        programs: ProgramCache | None,
        supplier: Supplier,
        *,
        memory_limit: int | None = None,
        plans: PlanCache | None = None,
    ) -> None:
        self.gpu = programs.gpu if programs else None
        self.supplier = supplier
        self.plans = plans or PlanCache()
        self.counts = Counts()
        self.entropy = entropy_source()
        self._programs, self._memory_limit = programs, memory_limit
        self._planning = Mutex()
        self._closed = False
        self.replayer = self._new_replayer()

    def _new_replayer(self) -> Replayer | None:
        if not self._programs:
            return None
        return Replayer(self._programs, self.supplier, self.counts, limit=self._memory_limit)

    async def recover(self) -> None:
        """Opens a lost device again. The next run then uploads the weights again."""
        if not (self.gpu and self.replayer):
            return
        if self.gpu.is_lost:
            await self.gpu.reopen()
        if self.replayer.epoch is not self.gpu.epoch:
            with self.gpu.exclusive():
                if not self._closed and self.replayer.epoch is not self.gpu.epoch:
                    self.replayer = self._new_replayer()

    async def run(
        self,
        name: str,
        values: Mapping[str, Any],
        *,
        planner: Planner | None = None,
        controls: Controls | None = None,
        targets: Sequence[DeviceArray | None] = (),
    ) -> list[Any]:
        """Runs the plan called `name`, and returns its outputs.

        `targets` are arrays that the outputs may be written to.

        With a planner, inputs that fail any guard of every plan get a new plan. Without one, any
        plan whose required guards hold is used.
        """
        await self.recover()
        controls = controls or Controls()
        run = _Run(self, planner, controls)
        try:
            return await run.call(name, values, targets, controls.deferred)
        except (MemoryError, OutOfMemoryError) as error:
            if run.replayer:
                run.replayer.shrink()
            if isinstance(error, OutOfMemoryError):
                raise
            raise OutOfMemoryError(f"the host has no memory left: {error}") from None
        finally:
            if run.replayer:
                run.replayer.trim()

    async def plan_for(
        self, name: str, values: Mapping[str, Any], planner: Planner | None
    ) -> Match:
        self._check_open()
        match = self.plans.find((name, planner), values)
        if match and (match.is_best or not planner):
            return match
        if not planner:
            raise NoPlan("none of the stored plans takes these inputs.")
        return await self._planning.run(self._build, (name, planner), values)

    async def _build(self, key: tuple[str, Planner], values: Mapping[str, Any]) -> Match:
        """Builds a plan, unless another run built it while this one waited for the lock."""
        match = self.plans.find(key, values)
        if match and match.is_best:
            return match
        name, planner = key
        plan = await planner(name, values)
        self.counts.plans_built += 1
        if self.plans.add(key, plan) and self.replayer:
            self.replayer.retain({stage for kept in self.plans for stage in kept.gpu_stages})
        match = self.plans.find(key, values)
        assert match and match.is_best, "a plan holds for the values that it was built for"
        return match

    def _check_open(self) -> None:
        if self._closed:
            raise Error("the session is closed.")

    def close(self) -> None:
        self._closed = True
        if self.replayer:
            self.replayer.close()


def _is_read_last(stage: schema.GpuStage, plan: Plan) -> bool:
    """Returns whether only the run's caller needs what a stage reads back."""
    if stage is not plan.stages[-1] or not isinstance(plan.exit, schema.Return):
        return False
    read = {x.array for x in stage.results if x.is_read}
    return not any(after in read for _, after in plan.exit.state)


def _resolve(reference: Reference, arrays: Mapping[int, Any]) -> Any:
    if isinstance(reference, tuple):
        return [_resolve(item, arrays) for item in reference]
    if isinstance(reference, schema.Extended):
        return [*arrays[reference.array], *(arrays[item] for item in reference.items)]
    return None if reference is None else arrays[reference]


class _Run:
    """One run. It keeps the replayer that it started with, even if the device is reopened."""

    def __init__(self, executor: Executor, planner: Planner | None, controls: Controls) -> None:
        self.replayer = executor.replayer
        self._executor, self._planner, self._controls = executor, planner, controls
        self._buffers = self.replayer.buffers if self.replayer else None
        self._bodies: dict[Plan, SteadyBody | None] = {}
        self._entropy = entropy_source() if controls.is_rehearsal else executor.entropy

    async def call(
        self,
        name: str,
        values: Mapping[str, Any],
        targets: Sequence[DeviceArray | None] = (),
        deferred: list[Deferred] | None = None,
    ) -> list[Any]:
        """Calls the plan called `name`, and returns its outputs."""
        return await self._follow(await self._match(name, values), values, targets, deferred)

    async def _match(self, name: str, values: Mapping[str, Any]) -> Match:
        if self._controls.should_stop():
            raise Stopped("the run was stopped, because RunOptions.terminate is set.")
        match = await self._executor.plan_for(name, values, self._planner)
        self._controls.plans[match.plan] = match.registers
        return match

    async def _follow(
        self,
        match: Match,
        values: Mapping[str, Any],
        targets: Sequence[DeviceArray | None] = (),
        deferred: list[Deferred] | None = None,
    ) -> list[Any]:
        """Goes from plan to plan until one returns."""
        drawn: list[Array] = []  # all plans of one call share one draw
        while True:
            plan, registers, arrays, _ = match
            await self._stages(
                plan, registers, arrays, targets=targets, drawn=drawn, deferred=deferred
            )
            exit = plan.exit
            if isinstance(exit, schema.Return):
                outputs = _returned(exit, arrays)
                await self._read_lists(outputs[: exit.read])
                return outputs
            values = {key: values[key] for key in plan.passed_on}
            values |= {key: _resolve(reference, arrays) for key, reference in plan.live.items()}
            if isinstance(exit, schema.Branch):
                name = exit.then if arrays[exit.condition].item() else exit.otherwise
            else:
                name, values[exit.result] = exit.next, await self._results(exit, arrays)
            match = await self._match(name, values)

    async def _stages(
        self,
        plan: Plan,
        registers: list[int],
        arrays: dict[int, Any],
        *,
        targets: Sequence[DeviceArray | None],
        drawn: list[Array],
        deferred: list[Deferred] | None,
    ) -> None:
        """Runs a plan's stages, each of which adds to `arrays`."""
        supplier, timings = self._executor.supplier, self._controls.timings
        outputs = plan.exit.outputs if isinstance(plan.exit, schema.Return) else ()
        wanted = {k: x for k, x in zip(outputs, targets, strict=False) if x and isinstance(k, int)}
        for stage in plan.stages:
            match stage:
                case schema.GpuStage():
                    assert self.replayer
                    waits = deferred is None or not _is_read_last(stage, plan)
                    later = None if waits else deferred
                    await self.replayer.run(
                        stage, registers, arrays, targets=wanted, timings=timings, deferred=later
                    )
                case schema.HostStage():
                    numbers = [number for number, _ in stage.results]
                    arrays |= zip(numbers, await supplier.compute(stage, arrays), strict=True)
                case schema.SizesStage():
                    elements = np.array([registers[x] for x in stage.elements], np.int64)
                    shape = [registers[axis] for axis in stage.shape]
                    arrays[stage.array] = stage.dtype.encode(elements).reshape(shape)
                case schema.ConstantStage():
                    arrays[stage.array] = await supplier.array(stage.weight)
                case schema.EntropyStage():
                    drawn[:] = drawn or [next(self._entropy)]
                    arrays[stage.array] = drawn[0]

    async def _results(
        self, exit: schema.Jump | schema.Loop | schema.HostCall, arrays: dict[int, Any]
    ) -> list[Any]:
        """Returns what an exit hands to the next plan."""
        if isinstance(exit, schema.Loop):
            return await self._loop(exit, arrays)
        try:
            if isinstance(exit, schema.Jump):
                return await self._jump(exit.operation, *_resolve(exit.values, arrays))
            arguments = _resolve(exit.arguments, arrays)
            await self._read_lists(arguments)
            return await self._executor.supplier.call(exit.work, arguments)
        except (Error, ArithmeticError, LookupError, OSError, TypeError, ValueError) as error:
            kind = type(error) if isinstance(error, Error) else InputError
            raise kind(f"{exit.node}: {error}.") from error

    async def _jump(self, operation: str, *values: Any) -> list[Any]:
        if operation == "at":
            return [sequences.item_at(values[0], values[1].item())]
        if operation == "pack":
            items, (axis, new_axis) = await sequences.joinable(values[0]), values[1:]
            return sequences.pack(
                items, axis.item(), new_axis=new_axis.item(), buffers=self._buffers
            )
        return list(values)

    async def _read_lists(self, values: list[Any]) -> None:
        """Downloads the items of sequences, which a plan for any length cannot read back itself."""
        for items in values:
            if isinstance(items, list) and any(isinstance(x, DeviceArray) for x in items):
                self._executor.counts.readbacks += 1
                items[:] = await transfer.on_host(items)

    async def _loop(self, loop: schema.Loop, arrays: dict[int, Any]) -> list[Any]:
        carried, captured = _resolve(loop.carried, arrays), _resolve(loop.captured, arrays)
        going = np.array(True) if loop.condition is None else arrays[loop.condition]
        count = _MOST_ITERATIONS if loop.count is None else arrays[loop.count].item()
        arrays.clear()  # so that the first carried values are freed once they are replaced
        stacks: list[list[Any]] = [[] for _ in range(loop.stacks)]  # of blocks of entries
        iteration = 0
        while iteration < count and going.item():
            inputs = [np.array(iteration, np.int64), going, *carried, *captured]
            values = dict(zip(loop.names, inputs, strict=True))
            match = await self._match(loop.body, values)
            if repetition := await self._repeat(
                loop, match, most=count - iteration, done=iteration
            ):
                going = np.array(False) if repetition.is_last else going
                done, blocks = repetition.count, repetition.entries
                carried = [repetition.carried.get(index, x) for index, x in enumerate(carried)]
            else:
                outputs = await self._follow(match, values)
                going = going if loop.condition is None else outputs.pop(0)
                carried, entries = outputs[: len(carried)], outputs[len(carried) :]
                done, blocks = 1, [[_as_block(entry)] for entry in entries]
            for stack, more in zip(stacks, blocks, strict=True):
                stack += more
            iteration += done
            if iteration % _ITERATIONS_AT_A_TIME < done:
                await give_way()
        return [*carried, *[await self._stack(loop, blocks) for blocks in stacks]]

    async def _repeat(
        self, loop: schema.Loop, match: Match, *, most: int, done: int
    ) -> Repetition | None:
        """Runs several iterations in one batch, if the body is steady and no profile is taken."""
        if not self.replayer or self._controls.timings is not None or most < _FEWEST_REPEATED:
            return None
        if match.plan not in self._bodies:
            body = steady_body(loop, match.plan)
            ends = (
                body
                and body.condition
                and not await self._executor.supplier.array(body.condition.weight)
            )
            self._bodies[match.plan] = None if ends else body
        if not (body := self._bodies[match.plan]):
            return None
        limit = self.replayer.buffers.gpu.max_binding
        iterations = next_iterations(body, match, most=most, done=done, max_binding=limit)
        if len(iterations) < _FEWEST_REPEATED:
            return None
        if not (repetition := await self.replayer.repeat(body, match, iterations)):
            self._bodies[match.plan] = None  # run singly, an iteration past the end cannot fault
        return repetition

    async def _stack(self, loop: schema.Loop, blocks: list[Any]) -> Any:
        if not blocks:
            return None
        blocks = await sequences.joinable(blocks)
        if (stack := sequences.concatenated(blocks, self._buffers)) is None:
            (stack,) = await self.call(loop.stack, {"entries": blocks})
        return stack


def _as_block(entry: Any) -> Any:
    if not isinstance(entry, np.ndarray | DeviceArray):
        raise ModelError("a loop can stack only tensors, not sequences or optionals.")
    return entry.reshape((1, *entry.shape))


def _returned(exit: schema.Return, arrays: dict[int, Any]) -> list[Any]:
    """Returns a plan's outputs, and writes the state that its kernels have not written in place."""
    moved = [(a, b) for a, b in exit.state if arrays[a] is not arrays[b]]
    stale = [(a, b) for a, b in moved if memory_of(arrays[a]) != memory_of(arrays[b])]
    if stale:
        targets = [arrays[before] for before, _ in stale]
        overwritten = set(map(memory_of, targets))
        # An output, or another state's new content, may be the old content of a state.
        used = {*_numbers_in(exit.outputs), *(after for _, after in stale)}
        arrays |= {k: transfer.copy(arrays[k]) for k in used if memory_of(arrays[k]) in overwritten}
        for target, (_, after) in zip(targets, stale, strict=True):
            transfer.assign(target, arrays[after])
    return list(_resolve(exit.outputs, arrays))


def _numbers_in(reference: Reference) -> Iterator[int]:
    if isinstance(reference, tuple):
        for item in reference:
            yield from _numbers_in(item)
    elif isinstance(reference, schema.Extended):
        yield from reference.items
    elif reference is not None:
        yield reference
