"""`install`, which changes onnxruntime if it is there, and else stands in for it."""

import importlib
import multiprocessing.spawn
from contextlib import ExitStack
from typing import Any, Literal, Self

from pyweb.api.device import Device
from pyweb.dropin import absent, present
from pyweb.dropin.patching import replace_attribute
from pyweb.errors import InputError

Wanted = Device | Literal["auto", "webgpu"]


class _State:
    """The process-wide state of `install`. The latest installation decides the device."""

    installations: list["Installation"] = []  # noqa: RUF012
    changes = ExitStack()


def install(device: Wanted = "auto") -> "Installation":
    """Makes onnxruntime's sessions run on WebGPU from now on, whichever providers they ask for.

    With "auto", the real onnxruntime serves a session, with a notice, if there is no hardware
    adapter or pyweb refuses the model. "webgpu", or a `Device`, insists. Workers that
    `multiprocessing` starts get the same.
    """
    if not (isinstance(device, Device) or device in ("auto", "webgpu")):
        raise InputError(f'{device!r} is no device. Use "auto", "webgpu" or a pyweb.Device.')
    if not _State.installations:
        with ExitStack() as changes:
            try:
                onnxruntime = importlib.import_module("onnxruntime")
            except ImportError:
                absent.stand_in(_wanted, changes)
            else:
                present.take_over(onnxruntime, _wanted, changes)
            _pass_on_to_workers(changes)
            _State.changes = changes.pop_all()
    _State.installations.append(Installation(device))
    return _State.installations[-1]


class Installation:
    """What `install` returns. `with` undoes it on leaving."""

    def __init__(self, device: Wanted) -> None:
        self._device = device

    def undo(self) -> None:
        """Gives later sessions back to onnxruntime. Those that exist stay as they are."""
        if self in _State.installations:
            _State.installations.remove(self)
            if not _State.installations:
                _State.changes.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.undo()


def _wanted() -> Wanted:
    return _State.installations[-1]._device if _State.installations else "auto"


class _Installer:
    """Installs pyweb in the process that unpickles it."""

    def __reduce__(self) -> tuple[Any, ...]:
        return install, ("auto" if _wanted() == "auto" else "webgpu",)


def _pass_on_to_workers(changes: ExitStack) -> None:
    """Installs pyweb in spawned workers, which unpickle their preparation before the program."""
    prepare = multiprocessing.spawn.get_preparation_data

    def with_installer(name: str) -> dict[str, Any]:
        return prepare(name) | {"pyweb": _Installer()}

    replace_attribute(multiprocessing.spawn, "get_preparation_data", with_installer, changes)
