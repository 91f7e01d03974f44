"""Tilings, and how a forced variant or a tuning file overrides the default one."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeVar

from pyweb.ir.dims import Shape
from pyweb.kernels.core.step import Step
from pyweb.kernels.core.target import Target
from pyweb.plan.schema import Tunable


@dataclass(frozen=True)
class Tiling:
    """A variant. A subclass adds its tile sizes, which its templates know by the same names."""

    variant: str

    def __str__(self) -> str:
        """Returns its name in tuning files, such as "tiled 16 8 8". Released files depend on it."""
        return " ".join(map(str, vars(self).values()))

    @property
    def tile_sizes(self) -> dict[str, int]:
        return {name: size for name, size in vars(self).items() if name != "variant"}


T = TypeVar("T", bound=Tiling)


def forced_or(step: Step, target: Target, variant: str, reason: str) -> tuple[str, str]:
    """Returns the variant that the user forced for the step's kernel, or else the one given."""
    if step.kernel.name in target.forced:
        return target.forced[step.kernel.name], "forced"
    return variant, reason


def tuned_or(
    step: Step,
    target: Target,
    tiling: T,
    *,
    reason: str,
    candidates: Iterable[T],
    size_class: Tiling | None = None,
) -> tuple[T, str, Tunable | None]:
    """Returns the candidate that the tuning file names, or else the default `tiling`.

    It also returns the reason, and what the tuner may try. A key of the tuning file ends in the
    default tiling. If that default has changed since a release, `size_class` is the old one, so
    that existing files still apply.
    """
    if step.kernel.name in target.forced:
        return tiling, reason, None
    spelled = {str(x): x for x in (tiling, *candidates)}
    tunable = Tunable(f"{_work_of(step)}, {size_class or tiling}", tuple(spelled))
    winner = spelled.get(target.tuned.get(tunable.key, ""), tiling)
    return winner, reason if winner == tiling else "tuned", tunable


def is_tuned(step: Step, target: Target) -> bool:
    """Returns whether the tuning file has a tiling for exactly this step, so that it must stay.

    An entry with a symbolic size was measured at some other size, where the kernel that would
    replace this step may not have applied. It does not count.
    """
    if not target.tuned or "?" in _work_of(step):
        return False
    tunable = step.kernel.choose(step, target).tunable
    return tunable is not None and tunable.key in target.tuned


def spelled_sizes(shape: Shape) -> list[str]:
    """Returns sizes as text, with "?" for a symbolic one."""
    return [str(size) if isinstance(size, int) else "?" for size in shape]


def _work_of(step: Step) -> str:
    """Returns a step's name in tuning files.

    The default tiling, which follows it in a key, identifies the class of a symbolic size.
    """
    shapes = (step.shape, *(x.shape for x in step.operands.values()))
    dtypes = dict.fromkeys(x.expr.dtype.name for x in step.operands.values())
    return " ".join([step.kernel.name, *dtypes, *("x".join(spelled_sizes(x)) for x in shapes)])
