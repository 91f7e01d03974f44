"""`Runner`: a trainer's state on its device, and the plans that read and update it."""

import contextlib
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from pyweb import autodiff
from pyweb.errors import InputError, ModelError, UnsupportedError
from pyweb.executor import transfer
from pyweb.executor.arrays import DeviceArray
from pyweb.frontend import graph
from pyweb.frontend.graph import Signature, ValueInfo, private_name
from pyweb.ir import dtypes
from pyweb.ir.dtypes import Array
from pyweb.ir.function import Branch, Callee
from pyweb.ir.inputs import OnDevice
from pyweb.ir.tensor import Tensor, as_tensor
from pyweb.loader.engine import Engine
from pyweb.training.exporting import as_float32
from pyweb.training.programs import COUNTS, SUMS, Call, Programs, key

_RATE = private_name("rate")
_MOST_ARMS = 16  # of branches, that are looked through for gradients when a trainer is made


class Runner:
    def __init__(self, engine: Engine, programs: Programs, state: dict[str, Any]) -> None:
        self.engine, self.programs, self.state = engine, programs, state
        self._entries: dict[tuple[str, int], Callee] = {}

    @staticmethod
    async def create(engine: Engine, programs: Programs) -> "Runner":
        trainable, gpu, state = programs.trainable, engine.gpu, {}

        def zeros(shape: tuple[int, ...], dtype: Any) -> Any:
            return transfer.zeros(gpu, shape, np.dtype(dtype)) if gpu else np.zeros(shape, dtype)

        for name, array in {**trainable.weights, **trainable.statistics}.items():
            state[key("weights", name)] = transfer.copy(await as_float32(array), gpu)
        kinds = [*programs.optimizer._slots, *[SUMS] * (programs.accumulate > 1)]
        for kind, (name, array) in itertools.product(kinds, trainable.weights.items()):
            state[key(kind, name)] = zeros(array.shape, np.float32)
        return Runner(engine, programs, state | {COUNTS: zeros((3,), np.int32)})

    async def download(self, names: Sequence[str]) -> dict[str, Array]:
        if not self.engine.gpu:
            return {name: self.state[name].copy() for name in names}
        self.engine.executor.counts.readbacks += 1
        return {name: await transfer.download(self.state[name]) for name in names}

    async def upload(self, arrays: Mapping[str, Array]) -> None:
        await self.engine.executor.recover()
        self.state = {name: transfer.copy(arrays[name], self.engine.gpu) for name in self.state}

    async def run(
        self,
        kind: str,
        feeds: Mapping[str, Any],
        labels: Sequence[Any],
        *,
        rate: float,
        draw: Array,
    ) -> list[Any]:
        """Runs one of the programs. `draw` has the two words that its random numbers come from."""
        if isinstance(counts := self.state[COUNTS], DeviceArray):
            transfer.check_alive(counts)
        self.engine.executor.entropy = itertools.repeat(draw)
        return await self.engine.execute(*self.call(kind, feeds, labels, rate=rate))

    def call(
        self, kind: str, feeds: Mapping[str, Any], labels: Sequence[Any], *, rate: float
    ) -> tuple[Callee, dict[str, Any]]:
        """Returns one of the programs, and all that it is fed."""
        if (kind, len(labels)) not in self._entries:
            self._entries[kind, len(labels)] = self._entry(kind, len(labels))
        state = {private_name(name): x for name, x in self.state.items()}
        return self._entries[kind, len(labels)], self._values(feeds, labels, rate) | state

    @staticmethod
    def _values(feeds: Mapping[str, Any], labels: Sequence[Any], rate: float) -> dict[str, Any]:
        named = {private_name(f"labels {place}"): x for place, x in enumerate(labels)}
        return {**feeds, **named, _RATE: np.array(rate, np.float32)}

    def _entry(self, kind: str, labels: int) -> Callee:
        programs, weights = self.programs, self.programs.trainable.weights
        if kind == "outputs":
            count = len(programs.trainable.outputs)
            return self._traced(kind, labels, programs.predictions, on_host=count)
        if kind == "loss":
            return self._traced(
                kind,
                labels,
                lambda x: programs.loss_and_statistics(x, training=False)[:1],
                on_host=1,
            )
        if kind == "gradients":

            def gradients(call: Call) -> list[Tensor]:
                loss = programs.loss_and_statistics(call, training=True)[0]
                return list(programs.dense_gradients(call, loss).values())

            return self._traced(kind, labels, gradients, on_host=len(weights))
        kinds = [*programs.optimizer._slots, "weights"] * (kind == "update") + [SUMS] * (
            programs.accumulate > 1
        )
        changed = [key(x, name) for name in reversed(list(weights)) for x in kinds]
        changed += [*(key("weights", name) for name in programs.trainable.statistics), COUNTS]

        def step(call: Call) -> list[Tensor]:
            status, new = programs.step(call, updates=kind == "update")
            return [status, *map(new.__getitem__, changed)]

        return self._traced(kind, labels, step, on_device=1, state=list(map(private_name, changed)))

    def _traced(
        self,
        name: str,
        labels: int,
        function: Callable[[Call], Sequence[Any]],
        *,
        on_host: int = 0,
        on_device: int = 0,
        state: Sequence[str] = (),
    ) -> Callee:
        """The function returns so many outputs for each side, and then the new `state`."""
        inputs, names = self.programs.trainable.inputs, list(self.state)
        declared = [*inputs, *(ValueInfo(x) for x in self._values({}, [None] * labels, 0))]
        declared += [
            ValueInfo(private_name(k), dtypes.of(x.dtype), x.shape) for k, x in self.state.items()
        ]

        def traced(model: Any, *values: Any) -> Sequence[Any]:
            feeds, rest = values[: len(inputs)], values[len(inputs) :]
            kept = dict(zip(names, rest[labels + 1 :], strict=True))
            return function(
                Call(model=model, feeds=feeds, labels=rest[:labels], rate=rest[labels], state=kept)
            )

        name, returned, compiler = f"{name} {labels}", on_host + on_device, self.engine.compiler
        outputs = tuple(private_name(f"{name} {i}") for i in range(returned + len(state)))
        signature = Signature(inputs=tuple(declared), outputs=tuple(map(ValueInfo, outputs)))
        call = graph.Call(
            fed=tuple(x.name for x in declared),
            on_host=outputs[:on_host],
            on_device=outputs[on_host:returned],
            state=tuple(zip(state, outputs[returned:], strict=True)),
        )
        return compiler.graph.within(name, signature, traced).entry(call, compiler.mode)

    def check_gradients(self, feeds: Mapping[str, Any]) -> None:
        """Refuses a model that has no gradient for a weight, by tracing it for made-up inputs."""
        programs, reached = self.programs, set[str]()

        def probe(call: Call) -> list[Tensor]:
            output = programs.outputs(call, training=True)[len(programs.trainable.outputs)]
            total = (
                output.cast(dtypes.FLOAT32) * 1
                if output.dtype.is_float
                else as_tensor(0, dtypes.FLOAT32)
            )
            reached.update(k for k, x in programs.gradients(call, total).items() if x is not None)
            lacking = [name for name in programs.trainable.weights if name not in reached]
            if lacking and not waiting:
                stop = autodiff.where_it_stops(output, call.state[key("weights", lacking[0])])
                if stop is not None:
                    raise autodiff.NoGradient(
                        stop, f"it rounds or compares what {lacking[0]!r} gives it"
                    )
                raise UnsupportedError(
                    f"the loss does not depend on {lacking}. Leave them out of train."
                )
            return [total]

        state = {
            private_name(k): OnDevice(x.dtype, x.shape) if self.engine.gpu else x
            for k, x in self.state.items()
        }
        waiting, examples = (
            [self._traced("probe", 0, probe, on_host=1)],
            self._values(feeds, [], 0) | state,
        )
        # Made-up shapes need not suit the model. A step then finds what this has missed.
        with contextlib.suppress(InputError, ModelError):
            for _ in range(_MOST_ARMS):
                if waiting and isinstance(exit := waiting.pop().trace(examples).exit, Branch):
                    waiting += exit.callees
