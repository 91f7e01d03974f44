"""Finds the first place where a model, as it really runs, departs from a reference.

The places are the results of dispatches, which are in memory anyway. Reading them therefore leaves
the fusion as it is.
"""

import dataclasses
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from pyweb._waiting import block
from pyweb.diagnostics.explain import Session
from pyweb.frontend.graph import Node, ValueInfo, private_name
from pyweb.runtime.agreement import distance, tolerance_for
from pyweb.runtime.engine import Engine, Settings
from pyweb.runtime.plan import Dispatch, GpuStage
from pyweb.runtime.routine import Routine

Feeds = Mapping[str, Any]
Reference = Callable[[Sequence[str], Feeds], Awaitable[list[Any]]]  # any of the model's values

_LARGEST_HALF = 65504


@dataclass(frozen=True)
class Finding:
    """`value` is the tensor's name in the model, and `nodes` are those that one dispatch fused."""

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


async def _values(engine: Engine, names: Sequence[str], feeds: Feeds) -> list[Any]:
    routine = Routine(engine.graph, names, len(names), is_model=True)
    values = await engine.execute(routine, engine.interface.feeds(feeds))
    return list(map(engine.interface.handed_out, names, values))


def on_numpy(engine: Engine, widen: bool = False) -> Reference:
    """The model's own nodes, one by one and without rewrites."""

    async def reference(names: Sequence[str], feeds: Feeds) -> list[Any]:
        declared = {} if widen else {x.name: x for x in engine.original.outputs}
        outputs = tuple(declared.get(name) or ValueInfo(name) for name in names)
        graph = dataclasses.replace(engine.original, outputs=outputs)
        wide = widen or engine.settings.float32_activations
        settings = Settings(rewrites=False, float32_activations=wide)
        return await Engine(engine.source, graph, None, settings).run(None, feeds)

    return reference


async def _places(engine: Engine, feeds: Feeds) -> dict[str, Dispatch | None]:
    """In the order of the model's nodes."""
    stages = [stage for plan in await engine.plans_for(feeds) for stage in plan.stages]
    dispatches = [x for stage in stages if isinstance(stage, GpuStage) for x in stage.dispatches]
    last: dict[Node, Dispatch] = {x.nodes[-1]: x for x in dispatches if x.nodes}
    spelled = {name for node in engine.original.nodes for name in node.outputs}
    outputs = {value.name for value in engine.graph.outputs}
    needed = ({name for node in engine.graph.nodes for name in node.inputs} | outputs) & spelled
    places = {
        name: last.get(node)
        for node in engine.graph.nodes
        for name in node.outputs
        if (node in last or name in outputs) and name in needed
    }
    return {k: x for k, x in places.items() if k and not k.startswith(private_name(""))}


def _overflowed(value: Any) -> bool:
    return (
        isinstance(value, np.ndarray) and value.dtype == np.float16 and not np.isfinite(value).all()
    )


async def check(
    engine: Engine, feeds: Feeds, reference: Reference, tolerance: float | None
) -> Finding | None:
    """Only a fault that reaches an output counts. Rounding may be large where a value is small."""

    def is_off(got: Any, wanted: Any) -> bool:
        halved = isinstance(got, np.ndarray) and np.float16 in (got.dtype, wanted.dtype)
        got = got.astype(wanted.dtype) if halved and engine.settings.float32_activations else got
        return distance(got, wanted) > (tolerance or max(tolerance_for(wanted), least))

    outputs, places = engine.interface.outputs(None), await _places(engine, feeds)
    names = list(dict.fromkeys([*places, *outputs]))
    results = dict(zip(outputs, await engine.run(None, feeds), strict=True))
    ours = dict(zip(names, await _values(engine, names, feeds), strict=True)) | results
    theirs = dict(zip(names, await reference(names, feeds), strict=True))
    least = tolerance_for(list(theirs.values()))  # rounding to float16 shows in all that follows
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
            nodes = (
                dispatch.nodes if dispatch else [x for x in engine.graph.nodes if name in x.outputs]
            )
            return Finding(
                "overflows" if name in overflows else "diverges",
                name,
                tuple(dict.fromkeys(x.name for node in nodes for x in node.originals)),
                f"{dispatch.kernel}/{dispatch.variant}" if dispatch else "no dispatch of its own",
                distance(ours[name], theirs[name]),
            )
    return None


def check_against(
    session: Session,
    feeds: Feeds,
    reference: Callable[[Sequence[str], Feeds], list[Any]],
    tolerance: float | None,
) -> Finding | None:
    async def awaitable(names: Sequence[str], feeds: Feeds) -> list[Any]:
        return reference(names, feeds)

    return block(check(session._engine, feeds, awaitable, tolerance))


def as_the_model_takes(session: Session, feeds: Feeds) -> dict[str, Any]:
    interface = session._engine.interface
    return {name: interface.handed_out(name, x) for name, x in interface.feeds(feeds).items()}
