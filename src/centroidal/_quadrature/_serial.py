"""Keep BLAS to one thread while nodes are designed.

The design makes thousands of small calls, to the separate thread pools of NumPy and
SciPy. Those spin against each other and against our own threads, which is several
times slower than one thread, and their number would change the rounding.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib import import_module
from typing import Any

_lock = threading.Lock()
_limit = ExitStack()
_callers = 0


@cache
def _controller() -> Any:
    import_module("scipy.linalg")  # Only libraries that are loaded are found.
    return import_module("threadpoolctl").ThreadpoolController()


@contextmanager
def serial_blas() -> Iterator[None]:
    """Set the limit, which is the whole process's, until the last caller leaves."""
    global _callers
    with _lock:
        if _callers == 0:
            _limit.enter_context(_controller().limit(limits=1, user_api="blas"))
        _callers += 1
    try:
        yield
    finally:
        with _lock:
            _callers -= 1
            if _callers == 0:
                _limit.close()
