"""Where the outputs of one run go, and who owns them afterwards.

No output shares memory with an input or with another output, unless the caller has bound it so.
An output that is bound to an input's own array makes that input state.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pyweb.devices.protocol import Gpu
from pyweb.errors import InputError
from pyweb.executor import transfer
from pyweb.executor.arrays import DeviceArray, leaves, memory_of
from pyweb.frontend.graph import Call
from pyweb.ir import dtypes


@dataclass(kw_only=True)
class OutputBinding:
    gpu: Gpu | None
    feeds: dict[str, Any]
    names: Sequence[str]  # as the caller wants them
    kept: Mapping[str, DeviceArray | None]  # those that stay on the GPU, with any array to fill

    # What the run is asked for. `targets` goes with `on_host` and `on_device` together.
    on_host: tuple[str, ...]
    on_device: tuple[str, ...] = ()
    state: tuple[tuple[str, str], ...] = ()
    targets: Sequence[DeviceArray | None] = ()

    @staticmethod
    async def create(
        gpu: Gpu | None,
        feeds: dict[str, Any],
        names: Sequence[str],
        *,
        kept: Mapping[str, DeviceArray | None],
    ) -> "OutputBinding":
        for name, x in list(feeds.items()):
            if isinstance(x, DeviceArray) and gpu and x.nbytes:
                _check_device(f"input {name!r}", x, gpu)
            elif isinstance(x, DeviceArray):
                feeds[name] = await transfer.download(x)
        on_host = tuple([name for name in names if name not in kept])
        binding = OutputBinding(gpu=gpu, feeds=feeds, names=names, kept=kept, on_host=on_host)
        if kept:
            binding._place_kept_outputs()
        return binding

    @property
    def call(self) -> Call:
        return Call(
            fed=tuple(self.feeds), on_host=self.on_host, on_device=self.on_device, state=self.state
        )

    def _place_kept_outputs(self) -> None:
        bound = {name: x for name, x in self.kept.items() if x}
        if len(set(map(memory_of, bound.values()))) < len(bound):
            raise InputError("two outputs are bound to one value.")
        uses = Counter(map(memory_of, leaves(list(self.feeds.values()))))
        fed = {memory_of(x): name for name, x in self.feeds.items() if isinstance(x, DeviceArray)}
        state = {}
        for name, x in bound.items():
            _check_device(f"output {name!r}", x, self.gpu)
            source = fed.get(memory_of(x)) if uses[memory_of(x)] == 1 else None
            if source is not None and dtypes.describe(self.feeds[source]) == dtypes.describe(x):
                state[source] = name
        self.state = tuple(state.items())
        self.on_device = tuple(name for name in self.kept if name not in state.values())
        # A kernel cannot write a buffer that another still reads.
        free = {name: x for name, x in bound.items() if memory_of(x) not in uses}
        self.targets = [free.get(name) for name in (*self.on_host, *self.on_device)]

    def finish(self, results: Sequence[Any]) -> list[Any]:
        """Returns the run's results in the caller's order, each where it was bound to."""
        taken = set(map(memory_of, leaves([*self.feeds.values(), *self.kept.values()])))

        def owned(value: Any) -> Any:
            if value is None or isinstance(value, list):
                return value and list(map(owned, value))
            if memory_of(value) in taken:
                return transfer.copy(value)
            taken.add(memory_of(value))
            return value

        if not self.kept:
            return list(map(owned, results))
        found = dict(zip((*self.on_host, *self.on_device), results, strict=True))
        for name, x in found.items():
            target = self.kept.get(name)
            if target and (x.shape, x.dtype) != (target.shape, target.dtype):
                raise InputError(
                    f"output {name!r} is {dtypes.describe(x)}, but is bound to"
                    f" {dtypes.describe(target)}."
                )
            if not (target and memory_of(x) == memory_of(target)):
                found[name] = owned(x)
        for name, target in self.kept.items():
            x = found.setdefault(name, target)  # state was updated in place
            if target:
                transfer.assign(target, x)
                found[name] = target
            elif isinstance(x, np.ndarray) and dtypes.of(x.dtype) not in dtypes.ON_HOST:
                found[name] = transfer.copy(x, self.gpu)
        return [found[name] for name in self.names]


def _check_device(what: str, array: DeviceArray, gpu: Gpu | None) -> None:
    if transfer.check_alive(array) is not gpu:
        raise InputError(f"{what} is on another device than the session.")
