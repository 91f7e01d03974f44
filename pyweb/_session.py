"""`InferenceSession`, with onnxruntime's signatures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from pyweb import _display
from pyweb._device import Device, DeviceLike, resolve
from pyweb._options import VARIANTS, SessionOptions
from pyweb._waiting import block, wait
from pyweb.errors import InputError
from pyweb.model.graph import ValueInfo
from pyweb.runtime.engine import Engine, load_graph
from pyweb.runtime.plan import HostNode
from pyweb.sources.locate import ModelLike, source_of
from pyweb.sources.source import Progress

Providers = Sequence[str | tuple[str, Mapping[str, Any]]]


@dataclass(frozen=True)
class NodeArg:
    """An input or output. `type` reads like "tensor(float)"; an axis is a size, a name or None."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class Stats:
    """Totals so far, but for `gpu_bytes`, which is what the session holds now."""

    programs_compiled: int = 0
    plans_built: int = 0
    bind_groups_created: int = 0
    dispatches: int = 0
    readbacks: int = 0
    gpu_bytes: int = 0
    host_nodes: tuple[HostNode, ...] = ()


class InferenceSession:
    """A model, ready to run. Several threads or tasks may run it at once.

    `model` is a path, bytes, a ModelProto, a URL or "hf:owner/repository/file". `device` is
    "webgpu", "cpu", a `Device`, or "auto", which takes the CPU, with a warning, if there is no
    adapter. `providers` matters only with "auto": if it starts with "CPUExecutionProvider", the
    session runs on the CPU. `provider_options` has no effect. While a URL downloads,
    `progress(url, bytes_so_far, total_or_none)` is called in place of the default display.
    `strict` refuses a model any of whose work would run on the host.
    """

    def __init__(
        self,
        model: ModelLike,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        device: DeviceLike = "auto",
        strict: bool = False,
        progress: Progress | None = None,
    ) -> None:
        block(self._open(model, sess_options, providers, device, strict, progress))

    @classmethod
    async def create(
        cls,
        model: ModelLike,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        device: DeviceLike = "auto",
        strict: bool = False,
        progress: Progress | None = None,
    ) -> Self:
        """The same as the constructor, without blocking."""
        session = cls.__new__(cls)
        await session._open(model, sess_options, providers, device, strict, progress)
        return session

    async def _open(
        self,
        model: ModelLike,
        options: SessionOptions | None,
        providers: Providers | None,
        device: DeviceLike,
        strict: bool,
        progress: Progress | None,
    ) -> None:
        if not isinstance(options, SessionOptions | None):
            kind = f"{type(options).__module__}.{type(options).__name__}"
            raise InputError(f"sess_options is a {kind}. Pass a pyweb.SessionOptions.")
        names = [entry if isinstance(entry, str) else entry[0] for entry in providers or ()]
        if device == "auto" and names[:1] == ["CPUExecutionProvider"]:
            device = "cpu"
        source = source_of(model, progress)
        graph = await load_graph(source)
        self._device = await resolve(device)
        variants = options._entries.get(VARIANTS, "") if options else ""
        gpu = self._device._gpu if self._device else None
        self._engine = await wait(Engine, source, graph, gpu, variants, strict)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: None = None,
    ) -> list[Any]:
        """The named outputs, or all of them in the model's order.

        A sequence is a list, a map a dict, and an optional without a value None.
        """
        return block(self._engine.run(output_names, input_feed))

    async def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: None = None,
    ) -> list[Any]:
        """The same as `run`, without blocking. Leave the fed arrays unchanged until it returns."""
        return await self._engine.run(output_names, input_feed)

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that must be fed. One that has an initializer may be, and is not listed."""
        graph = self._engine.graph
        return [_node_arg(value) for value in graph.inputs if value.name not in graph.constants]

    def get_outputs(self) -> list[NodeArg]:
        return list(map(_node_arg, self._engine.graph.outputs))

    def close(self) -> None:
        """Free the GPU memory now, and not when the session is collected. `with` calls it too."""
        self._engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _repr_html_(self) -> str:
        graph, stats = self._engine.graph, self.stats
        rows: list[tuple[str, object, object]] = [
            *(("input", x.name, x) for x in graph.inputs if x.name not in graph.constants),
            *(("output", x.name, x) for x in graph.outputs),
            ("cached", f"{stats.plans_built} plans", f"{stats.programs_compiled} programs"),
            ("so far", f"{stats.dispatches} dispatches", f"{stats.readbacks} readbacks"),
            ("GPU memory", f"{stats.gpu_bytes / 1e6:.1f} MB", ""),
        ]
        if self._device:
            rows += [("on the host", f"{x.op_type} {x.name}", x.reason) for x in stats.host_nodes]
        where = self._device.name if self._device else "the CPU"
        return _display.table(f"{self._engine.model_nodes} nodes on {where}", rows)

    @property
    def device(self) -> Device | None:
        """None if the session runs on the CPU."""
        return self._device

    @property
    def stats(self) -> Stats:
        engine, gpu = self._engine, self._engine.replayer
        if gpu is None:
            return Stats(plans_built=engine.plans.built, host_nodes=tuple(engine.host_nodes))
        return Stats(
            programs_compiled=gpu.programs.compiled,
            plans_built=engine.plans.built,
            bind_groups_created=gpu.bind_groups,
            dispatches=gpu.dispatches,
            readbacks=gpu.readbacks,
            gpu_bytes=gpu.buffers.bytes,
            host_nodes=tuple(engine.host_nodes),
        )


def _node_arg(value: ValueInfo) -> NodeArg:
    return NodeArg(value.name, value.type, [] if value.containers else list(value.shape or ()))
