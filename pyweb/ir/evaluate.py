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
    """Reads the deferred weights under the roots, to be given to `evaluate`."""
    arrays = {}
    for leaf in walk(roots):
        if isinstance(leaf.op, p.Deferred):
            data = leaf.op.data
            content = await data.read(0, math.prod(data.shape) * data.dtype.itemsize)
            arrays[leaf] = np.frombuffer(content, data.dtype).reshape(data.shape)
    return arrays


def fingerprint(tensor: Tensor) -> str:
    """Returns a name for a constant that is the same in every trace and in every process."""
    digest = hashlib.blake2b(digest_size=12)
    places: dict[Tensor, int] = {}
    for step in walk([tensor]):
        places[step] = len(places)
        digest.update(repr((step.op, step, [places[x] for x in step.inputs])).encode())
        if isinstance(step.op, p.Constant) and step.op.name is None:
            digest.update(to_bytes(step.op.array))
    return digest.hexdigest()
