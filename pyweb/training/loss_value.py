"""`Loss`: a step's result, which stays on the GPU until it is asked for."""

import warnings
from collections.abc import Sequence
from typing import Any

from pyweb._waiting import block
from pyweb.errors import InputError
from pyweb.executor import transfer
from pyweb.executor.arrays import DeviceArray
from pyweb.executor.replay import Counts
from pyweb.training.programs import BAD_INDEX


class Loss:
    """A step's loss. `float(loss)` and `await loss` wait for the step, and read the number.

    If the step had to skip its update, that warns, or raises for an index that is out of range.
    """

    def __init__(self, status: Any, *, step: int, counts: Counts) -> None:
        self._status, self._step, self._counts = status, step, counts

    def __float__(self) -> float:
        return block(values_of([self]), instead="await loss")[0]

    def __await__(self) -> Any:
        return (yield from values_of([self]).__await__())[0]

    def __format__(self, spec: str) -> str:
        return format(float(self), spec)

    def __repr__(self) -> str:
        is_read = not isinstance(self._status, DeviceArray)
        return f"<loss of step {self._step}: {self._status[0] if is_read else 'on the GPU'}>"


async def values_of(losses: Sequence[Loss]) -> list[float]:
    """Reads some losses of one trainer back together."""
    if unread := [x for x in losses if isinstance(x._status, DeviceArray)]:
        unread[0]._counts.readbacks += 1
        for loss, status in zip(
            unread, await transfer.download_all([x._status for x in unread]), strict=True
        ):
            loss._status = status
    for loss in losses:
        (value, problem), skipped = loss._status, f"step {loss._step} skipped its update"
        if problem == BAD_INDEX:
            raise InputError(f"{skipped}: a label, or an index in the inputs, is out of range.")
        if problem:
            cause = f"its loss is {value}" if value - value != 0 else "its gradients are not finite"
            warnings.warn(f"{skipped}, because {cause}.", RuntimeWarning, stacklevel=1)
    return [float(loss._status[0]) for loss in losses]
