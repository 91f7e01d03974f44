"""Keeps a forked process away from the GPU driver that its parent started.

The child has a copy of the driver's state and none of its threads. Any call into the driver may
hang, crash, or free what the parent still uses, and that includes the calls made at exit.
"""

import ctypes
import functools
import os
from types import ModuleType

from pyweb.errors import DeviceError

_is_inherited = False


def is_inherited() -> bool:
    """Returns whether an ancestor of this process started the driver, and then forked."""
    return _is_inherited


def check_not_inherited() -> None:
    if _is_inherited:
        raise DeviceError(
            "this process was forked from one that had opened the GPU, and a driver does not"
            ' survive that. Start workers with multiprocessing.get_context("spawn"), or fork'
            " before the first session is created."
        )


@functools.cache
def watch(wgpu: ModuleType) -> None:
    """Arranges for all later forks to leave the driver alone. Call it before the driver starts."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=functools.partial(_disown, wgpu))


def _disown(wgpu: ModuleType) -> None:
    global _is_inherited
    _is_inherited = True
    for kind in (wgpu.GPUObjectBase, wgpu.GPUAdapter):
        kind.__del__ = lambda _: None
    # Mesa's exit handlers join threads that the child does not have. The C library runs the latest
    # handler first, so this one ends the process before them, once Python has shut down.
    libc = ctypes.CDLL(None)
    if hasattr(libc, "on_exit"):
        libc.on_exit(libc["_exit"], None)
