"""What a session tells about its model and its work."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pyweb.loader.engine import Engine
from pyweb.plan.schema import HostNode


@dataclass(frozen=True)
class NodeArg:
    """An input or output. `type` reads like "tensor(float)"; an axis is a size, a name or None."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]

    @staticmethod
    def _of(metadata: Mapping[str, Any]) -> "ModelMetadata":
        texts = ("producer_name", "graph_name", "domain", "description", "graph_description")
        blank: dict[str, Any] = dict.fromkeys(texts, "") | {"version": 0, "custom_metadata_map": {}}
        return ModelMetadata(**blank | copy.deepcopy(dict(metadata)))


@dataclass(frozen=True)
class Stats:
    """A session's totals so far, and in `gpu_bytes` what it holds now."""

    programs_compiled: int = 0
    plans_built: int = 0
    bind_groups_created: int = 0
    dispatches: int = 0
    readbacks: int = 0
    gpu_bytes: int = 0
    host_nodes: tuple[HostNode, ...] = ()

    @staticmethod
    def _of(engine: Engine) -> "Stats":
        executor = engine.executor
        return Stats(
            **vars(executor.counts),
            gpu_bytes=executor.replayer.buffers.bytes if executor.replayer else 0,
            host_nodes=tuple(engine.plans.host_nodes),
        )
