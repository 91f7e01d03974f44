"""`RemotePlanner`: compiles a model, and does its host work, for an executor in JavaScript."""

import functools
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any

from pyweb.errors import InputError
from pyweb.frontend.decoder import Decoder, StepKind
from pyweb.ir.dtypes import Array
from pyweb.ir.function import Callee
from pyweb.kernels.core.target import Target
from pyweb.loader.engine import Engine
from pyweb.plan.encoding import Encoder
from pyweb.plan.schema import HostStage, Plan, Weight


class RemotePlanner:
    """Builds plans as JSON. It holds on to each, since a plan keeps its callees alive."""

    def __init__(self, engine: Engine, target: Target) -> None:
        self.engine = engine
        self._planner = engine.compiler.planner_for(target)
        self._entries: list[Callee] = []
        self._plans: list[Plan] = []
        self._weights: dict[str, Weight] = {}
        self._host_stages: list[HostStage] = []

    def entry(self, fed: Sequence[str], outputs: Sequence[str]) -> str:
        """Returns the name of the plans that compute some outputs."""
        return self._kept(self.engine.entry(dict.fromkeys(fed), outputs)).name

    @functools.cached_property
    def decoder(self) -> Decoder:
        return self.engine.compiler.decoder()

    def step(self, kind: StepKind) -> str:
        """Returns the name of the plans for a step of the decoder."""
        return self._kept(self.decoder.entry(kind, self.engine.compiler.mode)).name

    async def plan(self, name: str, examples: Mapping[str, Any]) -> dict[str, object]:
        """Returns a new plan, with its programs."""
        plan = await self._planner(name, examples)
        self._plans.append(plan)
        self._weights |= {x.name: x for stage in plan.gpu_stages for x in stage.weights}
        constants = await self.engine.compiler.supplier.constants_of([plan])
        encoder = Encoder(constants=constants, number_host_stage=self._number, describes=True)
        return {**encoder.plan(plan), "programs": encoder.programs()}

    def pieces(self, weight: str) -> AsyncIterator[memoryview]:
        return self.engine.compiler.supplier.pieces(self._weights[weight])

    async def compute(self, number: int, inputs: Sequence[Array]) -> list[Array]:
        stage = self._host_stages[number]
        return await self.engine.compiler.supplier.compute(
            stage, dict(zip(stage.inputs, inputs, strict=True))
        )

    async def call(self, work: str, arguments: Sequence[Any]) -> list[Any]:
        try:
            return await self.engine.compiler.supplier.call(work, arguments)
        except (ArithmeticError, LookupError, OSError, TypeError, ValueError) as error:
            raise InputError(str(error)) from error

    def _kept(self, entry: Callee) -> Callee:
        self._entries.append(self.engine.compiler.register(entry))
        return self._entries[-1]

    def _number(self, stage: HostStage) -> int:
        self._host_stages.append(stage)
        return len(self._host_stages) - 1
