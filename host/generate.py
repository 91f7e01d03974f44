"""Answer a prompt with a language model's folder, its tokenizer and its chat template."""

import argparse
import json
import os
import sys
import time
from pathlib import Path
from typing import Any

import pyweb

from .options import add_device_argument, add_kernel_arguments, open_session, positive
from .tools import needing


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", type=Path, help="as onnxruntime-genai's builder or Optimum writes it")
    add("prompt")
    add("--file", metavar="PATH", help="the model within the folder, if it has several")
    add("--system", metavar="TEXT", help="a system message")
    add("--raw", action="store_true", help="continue the text, without the chat template")
    add("--max-tokens", type=positive, default=256, help="default: 256")
    add("--temperature", type=float, default=0.0, help="default: 0, the likeliest token")
    add("--top-k", type=int, default=0)
    add("--top-p", type=float, default=1.0)
    add("--seed", type=int)
    add_device_argument(parser)
    add_kernel_arguments(parser)


def _find_model(folder: Path, file: str | None) -> Path:
    if file:
        return folder / file
    found = sorted([*folder.glob("*.onnx"), *folder.glob("onnx/*.onnx")])
    if len(found) != 1:
        names = [path.relative_to(folder).as_posix() for path in found]
        advice = f": {names}. Choose one with --file" if found else ""
        raise pyweb.InputError(f"{str(folder)!r} holds {len(found)} .onnx files{advice}.")
    return found[0]


def _read_config(path: Path) -> dict[str, Any]:
    """Returns the JSON object in a file, or an empty one if there is no such file."""
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (ValueError, TypeError) as error:
        raise pyweb.ModelError(f"{str(path)!r} is not a JSON object: {error}.") from None


def _read_limits(folder: Path) -> tuple[set[int], int | None]:
    """Returns the tokens that end an answer, and the context length if a config states it."""
    model = _read_config(folder / "config.json")
    generation = _read_config(folder / "generation_config.json")
    genai = _read_config(folder / "genai_config.json").get("model", {})
    stop_tokens: set[int] = set()
    for config in (model, generation, genai):
        if (tokens := config.get("eos_token_id")) is not None:
            stop_tokens.update(tokens if isinstance(tokens, list) else [tokens])
    return stop_tokens, genai.get("context_length") or model.get("max_position_embeddings")


def _encode_prompt(tokenizer: Any, arguments: argparse.Namespace) -> Any:
    if arguments.raw or not tokenizer.chat_template:
        return tokenizer.encode(arguments.prompt)
    messages = [{"role": "user", "content": arguments.prompt}]
    if arguments.system:
        messages.insert(0, {"role": "system", "content": arguments.system})
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)


def execute(arguments: argparse.Namespace) -> None:
    folder: Path = arguments.folder
    model = _find_model(folder, arguments.file)
    stop_tokens, context = _read_limits(folder)
    # Without this, transformers warns that PyTorch is absent.
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")
    with needing("generate"):
        from tokenizers.decoders import DecodeStream
        from transformers import PreTrainedTokenizerFast
    if not (folder / "tokenizer.json").is_file():
        raise pyweb.InputError(f"{str(folder)!r} has no tokenizer.json.")
    tokenizer = PreTrainedTokenizerFast.from_pretrained(folder)
    if tokenizer.eos_token_id is not None:
        stop_tokens.add(tokenizer.eos_token_id)
    prompt = _encode_prompt(tokenizer, arguments)
    tokens = pyweb.generate(
        open_session(arguments, model),
        prompt,
        stop=stop_tokens,
        context=context,
        max_tokens=arguments.max_tokens,
        temperature=arguments.temperature,
        top_k=arguments.top_k,
        top_p=arguments.top_p,
        seed=arguments.seed,
    )
    decoder = DecodeStream(skip_special_tokens=True)
    count, start = 0, time.perf_counter()
    for token in tokens:
        print(decoder.step(tokenizer.backend_tokenizer, token) or "", end="", flush=True)
        count += 1
    print()
    seconds = time.perf_counter() - start
    summary = f"{count} tokens after {len(prompt)} in {seconds:.1f} s, compiling included."
    print(summary, file=sys.stderr)
