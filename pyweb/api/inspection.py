"""What pyweb's own tools may ask of a session beyond its public methods. They get plain data.

This is the only way in for the command line and the npm package, and it is not public.
"""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pyweb._waiting import block
from pyweb.api.device import Device
from pyweb.api.session import InferenceSession
from pyweb.devices.protocol import Adapter
from pyweb.diagnostics.ceilings import Ceilings, ceilings
from pyweb.diagnostics.check import Report, examine
from pyweb.diagnostics.explain import Explanation, KernelReport, explain
from pyweb.diagnostics.profile import Cost, profile
from pyweb.diagnostics.timeline import Timeline
from pyweb.diagnostics.tuner import Trial
from pyweb.errors import DeviceError, InputError
from pyweb.kernels.catalog import VARIANTS

__all__ = [
    "VARIANTS",
    "Inspector",
    "KernelReport",
    "Report",
    "Timeline",
    "Trial",
    "adapter_of",
    "adapters",
    "ceilings_of",
    "compile_kernel",
    "features_of",
]

Feeds = Mapping[str, Any]


def adapters() -> list[Adapter]:
    """Returns this machine's adapters, best first."""
    from pyweb.devices import native

    return native.adapters()


def adapter_of(device: Device) -> Adapter:
    return device._gpu.adapter


def features_of(device: Device) -> frozenset[str]:
    """Returns the optional features that kernels may use on a device."""
    return device._gpu.features


def ceilings_of(device: Device) -> Ceilings:
    """Measures the most that a device can compute and move."""
    if not device._gpu.can_time:
        raise DeviceError("the adapter has no timestamp queries.")
    return block(ceilings(device._gpu))


def compile_kernel(device: Device, kernel: KernelReport) -> None:
    """Has the driver compile one dispatch's program, unless it has already."""
    block(device._programs.get([kernel.program]))


class Inspector:
    def __init__(self, session: InferenceSession) -> None:
        self._session = session  # keeps a downloaded model on disk
        self._engine, self._tuner = session._engine, session._tuner

    @property
    def is_checkpoint(self) -> bool:
        """Whether the model came from a GGUF file or from safetensors."""
        return hasattr(getattr(self._engine.plans, "graph", None), "checkpoint")

    def model_path(self) -> Path:
        """Returns the ONNX file that a path, URL or hub name led to, while the session lives."""
        source = self._engine.source
        if self.is_checkpoint:
            raise InputError(
                f"this needs an ONNX model, and {source.name} is none. To time it, use"
                " pyweb bench --language, and to quantize it as it loads, --quantize."
            )
        # onnx refuses external data that is a link, as it is in a Hugging Face cache.
        has_links = any(file.path.is_symlink() for file in source.files()[1:])
        return block(source.saved_copy() if has_links else source.path())

    def model_files(self) -> list[Path]:
        """Returns the files on disk that the session reads: the model and its external data."""
        return [file.path for file in self._engine.source.files()]

    def model_size(self) -> int:
        """Returns the bytes of the model and its external data."""
        return self._engine.source.size

    def converted(self, feeds: Feeds) -> dict[str, Any]:
        """Returns feeds in exactly the types that the model takes."""
        interface = self._engine.interface
        return {name: interface.to_public(name, x) for name, x in interface.feeds(feeds).items()}

    def explain(self, feeds: Feeds) -> Explanation:
        return block(self.explain_async(feeds))

    async def explain_async(self, feeds: Feeds) -> Explanation:
        return await explain(self._engine, feeds)

    def profile(self, feeds: Feeds, *, repeats: int, timeline: Timeline) -> list[Cost] | None:
        return block(profile(self._engine, feeds, repeats=repeats, timeline=timeline))

    async def profile_async(self, feeds: Feeds) -> list[Cost] | None:
        return await profile(self._engine, feeds, repeats=1, timeline=None)

    def check_against(
        self,
        feeds: Feeds,
        reference: Callable[[Sequence[str], Feeds, Feeds], list[Any]],
        *,
        tolerance: float | None,
    ) -> Report:
        """Checks the session against a blocking form of `diagnostics.check.Reference`."""

        async def awaitable(names: Sequence[str], feeds: Feeds, given: Feeds) -> list[Any]:
            return reference(names, feeds, given)

        return block(examine(self._engine, feeds, awaitable, tolerance=tolerance))

    def tune(
        self, feeds: Feeds, report: Callable[[Trial], None], *, alias: str | None
    ) -> Mapping[str, str] | None:
        """Returns the winners, or None if it cannot tune or store. They also go under `alias`."""
        if not (self._tuner.seconds and self._tuner.path):
            return None
        block(self._tuner.tune(feeds, report))
        if alias:
            self._tuner.save(alias)
        return self._tuner.winners if self._tuner.path else None
