"""A language model's prompt and its decoding, on pyweb and on onnxruntime with a bound cache."""

import json
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import pyweb

from ..cache import cache
from ..tools import call
from . import peer
from .measure import Timing
from .outcome import Outcome

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
_PROMPT, _DECODED = 128, 16  # tokens


def built(source: str | Path, precision: str, provider: str = "cpu") -> Path:
    """By onnxruntime-genai, less `accuracy_level`, which lets onnxruntime round activations."""
    folder = cache("models") / f"{Path(source).name}-{precision}-{provider}"
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=folder.parent) as work:
            new = Path(work, "new")
            origin = ["-i" if isinstance(source, Path) else "-m", str(source)]
            options = [
                "-p",
                precision,
                "-e",
                provider,
                "-o",
                str(new),
                "-c",
                str(Path(work, "hub")),
            ]
            options += ["--extra_options", "hf_token=false"]
            call(sys.executable, "-m", "onnxruntime_genai.models.builder", *origin, *options)
            model = onnx.load(new / "model.onnx", load_external_data=False)
            for node in model.graph.node:
                for attribute in [x for x in node.attribute if x.name == "accuracy_level"]:
                    node.attribute.remove(attribute)
            onnx.save(model, new / "model.onnx")
            new.rename(folder)
    return folder


def greedy(session: Any, folder: Path, prompt: Sequence[int], room: int) -> Iterator[int]:
    """Through onnxruntime. A past and its present are one buffer on the session's device."""
    decoder = json.loads((folder / "genai_config.json").read_bytes())["model"]["decoder"]
    shape = [1, decoder["num_key_value_heads"], room, decoder["head_size"]]
    binding, inputs = session.io_binding(), {x.name: x.type for x in session.get_inputs()}
    binding.bind_output("logits")
    values = []
    for name in (name for name in inputs if name.startswith("past")):
        values.append(peer.value(session, shape, "f2" if "16" in inputs[name] else "f4"))
        binding.bind_ortvalue_input(name, values[-1])
        binding.bind_ortvalue_output(name.replace("past_key_values", "present"), values[-1])
    tokens, total = list(prompt), len(prompt)
    while True:
        binding.bind_cpu_input("input_ids", np.array([tokens], np.int64))
        binding.bind_cpu_input("attention_mask", np.ones((1, total), np.int64))
        binding.bind_output("logits")
        session.run_with_iobinding(binding)
        tokens, total = [int(binding.get_outputs()[0].numpy()[0, -1].argmax())], total + 1
        yield tokens[0]


def _timed(stream: Iterator[int]) -> tuple[list[int], list[float]]:
    """The tokens; and the milliseconds to the first, and for each of the others."""
    start = time.perf_counter()
    tokens, first = [next(stream)], time.perf_counter()
    tokens += [next(stream) for _ in range(_DECODED)]
    return tokens, [1e3 * (first - start), 1e3 * (time.perf_counter() - first) / _DECODED]


def compare(device: pyweb.Device, options: pyweb.SessionOptions, repeats: int) -> list[Outcome]:
    """pyweb's tokens must be the CPU provider's. The peer's need not: it is less exact."""
    folder, room = built(SMOLLM, "int4"), _PROMPT + _DECODED
    path = str(folder / "model.onnx")
    prompt = np.random.default_rng(0).integers(100, 20000, _PROMPT).tolist()
    ours = pyweb.InferenceSession(path, options, device=device)
    cpu, theirs = peer.on_cpu(path), peer.on_webgpu(path)
    streams: dict[str, Callable[[], Iterator[int]]] = {
        "cpu": lambda: greedy(cpu, folder, prompt, room),
        "pyweb": lambda: pyweb.generate(ours, prompt, max_tokens=_DECODED + 1),
        "peer": lambda: greedy(theirs, folder, prompt, room),
    }
    rounds = [{k: _timed(start()) for k, start in streams.items()} for _ in range(1 + repeats)]
    outcomes = [Outcome(f"smollm2 4-bit, {x}") for x in (f"{_PROMPT}-token prompt", "a token")]
    for runner in streams:
        for part, outcome in enumerate(outcomes):
            agrees = all(x[runner][0] == x["cpu"][0] for x in rounds)
            if agrees or runner == "peer":
                outcome.timings[runner] = Timing.of([x[runner][1][part] for x in rounds[1:]])
            if not agrees:
                outcome.problems[runner] = "gives other tokens than the CPU provider"
    return outcomes
