"""`Turns`: runs a trainer's work one piece at a time, in order, and never only in part.

A step changes the GPU's state in several calls, and then the host's count. Ctrl-C may fall between
any two lines, but only on the main thread. So the work runs on a thread of its own, and an
interrupt only ends the wait for it. The two threads share nothing but `SimpleQueue`s, which an
interrupt cannot leave locked. A browser has no threads; there, work is shielded from cancellation.
"""

import asyncio
import contextvars
import queue
import threading
import weakref
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar, cast

from pyweb._waiting import IN_BROWSER, Mutex, block, is_blocking

T = TypeVar("T")
Work = Callable[[], Coroutine[Any, Any, T]]
_Jobs = queue.SimpleQueue[Callable[[], None] | None]


def _serve(jobs: _Jobs) -> None:
    while job := jobs.get():
        job()
        del job  # which would keep its trainer alive


def _outcome(work: Work[T]) -> tuple[T | None, BaseException | None]:
    try:
        return block(work()), None
    except BaseException as error:
        return None, error


async def _nothing() -> None:
    pass


class Turns:
    def __init__(self) -> None:
        self._mutex = Mutex()
        if not IN_BROWSER:
            self._start()

    def _start(self) -> None:
        self._jobs = _Jobs()
        self._thread = threading.Thread(target=_serve, args=[self._jobs], daemon=True)
        self._thread.start()
        weakref.finalize(self, self._jobs.put, None)

    async def take(self, work: Work[T]) -> T:
        """Returns the result of some work, once all that was asked for earlier is done."""
        if IN_BROWSER:
            turn = self._mutex.run(work)
            return await (turn if is_blocking() else asyncio.shield(turn))
        if threading.current_thread() is self._thread:  # as from a schedule of the learning rate
            return await work()
        if not self._thread.is_alive():  # after a fork
            self._start()
        context = contextvars.copy_context()
        if is_blocking():
            done = queue.SimpleQueue[tuple[T | None, BaseException | None]]()
            self._jobs.put(lambda: done.put(context.run(_outcome, work)))
            result, error = done.get()
        else:
            future = Future[tuple[T | None, BaseException | None]]()

            def job() -> None:
                if future.set_running_or_notify_cancel():
                    future.set_result(context.run(_outcome, work))

            self._jobs.put(job)
            result, error = await asyncio.wrap_future(future)
        if error:
            raise error
        return cast(T, result)

    def wait(self) -> None:
        """Waits for work whose caller has been interrupted. In a browser, there is none."""
        if not IN_BROWSER:
            block(self.take(_nothing))
