"""The nodes that `generate` puts around a decoder."""

from pyweb.frontend.graph import INTERNAL
from pyweb.frontend.ops.context import known_size
from pyweb.frontend.ops.registry import op
from pyweb.ir import functions as f
from pyweb.ir import primitives as p
from pyweb.ir.dims import same
from pyweb.ir.tensor import Tensor
from pyweb.library.slicing import Slicer


@op("Past", domain=INTERNAL)
def past(cache: Tensor, length: Tensor) -> Tensor:
    return f.filled(cache, known_size(length))


@op("Cache", domain=INTERNAL)
def cache_of(present: Tensor, cache: Tensor) -> Tensor:
    """A model that does more to its past than append to it costs a copy."""
    while isinstance(present.op, p.Elementwise) and present.op.function == "cast":
        present = present.inputs[0]
    if isinstance(present.op, p.Filled):
        return present.inputs[0].cast(cache.dtype)
    return f.pad(present, 2, 0, cache.shape[2] - present.shape[2], 0).cast(cache.dtype)


@op("LastLogits", domain=INTERNAL)
def last_logits(logits: Tensor) -> Tensor:
    words = logits.shape[-1]
    if logits.rank == 3:
        slicer = Slicer(lambda x: not x.is_constant and same(x.shape[-1], words))
        logits = slicer(logits, 1, logits.shape[1] - 1, 1)
    return f.widened(logits).reshape(words)
