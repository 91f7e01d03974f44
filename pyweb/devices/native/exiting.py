"""Lets Python exit while a daemon thread uses the GPU.

The driver frees its compiler when the process exits. That crashes if the compiler is still working,
for a Python thread or for submitted commands.
"""

import atexit
import threading
import time
import weakref
from typing import Protocol

from pyweb.devices.native import forking


class _Queue(Protocol):
    def drain(self) -> None: ...


queues: weakref.WeakSet[_Queue] = weakref.WeakSet()

_MAIN = threading.main_thread().ident
_inside: list[int] = []  # the other threads that are calling the driver
_is_exiting = False


def enter() -> None:
    """Records that this thread is in the driver.

    A daemon thread stops here if Python is exiting.
    """
    if (thread := threading.get_ident()) != _MAIN:
        _inside.append(thread)
        if _is_exiting and threading.current_thread().daemon:
            _inside.remove(thread)
            raise SystemExit


def leave() -> None:
    if (thread := threading.get_ident()) != _MAIN:
        _inside.remove(thread)


@atexit.register
def _wait_for_the_driver() -> None:
    global _is_exiting
    _is_exiting = True
    if not forking.is_inherited():
        while _inside:
            time.sleep(0.001)
        for queue in list(queues):
            queue.drain()
