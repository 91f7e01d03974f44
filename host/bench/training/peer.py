"""Trains an ONNX model with tinygrad, on WebGPU through Dawn."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from ..tinygrad_peer import AdamW, Context, OnnxRunner, Tensor, TinyJit
from .networks import Task


def stepper(task: Task, *, trained: list[str], rate: float) -> Callable[[], float]:
    """Returns a function that uploads the batch, takes a compiled step and reads the loss."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "model.onnx")).write_bytes(task.model)
        network = OnnxRunner(path)
        values = network.graph_values
        # Scalars are already constants, and tinygrad would need a C compiler to read them.
        stored = {k: x for k, x in values.items() if x is not None and x.ndim}
        values |= {k: Tensor(x.numpy()).realize() for k, x in stored.items()}
    optimizer = AdamW([values[name] for name in trained], rate)
    ((name, x),) = task.feeds.items()

    def update(x: Tensor, labels: Tensor) -> Tensor:
        optimizer.zero_grad()
        (logits,) = network({name: x}).values()
        loss = logits.sparse_categorical_crossentropy(labels).backward()
        return loss.realize(*optimizer.schedule_step())

    compiled, labels = TinyJit(update), task.labels.astype(np.int32)

    def step() -> float:
        with Context(TRAINING=1):
            return float(compiled(Tensor(x).realize(), Tensor(labels).realize()).item())

    return step
