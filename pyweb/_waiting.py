"""One asynchronous core behind both the `await` API and the blocking one.

Code that must wait calls `await wait(...)`. Under an event loop the call moves to a thread. Under
`block` it runs in place, so the coroutine never suspends and needs no loop of its own. That is why
the blocking API also works inside a running loop, as in Jupyter.
"""

import asyncio
from collections.abc import Callable, Coroutine
from contextvars import ContextVar
from typing import Any, TypeVar, cast

T = TypeVar("T")

_blocking: ContextVar[bool] = ContextVar("blocking", default=False)


async def wait(call: Callable[..., T], *args: Any) -> T:
    """Make a blocking call without stalling the caller's event loop."""
    if _blocking.get():
        return call(*args)
    return await asyncio.to_thread(call, *args)


def block(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that waits only through `wait` to its end."""
    token = _blocking.set(True)
    try:
        coroutine.send(None)
    except StopIteration as finished:
        return cast(T, finished.value)
    finally:
        _blocking.reset(token)
        coroutine.close()
    raise AssertionError("a coroutine suspended under the blocking API")
