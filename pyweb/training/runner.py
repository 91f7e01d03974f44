"""`Runner`: a trainer's state on its device, and the plans that read and update it."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from pyweb import autodiff
from pyweb.errors import InputError, ModelError, UnsupportedError
from pyweb.executor import transfer
from pyweb.executor.arrays import DeviceArray
from pyweb.frontend import graph
from pyweb.frontend.graph import Signature, ValueInfo, private_name
from pyweb.frontend.onnx.training.uses import values_of
from pyweb.ir import dtypes
from pyweb.ir.dtypes import Array
from pyweb.ir.function import Branch, Callee
from pyweb.ir.inputs import OnDevice
from pyweb.ir.tensor import Tensor, as_tensor
from pyweb.loader.engine import Engine
from pyweb.training.objective import Labels
from pyweb.training.programs import COUNTS, SUMS, WEIGHTS, Call, Programs, key
from pyweb.training.trainable import Forward

Kind = Literal["outputs", "loss", "gradients", "accumulate", "update"]

_NUMBERS = private_name("numbers")
_MOST_ARMS = 16  # of branches, that are looked through for gradients when a trainer is made


class Batch(NamedTuple):
    """Feeds and labels that have been checked, with the pass that takes them."""

    forward: Forward
    feeds: Mapping[str, Any]
    labels: Labels

    def values(self, numbers: Sequence[float]) -> dict[str, Any]:
        labels = {private_name(f"labels {i}"): x for i, x in enumerate(self.labels.arrays)}
        return {**self.feeds, **labels, _NUMBERS: np.array(numbers, np.float32)}


class Runner:
    def __init__(self, engine: Engine, programs: Programs, state: dict[str, Any]) -> None:
        self.engine, self.programs, self.state = engine, programs, state
        self._entries: dict[Hashable, Callee] = {}

    @staticmethod
    async def create(engine: Engine, programs: Programs) -> "Runner":
        """Returns a runner with its state on the device. Floats are kept as float32."""
        trainable, gpu, state = programs.trainable, engine.gpu, {}

        def zeros(shape: tuple[int, ...], dtype: Any) -> Any:
            return transfer.zeros(gpu, shape, np.dtype(dtype)) if gpu else np.zeros(shape, dtype)

        for name, array in {**trainable.weights, **trainable.buffers}.items():
            values = await values_of(array)
            dtype = np.float32 if values.dtype.kind == "f" else None
            state[key(WEIGHTS, name)] = transfer.copy(np.asarray(values, dtype, order="C"), gpu)
        kinds = [*programs.slots, *[SUMS] * (programs.accumulate > 1)]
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
        self, kind: Kind, batch: Batch, *, numbers: Sequence[float], draw: Array
    ) -> list[Any]:
        """Runs one of the programs. `draw` has the two words that its random numbers come from."""
        if isinstance(counts := self.state[COUNTS], DeviceArray):
            transfer.check_alive(counts)
        self.engine.executor.entropy = itertools.repeat(draw)
        return await self.engine.execute(*self.call(kind, batch, numbers=numbers))

    def call(
        self, kind: Kind, batch: Batch, *, numbers: Sequence[float]
    ) -> tuple[Callee, dict[str, Any]]:
        """Returns one of the programs, and all that it is fed."""
        which = kind, batch.forward, len(batch.labels.arrays), batch.labels.summing_to_one
        if which not in self._entries:
            self._entries[which] = self._entry(kind, batch, numbers)
        state = {private_name(name): x for name, x in self.state.items()}
        return self._entries[which], batch.values(numbers) | state

    def _entry(self, kind: Kind, batch: Batch, numbers: Sequence[float]) -> Callee:
        programs, traced = self.programs, functools.partial(self._traced, kind, batch, len(numbers))
        if kind == "outputs":
            return traced(programs.predictions, on_host=len(batch.forward.outputs))
        if kind == "loss":
            return traced(programs.loss, on_host=1)
        if kind == "gradients":
            return traced(programs.gradients, on_host=len(programs.trainable.weights))
        changed = programs.changed(batch.forward, updates=kind == "update")
        step = functools.partial(programs.step, updates=kind == "update")
        return traced(step, on_device=1, state=list(map(private_name, changed)))

    def _traced(
        self,
        name: str,
        batch: Batch,
        numbers: int,
        function: Callable[[Call], Sequence[Any]],
        *,
        on_host: int = 0,
        on_device: int = 0,
        state: Sequence[str] = (),
    ) -> Callee:
        """Returns the callee of a program.

        It returns `on_host` outputs, then `on_device` ones, and then the new `state`.
        """
        forward, (arrays, summing_to_one), names = batch.forward, batch.labels, list(self.state)
        fed, labels = len(forward.inputs), len(arrays)
        declared = [
            *forward.inputs,
            *(ValueInfo(private_name(f"labels {index}")) for index in range(labels)),
            ValueInfo(_NUMBERS, dtypes.FLOAT32, (numbers,)),
            *(
                ValueInfo(private_name(k), dtypes.of(x.dtype), x.shape)
                for k, x in self.state.items()
            ),
        ]

        def traced(model: Any, *values: Any) -> Sequence[Any]:
            call = Call(
                forward=forward,
                model=model,
                feeds=values[:fed],
                labels=values[fed : fed + labels],
                summing_to_one=summing_to_one,
                numbers=values[fed + labels],
                state=dict(zip(names, values[fed + labels + 1 :], strict=True)),
            )
            return function(call)

        name, returned = f"{name} {len(self._entries)}", on_host + on_device
        outputs = tuple(private_name(f"{name} {i}") for i in range(returned + len(state)))
        signature = Signature(inputs=tuple(declared), outputs=tuple(map(ValueInfo, outputs)))
        call = graph.Call(
            fed=tuple(x.name for x in declared),
            on_host=outputs[:on_host],
            on_device=outputs[on_host:returned],
            state=tuple(zip(state, outputs[returned:], strict=True)),
        )
        compiler = self.engine.compiler
        return compiler.graph.within(name, signature, traced).entry(call, compiler.mode)

    def check_gradients(self, batch: Batch) -> None:
        """Refuses a model that has no gradient for a weight, by tracing it for made-up inputs."""
        programs, reached = self.programs, set[str]()

        def probe(call: Call) -> list[Tensor]:
            operands = programs.operands(call)
            output = call.forward(operands)[call.forward.output_index]
            is_float = isinstance(output, Tensor) and output.dtype.is_float
            total = output.cast(dtypes.FLOAT32) * 1 if is_float else as_tensor(0, dtypes.FLOAT32)
            weights = operands.weights
            found = autodiff.vjp([total], [total], list(weights.values()))
            reached.update(k for k, x in zip(weights, found, strict=True) if x is not None)
            lacking = [name for name in programs.trainable.weights if name not in reached]
            if lacking and not waiting:
                if (stop := autodiff.where_it_stops(output, weights[lacking[0]])) is not None:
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
        waiting, examples = [self._traced("probe", batch, 1, probe, on_host=1)], batch.values([0])
        # Made-up shapes need not suit the model. A step then finds what this has missed.
        with contextlib.suppress(InputError, ModelError):
            for _ in range(_MOST_ARMS):
                if waiting and isinstance(
                    exit := waiting.pop().trace(examples | state).exit, Branch
                ):
                    waiting += exit.callees
