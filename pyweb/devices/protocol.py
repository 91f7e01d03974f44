"""What the runtime needs of a device. Only compiling, flushing and reading back wait."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

Buffer: TypeAlias = Any
Program: TypeAlias = Any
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
    """In bytes."""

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
    program: Program
    group: BindGroup
    x: int
    y: int


class Gpu(Protocol):
    adapter: Adapter
    max_binding: int  # bytes
    max_buffer: int
    can_time: bool
    features: frozenset[str]  # of "f16" and "subgroups"
    epoch: object  # another after each reopening; buffers and programs belong to one
    is_lost: bool

    async def reopen(self) -> None:
        """After a loss. An application's own device cannot be."""

    def exclusive(self) -> AbstractContextManager[Any]:
        """Held around every call below that does not wait, and never while waiting."""

    def create_buffer(self, size: int, role: Role) -> Buffer: ...

    def destroy(self, buffer: Buffer) -> None: ...

    def abandon(self, buffer: Buffer) -> None:
        """For a buffer that nothing refers to any more. The collector may call it, unlocked."""

    def size_of(self, buffer: Buffer) -> int | None:
        """Of an application's buffer, if it has the usages that storage needs."""

    def write(self, buffer: Buffer, offset: int, data: memoryview) -> None:
        """The offset and the length are multiples of 4."""

    async def flush(self) -> None:
        """Let go of the copies that `write` has made."""

    async def compile(self, shaders: Sequence[Shader]) -> list[Program]: ...

    def bind(self, program: Program, spans: Sequence[Span]) -> BindGroup: ...

    def record(self, commands: Sequence[Command]) -> Recording:
        """The commands in the form that is cheapest to submit again and again."""

    def submit(self, recording: Recording | None, copies: Sequence[Copy]) -> None:
        """Run the commands, and then make the copies."""

    def stamp(self, recording: Recording, into: Buffer, offset: int) -> None:
        """Run the commands, and copy when each began and ended, as 64-bit nanoseconds."""

    async def read(self, buffer: Buffer, sizes: Sequence[int]) -> list[bytearray]: ...
