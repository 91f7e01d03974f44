"""Answer prompts with a language model, its tokenizer and its chat template.

By default it takes the likeliest tokens, and at most 256. For Whisper, a prompt is an audio file.
"""

import argparse
import sys
import time

import pyweb

from . import answers
from .text import counted


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", help=answers.MODEL_HELP)
    add("prompt")
    add("more", nargs="*", metavar="prompt", help="several are answered as one batch")
    add("--raw", action="store_true", help="continue the text, without the chat template")
    add("--language", default="en", help="that of Whisper's audio (default: en)")
    answers.add_answer_arguments(parser)
    answers.add_model_arguments(parser)
    parser.set_defaults(max_tokens=256, temperature=0.0, top_k=0, top_p=1.0)


def execute(arguments: argparse.Namespace) -> None:
    options, texts = answers.answer_options(arguments), [arguments.prompt, *arguments.more]
    model = answers.open_model(arguments.model, arguments)
    chats = isinstance(model, pyweb.LanguageModel) and model.can_chat and not arguments.raw
    if arguments.system and not chats:
        raise pyweb.InputError("--system needs a chat template. Put its text into the prompt.")
    if isinstance(model, pyweb.SpeechModel):
        if arguments.temperature or arguments.stop or arguments.json_schema:
            raise pyweb.InputError("speech takes no --temperature, --stop or --json-schema.")
        for audio in texts:
            answers.print_pieces([model.transcribe(audio, language=arguments.language).read()])
        return
    system = [{"role": "system", "content": arguments.system}] if arguments.system else []
    batch = [
        model.chat([*system, {"role": "user", "content": text}], **options)
        if chats
        else model.complete(text, **options)
        for text in texts
    ]
    start = time.perf_counter()
    for answer in batch:
        answers.print_pieces(answer)
    read, seconds = sum(x.prompt_tokens for x in batch), time.perf_counter() - start
    count = counted(sum(x.answer_tokens for x in batch), "token")
    reasons = {x.finish_reason for x in batch}
    notices = [text for reason, text in answers.CUT_SHORT.items() if reason in reasons]
    print(
        f"{count} after {read} in {seconds:.1f} s, compiling included.", *notices, file=sys.stderr
    )
