"""Computing lazy tensors on the host, with NumPy."""

import hashlib
import math
from collections import Counter
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from pyweb.errors import InputError, UnsupportedError
from pyweb.tensor import dims
from pyweb.tensor import primitives as p
from pyweb.tensor.dims import Size
from pyweb.tensor.dtypes import Array
from pyweb.tensor.lazy import SMALL, Tensor, compute, walk

_read_feed: ContextVar[Callable[[str], Array]] = ContextVar("read_feed")


def evaluate(
    roots: Sequence[Tensor],
    given: Mapping[Tensor, Array] | None = None,
    describe: Callable[[Tensor], str] | None = None,
) -> list[Array]:
    """Compute the roots, holding each intermediate only until its last use."""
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


async def fetched(roots: Sequence[Tensor], skip: Container[Tensor] = ()) -> dict[Tensor, Array]:
    """The deferred weights under the roots, to be given to `evaluate`."""
    arrays = {}
    for leaf in walk(roots, skip=skip):
        if isinstance(leaf.op, p.Deferred):
            data = leaf.op.data
            content = await data.read(0, math.prod(data.shape) * data.dtype.itemsize)
            arrays[leaf] = np.frombuffer(content, data.dtype).reshape(data.shape)
    return arrays


@contextmanager
def reading_feeds(read: Callable[[str], Array]) -> Iterator[None]:
    """While tracing: how `known` gets at a fed array, on whose content the trace then depends."""
    token = _read_feed.set(read)
    try:
        yield
    finally:
        _read_feed.reset(token)


def known(tensor: Tensor) -> Array:
    """The content of a tensor that decides a shape, such as the axes of a reduction."""
    fed = {}
    for leaf in walk([tensor]):
        if isinstance(leaf.op, p.Input):
            if dims.value(leaf.size) > SMALL:
                raise UnsupportedError(
                    f"a shape depends on the content of input {leaf.op.name!r}, and only inputs"
                    f" of up to {SMALL} elements may decide shapes"
                )
            fed[leaf] = _read_feed.get()(leaf.op.name)
    return evaluate([tensor], fed)[0]


def known_sizes(values: Tensor | Sequence[int]) -> list[Size]:
    """An input or attribute that lists sizes. Symbolic ones stay symbolic."""
    if not isinstance(values, Tensor):
        return list(values)
    if isinstance(values.op, p.Sizes):
        return list(values.op.array.flat)
    return [int(value) for value in known(values).flat]


def known_ints(values: Tensor | Sequence[int]) -> list[int]:
    return [int(value) for value in known_sizes(values)]


def fingerprint(tensor: Tensor) -> str:
    """A name for a constant tensor that is the same in every trace of one model."""
    digest = hashlib.blake2b(digest_size=12)
    places: dict[Tensor, int] = {}
    for step in walk([tensor]):
        places[step] = len(places)
        digest.update(repr((step.op, step, [places[x] for x in step.inputs])).encode())
        if isinstance(step.op, p.Constant) and step.op.name is None:
            digest.update(step.op.array.tobytes())
    return digest.hexdigest()
