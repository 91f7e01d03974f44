"""Computes tensors on the host, with NumPy."""

import hashlib
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from pyweb.errors import InputError
from pyweb.ir import primitives as p
from pyweb.ir.dtypes import Array, to_bytes
from pyweb.ir.tensor import Tensor, compute
from pyweb.ir.traversal import walk


def evaluate(
    roots: Sequence[Tensor],
    given: Mapping[Tensor, Array] | None = None,
    describe: Callable[[Tensor], str] | None = None,
) -> list[Array]:
    """Computes the roots, and holds each intermediate only until its last use.

    `given` has the arrays of inputs and deferred weights. `describe` names a tensor in an error.
    """
    values = dict(given or {})
    order = walk(roots, skip=values)
    uses = Counter([*roots, *(x for tensor in order for x in tensor.inputs)])
    for tensor in order:
        try:
            values[tensor] = compute(tensor, [values[x] for x in tensor.inputs])
        except InputError as error:
            if describe is None:
                raise
            raise InputError(f"{describe(tensor)}: {error}.") from None
        for x in tensor.inputs:
            uses[x] -= 1
            if not uses[x]:
                del values[x]
    return [values[root] for root in roots]


async def fetch_deferred(roots: Sequence[Tensor]) -> dict[Tensor, Array]:
    """Reads the deferred weights under the roots, to be given to `evaluate`.

    If a weight is only sliced, just the rows of that slice are read.
    """
    arrays = {}
    for x in walk(roots, stop=_is_slice_of_deferred):
        if isinstance(x.op, p.Deferred):
            arrays[x] = await _rows(x.op.data, 0, x.op.data.shape[:1])
        elif _is_slice_of_deferred(x):
            assert isinstance(x.op, p.Slice) and isinstance(x.inputs[0].op, p.Deferred)
            shape = tuple(map(int, x.shape))
            rows = await _rows(x.inputs[0].op.data, int(x.op.starts[0]), shape[:1])
            arrays[x] = p.Slice((0, *x.op.starts[1:]), x.op.steps).evaluate(shape, rows)
    return arrays


def _is_slice_of_deferred(x: Tensor) -> bool:
    is_slice = isinstance(x.op, p.Slice) and x.op.steps[:1] == (1,)
    return is_slice and isinstance(x.inputs[0].op, p.Deferred)


async def _rows(data: p.LazyArray, first: int, count: tuple[int, ...]) -> Array:
    """Reads entries of the first axis. `count` is empty for a scalar."""
    size = math.prod(data.shape[1:]) * data.dtype.itemsize
    content = await data.read(first * size, (first + math.prod(count)) * size)
    return np.frombuffer(content, data.dtype).reshape((*count, *data.shape[1:]))


def fingerprint(tensor: Tensor) -> str:
    """Returns a name for a constant that is the same in every trace and in every process."""
    digest = hashlib.blake2b(digest_size=12)
    indices: dict[Tensor, int] = {}
    for step in walk([tensor]):
        indices[step] = len(indices)
        digest.update(repr((step.op, step, [indices[x] for x in step.inputs])).encode())
        if isinstance(step.op, p.Constant) and step.op.name is None:
            digest.update(to_bytes(step.op.array))
    return digest.hexdigest()
