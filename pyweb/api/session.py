"""`InferenceSession`, with onnxruntime's signatures."""

import copy
import time
from collections.abc import Callable, Coroutine, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self, overload

from pyweb._logging import VERBOSE, WARNING, Log
from pyweb._waiting import block, in_background
from pyweb.api import display
from pyweb.api import providers as _providers
from pyweb.api.binding import IOBinding
from pyweb.api.device import Device, DeviceLike, resolve
from pyweb.api.options import (
    TUNING_FILE,
    TUNING_SECONDS,
    RunOptions,
    SessionOptions,
    settings_of,
)
from pyweb.api.producers import open_engine
from pyweb.api.providers import Providers
from pyweb.api.records import ModelMetadata, NodeArg, Stats
from pyweb.api.values import OrtValue
from pyweb.diagnostics.check import Finding, check, on_numpy
from pyweb.diagnostics.timeline import Timeline
from pyweb.diagnostics.tuner import Tuner
from pyweb.errors import InputError
from pyweb.executor.arrays import DeviceArray
from pyweb.executor.executor import Controls
from pyweb.frontend.graph import Graph, ValueInfo
from pyweb.generation.stepper import Stepper
from pyweb.loader.planning import Compiler
from pyweb.loader.warmup import warm_up
from pyweb.sources.locate import ModelLike, source_of
from pyweb.sources.source import Progress, Source

Names = Sequence[str] | None
Feeds = Mapping[str, Any]
Shapes = Mapping[str, Sequence[int]]
Callback = Callable[[list[Any], Any, str], object]


