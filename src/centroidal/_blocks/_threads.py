"""Run tasks that release the GIL on several threads."""

import os
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import TypeVar

from .._config import settings

T = TypeVar("T")


def thread_count() -> int:
    if (chosen := settings.get().threads) is not None:
        return chosen
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@cache
def _pool(purpose: str, process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(os.cpu_count() or 1, 16), f"centroidal-{purpose}")


def pool(purpose: str) -> ThreadPoolExecutor:
    """Return this process's own: a forked child has none of its parent's threads."""
    return _pool(purpose, os.getpid())


def run_tasks(task: Callable[[int], None], count: int, threads: int) -> None:
    """Call ``task(0)`` to ``task(count - 1)``, in any order.

    The caller works too, so it never waits for a pool that other callers keep
    busy, and it sees Ctrl-C after one task.
    """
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
            helpers.append(pool("compute").submit(work))
    work()
    for helper in helpers:
        if not helper.cancel():
            helper.result()


def reduce_tasks(
    task: Callable[[int], T], merge: Callable[[T, T], T], count: int, threads: int
) -> T:
    """Merge the results of `run_tasks` in order, each as soon as its turn comes."""
    early: dict[int, T] = {}
    merged: list[T] = []
    lock, turn = threading.Lock(), 0

    def run(index: int) -> None:
        nonlocal turn
        result = task(index)
        with lock:
            early[index] = result
            while turn in early:
                result, turn = early.pop(turn), turn + 1
                merged.append(merge(merged.pop(), result) if merged else result)

    run_tasks(run, count, threads)
    return merged[0]
