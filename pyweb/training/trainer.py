"""`Trainer`, the public class that trains a model's weights."""

import dataclasses
import functools
import operator
import os
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypedDict, Unpack, cast

import numpy as np

from pyweb._waiting import block, give_way
from pyweb.api.device import Device, DeviceLike, resolve
from pyweb.api.options import SessionOptions, settings_of
from pyweb.api.producers import checkpoint_graph
from pyweb.api.records import Stats
from pyweb.errors import InputError
from pyweb.ir.dtypes import Array
from pyweb.loader.engine import Engine
from pyweb.sources.locate import ModelLike, source_of
from pyweb.training import files, progress
from pyweb.training.checkpoints import A_FUNCTION, Checkpoint, optimizer_settings
from pyweb.training.lora import LoRA
from pyweb.training.loss_value import Loss, values_of
from pyweb.training.objective import Labels, Objective
from pyweb.training.onnx_model import OnnxModel
from pyweb.training.optimizers import AdamW, Optimizer
from pyweb.training.programs import COUNTS, WEIGHTS, Programs, key
from pyweb.training.runner import Batch, Kind, Runner
from pyweb.training.summary import headline, summary
from pyweb.training.trainable import Choices, Trainable
from pyweb.training.turns import Turns

if TYPE_CHECKING:
    import torch

Feeds = Mapping[str, Any] | str | Sequence[Any]  # for a language model, also lines and chats
Batches = Iterable[Any]
PathLike = str | os.PathLike[str]

_SECONDS_BETWEEN_READS = 0.25


async def _open_model(model: "ModelLike | torch.nn.Module", choices: Choices) -> Trainable:
    torch = sys.modules.get("torch")
    if torch and isinstance(model, torch.nn.Module):
        from pyweb.training.pytorch.module import TorchModule

        return TorchModule(model, choices)
    if not (choices.patterns or choices.lora):
        raise InputError('nothing is to be trained. Pass train=["*"], other patterns, or lora.')
    source = source_of(model, None)
    if graph := await checkpoint_graph(source, choices.settings):
        from pyweb.training.language_model import LanguageModel

        return LanguageModel(cast(Any, graph), choices)
    return await OnnxModel.open(source, choices)


class _Settings(TypedDict, total=False):
    train: str | Sequence[str]
    loss: str | Callable[..., Any]
    optimizer: Optimizer | None
    lora: LoRA | None
    output: str | None
    class_axis: int | None
    clip: float | None
    accumulate: int
    seed: int
    device: DeviceLike
    options: SessionOptions | None


