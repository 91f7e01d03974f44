"""What the commands for text and speech share: their flags, their model, and their printing."""

import argparse
import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pyweb

from .options import add_device_argument, add_kernel_arguments, device_of, positive, session_options
from .text import printable

MODEL_HELP = "a GGUF file, a folder of safetensors or ONNX files, or hf:owner/repository[/file]"
CUT_SHORT = {"max_tokens": "It reached --max-tokens.", "context": "The model's context is full."}
_OPTIONS = "max_tokens", "temperature", "top_k", "top_p", "repetition_penalty", "seed", "stop"


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--file", metavar="PATH", help="the model within a folder that has several")
    add_device_argument(parser)
    add_kernel_arguments(parser)


def add_answer_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--system", metavar="TEXT", help="a system message")
    add("--max-tokens", type=positive, help="the most tokens of an answer")
    add("--stop", action="append", metavar="TEXT", help="end before this text; repeatable")
    add("--json-schema", type=Path, metavar="FILE", help="answer in JSON that follows this schema")
    add("--temperature", type=float, help="at 0, the likeliest token is taken")
    add("--top-k", type=int)
    add("--top-p", type=float)
    add("--repetition-penalty", type=float, help="default: the model's, or 1, which is none")
    add("--seed", type=int)
    add_lora_argument(parser)


def add_lora_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--lora", metavar="FOLDER", help="an adapter, as peft or a trainer saves it"
    )


def answer_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """Returns the options of `chat` and `complete` that the flags set."""
    options = {name: x for name in _OPTIONS if (x := getattr(arguments, name)) is not None}
    if path := arguments.json_schema:
        try:
            options["json_schema"] = json.loads(path.read_bytes())
        except ValueError as error:
            raise pyweb.InputError(f"{str(path)!r} is not valid JSON: {error}.") from None
    return options


def open_model(name: str, arguments: argparse.Namespace) -> pyweb.LanguageModel | pyweb.SpeechModel:
    options, on_device = session_options(arguments), {"device": device_of(arguments)}
    if arguments.lora:
        options.add_session_config_entry("pyweb.adapter", arguments.lora)
    model = pyweb.LanguageModel(name, options, file=arguments.file, **on_device)
    name_unfollowed_settings(model)
    if model.takes_speech:
        return pyweb.SpeechModel(name, options, file=arguments.file, **on_device)
    return model


def name_unfollowed_settings(model: pyweb.LanguageModel | pyweb.SpeechModel) -> None:
    if unfollowed := model.unfollowed_settings:
        print(f"pyweb does not follow the model's {', '.join(unfollowed)}.", file=sys.stderr)


def print_pieces(pieces: Iterable[str]) -> None:
    """Prints a text as it grows, and then a line break. It cannot steer a terminal."""
    try:
        for piece in pieces:
            if sys.stdout.isatty():
                piece = "".join(printable(c) if _is_control(c) else c for c in piece)
            print(piece, end="", flush=True)
    finally:
        print(flush=True)


def _is_control(character: str) -> bool:
    return character not in "\n\t" and (character < " " or "\x7f" <= character <= "\x9f")
