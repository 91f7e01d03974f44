"""Runs calls that release Python's lock, such as a driver's compiler, on all cores."""

import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def map_on_all_cores(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Returns the results in order. After an error or an interrupt, no further call starts.

    `concurrent.futures` would refuse the work once the main thread has ended.
    """
    waiting = deque(enumerate(items))
    results: dict[int, R] = {}
    errors: list[BaseException] = []

    def work() -> None:
        while not errors:
            try:
                index, item = waiting.popleft()
            except IndexError:
                return
            try:
                results[index] = function(item)
            except BaseException as error:
                errors.append(error)

    threads = [threading.Thread(target=work) for _ in items[1 : os.cpu_count()]]
    try:
        for thread in threads:
            thread.start()
        work()
        for thread in threads:
            thread.join()
    finally:
        waiting.clear()
    if errors:
        raise errors[0]
    return [results[index] for index in range(len(items))]
