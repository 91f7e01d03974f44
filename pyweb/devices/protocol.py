"""What the runtime needs of a device. Only compiling and reading back wait."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

Buffer: TypeAlias = Any
Program: TypeAlias = Any
BindGroup: TypeAlias = Any
Role = Literal["storage", "uniform", "readback"]
Access = Literal["uniform", "storage", "read-only-storage"]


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


class Command(NamedTuple):
    program: Program
    group: BindGroup
    x: int
    y: int


class Gpu(Protocol):
    adapter: Adapter
    max_binding: int  # bytes

    def exclusive(self) -> AbstractContextManager[Any]:
        """Held around everything below but `compile` and `read`, and never while waiting."""

    def create_buffer(self, size: int, role: Role) -> Buffer: ...

    def destroy(self, buffer: Buffer) -> None: ...

    def write(self, buffer: Buffer, offset: int, data: memoryview) -> None:
        """The offset and the length are multiples of 4."""

    def flush(self) -> None:
        """Let go of the copies that `write` has made."""

    async def compile(self, source: str, bindings: Sequence[Access]) -> Program: ...

    def bind(self, program: Program, spans: Sequence[Span]) -> BindGroup: ...

    def submit(self, commands: Sequence[Command], results: Sequence[Span], into: Buffer) -> None:
        """Run the commands, then copy the results one after another into a readback buffer."""

    async def read(self, buffer: Buffer, sizes: Sequence[int]) -> list[bytearray]: ...
