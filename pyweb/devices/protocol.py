"""What the executor needs of a device. Only compiling, flushing and reading back wait."""

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from importlib.resources import files
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

Buffer: TypeAlias = Any
Pipeline: TypeAlias = Any
BindGroup: TypeAlias = Any
Recording: TypeAlias = Any
Receipt: TypeAlias = Any
Stamps: TypeAlias = Any
Role = Literal["storage", "uniform", "readback"]
BindingType = Literal["uniform", "storage", "read-only-storage"]


@dataclass(frozen=True)
class Adapter:
    name: str
    backend: str
    driver: str
    is_software: bool
    library: str = ""  # "wgpu" or "Dawn", on the desktop


class Span(NamedTuple):
    """A range of a buffer, in bytes."""

    buffer: Buffer
    offset: int
    size: int


class Shader(NamedTuple):
    source: str
    bindings: tuple[BindingType, ...]
    features: tuple[str, ...] = ()  # optional ones that it uses, from `features.py`


class Copy(NamedTuple):
    source: Span
    target: Buffer
    offset: int = 0


class Command(NamedTuple):
    """One dispatch, of x by y workgroups. `work` estimates its time, in operations."""

    pipeline: Pipeline
    group: BindGroup
    x: int
    y: int
    work: int = 0


def count_shader() -> Shader:
    """Returns the shader with which a device counts the submissions that it has completed."""
    source = files("pyweb.devices").joinpath("count.wgsl").read_text("utf-8")
    return Shader(source, ("storage",))


def is_unchecked() -> bool:
    """Returns whether readbacks go unchecked, for a benchmark on a driver that executes nothing."""
    return os.environ.get("PYWEB_UNCHECKED") == "1"


class Gpu(Protocol):
    """A WebGPU device, on the desktop or in the browser."""

    adapter: Adapter
    max_binding: int  # bytes
    max_buffer: int
    can_time: bool
    features: frozenset[str]  # see `features.py`
    epoch: object  # changes at each reopening; buffers and programs belong to one epoch
    is_lost: bool

    async def reopen(self) -> None:
        """Opens the device again after a loss. That fails for an application's own device."""

    def exclusive(self) -> AbstractContextManager[Any]:
        """Returns the lock to hold around every call below that is not async, and no other."""

    def create_buffer(self, size: int, role: Role) -> Buffer: ...

    def destroy(self, buffer: Buffer) -> None: ...

    def abandon(self, buffer: Buffer) -> None:
        """Frees a buffer that nothing refers to. The collector may call it, without the lock."""

    def size_of(self, buffer: Buffer) -> int | None:
        """Returns the size of an application's buffer, if it has the usages that storage needs."""

    def write(self, buffer: Buffer, offset: int, data: memoryview) -> None:
        """Queues a write, whose offset and length are multiples of 4."""

    async def flush(self) -> None:
        """Waits for all queued work, which frees the copies that `write` has made."""

    async def compile(self, shaders: Sequence[Shader]) -> list[Pipeline]: ...

    def bind(self, pipeline: Pipeline, spans: Sequence[Span]) -> BindGroup: ...

    def record(self, submissions: Sequence[Sequence[Command | Copy]]) -> Recording:
        """Returns submissions in the form that is cheapest to submit again and again."""

    def submit(self, recording: Recording) -> None: ...

    def copy(self, copies: Sequence[Copy]) -> None:
        """Submits copies alone."""

    def submit_for_reading(
        self, recording: Recording | None, spans: Sequence[Span], into: Buffer
    ) -> Receipt:
        """Runs the commands, and then copies the spans, end to end, into a readback buffer."""

    async def read(self, buffer: Buffer, sizes: Sequence[int], receipt: Receipt) -> list[bytearray]:
        """Waits for a readback buffer, and returns its spans, which have these sizes.

        It is a `DeviceLostError` if any submission up to the receipt's did not run to its end.
        """

    def stamp(self, recording: Recording) -> Stamps:
        """Runs the commands, and notes when each dispatch starts and ends."""

    async def read_stamps(self, stamps: Stamps) -> list[int]:
        """Waits for those times, in nanoseconds. A driver may give zeros or nonsense for some."""
