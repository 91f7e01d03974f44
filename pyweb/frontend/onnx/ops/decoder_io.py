"""The operators that `onnx.decoder` puts around a language model, for generating."""

from collections.abc import Callable

from pyweb.frontend.decoder import past_length
from pyweb.frontend.onnx.graph import INTERNAL
from pyweb.frontend.onnx.ops.registry import op
from pyweb.ir import dtypes
from pyweb.ir import ops as f
from pyweb.ir.dims import same
from pyweb.ir.float16 import as_float16
from pyweb.ir.tensor import Tensor


@op("Past", domain=INTERNAL)
def past(cache: Tensor, length: Tensor) -> Tensor:
    """Returns the rows of a cache that are in use. `length` is the step's input PAST."""
    used = past_length(length)
    return cache.narrow(2, 0, used or 0)  # a guard, since no symbolic axis may be empty


@op("Cache", domain=INTERNAL, keeps_types=True)
def cache_of(present: Tensor, cache: Tensor) -> Tensor:
    """Returns the cache with the model's present as its first rows."""
    narrow = as_float16(present) if cache.dtype is dtypes.FLOAT16 else None
    present = present.cast(cache.dtype) if narrow is None else narrow
    if same(present.shape[2], cache.shape[2]):
        return present
    return f.updated(cache, present, f.full((), 0, dtypes.INT32), cache.shape[2])


@op("State", domain=INTERNAL, keeps_types=True)
def state_of(present: Tensor, state: Tensor) -> Tensor:
    """Returns the model's present as the new content of a state of a fixed size."""
    return present.cast(state.dtype)


@op("Apply", domain=INTERNAL, outputs=None, keeps_types=True)
def applied(*inputs: Tensor, function: Callable[..., list[Tensor]]) -> list[Tensor]:
    """Calls a Python function on tensors, such as the one that chooses the next token."""
    return function(*inputs)
