"""Trains an ONNX model with tinygrad, on WebGPU through Dawn."""

import os
import tempfile
from collections.abc import Callable
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path

import numpy as np

from .networks import Task

# tinygrad reads these when it is imported.
os.environ["DEV"] = "WEBGPU"
os.environ.setdefault("WEBGPU_PATH", str(files("pydawn") / "lib/libwebgpu_dawn_x86_64.so"))

from tinygrad import Context, Tensor, TinyJit
from tinygrad.nn.onnx import OnnxRunner
from tinygrad.nn.optim import AdamW

VERSION = f"tinygrad {version('tinygrad')}"


def stepper(task: Task, *, trained: list[str], rate: float) -> Callable[[], float]:
    """Returns a function that uploads the batch, takes a compiled step and reads the loss."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "model.onnx")).write_bytes(task.model)
        network = OnnxRunner(path)
        values = network.graph_values
        values |= {k: Tensor(x.numpy()).realize() for k, x in values.items() if x is not None}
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
