"""Variants of the kernels that fold rows of an operand `x` [rows, length]."""

from pyweb.ir.dims import ceil_div, divides, same
from pyweb.kernels.choice import VARIANTS, Choice, Preferences
from pyweb.kernels.formulas import quad, register
from pyweb.kernels.step import Step

_SERIAL_LENGTH = 16384  # beyond it one invocation's loops near a driver's cap, and lose precision


def rows(step: Step, preferences: Preferences) -> Choice:
    x = step.operands["x"]
    count, length = x.shape
    default, reason = _variant(step, preferences)
    others = () if length > _SERIAL_LENGTH else VARIANTS[step.kernel]
    variant, _, reason, tunable = preferences.settle(step, default, reason, others)
    constants = step.attributes | {
        "team": 64 if variant == "workgroup" else 1,
        "ragged": not divides(4, length),
        "T": register(x.expr.dtype),
        "Quad": quad(x.expr.dtype),
    }
    workgroups = count if variant == "workgroup" else ceil_div(count, 64)
    features = tuple({"subgroups"} & preferences.features) if variant == "workgroup" else ()
    sizes, uniforms = {"N": length}, {"M": count}
    return Choice(
        variant, reason, step.kernel, workgroups, constants, sizes, uniforms, tunable, features
    )


def _variant(step: Step, preferences: Preferences) -> tuple[str, str]:
    x = step.operands["x"]
    length = x.shape[1]
    if length > _SERIAL_LENGTH:
        return "workgroup", f"rows are longer than {_SERIAL_LENGTH}"
    if step.kernel in preferences.forced:
        return preferences.forced[step.kernel], "forced"
    if preferences.software:
        return "serial", "software adapter"
    if isinstance(length, int) and length <= 32:
        return "serial", "rows are short"
    leading = [layout.axes[0] for _, layout in x.expr.loads]
    if (
        isinstance(length, int)
        and length <= 256
        and any(a and same(a[-1].stride, 1) for a in leading)
    ):
        return "serial", "neighbouring rows lie side by side"
    return "workgroup", "hardware adapter"
