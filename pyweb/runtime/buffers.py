"""A session's GPU memory: its weights, and one pool of whole buffers that all its plans share."""

from collections.abc import Collection

import numpy as np

from pyweb.devices.protocol import Buffer, Gpu, Role, Span
from pyweb.errors import OutOfMemoryError
from pyweb.runtime.plan import Place
from pyweb.tensor.dtypes import Array
from pyweb.tensor.host import evaluate
from pyweb.tensor.lazy import Tensor

_PADDING = 32  # a quad of the widest type, which the last invocation may write whole
_GROWTH = 8  # a buffer that must grow gains up to an eighth more, so that it soon stops growing
UPLOAD_BYTES = 2**23  # the most that waits in staging memory, or is rearranged at once


def padded(size: int, multiple: int = _PADDING) -> int:
    return size + -size % multiple


class Buffers:
    def __init__(self, gpu: Gpu) -> None:
        self.bytes = 0
        self.places: dict[Place, Span] = {}
        self._gpu = gpu
        self._staged = 0

    def create(self, size: int, role: Role) -> Span:
        if role == "storage" and size > self._gpu.max_binding:
            raise OutOfMemoryError(
                f"a tensor takes {size:,} bytes, but {self._gpu.adapter.name} binds at most"
                f" {self._gpu.max_binding:,}. Use a smaller batch or input."
            )
        span = Span(self._gpu.create_buffer(size, role), 0, size)
        self.bytes += size
        return span

    def destroy(self, span: Span) -> None:
        self._gpu.destroy(span.buffer)
        self.bytes -= span.size

    def reserve(self, slot: int, size: int) -> None:
        held = self.places.get(slot)
        if held and held.size >= size:
            return
        size = padded(size)
        if held and size < self._gpu.max_binding:
            step = max(2 ** (size.bit_length() - 1) // _GROWTH, _PADDING)
            size = min(padded(size, step), self._gpu.max_binding)
        self.places[slot] = self.create(size, "storage")
        if held:
            self.destroy(held)

    def upload(self, name: str, weight: Tensor) -> None:
        (array,) = evaluate([weight])
        span = self.create(padded(array.nbytes), "storage")
        self.write(span.buffer, array)
        self.places[name] = span

    def write(self, buffer: Buffer, array: Array) -> None:
        """In pieces, so that neither a transposed view nor the driver makes a whole copy."""
        flat = (
            array.reshape(-1) if array.flags.c_contiguous or array.nbytes <= UPLOAD_BYTES else None
        )
        step = UPLOAD_BYTES // array.itemsize
        for start in range(0, array.size, step):
            piece = (array.flat if flat is None else flat)[start : start + step]
            data = np.ascontiguousarray(piece).view(np.uint8)
            if data.size % 4:
                data = np.pad(data, (0, -data.size % 4))
            if self._staged + data.size > UPLOAD_BYTES:
                self._gpu.flush()
                self.submitted()
            self._gpu.write(buffer, start * array.itemsize, data.data)
            self._staged += data.size

    def submitted(self) -> None:
        self._staged = 0

    def keep_weights(self, names: Collection[str]) -> None:
        for place in [x for x in self.places if isinstance(x, str) and x not in names]:
            self.destroy(self.places.pop(place))
