"""What an engine does for one set of feeds: its dispatches, its host work and its memory."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pyweb.loader.engine import Engine
from pyweb.plan.schema import Cause, Dispatch, GpuStage, HostNode, Plan, Program


@dataclass(frozen=True, kw_only=True)
class KernelReport:
    """One dispatch. `nodes` has the type and name of each of the model's nodes that it fuses."""

    kernel: str
    variant: str
    reason: str
    nodes: list[tuple[str, str]]
    workgroups: int
    operations: int
    program: Program = field(repr=False)

    @staticmethod
    def of(stage: GpuStage, dispatch: Dispatch, registers: list[int]) -> "KernelReport":
        return KernelReport(
            kernel=dispatch.kernel,
            variant=dispatch.variant,
            reason=dispatch.reason,
            nodes=dispatch.nodes,
            workgroups=registers[dispatch.workgroups],
            operations=registers[dispatch.operations],
            program=stage.programs[dispatch.program],
        )

    @property
    def wgsl(self) -> str:
        return self.program.wgsl

    @property
    def features(self) -> tuple[str, ...]:
        return self.program.features

    @property
    def name(self) -> str:
        return f"{self.kernel}/{self.variant}"


@dataclass(frozen=True, kw_only=True)
class Explanation:
    model_nodes: int
    kernels: list[KernelReport]
    host_nodes: tuple[HostNode, ...]
    pins: tuple[Cause, ...]  # the sizes and values that force a new plan when they change
    readbacks: tuple[Cause, ...]  # what the run must read back before its end
    weight_bytes: int
    live_bytes: int  # the most that inputs, outputs and intermediates take at any one time


async def explain(engine: Engine, feeds: Mapping[str, Any]) -> Explanation:
    """Plans the model. It is only run if its data decides what follows."""
    return explanation_of(engine, await engine.plans_for(feeds))


def explanation_of(engine: Engine, plans: Mapping[Plan, list[int]]) -> Explanation:
    """Describes the plans that a run goes through, each with its registers."""
    stages = {stage: registers for plan, registers in plans.items() for stage in plan.gpu_stages}
    weights = {weight.name: weight.size for stage in stages for weight in stage.weights}
    return Explanation(
        model_nodes=engine.compiler.graph.node_count,
        kernels=[
            KernelReport.of(stage, x, stages[stage]) for stage in stages for x in stage.dispatches
        ],
        host_nodes=tuple(dict.fromkeys(node for plan in plans for node in plan.host_nodes)),
        pins=tuple(dict.fromkeys(pin for plan in plans for pin in plan.pins)),
        readbacks=tuple(dict.fromkeys(plan.readback for plan in plans if plan.readback)),
        weight_bytes=sum(weights.values()),
        live_bytes=max(itertools.starmap(_live_bytes, stages.items()), default=0),
    )


def _live_bytes(stage: GpuStage, registers: list[int]) -> int:
    """Returns the most bytes that a stage's tensors take at any one time."""
    most = held = 0
    for dispatch in stage.dispatches:
        held += sum(registers[size] for size in dispatch.first_live)
        most = max(most, held)
        held -= sum(registers[size] for size in dispatch.last_live)
    return most
