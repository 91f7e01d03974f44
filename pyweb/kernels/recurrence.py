"""The kernel of `primitives.Recurrence`: RNN, GRU and LSTM.

Each step needs the whole of the one before, and only a workgroup can synchronize within a dispatch.
So either a workgroup keeps a sequence to itself for many steps, or each step is a pass of its own.
In the variant "workgroup" the invocations share out the hidden units of one sequence, and in
"serial" each has a sequence of its own. "split" runs one pass per step, on many workgroups.
"""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from pyweb.ir import dtypes
from pyweb.ir import ops as f
from pyweb.ir import primitives as p
from pyweb.ir.dims import Size, at_most_for_speed, ceil_div, prod
from pyweb.ir.tensor import Tensor
from pyweb.kernels import walking
from pyweb.kernels.builder import Builder
from pyweb.kernels.codegen.formulas import literal
from pyweb.kernels.core.expr import Operand
from pyweb.kernels.core.step import Choice, Kernel, Step
from pyweb.kernels.core.target import Target
from pyweb.kernels.core.tiling import forced_or

_SIMD = 8  # invocations that a software adapter runs as one vector
_WARP = 32
_LARGEST_WORKGROUP = 256
_MOST_UNITS = 1280  # three vectors of them fit in WebGPU's 16 KiB of workgroup memory
_STATE_ROWS = 3  # that follow the steps in the output

# Beyond this many recurrent weights per direction, a pass per step beats a single workgroup.
_WIDE_ON_SOFTWARE = 2**17
_WIDE_ON_HARDWARE = 2**20


@dataclass(frozen=True)
class Recurrence(Kernel):
    name = "recurrence"
    variants = ("workgroup", "serial", "split")
    lanes = 1

    op: p.Recurrence

    def choose(self, step: Step, target: Target) -> Choice:
        variant, reason = self._variant(step, target)
        if variant == "split":
            return self._split(step, target, reason)
        steps, batch, directions, *_ = step.operands["x"].shape
        threads = 1 if variant == "serial" else _threads(step, target)
        steps_a_pass = walking.steps_a_pass(self._trips(step, threads))
        tiling = {"workgroup_size": max(threads, _SIMD), "threads": threads}
        return Choice(
            variant=variant,
            reason=f"{reason}; {steps_a_pass} steps a pass",
            template="recurrence/walk",
            workgroups=(ceil_div(batch, _SIMD) if variant == "serial" else batch) * directions,
            passes=ceil_div(steps, steps_a_pass),
            constants={**self._cell(step), **tiling, "steps_a_pass": steps_a_pass},
            uniforms={"steps": steps, "batch": batch},
        )

    def operations(self, step: Step) -> Size:
        return 2 * prod(step.operands["x"].shape) * step.shape[3]

    def _variant(self, step: Step, target: Target) -> tuple[str, str]:
        _, batch, _, gates, size = step.operands["x"].shape
        if gates * size * size > (_WIDE_ON_SOFTWARE if target.software else _WIDE_ON_HARDWARE):
            variant, reason = "split", "the layer is wide"
        elif target.software and not at_most_for_speed(batch, 4):
            variant, reason = "serial", "software adapter, with more than 4 sequences"
        else:
            variant, reason = "workgroup", target.family_reason
        variant, reason = forced_or(step, target, variant, reason)
        threads = 1 if variant == "serial" else _threads(step, target)
        if size > _MOST_UNITS or self._trips(step, threads) > walking.MOST_TRIPS:
            return "split", "the layer is wide"
        return variant, reason

    def _split(self, step: Step, target: Target, reason: str) -> Choice:
        steps, batch, directions, _, size = step.operands["x"].shape
        units, slices = (_SIMD, 1) if target.software else (16, 16)
        rows = 1 if at_most_for_speed(batch, 1) else 4
        return Choice(
            variant="split",
            reason=reason,
            template="recurrence/split",
            workgroups=ceil_div(batch, rows) * directions * ceil_div(size, units),
            passes=1 + steps * len(self._sweeps(step)),
            constants={**self._cell(step), "units": units, "slices": slices, "rows": rows},
            uniforms={"steps": steps, "batch": batch},
        )

    def _sweeps(self, step: Step) -> tuple[tuple[int, ...], ...]:
        """Returns the gates of each matrix product in one time step, in order."""
        if self.op.cell == "GRU" and "own" not in step.operands:
            return (0, 1), (2,)
        if self.op.input_forget:
            return ((0, 1, 3),)
        return (tuple(range(int(step.operands["x"].shape[3]))),)

    def _trips(self, step: Step, threads: int) -> int:
        """Returns the trips of an invocation's loops in one step."""
        size = int(step.shape[3])
        return 1 + len(self._sweeps(step)) * (-(-size // threads) + 1) * (-(-size // 4) + 2)

    def _cell(self, step: Step) -> dict[str, Hashable]:
        """Returns the constants of `parts/recurrence.wgsl`."""
        op, sweeps = self.op, self._sweeps(step)
        return {
            "cell": op.cell,
            "H": int(step.shape[3]),
            "backwards": op.backwards,
            "activations": tuple(
                tuple((name, _literal(alpha), _literal(beta)) for name, alpha, beta in each)
                for each in op.activations
            ),
            "clip": float(op.clip) or None,
            "input_forget": op.input_forget,
            "sweeps": sweeps,
            "resets_first": len(sweeps) > 1,
        }


def _threads(step: Step, target: Target) -> int:
    """Returns how many invocations share a sequence in the variant "workgroup"."""
    size = int(step.shape[3])
    return _SIMD if target.software else min(size + -size % _WARP, _LARGEST_WORKGROUP)


def _literal(value: float) -> str:
    return literal(np.float32(value).tobytes(), dtypes.FLOAT32)


def lower(builder: Builder, tensor: Tensor, op: p.Recurrence) -> Operand:
    """Launches the kernel, with weights packed so that neighbouring units read adjacent quads."""
    x, r, initial, lengths, *own = tensor.inputs
    directions, gates, size, _ = map(int, r.shape)
    quads = f.pad(r, 3, 0, -size % 4, value=0).reshape(directions, gates, size, -(-size // 4), 4)
    operands = {
        "x": builder.buffer_of(x),
        "r": builder.buffer_of(f.stored(quads.permute(0, 3, 1, 2, 4))),
        "initial": builder.inlined(initial, passes=1).group([0], [1], [2], [3], []),
        "lengths": builder.inlined(lengths, passes=1).group([0], []),
    }
    if own:
        operands["own"] = builder.buffer_of(own[0])
    shape = (x.shape[0] + _STATE_ROWS, *tensor.shape[1:])
    return walking.launch(builder, Recurrence(op), tensor, shape=shape, operands=operands)
