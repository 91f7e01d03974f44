"""Formats one chip's measurements."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from ...text import table
from ..measure import Timing
from .worker import CompiledKernel

NOTICE = (
    "None of this is GPU time. AMD's driver compiled the programs and took the commands, and"
    " nothing was executed."
)
FULL = 128  # workgroups that give every compute unit of a large GPU some work


def share_that_fills(kernels: Sequence[CompiledKernel]) -> float:
    """Returns the share of the arithmetic that runs in enough workgroups to fill a GPU."""
    filling = sum(x.operations for x in kernels if x.workgroups >= FULL)
    return filling / (sum(x.operations for x in kernels) or 1)


def share_on_matrix_units(kernels: Sequence[CompiledKernel]) -> float:
    """Returns the share of the multiply-adds that are in programs with matrix instructions."""
    products = [x for x in kernels if _multiplies(x.name)]
    on_units = sum(x.operations for x in products if x.code.uses_matrix_units)
    return on_units / (sum(x.operations for x in products) or 1)


def kernel_table(workloads: Mapping[str, Sequence[CompiledKernel]]) -> str:
    """Returns a row for each distinct program of each workload, those with the most work first."""
    rows = []
    for name, kernels in workloads.items():
        alike = defaultdict(list)
        for x in kernels:
            alike[x.name, x.code, x.workgroups].append(x.operations)
        total = sum(x.operations for x in kernels) or 1
        for (kernel, code, workgroups), work in sorted(alike.items(), key=lambda x: -sum(x[1])):
            is_counted = _multiplies(kernel) and not code.uses_matrix_units
            density = f"{code.density:.2f}" if code.density and is_counted else ""
            counts = [len(work), f"{sum(work) / total:.0%}", workgroups]
            rows.append([name, kernel, *counts, code.registers, code.spills, density])
    headers = ["dispatches", "arithmetic", "workgroups", "registers", "spills", "per multiply-add"]
    return table(rows, ["", "kernel", *headers], colalign=["left"] * 2 + ["right"] * len(headers))


def _multiplies(kernel: str) -> bool:
    return kernel.startswith(("matmul/", "conv/", "depthwise/", "attention/"))


def summary_table(
    workloads: Mapping[str, Sequence[CompiledKernel]], times: Mapping[str, Mapping[str, Timing]]
) -> str:
    """Returns a row for each workload, with the host's processor time if that was measured."""
    rows = []
    for name, kernels in workloads.items():
        most = max((x.code.registers for x in kernels), default=0)
        spills = max((x.code.spills for x in kernels), default=0)
        row = [name, len(kernels), most, spills, f"{share_that_fills(kernels):.0%}"]
        row.append(f"{share_on_matrix_units(kernels):.0%}")
        if name in times:
            ours, theirs = times[name]["pyweb"], times[name]["peer"]
            row += [ours, theirs, f"{ours.median / theirs.median:.2f}"]
        rows.append(row)
    headers = ["dispatches", "registers", "spills", f"in {FULL}+ workgroups", "on matrix units"]
    headers += ["host, ms", "the peer's", "share"]
    return table(rows, ["", *headers], colalign=["left", *["right"] * len(headers)])
