"""Finds the first place where a model, as it really runs, departs from a reference.

The places are the results of dispatches, which are in memory anyway. Reading them therefore leaves
the fusion as it is.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from pyweb.diagnostics.agreement import distance, tolerance_for, tolerance_of
from pyweb.executor.executor import Controls
from pyweb.loader.engine import Engine
from pyweb.plan.schema import Dispatch

Feeds = Mapping[str, Any]
Reference = Callable[[Sequence[str], Feeds], Awaitable[list[Any]]]  # any of the model's values

_LARGEST_HALF = 65504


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


async def _values(engine: Engine, names: Sequence[str], given: Feeds) -> list[Any]:
    """Returns any of the model's values, as the engine computes them."""
    feeds = engine.interface.feeds(given)
    controls = Controls(is_rehearsal=True)
    values = await engine.execute(engine.entry(feeds, names), feeds, controls=controls)
    return list(map(engine.interface.to_public, names, values))


def on_numpy(engine: Engine, *, widen: bool = False, rewrites: bool = False) -> Reference:
    """Returns a reference that runs nodes one by one: the model's own, unless with `rewrites`."""

    async def reference(names: Sequence[str], feeds: Feeds) -> list[Any]:
        return await engine.reference(names, widen=widen, rewrites=rewrites).run(names, feeds)

    return reference


async def _a_rewrite_mends(engine: Engine, feeds: Feeds, reference: Reference) -> bool:
    """Returns whether a rewrite gives a number where the model's own nodes give NaN or infinity."""
    names = engine.compiler.graph.rewritten_values()
    if not names:
        return False
    spelled = await reference(names, feeds)
    rewritten = await on_numpy(engine, rewrites=True)(names, feeds)
    return any(
        (np.isfinite(a) & ~np.isfinite(b)).any() for a, b in zip(rewritten, spelled, strict=True)
    )


async def _places(engine: Engine, feeds: Feeds) -> dict[str, Dispatch | None]:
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
    """Returns the first value that overflows float16, or that departs from the reference.

    A departure counts only if it reaches an output, as rounding may be large in a small value.
    Where a rewrite avoids the reference's NaN or infinity, as that of atan2 does at the origin, the
    rewritten model on NumPy is the reference.
    """
    finding = await _first_finding(engine, feeds, reference, tolerance=tolerance)
    if finding and finding.kind == "diverges" and await _a_rewrite_mends(engine, feeds, reference):
        rewritten = on_numpy(engine, rewrites=True)
        return await _first_finding(engine, feeds, rewritten, tolerance=tolerance)
    return finding


async def _first_finding(
    engine: Engine, feeds: Feeds, reference: Reference, *, tolerance: float | None
) -> Finding | None:

    def is_off(got: Any, wanted: Any) -> bool:
        halved = isinstance(got, np.ndarray) and np.float16 in (got.dtype, wanted.dtype)
        got = got.astype(wanted.dtype) if halved and engine.settings.float32_activations else got
        return distance(got, wanted) > (tolerance or max(tolerance_for(wanted), least))

    outputs, places = engine.interface.outputs(None), await _places(engine, feeds)
    names = list(dict.fromkeys([*places, *outputs]))
    results = dict(zip(outputs, await _values(engine, outputs, feeds), strict=True))
    ours = dict(zip(names, await _values(engine, names, feeds), strict=True)) | results
    theirs = dict(zip(names, await reference(names, feeds), strict=True))
    least = tolerance_for(list(theirs.values()))  # rounding to float16 shows in all that follows
    least = max(least, tolerance_of(await engine.plans_for(feeds)))
    wrong = any(is_off(ours[name], theirs[name]) for name in outputs)
    suspects = [name for name in names if _overflowed(ours[name]) or _overflowed(theirs[name])]
    wide = await on_numpy(engine, widen=True)(suspects, feeds) if suspects else []
    overflows = [
        name
        for name, x in zip(suspects, wide, strict=True)
        if _overflowed(ours[name]) and (np.isfinite(x) & (abs(x) > _LARGEST_HALF)).any()
    ]
    for name in names:
        if name in overflows or (wrong and is_off(ours[name], theirs[name])):
            dispatch = places.get(name)
            origin = engine.compiler.graph.observable_values().get(name)
            nodes = dispatch.nodes if dispatch else origin.nodes if origin else ()
            return Finding(
                kind="overflows" if name in overflows else "diverges",
                value=name,
                nodes=tuple(dict.fromkeys(node for _, node in nodes)),
                kernel=f"{dispatch.kernel}/{dispatch.variant}"
                if dispatch
                else "no dispatch of its own",
                error=distance(ours[name], theirs[name]),
            )
    return None
