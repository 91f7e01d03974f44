"""`Trainable`: what a trainer needs of a model, whichever producer it comes from."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from pyweb import autodiff
from pyweb.frontend.graph import Graph, ValueInfo, Weights
from pyweb.ir.dtypes import Array
from pyweb.ir.tensor import Tensor, as_tensor
from pyweb.loader.settings import Settings
from pyweb.training.lora import LoRA
from pyweb.training.objective import Objective

Tensors = Mapping[str, Tensor]


@dataclass(frozen=True, kw_only=True)
class Choices:
    """What a trainer's caller has asked of the model."""

    patterns: Sequence[str]
    lora: LoRA | None
    seed: int
    objective: Objective
    settings: Settings


@dataclass(frozen=True, kw_only=True)
class Operands:
    """The tensors that a model is traced with. `model` calls the trainable's graph."""

    model: Callable[..., Sequence[Any]]
    feeds: Sequence[Any]
    weights: Tensors
    buffers: Tensors


@dataclass(frozen=True, kw_only=True)
class Differentiated:
    loss: Tensor
    gradients: Mapping[str, Tensor | None]  # None for a weight that the loss does not depend on
    buffers: Tensors  # the new contents of those that are updated


class LossOf(Protocol):
    def __call__(self, output: Tensor, /, *, stand_in: Tensor | None = None) -> Tensor:
        """Returns an output's loss. With a `stand_in` for the output, it is a function of that."""


class Forward(ABC):
    """A model's forward pass in one mode, for one kind of feeds. It is compared by identity."""

    inputs: tuple[ValueInfo, ...]
    outputs: tuple[ValueInfo, ...]
    output_index: int  # the index of the output that the loss reads
    updated: tuple[str, ...] = ()  # the buffers that it changes

    @abstractmethod
    def __call__(self, operands: Operands) -> Sequence[Any]:
        """Returns the outputs, and then the new contents of the `updated` buffers."""

    def differentiate(self, operands: Operands, loss_of: LossOf) -> Differentiated:
        results = self(operands)
        loss = loss_of(results[self.output_index])
        found = autodiff.vjp([loss], [as_tensor(1, loss.dtype)], list(operands.weights.values()))
        return Differentiated(
            loss=loss,
            gradients=dict(zip(operands.weights, found, strict=True)),
            buffers=dict(zip(self.updated, results[len(self.outputs) :], strict=True)),
        )


class Trainable(ABC):
    """A model, with some of its weights chosen to be trained."""

    graph: Graph  # which has the frozen weights
    weights: Weights  # the first values of the trained ones, in the order of their use
    buffers: Weights  # those of the tensors that a forward pass may change
    frozen: Mapping[str, tuple[int, ...]]  # the shapes of the other parameters

    @abstractmethod
    def prepare(self, feeds: Any, *, training: bool) -> tuple[Forward, dict[str, Any]]:
        """Checks a caller's feeds. Returns the pass that takes them, and the arrays to feed it."""

    @abstractmethod
    async def identity(self) -> dict[str, str]:
        """Returns the hashes by which a checkpoint recognises the model. One is named "model"."""

    @abstractmethod
    async def export(self, path: Path, values: Mapping[str, Array]) -> None:
        """Writes the model, given the present weights and buffers."""

    def as_public_weights(self, values: dict[str, Array]) -> dict[str, Any]:
        """Returns the present weights and buffers as the caller gets them."""
        return values

    def as_public_outputs(self, outputs: list[Any]) -> list[Any]:
        return outputs

    def made_up_feeds(self) -> Mapping[str, Any] | None:
        """Returns feeds with which the gradients can be checked before the first step."""
        return None

    def batch_of(self, batch: Any) -> tuple[Any, Any]:
        """Returns the feeds and the labels in an item of `fit`'s batches."""
        feeds, labels = (batch, None) if isinstance(batch, Mapping) else batch
        return feeds, labels

    def labelled(self, feeds: Any, labels: Any) -> tuple[Any, Any]:
        """Returns the feeds and the labels that a caller's stand for."""
        return feeds, labels

    async def as_stored(self) -> "Trainable | None":
        """Returns the model with the weights that a checkpoint of version 1 holds of it."""
        return None
