"""Writes docs/operators.md from the registry and a conformance run: `make operators`."""

from collections import Counter, defaultdict
from pathlib import Path

import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_opkernel_def
from pyweb.host.conformance.cases import node_cases
from pyweb.host.conformance.judge import EXCEPTIONS, verdicts
from pyweb.host.conformance.reports import summary
from pyweb.host.conformance.runners import natively

from pyweb.frontend.onnx.ops.refusals import way_out
from pyweb.frontend.onnx.ops.registry import NEWEST_OPSET, OPERATORS

PAGE = Path(__file__).parents[1] / "docs" / "operators.md"
HEAD = """# Operators

`make operators` writes this page from the operator registry and a run of the {total:,} node cases
of onnx 1.24 on WebGPU, at their own tolerances:
**{summary}**.
Types, control flow and what runs on the host are described in [limits](limits.md).

## Known exceptions

| cases | why |
|---|---|
"""
COLUMNS = """
## {domain}

| operator | opsets | cases that pass | of them on the host | note |
|---|---|---|---|---|
"""
REMAINING = """
## What remains

The CPU provider of onnxruntime {version} has kernels for {total} operators. pyweb runs {had} of
them, and refuses a model that has one of these:

| operator | the way out |
|---|---|
"""


def conformance(device):
    cases = node_cases()
    return list(zip(cases, verdicts(cases, natively, device), strict=True))


def page(found):
    counts = defaultdict(Counter)
    for case, verdict in found:
        for key in {(node.domain, node.op_type) for node in case.model.graph.node}:
            counts[key][verdict.status] += 1
    text = HEAD.format(total=len(found), summary=summary([verdict for _, verdict in found]))
    for entry in EXCEPTIONS["exception"]:
        text += f"| {', '.join(f'`{name}`' for name in entry['cases'])} | {entry['reason']} |\n"
    # The registry also holds pyweb's fused operators, and those that tests define.
    public = {x for x, _ in OPERATORS if not x or x.startswith(("ai.onnx", "com.microsoft"))}
    for domain in sorted(public):
        text += COLUMNS.format(domain=domain or "ai.onnx")
        for key in sorted(key for key in OPERATORS if key[0] == domain):
            versions, seen = OPERATORS[key], counts[key]
            hosted, first = seen["passed on the host"], versions[-1].since
            opsets = f"{first if first > 7 else 'up'} to {NEWEST_OPSET}" if not domain else "all"
            cases = f"{seen['passed'] + hosted} of {seen.total()}" if seen else ""
            note = versions[0].on_host and f"On the host: {versions[0].on_host}."
            text += f"| {key[1]} | {opsets} | {cases} | {hosted or ''} | {note} |\n"
    return text + remaining()


def remaining():
    """Returns the section on the operators that onnxruntime's CPU provider has, and pyweb lacks."""
    kernels = {(x.domain, x.op_name) for x in get_all_opkernel_def()}
    lacking = sorted(kernels - OPERATORS.keys())
    text = REMAINING.format(
        version=onnxruntime.__version__, total=len(kernels), had=len(kernels) - len(lacking)
    )
    for domain, name in lacking:
        advice = way_out(domain, name)
        text += f"| {domain}.{name} | {advice and f'{advice[0].upper()}{advice[1:]}.'} |\n"
    return text


if __name__ == "__main__":
    PAGE.write_text(page(conformance("webgpu")), "utf-8")
