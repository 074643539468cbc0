"""Run tasks that release the GIL on several threads."""

import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache

from .._config import settings


def thread_count() -> int:
    if (chosen := settings.get().threads) is not None:
        return chosen
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    # One pool for each process: a forked child has none of its parent's threads.
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="centroidal")


def run_tasks(task: Callable[[int], None], count: int, threads: int) -> None:
    """Call ``task(0)`` to ``task(count - 1)``, in any order.

    The caller works too, so it never waits for a pool that other callers keep
    busy, and it sees Ctrl-C after one task.
    """
    if count == 1:
        task(0)
        return
    waiting = deque(range(count))

    def work() -> None:
        try:
            while True:
                try:
                    index = waiting.popleft()
                except IndexError:
                    return
                task(index)
        finally:
            waiting.clear()

    helpers = []
    with suppress(RuntimeError):  # Pools close when the main thread ends.
        for _ in range(min(threads, count) - 1):
            helpers.append(_pool(os.getpid()).submit(work))
    work()
    for helper in helpers:
        if not helper.cancel():
            helper.result()
