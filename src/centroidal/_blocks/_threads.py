"""Run tasks that release the GIL on several threads.

A pass can be over in 200 microseconds, and to wake a sleeping thread takes a good part
of that. So a thread first lingers: it watches a counter for a moment, without the GIL.
"""

import os
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from queue import SimpleQueue
from typing import Any, TypeAlias, TypeVar

import numpy as np

from .._arrays import Host
from .._config import settings

T = TypeVar("T")
Linger: TypeAlias = Callable[[Host, int], object]
"""Returns once a counter has reached a value, or a moment has passed."""


def thread_count() -> int:
    if (chosen := settings.get().threads) is not None:
        return chosen
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class _Mailbox:
    """A queue with one reader, who can linger before it sleeps."""

    def __init__(self) -> None:
        self._queue: SimpleQueue[Any] = SimpleQueue()
        self._sent, self._read = np.zeros(1, np.int64), 0

    def send(self, item: object) -> None:
        self._queue.put(item)
        self._sent[0] += 1

    def read(self, linger: Linger | None) -> Any:
        self._read += 1
        if linger is not None and self._queue.empty():
            linger(self._sent, self._read)
        return self._queue.get()


@cache
def _idle_helpers(process: int) -> list[_Mailbox]:
    return []  # One list for each process: a forked child has no threads.


def _serve(jobs: _Mailbox, idle: list[_Mailbox]) -> None:
    def run(work: Callable[[], None], outcomes: _Mailbox, linger: Linger) -> Linger:
        failure = None
        try:
            work()
        except BaseException as error:
            failure = error
        idle.append(jobs)
        outcomes.send(failure)
        return linger

    linger = None
    while True:
        linger = run(*jobs.read(linger))


def _helper() -> _Mailbox:
    idle = _idle_helpers(os.getpid())
    with suppress(IndexError):
        return idle.pop()
    jobs = _Mailbox()
    threading.Thread(None, _serve, "centroidal", (jobs, idle), daemon=True).start()
    return jobs


def run_tasks(
    task: Callable[[int], None], count: int, threads: int, linger: Linger | None = None
) -> None:
    """Call ``task(0)`` to ``task(count - 1)``, in any order.

    The caller works too, so it sees Ctrl-C after one task.
    """
    waiting, outcomes, helpers = deque(range(count)), _Mailbox(), 0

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

    with suppress(RuntimeError):  # No thread can start once the main one has ended.
        while helpers < min(threads, count) - 1:
            _helper().send((work, outcomes, linger))
            helpers += 1
    work()
    for _ in range(helpers):
        if isinstance(failure := outcomes.read(linger), BaseException):
            raise failure


def reduce_tasks(
    task: Callable[[int], T],
    merge: Callable[[T, T], T],
    count: int,
    threads: int,
    linger: Linger | None,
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

    run_tasks(run, count, threads, linger)
    return merged[0]
