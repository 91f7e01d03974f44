"""Answer prompts with a language model's folder, its tokenizer and its chat template.

For Whisper, a prompt is an audio file.
"""

import argparse
import sys
import time
from pathlib import Path
from typing import Any

import pyweb

from . import speech
from .folders import Folder
from .options import add_device_argument, add_kernel_arguments, open_session, positive
from .text import counted

_CUT_SHORT = {"max_tokens": "It reached --max-tokens.", "context": "The model's context is full."}


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", type=Path, help="as onnxruntime-genai's builder or Optimum writes it")
    add("prompt")
    add("more", nargs="*", metavar="prompt", help="several are answered as one batch")
    add("--file", metavar="PATH", help="the decoder within the folder, if it has several")
    add("--system", metavar="TEXT", help="a system message")
    add("--raw", action="store_true", help="continue the text, without the chat template")
    add("--language", default="en", help="that of Whisper's audio (default: en)")
    add("--max-tokens", type=positive, default=256, help="default: 256")
    add("--temperature", type=float, default=0.0, help="default: 0, the likeliest token")
    add("--top-k", type=int, default=0)
    add("--top-p", type=float, default=1.0)
    add("--repetition-penalty", type=float, help="default: the model's, or 1, which is none")
    add("--seed", type=int)
    add_device_argument(parser)
    add_kernel_arguments(parser)


def _encode(text: str, tokenizer: Any, arguments: argparse.Namespace) -> Any:
    if arguments.raw or not tokenizer.chat_template:
        return tokenizer.encode(text)
    messages = [{"role": "user", "content": text}]
    if arguments.system:
        messages.insert(0, {"role": "system", "content": arguments.system})
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)


def _request(
    text: str, folder: Folder, encoder: pyweb.InferenceSession | None, arguments: argparse.Namespace
) -> tuple[list[int], dict[str, Any]]:
    """Returns the decoder's prompt, and the encoder's feeds."""
    if not encoder:
        return _encode(text, folder.tokenizer, arguments), {}
    if encoder.get_inputs()[0].name == "input_features":
        features = speech.features_of(folder, text)
        return speech.first_tokens(folder, arguments.language), {"input_features": features}
    start = [folder.setting("decoder_start_token_id"), folder.setting("forced_bos_token_id")]
    return [x for x in start if x is not None], {"input_ids": [folder.tokenizer.encode(text)]}


def execute(arguments: argparse.Namespace) -> None:
    folder = Folder(arguments.folder)
    paths, stop, tokenizer = folder.models(arguments.file), folder.stop_tokens(), folder.tokenizer
    if arguments.system and (arguments.raw or "encoder" in paths or not tokenizer.chat_template):
        raise pyweb.InputError("--system needs a chat template. Put its text into the prompt.")
    sessions = {role: open_session(arguments, path) for role, path in paths.items()}
    texts = [arguments.prompt, *arguments.more]
    requests = [_request(text, folder, sessions.get("encoder"), arguments) for text in texts]
    options = folder.generation_options()
    if arguments.repetition_penalty is not None:
        options["repetition_penalty"] = arguments.repetition_penalty
    if unfollowed := folder.unfollowed_options():
        print(f"pyweb does not follow the model's {', '.join(unfollowed)}.", file=sys.stderr)
    batch = pyweb.generate_batch(
        sessions.pop("session"),
        [prompt for prompt, _ in requests],
        feeds=[feeds for _, feeds in requests],
        stop=stop,
        context=folder.setting("context_length", "max_target_positions", "max_position_embeddings"),
        max_tokens=arguments.max_tokens,
        temperature=arguments.temperature,
        top_k=arguments.top_k,
        top_p=arguments.top_p,
        seed=arguments.seed,
        **options,
        **sessions,
    )
    start = time.perf_counter()
    count = _print_answers(batch, tokenizer)
    read, seconds = sum(len(prompt) for prompt, _ in requests), time.perf_counter() - start
    summary = f"{counted(count, 'token')} after {read} in {seconds:.1f} s, compiling included."
    notices = [text for reason, text in _CUT_SHORT.items() if reason in batch.finish_reasons]
    print(summary, *notices, file=sys.stderr)


def _print_answers(batch: pyweb.BatchGeneration, tokenizer: Any) -> int:
    """Prints the first answer as it grows, and then the others. Returns the number of tokens."""
    from tokenizers.decoders import DecodeStream

    stream = DecodeStream(skip_special_tokens=True)
    for number, token in batch:
        if number == 0:
            print(stream.step(tokenizer.backend_tokenizer, token) or "", end="", flush=True)
    print()
    answers = batch.collect()
    for tokens in answers[1:]:
        print(tokenizer.decode(tokens, skip_special_tokens=True))
    return sum(map(len, answers))
