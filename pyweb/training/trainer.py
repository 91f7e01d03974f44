"""`Trainer`."""

import dataclasses
import functools
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from pathlib import Path
from typing import Any, Self, TypedDict, Unpack

import numpy as np

from pyweb._waiting import block, give_way
from pyweb.api.device import Device, DeviceLike, resolve
from pyweb.api.options import SessionOptions, settings_of
from pyweb.api.producers import prepare_onnx, read_onnx
from pyweb.api.records import Stats
from pyweb.errors import InputError
from pyweb.frontend.onnx.trainable import Trainable
from pyweb.ir.dtypes import Array
from pyweb.loader.engine import Engine
from pyweb.sources.locate import ModelLike, source_of
from pyweb.training import exporting, files, progress
from pyweb.training.feeding import Feeder
from pyweb.training.lora import LoRA
from pyweb.training.loss_value import Loss, values_of
from pyweb.training.losses import NAMED, loss_function
from pyweb.training.optimizers import AdamW, Optimizer
from pyweb.training.programs import COUNTS, Programs, key
from pyweb.training.runner import Runner

Feeds = Mapping[str, Any]
Batches = Iterable[tuple[Feeds, Any] | Feeds]
PathLike = str | os.PathLike[str]

_SECONDS_BETWEEN_READS = 0.25


class _Settings(TypedDict, total=False):
    train: str | Sequence[str]
    loss: str | Callable[..., Any]
    optimizer: Optimizer | None
    lora: LoRA | None
    output: str | None
    clip: float | None
    accumulate: int
    seed: int
    device: DeviceLike
    options: SessionOptions | None


