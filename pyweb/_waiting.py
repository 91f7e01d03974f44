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
from concurrent import futures  # its pools cannot be imported once the main thread has ended
from contextlib import contextmanager
from contextvars import Context, ContextVar, copy_context
from typing import Any, TypeVar, cast

from pyweb.errors import Error

T = TypeVar("T")

IN_BROWSER = sys.platform == "emscripten"

_blocking: ContextVar[bool] = ContextVar("blocking", default=False)
_instead: ContextVar[str] = ContextVar("instead", default="")  # the awaitable form of that call
_ctrl_c: ContextVar[list[int] | None] = ContextVar("ctrl_c", default=None)  # the presses so far
_tasks: set[object] = set()  # a loop holds its tasks only weakly


def is_blocking() -> bool:
    """Returns whether this code runs under `block`, where it must not suspend."""
    return _blocking.get()


async def wait(call: Callable[..., T], *args: Any) -> T:
    """Makes a slow call without stalling the caller's event loop. Pyodide has no threads for it."""
    if IN_BROWSER or _blocking.get():
        return call(*args)
    return await asyncio.to_thread(call, *args)


def _note_ctrl_c(number: int, frame: object) -> None:
    if (presses := _ctrl_c.get()) is not None:
        presses.append(number)
    raise KeyboardInterrupt


@contextmanager
def _keeping_ctrl_c() -> Iterator[None]:
    """Re-raises a KeyboardInterrupt that Python swallowed: in `give_way`, or else at the end.

    Python swallows one that arrives in a finalizer or a callback, and wgpu has both. A handler of
    the application's own is left alone.
    """
    on_main = threading.current_thread() is threading.main_thread() and not IN_BROWSER
    if not on_main or _ctrl_c.get() is not None or signal.getsignal(signal.SIGINT) not in _HANDLERS:
        yield
        return
    _ctrl_c.set([])
    try:
        signal.signal(signal.SIGINT, _note_ctrl_c)
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    if _ctrl_c.get():
        raise KeyboardInterrupt


_HANDLERS = (signal.default_int_handler, _note_ctrl_c)


async def give_way() -> None:
    """Lets other tasks, a cancellation or a dropped Ctrl-C interrupt a long run."""
    if _ctrl_c.get():
        raise KeyboardInterrupt
    if not _blocking.get():
        await asyncio.sleep(0)


def _check_can_block() -> None:
    from pyodide.ffi import can_run_sync

    if not can_run_sync():
        raise Error(
            "Python cannot block here, because this call or browser has no stack switching. Use"
            f" {_instead.get() or 'calls that can be awaited: create, run_async and the like'}."
        )


async def promised(start: Callable[..., Awaitable[T]], *args: Any) -> T:
    """Calls a JavaScript function, and waits for its promise."""
    from pyodide.ffi import run_sync

    if not _blocking.get():
        return await start(*args)
    _check_can_block()
    return cast(T, run_sync(start(*args)))


def in_background(coroutine: Coroutine[Any, Any, None]) -> None:
    """Starts a coroutine that nobody awaits."""
    if IN_BROWSER:
        task = asyncio.get_event_loop().create_task(coroutine, context=Context())
        _tasks.add(task)
        task.add_done_callback(_tasks.discard)
    else:
        threading.Thread(target=block, args=[coroutine]).start()


def block(coroutine: Coroutine[Any, Any, T], *, instead: str = "", on_gpu: bool = True) -> T:
    """Runs a coroutine to completion. It must wait only through this module.

    `instead` is the awaitable form of the same call, for an error's advice. It defaults to the
    coroutine's own name, if that ends in `_async`. Where Python cannot block, such a call is
    refused before it does anything, unless it is not `on_gpu` and so may never have to wait.
    """
    name = getattr(coroutine, "__qualname__", "")
    instead = instead or (f"await {name}(...)" if name.endswith("_async") else "")
    try:  # a copied context keeps an interrupt from leaving these variables set
        return copy_context().run(_run_to_the_end, coroutine, instead, on_gpu)
    finally:
        coroutine.close()


def _run_to_the_end(coroutine: Coroutine[Any, Any, T], instead: str, on_gpu: bool) -> T:
    _blocking.set(True)
    if IN_BROWSER:
        _instead.set(instead)
        if instead and on_gpu:
            _check_can_block()
    with _keeping_ctrl_c():
        try:
            coroutine.send(None)
        except StopIteration as finished:
            return cast(T, finished.value)
    raise AssertionError("a coroutine suspended under the blocking API")


class Mutex:
    """A lock for slow work, which threads, tasks and blocking calls can all share.

    On the desktop a task's work runs in a thread, so it neither stalls its event loop nor depends
    on it: a blocking call within that loop may be waiting for the lock. It is not a thread of the
    loop's own pool, since warm runs need those.
    """

    def __init__(self) -> None:
        self._threads = threading.RLock()
        self._tasks = asyncio.Lock()
        self._users = 0

    async def run(self, work: Callable[..., Coroutine[Any, Any, T]], *args: Any) -> T:
        if IN_BROWSER:
            return await self._run_in_browser(work, *args)
        if _blocking.get():
            with self._threads:
                return await work(*args)
        thread = futures.ThreadPoolExecutor(max_workers=1)
        try:
            return await asyncio.wrap_future(thread.submit(lambda: block(self.run(work, *args))))
        finally:
            thread.shutdown(wait=False)

    async def _run_in_browser(self, work: Callable[..., Awaitable[T]], *args: Any) -> T:
        self._users += 1
        try:
            # A lock that nobody else wants is taken at once, also where Python cannot block.
            await (promised(self._tasks.acquire) if self._users > 1 else self._tasks.acquire())
            try:
                return await work(*args)
            finally:
                self._tasks.release()
        finally:
            self._users -= 1
