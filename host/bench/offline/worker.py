"""The measurements that must run in a process that has loaded the stub driver.

The process reads a pickled call from the file that it is given, and writes its result there.
"""

import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import pyweb
from pyweb._stderr import standard_error_into
from pyweb.api.inspection import Inspector, KernelReport, compile_kernel
from pyweb.training import Trainer
from pyweb.training.inspection import explain_step

from ..measure import Run, Timing, time_in_turn
from ..training.networks import Task
from .driver import environment
from .machine_code import MachineCode, parse

T = TypeVar("T")

_RUNS_A_SAMPLE = 20


@dataclass(frozen=True, kw_only=True)
class CompiledKernel:
    """One dispatch, with the machine code of its program."""

    name: str
    reason: str
    workgroups: int
    operations: int
    code: MachineCode


def on_stub(chip: str, call: Callable[[], T], *, debug: str = "") -> T:
    """Makes a picklable call in a new process on the stub driver. `debug` is for RADV_DEBUG."""
    with tempfile.TemporaryDirectory() as folder:
        exchange = Path(folder, "call")
        exchange.write_bytes(pickle.dumps(call))
        process = subprocess.run(
            [sys.executable, "-m", __name__, exchange],
            env=environment(chip) | {"RADV_DEBUG": debug},
            capture_output=True,
            text=True,
        )
        if process.returncode:
            reason = " ".join(process.stderr.strip().splitlines()[-1:])
            raise pyweb.Error(f"a process on the stub driver failed: {reason}")
        result: T = pickle.loads(exchange.read_bytes())
        return result


def _logged(call: Callable[..., object], *arguments: object) -> str:
    """Makes a call, and returns what the driver wrote to standard error meanwhile."""
    with tempfile.TemporaryFile("w+") as log:
        with standard_error_into(log):
            call(*arguments)
        log.seek(0)
        return log.read()


def compile_kernels(
    workloads: Mapping[str, tuple[bytes | str, dict[str, Any]]], options: pyweb.SessionOptions
) -> dict[str, list[CompiledKernel]]:
    """Returns the dispatches of each model. It needs RADV_DEBUG=asm,shaderstats."""
    device, codes, found = pyweb.Device(), dict[str, MachineCode](), {}
    for name, (model, feeds) in workloads.items():
        inspector = Inspector(pyweb.InferenceSession(model, options, device=device))
        found[name] = _compiled(inspector.explain(feeds).kernels, device, codes)
    return found


def compile_steps(
    tasks: Mapping[str, Task], options: pyweb.SessionOptions
) -> dict[str, list[CompiledKernel]]:
    """Returns the dispatches of each task's training step, as `compile_kernels` does."""
    device, codes, found = pyweb.Device(), dict[str, MachineCode](), {}
    for name, task in tasks.items():
        trainer = Trainer(task.model, train="*", device=device, options=options)
        found[name] = _compiled(
            explain_step(trainer, task.feeds, task.labels).kernels, device, codes
        )
    return found


def _compiled(
    kernels: Sequence[KernelReport], device: pyweb.Device, codes: dict[str, MachineCode]
) -> list[CompiledKernel]:
    """Returns kernels with their machine code.

    `codes` caches that by source, since the driver logs each program only once.
    """
    for x in kernels:
        if x.wgsl not in codes:
            codes[x.wgsl] = parse(_logged(compile_kernel, device, x))
    return [
        CompiledKernel(
            name=x.name,
            reason=x.reason,
            workgroups=x.workgroups,
            operations=x.operations,
            code=codes[x.wgsl],
        )
        for x in kernels
    ]


def _processor_time(call: Callable[..., object], *arguments: object) -> Run:
    """Returns a function that gives the milliseconds that all threads spend on a call."""

    def run() -> float:
        start = time.process_time()
        for _ in range(_RUNS_A_SAMPLE):
            call(*arguments)
        return 1e3 * (time.process_time() - start) / _RUNS_A_SAMPLE

    return run


def time_runs(
    model: bytes | str, feeds: dict[str, Any], options: pyweb.SessionOptions, repeats: int
) -> dict[str, Timing]:
    """Returns the processor time of a warm run, for pyweb and for the peer."""
    from .. import peer

    ours = pyweb.InferenceSession(model, options, device="webgpu")
    sessions = {"pyweb": ours, "peer": peer.on_webgpu(model)}
    runs = {runner: _processor_time(x.run, None, feeds) for runner, x in sessions.items()}
    return time_in_turn(runs, repeats)


def time_tokens(folder: Path, options: pyweb.SessionOptions, repeats: int) -> dict[str, Timing]:
    """Returns the processor time of decoding a token after a prompt, for pyweb and for the peer."""
    from .. import language, peer

    path, prompt = str(folder / "model.onnx"), language.PROMPT
    count = 1 + (1 + repeats) * _RUNS_A_SAMPLE
    ours = pyweb.InferenceSession(path, options, device="webgpu")
    streams = {
        "pyweb": pyweb.generate(ours, prompt, max_tokens=count),
        "peer": language.greedy(peer.on_webgpu(path), folder, prompt, len(prompt) + count),
    }
    for stream in streams.values():
        next(stream)
    return time_in_turn({name: _processor_time(next, x) for name, x in streams.items()}, repeats)


if __name__ == "__main__":
    file = Path(sys.argv[1])
    file.write_bytes(pickle.dumps(pickle.loads(file.read_bytes())()))
