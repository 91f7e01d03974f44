"""A user's WGSL as a kernel."""

import re

from pyweb.errors import DeviceError, Error, ModelError
from pyweb.ir import dtypes
from pyweb.ir.dims import ceil_div
from pyweb.kernels.choice import Choice, Preferences
from pyweb.kernels.formulas import literal, register
from pyweb.kernels.key import ProgramKey
from pyweb.kernels.step import Step

_PLACE = re.compile(r":(\d+):\d+")  # as both wgpu and Chromium write a line and a column


def custom(step: Step, preferences: Preferences) -> Choice:
    op, shapes, (count,) = step.attributes["op"], step.attributes["shapes"], step.shape
    typed = (
        (k, x, dtypes.FLOAT32 if isinstance(x, float) else dtypes.INT32) for k, x in op.constants
    )
    constants = {
        "name": op.name,
        "source": op.source,
        "attributes": tuple((k, literal(t.encode(x).tobytes(), t)) for k, x, t in typed),
        "types": tuple(register(x.expr.dtype) for x in step.operands.values()),
        "ranks": tuple(map(len, shapes)),
    }
    sizes = {f"size{place}": size for place, size in enumerate(x for y in shapes for x in y)}
    reason = f"the WGSL of {op.name}"
    return Choice("own", reason, "custom", ceil_div(count, 64), constants, {}, sizes | {"N": count})


def blamed(key: ProgramKey, error: DeviceError) -> Error:
    constants = dict(key.constants)
    lines, reason = str(constants["source"]).split("\n"), str(error).partition(": ")[2]
    numbers = [n for n in map(int, _PLACE.findall(reason)) if 1 <= n <= len(lines)]
    place = f", at line {numbers[0]}: {lines[numbers[0] - 1].strip()}" if numbers else ""
    return ModelError(f"the WGSL of {constants['name']} does not compile{place}\n{reason}")
