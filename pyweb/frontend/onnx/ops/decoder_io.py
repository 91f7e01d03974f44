"""The operators that `frontend.decoder` puts around a language model, for generating."""

from pyweb.frontend.onnx.graph import INTERNAL
from pyweb.frontend.onnx.ops.registry import op
from pyweb.ir import dtypes
from pyweb.ir import ops as f
from pyweb.ir.dims import minimum, same
from pyweb.ir.tensor import Tensor
from pyweb.library.slicing import Slicer
from pyweb.library.sort import top_k


@op("Past", domain=INTERNAL)
def past(cache: Tensor, length: Tensor) -> Tensor:
    """Returns the rows of a cache that are in use. Their number is the first axis of `length`."""
    return cache.narrow(2, 0, length.shape[0])


@op("Cache", domain=INTERNAL, keeps_types=True)
def cache_of(present: Tensor, cache: Tensor) -> Tensor:
    """Returns the cache with the model's present as its first rows."""
    present = present.cast(cache.dtype)
    if same(present.shape[2], cache.shape[2]):
        return present
    return f.updated(cache, present, f.full((), 0, dtypes.INT32), cache.shape[2])


@op("State", domain=INTERNAL, keeps_types=True)
def state_of(present: Tensor, state: Tensor) -> Tensor:
    """Returns the model's present as the new content of a state of a fixed size."""
    return present.cast(state.dtype)


@op("LastLogits", domain=INTERNAL, keeps_types=True)
def last_logits(logits: Tensor) -> Tensor:
    """Returns the logits of the last position, without computing those of the others."""
    words = logits.shape[-1]
    if logits.rank == 3:
        slicer = Slicer(lambda x: not x.is_constant and x.rank > 0 and same(x.shape[-1], words))
        logits = slicer(logits, 1, logits.shape[1] - 1, 1)
    return f.widened(logits).reshape(logits.shape[0] if logits.rank > 1 else 1, words)


@op("Candidates", domain=INTERNAL)
def candidates(
    logits: Tensor, seen: Tensor | None = None, penalty: Tensor | None = None, *, count: int
) -> list[Tensor]:
    """Returns the greatest logits of each row and their tokens, after a repetition penalty.

    `seen` marks the tokens that it applies to, and may end after the last of them.
    """
    words = logits.shape[1]
    if seen is not None and penalty is not None:
        marked = minimum(seen.shape[1], words)
        seen = f.pad(seen.narrow(1, 0, marked), 1, 0, words - marked, value=0)
        logits = f.where(seen, f.where(logits > 0, logits / penalty, logits * penalty), logits)
    return list(top_k(logits, minimum(count, words)))
