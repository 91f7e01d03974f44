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


def _model(folder: Path, file: str | None) -> Path:
    found = (
        [folder / file] if file else sorted([*folder.glob("*.onnx"), *folder.glob("onnx/*.onnx")])
    )
    if len(found) != 1:
        names = [path.relative_to(folder).as_posix() for path in found]
        advice = f": {names}. Choose one with --file" if found else ""
        raise pyweb.InputError(f"{str(folder)!r} holds {len(found)} .onnx files{advice}.")
    return found[0]


def _config(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (ValueError, TypeError) as error:
        raise pyweb.ModelError(f"{str(path)!r} is not a JSON object: {error}.") from None


def _limits(folder: Path) -> tuple[set[int], int | None]:
    """The tokens that end an answer, and the length of the context."""
    configs = [_config(folder / name) for name in ("config.json", "generation_config.json")]
    configs.append(_config(folder / "genai_config.json").get("model", {}))
    ends = [config["eos_token_id"] for config in configs if config.get("eos_token_id") is not None]
    context = configs[2].get("context_length") or configs[0].get("max_position_embeddings")
    return {token for x in ends for token in (x if isinstance(x, list) else [x])}, context


def execute(arguments: argparse.Namespace) -> None:
    folder: Path = arguments.folder
    model, (stop, context) = _model(folder, arguments.file), _limits(folder)
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")  # that PyTorch is absent
    with needing("generate"):
        from tokenizers.decoders import DecodeStream
        from transformers import PreTrainedTokenizerFast
    if not (folder / "tokenizer.json").is_file():
        raise pyweb.InputError(f"{str(folder)!r} has no tokenizer.json.")
    tokenizer = PreTrainedTokenizerFast.from_pretrained(folder)
    if arguments.raw or not tokenizer.chat_template:
        ids = tokenizer.encode(arguments.prompt)
    else:
        turns = [("system", arguments.system)] * bool(arguments.system) + [
            ("user", arguments.prompt)
        ]
        messages = [{"role": role, "content": text} for role, text in turns]
        ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
    sampling = ("max_tokens", "temperature", "top_k", "top_p", "seed")
    tokens = pyweb.generate(
        open_session(arguments, model),
        ids,
        stop=stop | {tokenizer.eos_token_id} - {None},
        context=context,
        **{name: vars(arguments)[name] for name in sampling},
    )
    stream, count, start = DecodeStream(skip_special_tokens=True), 0, time.perf_counter()
    for token in tokens:
        print(stream.step(tokenizer.backend_tokenizer, token) or "", end="", flush=True)
        count += 1
    print()
    seconds = time.perf_counter() - start
    print(
        f"{count} tokens after {len(ids)} in {seconds:.1f} s, compiling included.", file=sys.stderr
    )