class InferenceSession:
    """A model, ready to run. Several threads or tasks may run it at once.

    The model is a path, bytes, a ModelProto, a URL or "hf:owner/repository/file". A path or a URL
    may also be an export's `model.json`. A language model may be a GGUF file, or a folder or
    "hf:owner/repository" of safetensors. `device` is
    "webgpu", "cpu", a `Device`, or "auto", which takes the CPU, with a warning, if there is no
    adapter. With "auto" the first of the `providers` may choose the CPU. Of their options,
    "gpu_mem_limit" has an effect. While a URL downloads,
    `progress(url, bytes_so_far, total_or_none)` is called in place of the default display.
    `strict` refuses a model any of whose work would run on the host. The last two arguments are
    onnxruntime's, and have no effect.
    """

    def __init__(
        self,
        path_or_bytes: ModelLike,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        device: DeviceLike = "auto",
        strict: bool = False,
        progress: Progress | None = None,
        enable_fallback: bool = True,
        disabled_optimizers: object = None,
    ) -> None:
        chosen = providers, provider_options
        block(
            self._open(
                path_or_bytes, sess_options, chosen, device=device, strict=strict, progress=progress
            ),
            instead="await InferenceSession.create(...)",
            on_gpu=device != "cpu" and providers != [_providers.CPU],
        )

    @classmethod
    async def create(
        cls,
        path_or_bytes: ModelLike,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        device: DeviceLike = "auto",
        strict: bool = False,
        progress: Progress | None = None,
    ) -> Self:
        """Opens a session as the constructor does, without blocking."""
        session = cls.__new__(cls)
        chosen = providers, provider_options
        await session._open(
            path_or_bytes, sess_options, chosen, device=device, strict=strict, progress=progress
        )
        return session

    async def _open(
        self,
        model: ModelLike | Source | Graph,
        options: SessionOptions | None,
        providers: tuple[Providers | None, Sequence[Mapping[str, Any]] | None],
        *,
        device: DeviceLike,
        strict: bool,
        progress: Progress | None = None,
    ) -> None:
        if not isinstance(options, SessionOptions | None):
            kind = f"{type(options).__module__}.{type(options).__name__}"
            raise InputError(f"sess_options is a {kind}. Pass a pyweb.SessionOptions.")
        self._options = options = copy.deepcopy(options) or SessionOptions()
        self._providers = providers
        chosen, entries = _providers.choose(*providers), options._entries
        self._wanted = "cpu" if device == "auto" and chosen.on_cpu else device
        settings = replace(settings_of(options), strict=strict, memory_limit=chosen.memory_limit)
        if options.optimized_model_filepath:
            settings.log(WARNING, "pyweb writes no optimized model. Use pyweb explain.")
        self._timeline = Timeline() if options.enable_profiling else None
        if self._wanted != device:
            _providers.warn_about_numpy()
        self._model = model if isinstance(model, Graph) else source_of(model, progress)
        self._device = await resolve(self._wanted)
        programs = self._device._programs if self._device else None
        self._engine = await open_engine(self._model, programs, settings)
        self._stepper = Stepper(self._engine)
        seconds = float(entries.get(TUNING_SECONDS, 0))
        self._tuner = await Tuner.open(self._engine, entries.get(TUNING_FILE), seconds)

    def __getstate__(self) -> tuple[Any, ...]:
        """Pickles the source and the options. The copy of a `Device` is the default device."""
        engine, device = self._engine, self._wanted
        device = "webgpu" if isinstance(device, Device) else device
        model = block(engine.source.current_origin())
        return model, self._options, *self._providers, device, engine.settings.strict

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        model, options, providers, provider_options, device, strict = state
        block(
            self._open(model, options, (providers, provider_options), device=device, strict=strict)
        )

    async def _run(
        self,
        names: Names,
        given: Feeds,
        options: RunOptions | None,
        kept: Mapping[str, DeviceArray | None] | None = None,
    ) -> list[Any]:
        if isinstance(given, Mapping):
            given = {name: _unwrapped(x) for name, x in given.items()}
        controls, log = Controls(timings=[] if self._timeline else None), self._engine.settings.log
        if options is not None:
            if not isinstance(options, RunOptions):
                raise InputError("run_options must be a pyweb.RunOptions.")
            controls.should_stop = lambda: options.terminate
            level = options.log_severity_level
            log = Log(log.threshold if level < 0 else level, options.logid or log.name)
        if self._tuner.seconds > 0:
            await self._tuner.tune(given)
        start = time.perf_counter()
        outputs = await self._engine.run(names, given, controls=controls, kept=kept)
        seconds = time.perf_counter() - start
        log(VERBOSE, "ran in %.3f ms", 1e3 * seconds)
        if self._timeline:
            tag = options.logid if options else ""
            self._timeline.add(controls.timings or (), start=start, seconds=seconds, tag=tag)
        return outputs

    def run(
        self, output_names: Names, input_feed: Feeds, run_options: RunOptions | None = None
    ) -> list[Any]:
        """Returns the named outputs, or all of them in the model's order.

        A sequence is a list, a map a dict, and an optional without a value None.
        """
        return block(
            self._run(output_names, input_feed, run_options),
            instead="await InferenceSession.run_async(...)",
            on_gpu=bool(self._device),
        )

    @overload
    def run_async(
        self, output_names: Names, input_feed: Feeds, *, run_options: RunOptions | None = None
    ) -> Coroutine[Any, Any, list[Any]]: ...

    @overload
    def run_async(
        self,
        output_names: Names,
        input_feed: Feeds,
        callback: Callback,
        user_data: Any = None,
        run_options: RunOptions | None = None,
    ) -> None: ...

    def run_async(
        self,
        output_names: Names,
        input_feed: Feeds,
        callback: Callback | None = None,
        user_data: Any = None,
        run_options: RunOptions | None = None,
    ) -> Coroutine[Any, Any, list[Any]] | None:
        """Runs without blocking. Leave the fed arrays unchanged until it is done.

        Await the result, or pass `callback(outputs, user_data, error_text)`, as in onnxruntime.
        """
        if isinstance(input_feed, Mapping):  # the caller may go on to fill it for the next run
            input_feed = dict(input_feed)
        if callback is None:
            return self._run(output_names, input_feed, run_options)
        if not callable(callback):
            raise InputError("the callback is not callable. Pass options as run_options=...")

        async def reported() -> None:
            try:
                outputs, problem = await self._run(output_names, input_feed, run_options), ""
            except Exception as error:  # whoever waits for the callback must get it
                outputs, problem = [], str(error) or repr(error)
            callback(outputs, user_data, problem)

        in_background(reported())
        return None

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        block(self.run_with_iobinding_async(iobinding, run_options), on_gpu=bool(self._device))

    async def run_with_iobinding_async(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        if iobinding._session is not self:
            raise InputError("this binding belongs to another session.")
        names, kept = list(iobinding._outputs), iobinding._kept()
        iobinding._take(await self._run(names, iobinding._inputs, run_options, kept))

    def run_with_ort_values(
        self,
        output_names: Names,
        input_dict_ort_values: Feeds,
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        """Returns outputs that stay where the session runs."""
        interface = self._engine.interface
        names = interface.outputs(output_names)
        kept = {x: None for x in names if self._device and not interface.output(x).containers}
        outputs = block(
            self._run(names, input_dict_ort_values, run_options, kept),
            instead="await InferenceSession.run_with_iobinding_async(...)",
            on_gpu=bool(self._device),
        )
        return list(map(OrtValue._of, outputs))

    def warmup(self, shapes: Shapes | Sequence[Shapes] | None = None) -> None:
        """Plans, compiles and uploads for inputs of these shapes, or for each set in a list."""
        block(self.warmup_async(shapes), on_gpu=bool(self._device))

    async def warmup_async(self, shapes: Shapes | Sequence[Shapes] | None = None) -> None:
        for each in shapes if isinstance(shapes, Sequence) else [shapes or {}]:
            await warm_up(self._engine, each)

    def check(self, input_feed: Feeds, tolerance: float | None = None) -> Finding | None:
        """Returns the first value at which the GPU differs from NumPy, or overflows float16."""
        return block(self.check_async(input_feed, tolerance))

    async def check_async(
        self, input_feed: Feeds, tolerance: float | None = None
    ) -> Finding | None:
        feeds = {
            k: await x.numpy_async() if isinstance(x, OrtValue) else x
            for k, x in input_feed.items()
        }
        return await check(self._engine, feeds, on_numpy(self._engine), tolerance=tolerance)

    def end_profiling(self) -> str:
        """Writes a trace for Perfetto, and returns its path, or "" if profiling is off."""
        timeline, self._timeline = self._timeline, None
        if not timeline:
            return ""
        stamp = time.strftime("%Y-%m-%d_%H-%M-%S")
        return timeline.save(f"{self._options.profile_file_prefix}_{stamp}")

    def get_inputs(self) -> list[NodeArg]:
        """Returns the inputs that must be fed."""
        return list(map(node_arg, self._engine.signature.inputs))

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(map(node_arg, self._engine.signature.overridable))

    def get_outputs(self) -> list[NodeArg]:
        return list(map(node_arg, self._engine.signature.outputs))

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata._of(self._engine.signature.metadata)

    def get_providers(self) -> list[str]:
        return [_providers.WEBGPU, _providers.CPU] if self._device else [_providers.CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        limit = self._engine.settings.memory_limit
        own = {_providers.WEBGPU: {} if limit is None else {"gpu_mem_limit": str(limit)}}
        return {name: own.get(name, {}) for name in self.get_providers()}

    def set_providers(
        self,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        """Opens the model again."""
        engine = self._engine
        device: DeviceLike = self._wanted if isinstance(self._wanted, Device) else "auto"
        device = "auto" if _providers.choose(providers, provider_options).on_cpu else device
        chosen, strict = (providers, provider_options), engine.settings.strict
        block(self._open(self._model, self._options, chosen, device=device, strict=strict))

    def enable_fallback(self) -> None:
        """Has no effect: a run that fails is never tried again on another device."""

    disable_fallback = enable_fallback

    def get_session_options(self) -> SessionOptions:
        return self._options

    def close(self) -> None:
        """Frees the GPU memory now, and not when the session is collected. `with` calls it too."""
        self._engine.executor.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _repr_html_(self) -> str:
        model, stats = self._engine.signature, self.stats
        rows: list[tuple[str, object, object]] = [
            *(("input", x.name, x) for x in model.inputs),
            *(("output", x.name, x) for x in model.outputs),
            ("cached", f"{stats.plans_built} plans", f"{stats.programs_compiled} programs"),
            ("so far", f"{stats.dispatches} dispatches", f"{stats.readbacks} readbacks"),
            ("GPU memory", f"{stats.gpu_bytes / 1e6:.1f} MB", ""),
        ]
        if self._device:
            rows += [("on the host", f"{x.op_type} {x.name}", x.reason) for x in stats.host_nodes]
        where = self._device.name if self._device else "the CPU"
        plans = self._engine.plans
        what = f"{plans.graph.node_count} nodes" if isinstance(plans, Compiler) else "an export"
        return display.table(f"{what} on {where}", rows)

    @property
    def _model_path(self) -> str | None:
        """The model's path. Libraries read this and `_model_bytes` on onnxruntime's sessions."""
        source = self._engine.source
        files = source.files()
        if isinstance(source.origin, bytes | tuple):
            return None
        return str(files[0].path if files else source.origin)

    @property
    def _model_bytes(self) -> bytes | None:
        origin = self._engine.source.origin
        return origin if isinstance(origin, bytes) else None

    @property
    def device(self) -> Device | None:
        """The device, or None if the session runs on the CPU."""
        return self._device

    @property
    def stats(self) -> Stats:
        return Stats._of(self._engine)


def _unwrapped(feed: Any) -> Any:
    """Returns what an `OrtValue` or an array of `pyweb.numpy` holds, without a copy."""
    return feed._value if isinstance(feed, OrtValue) else getattr(feed, "_pyweb_feed", feed)


def node_arg(value: ValueInfo) -> NodeArg:
    return NodeArg(value.name, value.type, [] if value.containers else list(value.shape or ()))
