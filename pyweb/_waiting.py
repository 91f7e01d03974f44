"""One asynchronous core behind both the `await` API and the blocking one.

Code that must wait does so through `wait` or `promised`. Under `block` both finish in place, so the
coroutine never suspends and needs no loop of its own. That is why the blocking API also works
inside a running loop, as in Jupyter.
"""

import asyncio
import signal
import sys
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager
from contextvars import Context, ContextVar
from typing import Any, TypeVar, cast

from pyweb.errors import Error

T = TypeVar("T")

IN_BROWSER = sys.platform == "emscripten"

_blocking: ContextVar[bool] = ContextVar("blocking", default=False)
_pressed: ContextVar[bool] = ContextVar("pressed", default=False)
_tasks: set[object] = set()  # a loop holds its tasks only weakly


async def wait(call: Callable[..., T], *args: Any) -> T:
    """Make a slow call without stalling the caller's event loop. Pyodide has no threads for it."""
    if IN_BROWSER or _blocking.get():
        return call(*args)
    return await asyncio.to_thread(call, *args)


@contextmanager
def keeping_ctrl_c() -> Iterator[None]:
    """Python drops a KeyboardInterrupt that falls in a finalizer, and wgpu's objects have those.

    Within this, `give_way` raises it again. A handler of the application's own is left alone.
    """
    on_main = threading.current_thread() is threading.main_thread() and not IN_BROWSER
    if not (
        on_main
        and _blocking.get()
        and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    ):
        yield
        return

    def press(*_: object) -> None:
        _pressed.set(True)
        raise KeyboardInterrupt

    try:
        signal.signal(signal.SIGINT, press)
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        _pressed.set(False)


async def give_way() -> None:
    if _pressed.get():
        raise KeyboardInterrupt
    if not _blocking.get():
        await asyncio.sleep(0)


async def promised(start: Callable[..., Awaitable[T]], *args: Any) -> T:
    """Call a JavaScript function, and wait for its promise."""
    from pyodide.ffi import can_run_sync, run_sync

    if not _blocking.get():
        return await start(*args)
    if not can_run_sync():
        raise Error(
            "Python cannot block here, because this call or browser has no stack switching."
            " Use await InferenceSession.create(...) and await session.run_async(...)."
        )
    return cast(T, run_sync(start(*args)))


def in_background(coroutine: Coroutine[Any, Any, None]) -> None:
    if IN_BROWSER:
        task = asyncio.get_event_loop().create_task(coroutine, context=Context())
        _tasks.add(task)
        task.add_done_callback(_tasks.discard)
    else:
        threading.Thread(target=block, args=[coroutine]).start()


def block(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that waits only through this module to its end."""
    token = _blocking.set(True)
    try:
        coroutine.send(None)
    except StopIteration as finished:
        return cast(T, finished.value)
    finally:
        _blocking.reset(token)
        coroutine.close()
    raise AssertionError("a coroutine suspended under the blocking API")
