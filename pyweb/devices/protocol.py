"""What the runtime needs of a device. Only compiling, flushing and reading back wait."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

Buffer: TypeAlias = Any
Pipeline: TypeAlias = Any
BindGroup: TypeAlias = Any
Recording: TypeAlias = Any
Role = Literal["storage", "uniform", "readback"]
BindingType = Literal["uniform", "storage", "read-only-storage"]


@dataclass(frozen=True)
class Adapter:
    name: str
    backend: str
    driver: str
    is_software: bool


class Span(NamedTuple):
    """A range of a buffer, in bytes."""

    buffer: Buffer
    offset: int
    size: int


class Shader(NamedTuple):
    source: str
    bindings: tuple[BindingType, ...]
    features: tuple[str, ...] = ()  # optional ones that it uses, by WGSL's names


class Copy(NamedTuple):
    source: Span
    target: Buffer
    offset: int = 0


class Command(NamedTuple):
    """One dispatch, of x by y workgroups."""

    pipeline: Pipeline
    group: BindGroup
    x: int
    y: int


class Gpu(Protocol):
    """A WebGPU device, on the desktop or in the browser."""

    adapter: Adapter
    max_binding: int  # bytes
    max_buffer: int
    can_time: bool
    features: frozenset[str]  # of "f16" and "subgroups"
    epoch: object  # another after each reopening; buffers and programs belong to one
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

    def record(self, commands: Sequence[Command | Copy]) -> Recording:
        """Returns the commands in the form that is cheapest to submit again and again."""

    def submit(self, recording: Recording | None, copies: Sequence[Copy]) -> None:
        """Runs the commands, and then makes the copies."""

    def stamp(self, recording: Recording, into: Buffer, offset: int) -> None:
        """Runs the commands, and copies each dispatch's start and end, as int64 nanoseconds."""

    async def read(self, buffer: Buffer, sizes: Sequence[int]) -> list[bytearray]:
        """Waits for a readback buffer, and returns its first bytes in chunks of these sizes."""
