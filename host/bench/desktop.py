"""Compares pyweb with onnxruntime's WebGPU and CPU providers, in this process."""

import shutil
import sys
import time
from pathlib import Path
from typing import Any

import pyweb
from pyweb.api.inspection import Inspector

from . import language, llama_cpp, peer
from .cold import seconds_to_first_results
from .measure import stopwatch, time_in_turn
from .outcome import Outcome, oracle_for

_COLD_HEADINGS = ("to the first result, s", "to the first result with filled caches, s")


class Desktop:
    """A native device to compare on. With `cold`, the first result is timed too."""

    peer = peer.VERSION

    def __init__(
        self, device: pyweb.Device, options: pyweb.SessionOptions, *, repeats: int, cold: bool
    ) -> None:
        self.adapter, self.is_software = device.name, device.is_software
        self._device, self._options, self._repeats = device, options, repeats
        self._cold = cold

    def compare_language_model(self, gguf: str | None) -> list[Outcome]:
        """Times a GGUF file, or else SmolLM2 as ONNX and as GGUF."""
        settings = self._device, self._options, self._repeats
        if gguf:
            return llama_cpp.compare(Path(gguf), *settings)
        outcomes = language.compare(*settings)
        if not shutil.which("llama-quantize"):
            print("GGUF is left out, since llama.cpp's programs are not on PATH.", file=sys.stderr)
            return outcomes
        files = llama_cpp.smollm_files()
        return outcomes + [x for path in files for x in llama_cpp.compare(path, *settings)]

    def compare_stepwise(self, name: str, model: bytes | str, feeds: dict[str, Any]) -> Outcome:
        """Checks pyweb's result, and times it beside the CPU provider on one thread."""
        outcome = Outcome(name, is_stepwise=True)
        oracle, expected = oracle_for(model, feeds, threads=1)
        with pyweb.InferenceSession(model, self._options, device=self._device) as ours:
            sessions = {"cpu": oracle}
            if outcome.check("pyweb", ours.run(None, feeds), expected):
                sessions["pyweb"] = ours
            # Not interleaved: a run of microseconds that follows pyweb's would find cold caches.
            for runner, session in sessions.items():
                run = stopwatch(session.run, None, feeds)
                outcome.timings |= time_in_turn({runner: run}, self._repeats)
        return outcome

    def compare(self, name: str, model: bytes | str, feeds: dict[str, Any]) -> Outcome:
        """Checks each runner's result on a workload, and times those that are right."""
        outcome = Outcome(name)
        sessions = {}
        start = time.perf_counter()
        with pyweb.InferenceSession(model, self._options, device=self._device) as ours:
            Inspector(ours).explain(feeds)  # plans the model without running it
            if self._cold:
                outcome.figures["to open and plan, s"] = {"pyweb": time.perf_counter() - start}
            outputs = ours.run(None, feeds)
            oracle, expected = oracle_for(model, feeds)
            if outcome.check("pyweb", outputs, expected):
                sessions["pyweb"] = ours
            try:
                theirs = peer.on_webgpu(model)
                if outcome.check("peer", theirs.run(None, feeds), expected):
                    sessions["peer"] = theirs
            except Exception as error:  # onnxruntime's errors share no narrower base
                outcome.record_failure("peer", error)
            sessions["cpu"] = oracle
            runs = {runner: stopwatch(x.run, None, feeds) for runner, x in sessions.items()}
            outcome.timings = time_in_turn(runs, self._repeats)
        if self._cold:
            for runner in sessions.keys() - {"cpu"}:
                times = seconds_to_first_results(
                    runner, model, feeds, adapter=self.adapter, options=self._options
                )
                for heading, seconds in zip(_COLD_HEADINGS, times, strict=True):
                    outcome.figures.setdefault(heading, {})[runner] = seconds
        return outcome