class Trainer:
    """Trains some of an ONNX model's weights. The model is given as to a session.

    `train` has patterns for the names of initializers. `loss` is "cross_entropy", "squared_error",
    "binary_cross_entropy", the name of an output, or a function `(op, output, *labels)`. It reads
    the model's `output`, by default the first. `clip` bounds the norm of all gradients together.
    With `accumulate`, that many steps make one update. `seed` decides dropout and LoRA's start.

    Each method that waits has a form `..._async` that can be awaited.
    """

    def __init__(
        self,
        model: ModelLike,
        *,
        train: str | Sequence[str] = (),
        loss: str | Callable[..., Any] = "cross_entropy",
        optimizer: Optimizer | None = None,
        lora: LoRA | None = None,
        output: str | None = None,
        clip: float | None = None,
        accumulate: int = 1,
        seed: int = 0,
        device: DeviceLike = "auto",
        options: SessionOptions | None = None,
    ) -> None:
        block(
            self._open(
                model,
                train=train,
                loss=loss,
                optimizer=optimizer,
                lora=lora,
                output=output,
                clip=clip,
                accumulate=accumulate,
                seed=seed,
                device=device,
                options=options,
            )
        )

    @classmethod
    async def create(cls, model: ModelLike, **settings: Unpack[_Settings]) -> Self:
        """Makes a trainer as the constructor does, without blocking."""
        trainer = cls.__new__(cls)
        await trainer._open(model, **{**(cls.__init__.__kwdefaults__ or {}), **settings})
        return trainer

    async def _open(
        self,
        model: ModelLike,
        *,
        train: str | Sequence[str],
        loss: str | Callable[..., Any],
        optimizer: Optimizer | None,
        lora: LoRA | None,
        output: str | None,
        clip: float | None,
        accumulate: int,
        seed: int,
        device: DeviceLike,
        options: SessionOptions | None,
    ) -> None:
        if not (train or lora):
            raise InputError('nothing is to be trained. Pass train=["*"], other patterns, or lora.')
        if not (isinstance(accumulate, int) and accumulate >= 1 and (clip is None or clip > 0)):
            raise InputError("accumulate must be a whole number of at least 1, and clip above 0.")
        self.optimizer, self._seed, self._steps = optimizer or AdamW(), seed, 0
        if not isinstance(self.optimizer, Optimizer):
            raise InputError("the optimizer must be pyweb.training's SGD or AdamW.")
        settings = dataclasses.replace(
            settings_of(options or SessionOptions()), float32_activations=True
        )
        source, self._device = source_of(model, None), await resolve(device)
        graph = await read_onnx(source, settings)
        function, labels = loss_function(loss, [x.name for x in graph.outputs])
        trainable = Trainable.of(
            graph,
            patterns=[train] if isinstance(train, str) else train,
            adapt=functools.partial(lora._adapters, seed=seed) if lora else lambda _: (),
            output=loss if isinstance(loss, str) and loss not in NAMED else output,
            loss=loss,
        )
        cache = self._device._programs if self._device else None
        engine = Engine.of(await prepare_onnx(source, trainable.graph, settings), cache, settings)
        programs = Programs(
            trainable=trainable,
            loss=function,
            optimizer=self.optimizer,
            clip=clip,
            accumulate=accumulate,
        )
        self._feeder = Feeder(dataclasses.replace(graph, inputs=trainable.inputs), labels=labels)
        self._runner = await Runner.create(engine, programs)
        self._runner.check_gradients(self._feeder.made_up())
        self._fingerprint = ""

    async def _run(
        self, kind: str, feeds: Feeds, labels: Sequence[Any], *, rate: float = 0
    ) -> list[Any]:
        draw = np.array([self._steps % 2**32, self._seed % 2**32], np.uint32)
        return await self._runner.run(kind, self._feeder.feeds(feeds), labels, rate=rate, draw=draw)

    def step(self, feeds: Feeds, labels: Any = None) -> Loss:
        """Runs the model forwards and backwards, and updates the weights, without waiting."""
        return block(self.step_async(feeds, labels))

    async def step_async(self, feeds: Feeds, labels: Any = None) -> Loss:
        accumulate = self._runner.programs.accumulate
        kind = "accumulate" if (self._steps + 1) % accumulate else "update"
        rate = self.optimizer._rate(self._steps // accumulate)
        (status,) = await self._run(kind, feeds, self._feeder.labels(labels), rate=rate)
        self._steps += 1
        return Loss(status, step=self._steps, counts=self._runner.engine.executor.counts)

    def gradients(self, feeds: Feeds, labels: Any = None) -> dict[str, Array]:
        """Returns each trained weight's gradient, as the next step would find it."""
        return block(self.gradients_async(feeds, labels))

    async def gradients_async(self, feeds: Feeds, labels: Any = None) -> dict[str, Array]:
        found = await self._run("gradients", feeds, self._feeder.labels(labels))
        return dict(zip(self._runner.programs.trainable.weights, reversed(found), strict=True))

    def evaluate(self, feeds: Feeds, labels: Any = None) -> float:
        """Returns the loss without dropout, and with the batch norms' running statistics."""
        return block(self.evaluate_async(feeds, labels))

    async def evaluate_async(self, feeds: Feeds, labels: Any = None) -> float:
        return float((await self._run("loss", feeds, self._feeder.labels(labels)))[0])

    def predict(self, feeds: Feeds) -> list[Any]:
        """Returns the model's outputs, as a session of its export would."""
        return block(self.predict_async(feeds))

    async def predict_async(self, feeds: Feeds) -> list[Any]:
        interface = self._feeder.interface
        return list(
            map(interface.to_public, interface.outputs(None), await self._run("outputs", feeds, []))
        )

    def fit(self, batches: Batches, *, epochs: int = 1) -> list[float]:
        """Takes a step for each pair of feeds and labels, shows progress, and returns losses."""
        return block(self.fit_async(batches, epochs=epochs))

    async def fit_async(self, batches: Batches, *, epochs: int = 1) -> list[float]:
        if epochs > 1 and iter(batches) is batches:
            raise InputError(
                "these batches can be read only once. For several epochs, pass a list."
            )
        losses, unread, last_read = list[float](), list[Loss](), 0.0
        with progress.showing(
            epochs * len(batches) if isinstance(batches, Sized) else None
        ) as show:
            for batch in (batch for _ in range(epochs) for batch in batches):
                feeds, labels = (batch, None) if isinstance(batch, Mapping) else batch
                unread.append(await self.step_async(feeds, labels))
                if time.monotonic() - last_read > _SECONDS_BETWEEN_READS:
                    losses += await values_of(unread)
                    unread, last_read = [], time.monotonic()
                    show(losses)
                    await give_way()
            if unread:
                show(losses := losses + await values_of(unread))
        return losses

    def weights(self) -> dict[str, Array]:
        """Returns what is trained, and the batch norms' running statistics, as float32."""
        return block(self.weights_async())

    async def weights_async(self) -> dict[str, Array]:
        trainable = self._runner.programs.trainable
        keys = {key("weights", name): name for name in (*trainable.weights, *trainable.statistics)}
        return {keys[k]: x for k, x in (await self._runner.download(list(keys))).items()}

    def skipped_updates(self) -> int:
        """Returns how many updates were left out, for a loss that was not finite or a bad index."""
        return block(self.skipped_updates_async())

    async def skipped_updates_async(self) -> int:
        return int((await self._runner.download([COUNTS]))[COUNTS][1])

    def export(self, path: PathLike) -> None:
        """Writes the model with its present weights, as ONNX."""
        block(self.export_async(path))

    async def export_async(self, path: PathLike) -> None:
        source, trainable = self._runner.engine.source, self._runner.programs.trainable
        await exporting.export(Path(path), source, trainable, await self.weights_async())

    def save(self, path: PathLike) -> None:
        """Writes a checkpoint: the trained weights, the optimizer's state and the step count."""
        block(self.save_async(path))

    async def save_async(self, path: PathLike) -> None:
        files.check_is_not_the_model(Path(path), self._runner.engine.source)
        metadata = {
            "model": await self._model_hash(),
            "steps": str(self._steps),
            "seed": str(self._seed),
        }
        files.write_checkpoint(
            Path(path), await self._runner.download(list(self._runner.state)), metadata
        )

    def load(self, path: PathLike) -> None:
        """Goes on from a checkpoint of the same model, trained weights and kind of optimizer."""
        block(self.load_async(path))

    async def load_async(self, path: PathLike) -> None:
        arrays, metadata = files.read_checkpoint(Path(path))
        if metadata.get("model") != await self._model_hash():
            raise InputError(f"{str(path)!r} is a checkpoint of another model.")
        own, stored = (
            {(k, x.shape, x.dtype) for k, x in y.items()} for y in (self._runner.state, arrays)
        )
        if differing := sorted({name for name, *_ in own ^ stored}):
            raise InputError(
                f"{str(path)!r} was saved with another train, lora, optimizer or accumulate."
                f" These differ: {differing[:4]}."
            )
        await self._runner.upload(arrays)
        self._steps, self._seed = int(metadata["steps"]), int(metadata["seed"])

    async def _model_hash(self) -> str:
        self._fingerprint = self._fingerprint or await files.fingerprint(self._runner.engine.source)
        return self._fingerprint

    @property
    def steps(self) -> int:
        """How many have been taken, those before a checkpoint included."""
        return self._steps

    @property
    def device(self) -> Device | None:
        return self._device

    @property
    def stats(self) -> Stats:
        """As a session's. `gpu_bytes` includes the trained weights and the optimizer's state."""
        stats = Stats._of(self._runner.engine)
        held = sum(x.nbytes for x in self._runner.state.values()) if self._device else 0
        return dataclasses.replace(stats, gpu_bytes=stats.gpu_bytes + held)
