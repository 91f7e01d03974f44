"""Where the inputs and outputs of one run lie, and who owns them afterwards.

No output is an input, or another output, unless the caller has bound it so.
"""

import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pyweb.devices.protocol import Gpu
from pyweb.errors import InputError
from pyweb.ir import dtypes
from pyweb.runtime import transfer
from pyweb.runtime.feeds import described
from pyweb.runtime.values import DeviceArray, leaves


def _identity(array: Any) -> int:
    return id(array.lease.span.buffer if isinstance(array, DeviceArray) else array)


class Binding:
    """`outputs` has first the `read` ones that the host wants, and `targets` goes with it."""

    def __init__(
        self,
        gpu: Gpu | None,
        feeds: dict[str, Any],
        names: Sequence[str],
        kept: Mapping[str, DeviceArray | None],
    ) -> None:
        self._gpu, self._feeds, self._names, self._kept = gpu, feeds, names, kept
        self._fed = Counter(map(_identity, leaves(list(feeds.values()))))
        self.outputs = (*(name for name in names if name not in kept), *kept)
        self.read = len(self.outputs) - len(kept)
        bound = {name: x for name, x in kept.items() if x}
        self._bound = set(map(_identity, bound.values()))
        if len(self._bound) < len(bound):
            raise InputError("two outputs are bound to one value.")
        for name, x in bound.items():
            self._check(f"output {name!r}", x)
        # A kernel cannot write a buffer that another still reads.
        free = {name: x for name, x in bound.items() if _identity(x) not in self._fed}
        self.targets = [free.get(name) for name in self.outputs] if free else []

    def _check(self, what: str, array: DeviceArray) -> None:
        if transfer.check_alive(array) is not self._gpu:
            raise InputError(f"{what} is on another device than the session.")

    async def feeds(self) -> dict[str, Any]:
        feeds = dict(self._feeds)
        for name, x in self._feeds.items():
            if isinstance(x, DeviceArray) and not (self._gpu and x.nbytes):
                feeds[name] = await transfer.downloaded(x)
            elif isinstance(x, DeviceArray):
                self._check(f"input {name!r}", x)
                if _identity(x) in self._bound and self._fed[_identity(x)] == 1:
                    feeds[name] = dataclasses.replace(x, consumable=True)
        return feeds

    def owned(self, results: Sequence[Any]) -> list[Any]:
        """In the order of the names."""
        taken, kept = set(self._fed), self._kept

        def own(value: Any) -> Any:
            if not isinstance(value, np.ndarray | DeviceArray):
                return value and list(map(own, value))
            if _identity(value) not in taken:
                taken.add(_identity(value))
                return value
            if isinstance(value, np.ndarray):
                return value.copy()
            return transfer.copied(value.lease.gpu, value)

        if not kept:
            return list(map(own, results))
        found = dict(zip(self.outputs, results, strict=True))
        taken |= self._bound
        for name, x in found.items():
            target = kept.get(name)
            if target and (x.shape, x.dtype) != (target.shape, target.dtype):
                raise InputError(
                    f"output {name!r} is {described(x)}, but is bound to {described(target)}."
                )
            if not (target and _identity(x) == _identity(target)):
                found[name] = own(x)
        for name, target in kept.items():
            x = found[name]
            if target:
                transfer.assign(target, x)
                found[name] = target
            elif self._gpu and isinstance(x, np.ndarray):
                on_host = dtypes.of(x.dtype) in dtypes.ON_HOST
                found[name] = x if on_host else transfer.copied(self._gpu, x)
        return [found[name] for name in self._names]
