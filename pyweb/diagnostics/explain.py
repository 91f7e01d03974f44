"""What a session does for one set of feeds: its dispatches, its host work and its memory."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from pyweb.kernels.key import ProgramKey
from pyweb.kernels.wgsl import render
from pyweb.runtime.engine import Engine
from pyweb.runtime.feeds import checked_feeds, checked_outputs
from pyweb.runtime.plan import GpuStage, HostNode
from pyweb.tensor import dims


class Session(Protocol):
    _engine: Engine


@dataclass(frozen=True)
class Kernel:
    """One dispatch. `nodes` has the type and name of each of the model's nodes that it fuses."""

    kernel: str
    variant: str
    reason: str
    nodes: list[tuple[str, str]]
    program: ProgramKey = field(repr=False)

    @property
    def wgsl(self) -> str:
        return render(self.program)


@dataclass(frozen=True)
class Explanation:
    """`live_bytes` is the most that inputs, outputs and intermediates take at any one time."""

    model_nodes: int
    kernels: list[Kernel]
    host_nodes: tuple[HostNode, ...]
    weight_bytes: int
    live_bytes: int


def explain(session: Session, feeds: Mapping[str, Any]) -> Explanation:
    """Plans, but compiles and runs nothing."""
    engine = session._engine
    graph = engine.graph
    plan, registers = engine.plan(checked_outputs(graph, None), checked_feeds(graph, feeds))
    stages = [stage for stage in plan.stages if isinstance(stage, GpuStage)]
    kernels = []
    for dispatch in (dispatch for stage in stages for dispatch in stage.dispatches):
        fused = dict.fromkeys(x for place in dispatch.nodes for x in graph.nodes[place].originals)
        nodes = [(node.op_type, node.name) for node in fused]
        kernels.append(
            Kernel(dispatch.kernel, dispatch.variant, dispatch.reason, nodes, dispatch.program)
        )
    weights = {name: x for stage in stages for name, x in stage.weights.items()}
    return Explanation(
        engine.model_nodes,
        kernels,
        plan.host_nodes,
        sum(dims.value(x.size) * x.dtype.bits // 8 for x in weights.values()),
        max(
            (sum(registers[x] for x in live) for stage in stages for live in stage.live), default=0
        ),
    )
