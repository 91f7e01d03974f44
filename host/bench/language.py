"""Times a language model's prompt and decoding, on pyweb and on onnxruntime."""

import json
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx

import pyweb
from pyweb._cache import cache
from pyweb._files import draft_folder

from ..tools import call
from . import peer
from .measure import Timing
from .outcome import Outcome

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
_PROMPT_TOKENS = 128
DECODED_TOKENS = 16
PROMPT = np.random.default_rng(0).integers(100, 20000, _PROMPT_TOKENS).tolist()


def built(
    source: str | Path,
    precision: str,
    provider: str = "cpu",
    *,
    exact: bool = True,
    untied: bool = False,
) -> Path:
    """Returns the cached folder that onnxruntime-genai builds from a folder or a hub repository.

    An `exact` model does not permit its activations to be rounded. An `untied` one has a table of
    embeddings of its own, in floats.
    """
    traits = ("" if exact else "-rounding") + ("-untied" if untied else "")
    folder = cache("models") / f"{Path(source).name}-{precision}-{provider}{traits}"
    if not folder.exists():
        with draft_folder(folder.parent) as work:
            new = Path(work, "new")
            call(
                *(sys.executable, "-m", "onnxruntime_genai.models.builder"),
                *("-i" if isinstance(source, Path) else "-m", source),
                *("-p", precision, "-e", provider, "-o", new, "-c", Path(work, "hub")),
                *("--extra_options", "hf_token=false"),
                *(["shared_embeddings=false"] if untied else []),
            )
            if exact:
                for path in new.glob("*.onnx"):  # Whisper has an encoder's and a decoder's
                    _remove_accuracy_level(path)
            new.rename(folder)
    return folder


def _remove_accuracy_level(path: Path) -> None:
    """Removes the attribute that lets onnxruntime round activations, and so spoils the oracle."""
    model = onnx.load(path, load_external_data=False)
    for node in model.graph.node:
        for attribute in [x for x in node.attribute if x.name == "accuracy_level"]:
            node.attribute.remove(attribute)
    onnx.save(model, path)


def greedy(session: Any, folder: Path, prompt: Sequence[int], capacity: int) -> Iterator[int]:
    """Yields the likeliest tokens from an onnxruntime session, without end.

    Each past and its present share one buffer for `capacity` tokens on the session's device.
    """
    decoder = json.loads((folder / "genai_config.json").read_bytes())["model"]["decoder"]
    shape = [1, decoder["num_key_value_heads"], capacity, decoder["head_size"]]
    binding = session.io_binding()
    binding.bind_output("logits")
    buffers = []  # keeps them alive while they are bound
    for value in session.get_inputs():
        if value.name.startswith("past"):
            buffer = peer.allocate(session, shape, "float16" if "16" in value.type else "float32")
            binding.bind_ortvalue_input(value.name, buffer)
            binding.bind_ortvalue_output(value.name.replace("past_key_values", "present"), buffer)
            buffers.append(buffer)
    new_tokens, length = list(prompt), len(prompt)
    while True:
        binding.bind_cpu_input("input_ids", np.array([new_tokens], np.int64))
        binding.bind_cpu_input("attention_mask", np.ones((1, length), np.int64))
        binding.bind_output("logits")
        session.run_with_iobinding(binding)
        token = int(binding.get_outputs()[0].numpy()[0, -1].argmax())
        yield token
        new_tokens, length = [token], length + 1


class Answer(NamedTuple):
    tokens: list[int]
    prompt_ms: float  # until the first token
    token_ms: float  # for each later one


def time_answer(stream: Iterator[int]) -> Answer:
    start = time.perf_counter()
    tokens = [next(stream)]
    first = time.perf_counter()
    tokens += [next(stream) for _ in range(DECODED_TOKENS)]
    end = time.perf_counter()
    return Answer(tokens, 1e3 * (first - start), 1e3 * (end - first) / DECODED_TOKENS)


def compare(device: pyweb.Device, options: pyweb.SessionOptions, repeats: int) -> list[Outcome]:
    """Returns SmolLM2's outcomes for reading a prompt and for decoding a token.

    pyweb is timed only if it gives the CPU provider's tokens. The peer, which is less exact, is
    timed in any case.
    """
    folder = built(SMOLLM, "int4")
    path, capacity = str(folder / "model.onnx"), _PROMPT_TOKENS + DECODED_TOKENS
    ours = pyweb.InferenceSession(path, options, device=device)
    cpu, theirs = peer.on_cpu(path), peer.on_webgpu(path)
    streams: dict[str, Callable[[], Iterator[int]]] = {
        "cpu": lambda: greedy(cpu, folder, PROMPT, capacity=capacity),
        "pyweb": lambda: pyweb.generate(ours, PROMPT, max_tokens=DECODED_TOKENS + 1),
        "peer": lambda: greedy(theirs, folder, PROMPT, capacity=capacity),
    }
    answers: dict[str, list[Answer]] = {runner: [] for runner in streams}
    for _ in range(1 + repeats):  # the first round warms up
        for runner, start_stream in streams.items():
            answers[runner].append(time_answer(start_stream()))

    prefill = Outcome(f"smollm2 4-bit, {_PROMPT_TOKENS}-token prompt")
    decode = Outcome("smollm2 4-bit, a token")
    for runner, rounds in answers.items():
        agrees = [x.tokens for x in rounds] == [x.tokens for x in answers["cpu"]]
        if agrees or runner == "peer":
            prefill.timings[runner] = Timing.of([x.prompt_ms for x in rounds[1:]])
            decode.timings[runner] = Timing.of([x.token_ms for x in rounds[1:]])
        if not agrees:
            problem = "gives other tokens than the CPU provider"
            prefill.problems[runner] = decode.problems[runner] = problem
    return [prefill, decode]
