"""The flags of `pyweb serve --model`, and what it does with them."""

import argparse
import ipaddress
import os
import re
import socket
import sys
import threading

import pyweb

from .. import answers
from ..options import positive

_KEY = "PYWEB_API_KEY"
FLAGS = "host", "api_key", "allow_host", "allow_origin", "lora"  # which mean nothing for a folder


def count(text: str) -> int:
    """Parses a number from 0 on. argparse shows this function's name in its error."""
    return positive(str(int(text) + 1)) - 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--model", action="append", metavar="[NAME=]MODEL", help=f"{answers.MODEL_HELP}; repeatable"
    )
    add("--host", metavar="ADDRESS", help="listen there (default: 127.0.0.1, this machine alone)")
    add("--api-key", metavar="KEY", help=f"what clients must send (default: ${_KEY}, or none)")
    add("--allow-host", action="append", metavar="NAME", help="a name of this machine; repeatable")
    add("--allow-origin", action="append", metavar="URL", help="a site that may ask; repeatable")
    add("--parallel", type=positive, default=4, help="requests answered at once (default: 4)")
    add("--queue", type=count, default=32, help="requests that may wait (default: 32)")
    answers.add_lora_argument(parser)
    answers.add_model_arguments(parser)


def _named(given: str) -> tuple[list[str], str]:
    """Returns the names that clients may use, and the model."""
    if (found := re.fullmatch(r"([\w.-]+)=(.+)", given)) and not os.path.exists(given):
        return [found[1]], found[2]
    last = os.path.basename(os.path.abspath(given.partition("?")[0]))
    listed = given.removeprefix("hf:") if given.startswith("hf:") else last
    return [listed, given, last, last.removesuffix(".gguf")], given


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except OSError as error:
        raise pyweb.InputError(
            f"port {port} of {host} cannot be used: {error.strerror}. Choose another with --port."
        ) from None


def execute(arguments: argparse.Namespace) -> None:
    from .api import Served, serving
    from .gate import Policy

    key = os.environ.get(_KEY) if arguments.api_key is None else arguments.api_key
    if key == "":  # as an unset variable in a script gives
        raise pyweb.InputError("the API key is empty. Give one, or leave it out.")
    named, host = list(map(_named, arguments.model)), arguments.host or "127.0.0.1"
    if len({names[0] for names, _ in named}) < len(named):
        raise pyweb.InputError("two models have one name. Write --model NAME=MODEL.")
    with _listen(host, arguments.port) as listener:
        policy = Policy(
            key=key,
            hosts=[host, *(arguments.allow_host or ())],
            origins=[origin.rstrip("/") for origin in arguments.allow_origin or ()],
            is_public=not ipaddress.ip_address(listener.getsockname()[0]).is_loopback,
            parallel=arguments.parallel,
            queue=arguments.queue,
        )
        served = [Served(names, answers.open_model(x, arguments)) for names, x in named]
        if policy.is_public and not key:
            print("Anyone who reaches this port can use it. See --api-key.", file=sys.stderr)
        with serving(served, policy, listener) as url:
            listed = ", ".join(x.names[0] for x in served)
            print(f"Serving {listed} at {url} until Ctrl-C.", flush=True)
            threading.Event().wait()
