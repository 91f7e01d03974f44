"""A small model that reaches one kernel variant, and what NumPy says that it should give."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import onnx

import pyweb
from pyweb.api.inspection import VARIANTS, Inspector

from .graphs import Array, Arrays, Axes, model_of, session_of, with_floats_as

SPECIALS = ("NaN", "infinities", "one huge element", "many zeros")

# A result may be off by as much as this relative change of the inputs causes. That is about a
# thousand roundings to float32, or thirty to float16.
_FLOAT32_SLACK, _FLOAT16_SLACK = 2.0**-13, 2.0**-6
_PERTURBATIONS = 6


class Sample(NamedTuple):
    """One set of inputs, the right result, and the error that each element of it may have."""

    about: str
    feeds: Arrays
    expected: Array
    tolerance: Array | float = 0.0
    nan_for_infinity: bool = False  # whether NaN may stand for an infinity


@dataclass(frozen=True, eq=False)
class Case:
    """A model whose nodes `body` compute `y`. It must use `kernel`, as in "matmul/tiled"."""

    kernel: str
    about: str
    body: str
    feeds: Arrays
    constants: Arrays = field(default_factory=dict)
    axes: Axes | None = None
    opset: int = 21
    is_forced: bool = True  # or else the rules for hardware must choose the variant
    reason: str = ""  # a part of what `explain` gives as the reason for the variant
    needs: str = ""  # a feature without which no adapter uses the variant, such as "dot4"
    rounds_to_float16: bool = False  # whether the variant may round its factors so
    specials: tuple[str, ...] = SPECIALS  # that its float inputs are also tried with
    nan_for_infinity_in: str = ""  # an input whose infinities the variant may turn into NaN

    @property
    def name(self) -> str:
        return f"{self.kernel} {self.about}"

    @property
    def family(self) -> str | None:
        """The only kind of adapter whose rules choose the variant, or None if both do."""
        if not self.is_forced or self.kernel.endswith("/tiled"):
            return "hardware"
        is_software = self.kernel.endswith("/registers") and "linear_attention" not in self.kernel
        return "software" if is_software else None

    @property
    def forcing(self) -> str:
        """The entry of `pyweb.variants` that forces the variant, if it has a choice."""
        kernel, _, variant = self.kernel.partition("/")
        return f"{kernel}={variant}" if self.is_forced and kernel in VARIANTS else ""

    @property
    def variants(self) -> str:
        """A value of `pyweb.variants` that reaches the variant on any adapter with its feature."""
        rival = "no_matrix_units" if self.needs == "dot4" else ""
        return ", ".join(filter(None, [self.family or "hardware", self.forcing, rival]))

    @cached_property
    def model(self) -> onnx.ModelProto:
        return model_of(self.body, self.feeds, self.constants, axes=self.axes, opset=self.opset)

    @property
    def float32_model(self) -> onnx.ModelProto:
        """The same model with float32 in place of float16."""
        feeds, constants = (with_floats_as(np.float32, x) for x in (self.feeds, self.constants))
        return model_of(self.body, feeds, constants, axes=self.axes, opset=self.opset)

    @cached_property
    def expected(self) -> list[Array]:
        """The outputs as NumPy computes them, with sums in float64."""
        return session_of(self.model, device="cpu").run(None, self.feeds)

    def kernels(self, session: pyweb.InferenceSession) -> tuple[str, ...]:
        """Returns the variants that a session of the model dispatches."""
        return tuple(x.name for x in Inspector(session).explain(self.feeds).kernels)

    def run(self, session: pyweb.InferenceSession, feeds: Arrays) -> Array:
        return np.asarray(session.run(None, feeds)[0])

    def samples(self) -> Iterator[Sample]:
        """Yields the case's own inputs, and then those with each kind of special value.

        Each element has its own tolerance, so a huge one hides no error in the small ones. It is
        how far that element moves when all inputs change in their last bits.
        """
        on_numpy = session_of(self.float32_model, device="cpu")
        dtype = self.expected[0].dtype
        slack = _FLOAT16_SLACK if self.rounds_to_float16 else _FLOAT32_SLACK
        for about, feeds, nan_for_infinity in self._inputs():
            wide = with_floats_as(np.float32, feeds)
            (exact,) = on_numpy.run(None, wide)
            if dtype.kind != "f":
                yield Sample(about, feeds, exact)
                continue
            with np.errstate(all="ignore"):
                nearby = [on_numpy.run(None, x)[0] for x in _perturbed(wide, slack)]
                tolerance = _tolerance(exact, nearby, slack, np.finfo(dtype))
                expected = exact.astype(dtype)
            yield Sample(about, feeds, expected, tolerance, nan_for_infinity=nan_for_infinity)

    def _inputs(self) -> Iterator[tuple[str, Arrays, bool]]:
        """Yields a description, the feeds, and whether NaN may stand for an infinite result."""
        yield "ordinary values", self.feeds, False
        for name in (name for name, x in self.feeds.items() if x.dtype.kind == "f"):
            for special in self.specials:
                changed = _with_special(self.feeds[name], special)
                may_be_nan = special == "infinities" and name == self.nan_for_infinity_in
                yield f"{special} in {name}", {**self.feeds, name: changed}, may_be_nan


def _with_special(x: Array, special: str) -> Array:
    """Returns a copy with special values. Some start a row, to catch reads past the row before."""
    x = x.copy()
    rows = x.reshape(-1, x.shape[-1])
    middle = len(rows) // 2
    if special == "NaN":
        rows[middle, 0] = np.nan
    elif special == "infinities":
        rows[middle, 0], rows[-1, -1] = np.inf, -np.inf
    elif special == "one huge element":
        rows[middle, 0] = 1e3 if x.dtype == np.float16 else 1e6
    else:
        rows[np.random.default_rng(0).random(rows.shape) < 0.8] = 0
        rows[middle if middle else slice(0)] = 0
    return x


def _perturbed(feeds: Arrays, slack: float) -> Iterator[Arrays]:
    """Yields copies whose floats have changed by about `slack`, in pairs of opposite directions."""
    random = np.random.default_rng(0)
    floats = {name: x for name, x in feeds.items() if x.dtype.kind == "f"}
    for _ in range(_PERTURBATIONS if floats else 1):
        changes = {name: slack * random.standard_normal(x.shape) for name, x in floats.items()}
        for sign in (1, -1):
            changed = {name: x * (1 + sign * changes[name]) for name, x in floats.items()}
            yield {**feeds, **with_floats_as(np.float32, changed)}


def _tolerance(exact: Array, nearby: Sequence[Array], slack: float, info: "np.finfo[Any]") -> Array:
    """Returns the error that each element may have, given the results for perturbed inputs."""
    size, *moves = (
        np.nan_to_num(abs(x), posinf=0) for x in (exact, *(other - exact for other in nearby))
    )
    rounding = max(slack, 2 * float(info.eps)) * size
    cancellation = 2.0**-20 * size.max(axis=-1, keepdims=True)  # as of a weight with its zero point
    underflow = max(2 * float(info.smallest_subnormal), 1e-30)
    return np.asarray(np.max(moves, axis=0) + rounding + cancellation + underflow)


def difference(got: Array, sample: Sample) -> str | None:
    """Describes how a result is wrong, or returns None if it is right."""
    expected = sample.expected
    if (got.shape, got.dtype) != (expected.shape, expected.dtype):
        return f"it is {got.dtype} {list(got.shape)}, not {expected.dtype} {list(expected.shape)}"
    is_right = got == expected
    if expected.dtype.kind == "f":
        with np.errstate(all="ignore"):
            is_near = abs(got.astype(np.float64) - expected) <= sample.tolerance
        is_right |= (is_near & np.isfinite(expected)) | (np.isnan(got) & np.isnan(expected))
        if sample.nan_for_infinity:
            is_right |= np.isnan(got) & np.isinf(expected)
    wrong = np.argwhere(~is_right)
    if not len(wrong):
        return None
    first = tuple(wrong[0])
    return (
        f"{len(wrong)} of {got.size} elements are wrong;"
        f" y{wrong[0].tolist()} is {got[first]!s}, not {expected[first]!s}"
    )
