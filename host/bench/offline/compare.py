"""Runs `pyweb bench --offline`."""

import dataclasses
import json
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import pyweb

from .. import language
from ..measure import Timing
from ..training.networks import Task
from .driver import CHIPS
from .report import kernel_table, summary_table
from .worker import CompiledKernel, compile_kernels, compile_steps, on_stub, time_runs, time_tokens

Workloads = Mapping[str, tuple[bytes | str, dict[str, Any]]]


@dataclasses.dataclass(frozen=True, kw_only=True)
class ChipOutcome:
    chip: str
    kernels: dict[str, list[CompiledKernel]]
    host_times: dict[str, dict[str, Timing]]

    def __str__(self) -> str:
        tables = kernel_table(self.kernels), summary_table(self.kernels, self.host_times)
        return "\n\n".join([f"On {self.chip} ({CHIPS[self.chip]}):", *tables])


def kernels_on(
    chip: str, workloads: Workloads, options: pyweb.SessionOptions
) -> dict[str, list[CompiledKernel]]:
    """Returns each workload's dispatches, as the driver compiles them for a chip."""
    return on_stub(chip, partial(compile_kernels, workloads, options), debug="asm,shaderstats")


def compare(
    chip: str, workloads: Workloads, options: pyweb.SessionOptions, *, repeats: int
) -> ChipOutcome:
    times = {
        name: on_stub(chip, partial(time_runs, model, feeds, options, repeats))
        for name, (model, feeds) in workloads.items()
    }
    return ChipOutcome(chip=chip, kernels=kernels_on(chip, workloads, options), host_times=times)


def compare_language_model(
    chip: str, options: pyweb.SessionOptions, *, repeats: int
) -> ChipOutcome:
    """Measures workloads on a chip, and SmolLM2 as its builder writes it, with `accuracy_level`."""
    folder = language.built(language.SMOLLM, "int4", exact=False)
    path, prompt, token = folder / "model.onnx", "smollm2 prompt", "smollm2 token"
    workloads = {
        prompt: (str(path), _step_feeds(path, past=0, new=len(language.PROMPT))),
        token: (str(path), _step_feeds(path, past=len(language.PROMPT), new=1)),
        f"{token} after 4,096": (str(path), _step_feeds(path, past=4096, new=1)),
    }
    times = {token: on_stub(chip, partial(time_tokens, folder, options, repeats))}
    return ChipOutcome(chip=chip, kernels=kernels_on(chip, workloads, options), host_times=times)


def compile_training(
    chip: str, tasks: Mapping[str, Task], options: pyweb.SessionOptions
) -> ChipOutcome:
    """Returns the dispatches of each task's step."""
    kernels = on_stub(chip, partial(compile_steps, tasks, options), debug="asm,shaderstats")
    return ChipOutcome(chip=chip, kernels=kernels, host_times={})


def _step_feeds(path: Path, *, past: int, new: int) -> dict[str, Any]:
    feeds: dict[str, Any] = {
        "input_ids": np.ones((1, new), np.int64),
        "attention_mask": np.ones((1, past + new), np.int64),
    }
    decoder = json.loads((path.parent / "genai_config.json").read_bytes())["model"]["decoder"]
    cache = np.zeros((1, decoder["num_key_value_heads"], past, decoder["head_size"]), np.float32)
    for layer in range(decoder["num_hidden_layers"]):
        feeds |= {f"past_key_values.{layer}.{part}": cache for part in ("key", "value")}
    return feeds
