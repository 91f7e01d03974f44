"""Times four requests to the server, one after the other and all at once."""

import argparse
import dataclasses
import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import httpx2

import pyweb

from ..options import session_options
from ..server.api import Served, serving
from ..server.gate import Policy
from ..targets import write_target
from ..text import SOFTWARE_NOTICE
from .language import SMOLLM
from .measure import Timing

_PROMPTS = "Once upon a time", "The history of Rome", "To bake bread, first", "A compiler is"
_TOKENS = 48  # of each answer


def _ask(url: str, clients: int) -> tuple[list[str], float]:
    """Returns the answers to all prompts, and the milliseconds for each of their tokens."""

    def ask(prompt: str) -> tuple[str, int]:
        request = {"prompt": prompt, "max_tokens": _TOKENS, "temperature": 0}
        reply = http.post(f"{url}/completions", json=request).json()
        if "error" in reply:
            raise pyweb.Error(reply["error"]["message"])
        return reply["choices"][0]["text"], reply["usage"]["completion_tokens"]

    with httpx2.Client(trust_env=False, timeout=None) as http, ThreadPoolExecutor(clients) as pool:
        start = time.perf_counter()
        texts, counts = zip(*pool.map(ask, _PROMPTS), strict=True)
        return list(texts), 1e3 * (time.perf_counter() - start) / max(sum(counts), 1)


def execute(arguments: argparse.Namespace) -> None:
    name, device = arguments.model or f"hf:{SMOLLM}", pyweb.Device(arguments.adapter)
    model = pyweb.LanguageModel(name, session_options(arguments), device=device)
    ways = {"one at a time": 1, "four at once": len(_PROMPTS)}
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        serving([Served([name], model)], Policy(), listener) as url,
    ):
        rounds = [
            {way: _ask(url, clients) for way, clients in ways.items()}
            for _ in range(1 + arguments.repeats)  # the first warms up
        ]
    if len({tuple(texts) for each in rounds for texts, _ in each.values()}) > 1:
        raise pyweb.Error("the answers differ between requests that are alone and concurrent ones.")
    timings = {way: Timing.of([each[way][1] for each in rounds[1:]]) for way in ways}
    alone, together = (x.median for x in timings.values())
    print(f"Four requests for {_TOKENS} tokens each, to {name} on {device.name}")
    print(f"Warm medians of {arguments.repeats} rounds, with prompts and HTTP.\n")
    for way, timing in timings.items():
        print(f"{way}: {1e3 / timing.median:.1f} tokens a second, {timing} ms each")
    print(f"ratio: {alone / together:.2f}×\n")
    if device.is_software:
        print(SOFTWARE_NOTICE)
    if arguments.json:
        each = {way: dataclasses.asdict(x) for way, x in timings.items()}
        results = {"version": 1, "adapter": device.name, "timings": each, "ratio": alone / together}
        write_target(arguments.json, json.dumps(results, indent=2) + "\n")