class Trainer:
    """Trains some of a model's weights. The model is a PyTorch module, or given as to a session.

    `train` has patterns for the names of parameters. `loss` is "cross_entropy", "squared_error",
    "binary_cross_entropy", the name of an output, or a function `(op, output, *labels)`. It reads
    the model's `output`, by default the first, whose classes lie along `class_axis`. `clip` bounds
    the norm of all gradients together. With `accumulate`, that many steps make one update. `seed`
    decides dropout and LoRA's start.

    Each method that waits has a form `..._async` that can be awaited.
    """

    def __init__(
        self,
        model: "ModelLike | torch.nn.Module",
        *,
        train: str | Sequence[str] = (),
        loss: str | Callable[..., Any] = "cross_entropy",
        optimizer: Optimizer | None = None,
        lora: LoRA | None = None,
        output: str | None = None,
        class_axis: int | None = None,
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
                class_axis=class_axis,
                clip=clip,
                accumulate=accumulate,
                seed=seed,
                device=device,
                options=options,
            ),
            instead="await Trainer.create(...)",
        )

    @classmethod
    async def create(
        cls, model: "ModelLike | torch.nn.Module", **settings: Unpack[_Settings]
    ) -> Self:
        """Makes a trainer as the constructor does, without blocking."""
        trainer = cls.__new__(cls)
        await trainer._open(model, **{**(cls.__init__.__kwdefaults__ or {}), **settings})
        return trainer

    async def _open(
        self,
        model: "ModelLike | torch.nn.Module",
        *,
        train: str | Sequence[str],
        loss: str | Callable[..., Any],
        optimizer: Optimizer | None,
        lora: LoRA | None,
        output: str | None,
        class_axis: int | None,
        clip: float | None,
        accumulate: int,
        seed: int,
        device: DeviceLike,
        options: SessionOptions | None,
    ) -> None:
        if not (isinstance(accumulate, int) and accumulate >= 1 and (clip is None or clip > 0)):
            raise InputError("accumulate must be a whole number of at least 1, and clip above 0.")
        self.optimizer, self._seed, self._steps = optimizer or AdamW(), operator.index(seed), 0
        if not isinstance(self.optimizer, Optimizer):
            raise InputError("the optimizer must be pyweb.training's SGD or AdamW.")
        settings = settings_of(options or SessionOptions())
        self._choices = Choices(
            patterns=[train] if isinstance(train, str) else list(train),
            lora=lora,
            seed=seed,
            objective=Objective(loss=loss, output=output, class_axis=class_axis),
            settings=dataclasses.replace(settings, float32_activations=True),
        )
        self._device, self._is_as_stored = await resolve(device), False
        programs = Programs(
            trainable=await _open_model(model, self._choices),
            objective=self._choices.objective,
            optimizer=type(self.optimizer),
            slots=self.optimizer._slots,
            clip=clip and float(clip),
            accumulate=accumulate,
        )
        self._runner, self._turns = await self._runner_for(programs), Turns()
        if (feeds := self._trainable.made_up_feeds()) is not None:
            batch = Batch(*self._trainable.prepare(feeds, training=True), Labels([]))
            self._runner.check_gradients(batch)

    async def _runner_for(self, programs: Programs) -> Runner:
        cache = self._device._programs if self._device else None
        engine = Engine.of(programs.trainable.graph, cache, self._choices.settings)
        return await Runner.create(engine, programs)

    @property
    def _trainable(self) -> Trainable:
        return self._runner.programs.trainable

    def _batch(self, feeds: Feeds, labels: Any, *, training: bool) -> Batch:
        feeds, labels = self._trainable.labelled(feeds, labels)
        checked = self._choices.objective.labels(labels)
        return Batch(*self._trainable.prepare(feeds, training=training), checked)

    async def _run(self, kind: Kind, batch: Batch, numbers: Sequence[float] = (0,)) -> list[Any]:
        draw = np.array([self._steps % 2**32, self._seed % 2**32], np.uint32)
        return await self._runner.run(kind, batch, numbers=numbers, draw=draw)

    async def _in_turn(self, work: Callable[..., Any], *arguments: Any) -> Any:
        """Runs work after all earlier work. Every access to the state goes through here."""
        return await self._turns.take(functools.partial(work, *arguments))

    def step(self, feeds: Feeds, labels: Any = None) -> Loss:
        """Runs the model forwards and backwards, and updates the weights, without waiting."""
        return block(self.step_async(feeds, labels))

    async def step_async(self, feeds: Feeds, labels: Any = None) -> Loss:
        batch = self._batch(feeds, labels, training=True)
        return await self._turns.take(functools.partial(self._step, batch))

    async def _step(self, batch: Batch) -> Loss:
        programs, optimizer = self._runner.programs, self.optimizer
        if type(optimizer) is not programs.optimizer or optimizer._slots != programs.slots:
            raise InputError("a trainer keeps its kind of optimizer, and whether it has momentum.")
        kind: Kind = "accumulate" if (self._steps + 1) % programs.accumulate else "update"
        numbers = optimizer._numbers(self._steps // programs.accumulate)
        (status,) = await self._run(kind, batch, numbers)
        self._steps += 1
        return Loss(status, step=self._steps, counts=self._runner.engine.executor.counts)

    def gradients(self, feeds: Feeds, labels: Any = None) -> dict[str, Array]:
        """Returns each trained weight's gradient, as the next step would find it."""
        return block(self.gradients_async(feeds, labels))

    async def gradients_async(self, feeds: Feeds, labels: Any = None) -> dict[str, Array]:
        batch = self._batch(feeds, labels, training=True)
        found = await self._in_turn(self._run, "gradients", batch)
        return dict(zip(self._trainable.weights, reversed(found), strict=True))

    def evaluate(self, feeds: Feeds, labels: Any = None) -> float:
        """Returns the loss without dropout, and with the batch norms' running statistics."""
        return block(self.evaluate_async(feeds, labels))

    async def evaluate_async(self, feeds: Feeds, labels: Any = None) -> float:
        batch = self._batch(feeds, labels, training=False)
        return float((await self._in_turn(self._run, "loss", batch))[0])

    def predict(self, feeds: Feeds) -> list[Any]:
        """Returns the model's outputs, as `evaluate` computes them."""
        return block(self.predict_async(feeds))

    async def predict_async(self, feeds: Feeds) -> list[Any]:
        batch = Batch(*self._trainable.prepare(feeds, training=False), Labels([]))
        return self._trainable.as_public_outputs(await self._in_turn(self._run, "outputs", batch))

    def fit(self, batches: Batches, *, epochs: int = 1) -> list[float]:
        """Takes a step for each pair of feeds and labels, shows progress, and returns losses."""
        return block(self.fit_async(batches, epochs=epochs))

    async def fit_async(self, batches: Batches, *, epochs: int = 1) -> list[float]:
        if epochs > 1 and iter(batches) is batches:
            raise InputError(
                "these batches can be read only once. For several epochs, pass a list."
            )
        losses, unread, last_read = list[float](), list[Loss](), 0.0
        total = epochs * len(batches) if isinstance(batches, Sized) else None
        with progress.showing(headline(self.trained, self.frozen), total) as show:
            for batch in (batch for _ in range(epochs) for batch in batches):
                unread.append(await self.step_async(*self._trainable.batch_of(batch)))
                if time.monotonic() - last_read > _SECONDS_BETWEEN_READS:
                    losses += await values_of(unread)
                    unread, last_read = [], time.monotonic()
                    show(losses)
                    await give_way()
            if unread:
                show(losses := losses + await values_of(unread))
        return losses

    def weights(self) -> dict[str, Any]:
        """Returns what is trained, and the batch norms' running statistics, as float32.

        For a PyTorch module, it returns a whole `state_dict()`.
        """
        return block(self.weights_async())

    async def weights_async(self) -> dict[str, Any]:
        return self._trainable.as_public_weights(await self._in_turn(self._weights))

    async def _weights(self) -> dict[str, Array]:
        names = [*self._trainable.weights, *self._trainable.buffers]
        arrays = await self._runner.download([key(WEIGHTS, name) for name in names])
        return dict(zip(names, arrays.values(), strict=True))

    def skipped_updates(self) -> int:
        """Counts the updates that were left out, for a bad index or a number that is not finite."""
        return block(self.skipped_updates_async())

    async def skipped_updates_async(self) -> int:
        return int((await self._in_turn(lambda: self._runner.download([COUNTS])))[COUNTS][1])

    def export(self, path: PathLike) -> None:
        """Writes an ONNX model with its present weights, or a language model's adapter."""
        block(self.export_async(path))

    async def export_async(self, path: PathLike) -> None:
        files.check_is_not_the_model(Path(path), self._trainable.graph.source)
        await self._in_turn(self._export, Path(path))

    async def _export(self, path: Path) -> None:
        await self._trainable.export(path, await self._weights())

    def save(self, path: PathLike) -> None:
        """Writes a checkpoint: the trained weights, the optimizer, and the count of steps."""
        block(self.save_async(path))

    async def save_async(self, path: PathLike) -> None:
        files.check_is_not_the_model(Path(path), self._trainable.graph.source)
        await self._in_turn(self._save, Path(path))

    async def _save(self, path: Path) -> None:
        settings = await self._settings()
        Checkpoint(
            model=settings.pop("model"),
            settings=settings,
            optimizer=optimizer_settings(self.optimizer),
            steps=self._steps,
            seed=self._seed,
            as_stored=self._is_as_stored,
            arrays=await self._runner.download(list(self._runner.state)),
        ).write(path)

    async def _settings(self) -> dict[str, Any]:
        """Returns what a checkpoint must agree on with the trainer that loads it."""
        programs, objective, lora = (
            self._runner.programs,
            self._choices.objective,
            self._choices.lora,
        )
        return {
            **await self._trainable.identity(),
            "optimizer": programs.optimizer.__name__,
            "lr": A_FUNCTION if callable(self.optimizer.lr) else "a number",
            "loss": A_FUNCTION if callable(objective.loss) else objective.loss,
            "output": objective.output,
            "class_axis": objective.class_axis,
            "clip": programs.clip,
            "accumulate": programs.accumulate,
            "LoRA's rank": lora and lora.rank,
            "LoRA's alpha": lora and float(lora.alpha),
        }

    def load(self, path: PathLike) -> None:
        """Goes on from a checkpoint of a trainer that was made with the same arguments."""
        block(self.load_async(path))

    async def load_async(self, path: PathLike) -> None:
        await self._in_turn(self._load, Path(path))

    async def _load(self, path: Path) -> None:
        checkpoint, settings = Checkpoint.read(path), await self._settings()
        if checkpoint.model != settings["model"]:
            raise InputError(f"{str(path)!r} is a checkpoint of another model.")
        checkpoint.check_settings(path, settings)
        optimizer, runner = checkpoint.restored(self.optimizer), self._runner
        if checkpoint.as_stored and checkpoint.differing(runner.state):
            trainable = await self._trainable.as_stored() or self._trainable
            runner = await self._runner_for(
                dataclasses.replace(runner.programs, trainable=trainable)
            )
        if differing := checkpoint.differing(runner.state):
            raise InputError(
                f"{str(path)!r} was saved with another train, lora, optimizer or accumulate."
                f" These differ: {differing[:4]}."
            )
        if runner is not self._runner:
            message = (
                f"{str(path)!r} has initializers as the model's file stores them, which are not"
                " its parameters. The trainer goes on training those. See trainer.trained."
            )
            warnings.warn(message, stacklevel=1)
        await runner.upload(checkpoint.arrays)
        self._is_as_stored |= runner is not self._runner
        self._runner, self._steps, self._seed = runner, checkpoint.steps, checkpoint.seed
        vars(self.optimizer).update(optimizer)

    @property
    def steps(self) -> int:
        """The number of steps taken, including those before a checkpoint."""
        self._turns.wait()
        return self._steps

    @property
    def trained(self) -> dict[str, tuple[int, ...]]:
        """The shapes of the weights that are trained, by name."""
        return {name: x.shape for name, x in self._trainable.weights.items()}

    @property
    def frozen(self) -> dict[str, tuple[int, ...]]:
        """The shapes of the model's other parameters, by name."""
        return dict(self._trainable.frozen)

    def __repr__(self) -> str:
        return summary(self.trained, self.frozen)

    @property
    def device(self) -> Device | None:
        return self._device

    @property
    def stats(self) -> Stats:
        """The totals so far, as a session has them.

        `gpu_bytes` includes the trained weights and the optimizer's state.
        """
        stats = Stats._of(self._runner.engine)
        held = sum(x.nbytes for x in self._runner.state.values()) if self._device else 0
        return dataclasses.replace(stats, gpu_bytes=stats.gpu_bytes + held)
