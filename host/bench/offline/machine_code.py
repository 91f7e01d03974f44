"""Reads what AMD's driver prints about a program under RADV_DEBUG=asm,shaderstats."""

import re
from collections import Counter
from dataclasses import dataclass

_MULTIPLY_ADD = re.compile(r"v_(?:dual_|pk_)?(?:fma|mad|mac)\w*_f(?:16|32)|v_fma_mix|v_dot[24]")
_BRANCH = re.compile(r"s_c?branch\w* (BB\d+)")


@dataclass(frozen=True, kw_only=True)
class MachineCode:
    """A program's statistics.

    `density` is vector instructions per multiply-add, in the loop with the most multiply-adds.
    """

    registers: int
    spills: int  # registers that are kept in memory
    workgroup_bytes: int
    density: float | None
    uses_matrix_units: bool


def _multiply_adds(instruction: str) -> int:
    """Returns how many products an instruction adds in one lane."""
    width = 4 if "v_dot4" in instruction else 2 if re.match("v_(pk|dot2)", instruction) else 1
    return width * len(_MULTIPLY_ADD.findall(instruction))


def _density(lines: list[str]) -> float | None:
    """Returns a program's `density`, counting each instruction toward its innermost loop."""
    labels = {line[:-1]: index for index, line in enumerate(lines) if line.endswith(":")}
    branches = ((_BRANCH.match(line), index) for index, line in enumerate(lines))
    ends = {labels[x[1]]: index for x, index in branches if x and labels[x[1]] < index}
    instructions, products = Counter[int | None](), Counter[int | None]()
    for index, line in enumerate(lines):
        loop = max((start for start, end in ends.items() if start <= index <= end), default=None)
        instructions[loop] += line.startswith("v_")
        products[loop] += _multiply_adds(line)
    loop = max((x for x in ends if products[x]), key=products.__getitem__, default=None)
    return instructions[loop] / products[loop] if products[loop] else None


def parse(log: str) -> MachineCode:
    """Returns the figures of the last program in a log."""
    code, _, statistics = log.rpartition("disasm:")[2].partition("*** SHADER STATS ***")
    figures = {name: int(x) for name, x in re.findall(r"^([\w ]+): (\d+)$", statistics, re.M)}
    return MachineCode(
        registers=figures["VGPRs"],
        spills=figures["Spilled VGPRs"],
        workgroup_bytes=figures["LDS size"],
        uses_matrix_units="v_wmma" in code,
        density=_density([line.partition(";")[0].strip() for line in code.splitlines()]),
    )
