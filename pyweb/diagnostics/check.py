"""Finds the first value at which a model, as it really runs, departs from a reference.

The observed values are the results of dispatches, which are in memory anyway. Reading them
therefore leaves the fusion as it is.

Two correct runtimes may end far apart, since a model amplifies rounding, above all where it rounds
to float16 or int8. So each value is judged alone: the reference computes it from pyweb's own
earlier values.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from pyweb.diagnostics.agreement import distance, tolerance_for, tolerance_of
from pyweb.errors import Error
from pyweb.executor.executor import Controls
from pyweb.loader.engine import Engine
from pyweb.loader.feeds import own_dtype
from pyweb.plan.schema import Dispatch

Feeds = Mapping[str, Any]
# Computes any of the model's values from the feeds. The third argument overrides some values: their
# readers get those, instead of what the nodes compute.
Reference = Callable[[Sequence[str], Feeds, Feeds], Awaitable[list[Any]]]

_LARGEST_HALF = 65504
_NOISE = 2**-10  # float16's precision
_FEW = 8  # elements, which may be a size or a scale, and get no noise


@dataclass(frozen=True)
class Finding:
    """A fault in the model's tensor `value`. `nodes` are those that one dispatch fused for it."""

    kind: Literal["diverges", "overflows"]
    value: str
    nodes: tuple[str, ...]
    kernel: str
    error: float  # as a share of the reference's largest value

    def __str__(self) -> str:
        what = "differs from the reference in its shape or type, or in a value that must be exact"
        if self.kind == "overflows":
            what = "overflows float16"
        elif np.isfinite(self.error):
            what = f"differs from the reference by {self.error:.2g} of its largest value"
        return f"{self.value!r} {what}. It comes from {self.kernel}, for {list(self.nodes)}."


@dataclass(frozen=True, kw_only=True)
class Report:
    """What a check found. With a finding, it has what reproduces that."""

    finding: Finding | None = None
    distance: float  # of the model's outputs from the reference's
    tolerance: float
    given: Feeds = field(default_factory=dict)  # the values that the reference was given
    expected: Any = None  # the finding's value, as the reference computes it from those


async def _values(engine: Engine, names: Sequence[str], given: Feeds) -> list[Any]:
    """Returns any of the model's values, as the engine computes them."""
    feeds = engine.interface.feeds(given)
    controls = Controls(is_rehearsal=True)
    values = await engine.execute(engine.entry(feeds, names), feeds, controls=controls)
    return list(map(engine.interface.to_public, names, values))


def on_numpy(engine: Engine, *, widen: bool = False, rewrites: bool = False) -> Reference:
    """Returns a reference that runs nodes one by one: the model's own, unless with `rewrites`."""

    async def reference(names: Sequence[str], feeds: Feeds, given: Feeds) -> list[Any]:
        graph = engine.compiler.graph
        if given:
            graph, renamed = graph.with_inputs_for(
                {k: own_dtype(x.dtype) for k, x in given.items()}
            )
            names = [renamed.get(name, name) for name in names]
        graph = graph.as_reference(names, widen=widen, rewrites=rewrites)
        computing = Engine.of(graph, None, replace(engine.settings, strict=False))
        return await computing.run(names, {**feeds, **given})

    return reference


async def _a_rewrite_mends(engine: Engine, feeds: Feeds, reference: Reference) -> bool:
    """Returns whether a rewrite gives a number where the model's own nodes give NaN or infinity."""
    names = engine.compiler.graph.rewritten_values()
    if not names:
        return False
    spelled = await reference(names, feeds, {})
    rewritten = await on_numpy(engine, rewrites=True)(names, feeds, {})
    return any(
        (np.isfinite(a) & ~np.isfinite(b)).any() for a, b in zip(rewritten, spelled, strict=True)
    )


async def _observed_values(engine: Engine, feeds: Feeds) -> dict[str, Dispatch | None]:
    """Returns the outputs, and the values that dispatches end in, in the order of the nodes."""
    stages = [stage for plan in await engine.plans_for(feeds) for stage in plan.gpu_stages]
    dispatches = [x for stage in stages for x in stage.dispatches if x.origins]
    ending_in = {name: x for x in dispatches for name in x.origins[-1].outputs}
    wanted = {*ending_in, *engine.interface.outputs(None)}
    return {
        name: ending_in.get(name)
        for name in engine.compiler.graph.observable_values()
        if name in wanted
    }


def _overflowed(value: Any) -> bool:
    is_half = isinstance(value, np.ndarray) and value.dtype == np.float16
    return is_half and not np.isfinite(value).all()


async def check(
    engine: Engine, feeds: Feeds, reference: Reference, *, tolerance: float | None
) -> Finding | None:
    return (await examine(engine, feeds, reference, tolerance=tolerance)).finding


async def examine(
    engine: Engine, feeds: Feeds, reference: Reference, *, tolerance: float | None
) -> Report:
    """Looks for the first value that overflows float16, or that departs from the reference.

    A departure counts only if an output differs too, as rounding may be large in a small value.
    Where a rewrite avoids the reference's NaN or infinity, as that of atan2 does at the origin, the
    rewritten model on NumPy is the reference.
    """
    report = await _report(engine, feeds, reference, tolerance=tolerance)
    diverges = report.finding and report.finding.kind == "diverges"
    if diverges and await _a_rewrite_mends(engine, feeds, reference):
        return await _report(engine, feeds, on_numpy(engine, rewrites=True), tolerance=tolerance)
    return report


