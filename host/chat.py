"""Talk with a language model in the terminal.

Ctrl-C stops an answer, /clear starts anew, and Ctrl-D ends. It samples as the model's authors
advise, and without such advice takes the likeliest tokens.
"""

import argparse
import contextlib
import sys
from collections.abc import Iterator

import pyweb

from . import answers
from .text import printable


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help=answers.MODEL_HELP)
    answers.add_answer_arguments(parser)
    answers.add_model_arguments(parser)


def _lines() -> Iterator[str]:
    if is_typed := sys.stdin.isatty():
        with contextlib.suppress(ImportError):  # Windows's console edits lines itself
            import readline  # noqa: F401
        print("Ctrl-C stops an answer, /clear starts anew, and Ctrl-D ends.", file=sys.stderr)
    with contextlib.suppress(EOFError):
        while True:
            if line := input("> " if is_typed else "").removeprefix("\ufeff").strip():
                yield line


def execute(arguments: argparse.Namespace) -> int:
    options = answers.answer_options(arguments)
    model = answers.open_model(arguments.model, arguments)
    if not (isinstance(model, pyweb.LanguageModel) and model.can_chat):
        raise pyweb.InputError("this model has no chat template. Use pyweb generate.")
    first = [{"role": "system", "content": arguments.system}] if arguments.system else []
    history, has_failed = first, False
    for line in _lines():
        if line == "/clear":
            history = first
            continue
        asked = [*history, {"role": "user", "content": line}]
        try:
            answer = model.chat(asked, **model.sampling | options)
            try:
                answers.print_pieces(answer)
            except KeyboardInterrupt:
                answer.cancel()
        except pyweb.InputError as error:
            advice = " Type /clear to start anew." if history != first else ""
            print(f"pyweb: {printable(str(error))}{advice}", file=sys.stderr)
            has_failed = True
            continue
        if answer.text:
            history = [*asked, {"role": "assistant", "content": answer.text}]
        if answer.finish_reason in answers.CUT_SHORT:
            print(answers.CUT_SHORT[answer.finish_reason], file=sys.stderr)
    return has_failed and not sys.stdin.isatty()
