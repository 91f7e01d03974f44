"""Transcribe a recording of any length with Whisper, as text or as subtitles."""

import argparse
import sys

import pyweb

from . import answers, subtitles
from .options import device_of, session_options


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", help="a folder of safetensors or ONNX files, or hf:owner/repository")
    add("audio", help="a WAV, FLAC, MP3 or Vorbis file")
    add("--format", choices=subtitles.FORMATS, default="text", help="default: text")
    add("--language", metavar="CODE", help="as in en (default: it is detected)")
    add("--translate", action="store_true", help="give English, whatever is spoken")
    answers.add_model_arguments(parser)


def execute(arguments: argparse.Namespace) -> None:
    options, device = session_options(arguments), device_of(arguments)
    model = pyweb.SpeechModel(arguments.model, options, file=arguments.file, device=device)
    answers.name_unfollowed_settings(model)
    transcript = model.transcribe(
        arguments.audio, language=arguments.language, translate=arguments.translate
    )
    answers.print_pieces(subtitles.pieces(transcript, arguments.format))
    if transcript.language and not arguments.language:
        print(f"The language is {transcript.language}.", file=sys.stderr)