async def _report(
    engine: Engine, feeds: Feeds, reference: Reference, *, tolerance: float | None
) -> Report:
    outputs, observed = engine.interface.outputs(None), await _observed_values(engine, feeds)
    names = list(dict.fromkeys([*observed, *outputs]))
    results = dict(zip(outputs, await _values(engine, outputs, feeds), strict=True))
    ours = dict(zip(names, await _values(engine, names, feeds), strict=True))
    theirs = dict(zip(names, await reference(names, feeds, {}), strict=True))
    overflows = await _overflows(engine, feeds, ours)
    ours = {name: _typed_like(x, theirs[name]) for name, x in ours.items()}
    # Rounding to float16 shows in all that follows it.
    allowed = tolerance or max(
        tolerance_for(list(theirs.values())), tolerance_of(await engine.plans_for(feeds))
    )
    apart = max(distance(results[name], theirs[name]) for name in outputs)
    given, wrong = {}, {}
    if apart > allowed:
        given = {k: ours[k] for k in observed if _can_stand_in(ours[k], theirs[k])}
        try:
            wrong = await _wrong_alone(reference, feeds, ours, given, tolerance=allowed)
        except Error:  # pyweb's values are too wrong to go on from
            given, wrong = {}, {k: x for k, x in theirs.items() if distance(ours[k], x) > allowed}
        for x in outputs:  # a fault may show only in a run that reuses their memory
            least = max(allowed, 4 * distance(ours[x], theirs[x]))
            if not wrong and distance(results[x], theirs[x]) > least:
                given, wrong, ours[x] = {}, {x: theirs[x]}, results[x]
    name = next((x for x in names if x in overflows or x in wrong), None)
    if name is None:
        return Report(distance=apart, tolerance=allowed)
    dispatch, origin = observed.get(name), engine.compiler.graph.observable_values().get(name)
    nodes = dispatch.nodes if dispatch else origin.nodes if origin else ()
    expected = wrong.get(name, theirs[name])
    finding = Finding(
        kind="overflows" if name in overflows else "diverges",
        value=name,
        nodes=tuple(dict.fromkeys(node for _, node in nodes)),
        kernel=f"{dispatch.kernel}/{dispatch.variant}" if dispatch else "no dispatch of its own",
        error=distance(ours[name], expected),
    )
    given = given if name in wrong else {}
    return Report(
        finding=finding, distance=apart, tolerance=allowed, given=given, expected=expected
    )


async def _overflows(engine: Engine, feeds: Feeds, ours: Feeds) -> list[str]:
    """Returns the float16 values that are infinite only because they are float16."""
    suspects = [name for name, x in ours.items() if _overflowed(x)]
    wide = await on_numpy(engine, widen=True)(suspects, feeds, {}) if suspects else []
    return [
        name
        for name, x in zip(suspects, wide, strict=True)
        if (np.isfinite(x) & (abs(x) > _LARGEST_HALF)).any()
    ]


def _typed_like(value: Any, theirs: Any) -> Any:
    """Rounds a value that is float16 in the model, but that pyweb keeps in float32."""
    if getattr(theirs, "dtype", None) == np.float16 and getattr(value, "dtype", None) == np.float32:
        with np.errstate(over="ignore"):
            return value.astype(np.float16)
    return value


def _can_stand_in(value: Any, theirs: Any) -> bool:
    are_arrays = isinstance(value, np.ndarray) and isinstance(theirs, np.ndarray)
    return are_arrays and value.dtype == theirs.dtype and not _overflowed(value)


async def _wrong_alone(
    reference: Reference, feeds: Feeds, ours: Feeds, given: Feeds, *, tolerance: float
) -> dict[str, Any]:
    """Returns the reference's value for each observed value that is wrong for its inputs."""
    local = dict(zip(ours, await reference(list(ours), feeds, given), strict=True))
    off = [name for name in ours if distance(ours[name], local[name]) > tolerance]
    try:
        shaken = await reference(off, _with_noise(feeds), _with_noise(given)) if off else []
    except Error:  # the noise has changed a size
        return {name: local[name] for name in off}
    return {
        name: local[name]
        for name, x in zip(off, shaken, strict=True)
        if not _is_explained(ours[name], local[name], x, times=tolerance / _NOISE)
    }


def _with_noise(values: Feeds) -> dict[str, Any]:
    random, factors = np.random.default_rng(0), np.array([1 - _NOISE, 1 + _NOISE], np.float32)

    def shaken(x: Any) -> Any:
        if not isinstance(x, np.ndarray) or x.dtype.kind != "f" or x.size <= _FEW:
            return x
        with np.errstate(over="ignore"):
            noisy = (x * random.choice(factors, x.shape)).astype(x.dtype)
        return np.where(np.isfinite(noisy), noisy, x)

    return {name: shaken(x) for name, x in values.items()}


def _is_explained(got: Any, wanted: Any, shaken: Any, *, times: float) -> bool:
    """Returns whether errors are no worse than those that `times` the noise in the inputs causes.

    The mean error grows in proportion to the noise. The largest need not: a quantizer errs by a
    whole step, however slightly its input has crossed a boundary.
    """
    arrays = got, wanted, shaken
    if not all(isinstance(x, np.ndarray) and x.dtype.kind in "fiub" for x in arrays):
        return False
    if len({x.shape for x in arrays}) > 1 or got.dtype != wanted.dtype:
        return False
    finite = np.isfinite(wanted) & np.isfinite(shaken)
    if not np.array_equal(got[~finite], wanted[~finite], equal_nan=True) or not finite.any():
        return False
    errors, noise = (abs(x[finite].astype(np.float64) - wanted[finite]) for x in (got, shaken))
    is_rare = errors.mean() <= times * noise.mean()
    return bool(is_rare and errors.max() <= max(times, 2) * noise.max())
