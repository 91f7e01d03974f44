"""Writes an update of a function's state into the state's own buffer, where that is safe.

A decoder's new cache is `Update(cache, present)`, and its present is `Concat(past, rows)`, where
the past is the first rows of that same cache. Only the new rows need writing, and whatever reads
the present can read the cache afterwards.
"""

from collections import Counter
from collections.abc import Mapping, Sequence

from pyweb.ir import dtypes
from pyweb.ir import primitives as p
from pyweb.ir.dims import same, same_shape
from pyweb.ir.tensor import Tensor, as_tensor, replaced, set_origin
from pyweb.ir.traversal import is_constant, replace, walk
from pyweb.kernels.update import UpdateInPlace, can_write_in_place


def write_in_place(roots: Sequence[Tensor], state: Mapping[int, int]) -> list[Tensor]:
    """Returns the roots updated in place. `state` maps a root's index to its input's number."""
    indices = [index for index, number in state.items() if _updates_input(roots[index], number)]
    if not indices:
        return list(roots)
    roots = replace(roots, {k: x for index in indices for k, x in _appended(roots[index]).items()})
    readers = Counter([*roots, *(y for x in walk(roots, stop=is_constant) for y in x.inputs)])
    in_place = {}
    for x in (roots[index] for index in indices):
        if readers[x.inputs[0]] == 1 and can_write_in_place(x.inputs[0]):
            in_place[x] = Tensor(UpdateInPlace(), x.inputs, x.shape, x.dtype, origin=x.origin)
    return replace(roots, in_place)


def _updates_input(x: Tensor, number: int) -> bool:
    if not isinstance(x.op, p.Update):
        return False
    cache = x.inputs[0].op
    return isinstance(cache, p.Input) and cache.number == number and not cache.on_host


def _appended(update: Tensor) -> dict[Tensor, Tensor]:
    """Returns replacements that make an update write only the new rows, and read from the cache."""
    cache, present, starts = update.inputs
    is_at_start = isinstance(starts.op, p.Constant) and not starts.op.array.any()
    if not is_at_start or isinstance(present.op, p.Input):
        return {}
    rows = Tensor(present.op, present.inputs, present.shape, present.dtype, origin=present.origin)
    if isinstance(present.op, p.Concat) and present.op.axis == 2 and len(present.inputs) == 2:
        past, new = present.inputs
        if _is_first_rows(past, cache):
            rows, starts = new, as_tensor(past.shape[2], dtypes.INT32).reshape(1)
    with set_origin(present.origin):
        written = Tensor(p.Update(), [cache, rows, starts], cache.shape, cache.dtype)
        return {update: written, present: written.narrow(2, 0, present.shape[2])}


def _is_first_rows(x: Tensor, cache: Tensor) -> bool:
    return (
        isinstance(x.op, p.Slice)
        and x.inputs[0] is cache
        and all(same(start, 0) for start in x.op.starts)
        and set(x.op.steps) == {1}
        and same_shape(replaced(x.shape, 2, 0), replaced(cache.shape, 2, 0))
    )
