"""What a jitted function's `explain` and `profile` return. Each prints as a table."""

from collections.abc import Sequence
from dataclasses import dataclass

from pyweb.diagnostics.explain import Explanation, KernelReport
from pyweb.diagnostics.profile import Cost


def _table(headers: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    lines = [list(map(str, row)) for row in (headers, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def _described(number: int, kernel: KernelReport) -> list[object]:
    fused = " ".join(dict.fromkeys(name for name, _ in kernel.nodes))
    return [number, kernel.name, fused, kernel.nodes[-1][1] if kernel.nodes else ""]


@dataclass(frozen=True, kw_only=True, repr=False)
class FunctionExplanation(Explanation):
    """The dispatches of one call. Each of the `kernels` has its shader as `wgsl`."""

    def __repr__(self) -> str:
        rows = [[*_described(i, x), x.reason] for i, x in enumerate(self.kernels, 1)]
        lines = [
            _table(["", "kernel", "fuses", "up to", "why"], rows),
            f"Constants take {self.weight_bytes / 1e6:.1f} MB,"
            f" and live arrays at most {self.live_bytes / 1e6:.1f} MB.",
            *(f"{node} needs a new plan for each value of {what}." for node, what in self.pins),
            *(f"{x.op_type} at {x.name} runs on the host: {x.reason}." for x in self.host_nodes),
        ]
        return "\n".join(lines)


@dataclass(frozen=True, repr=False)
class FunctionProfile:
    """The cost of each dispatch of one call."""

    costs: list[Cost]

    @property
    def seconds(self) -> float:
        return sum(x.seconds for x in self.costs)

    def __repr__(self) -> str:
        rows = [
            [
                *_described(number, x.kernel),
                f"{1e3 * x.seconds:.3f}",
                f"{x.seconds / (self.seconds or 1):.1%}",
                *(f"{count / (x.seconds or 1) / 1e9:.2f}" for count in (x.operations, x.bytes)),
            ]
            for number, x in enumerate(self.costs, 1)
        ]
        return _table(["", "kernel", "fuses", "up to", "ms", "of all", "GFLOP/s", "GB/s"], rows)
