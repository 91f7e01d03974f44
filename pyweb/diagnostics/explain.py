"""What a session does for one set of feeds: its dispatches, its host work and its memory."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from pyweb._waiting import block
from pyweb.kernels.wgsl import render
from pyweb.runtime.buffers import weight_bytes
from pyweb.runtime.engine import Engine
from pyweb.runtime.plan import Dispatch, GpuStage, HostNode


class Session(Protocol):
    _engine: Engine


@dataclass(frozen=True)
class Kernel:
    """One dispatch. `nodes` has the type and name of each of the model's nodes that it fuses."""

    dispatch: Dispatch = field(repr=False)
    nodes: list[tuple[str, str]]

    @property
    def kernel(self) -> str:
        return self.dispatch.kernel

    @property
    def name(self) -> str:
        return f"{self.kernel}/{self.dispatch.variant}"

    @property
    def wgsl(self) -> str:
        return render(self.dispatch.program)


def kernel_of(dispatch: Dispatch) -> Kernel:
    fused = dict.fromkeys(original for node in dispatch.nodes for original in node.originals)
    return Kernel(dispatch, [(node.op_type, node.name) for node in fused])


@dataclass(frozen=True)
class Explanation:
    """`live_bytes` is the most that inputs, outputs and intermediates take at any one time."""

    model_nodes: int
    kernels: list[Kernel]
    host_nodes: tuple[HostNode, ...]
    weight_bytes: int
    live_bytes: int


def explain(session: Session, feeds: Mapping[str, Any]) -> Explanation:
    return block(explained(session, feeds))


async def explained(session: Session, feeds: Mapping[str, Any]) -> Explanation:
    """A model is only planned, unless its data decides what follows. Then it is run."""
    engine = session._engine
    plans = await engine.plans_for(feeds)
    stages = {
        x: registers
        for plan, registers in plans.items()
        for x in plan.stages
        if isinstance(x, GpuStage)
    }
    kernels = [kernel_of(dispatch) for stage in stages for dispatch in stage.dispatches]
    weights = {name: x for stage in stages for name, x in stage.weights.items()}
    return Explanation(
        engine.model_nodes,
        kernels,
        tuple(dict.fromkeys(node for plan in plans for node in plan.host_nodes)),
        sum(map(weight_bytes, weights.values())),
        max(
            (sum(sizes[x] for x in live) for stage, sizes in stages.items() for live in stage.live),
            default=0,
        ),
    )
