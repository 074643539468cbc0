"""The one place that chooses kernels."""

import numpy as np

from .._config import settings
from .._kernels import Backend, PortableKernels

_LOADING_SECONDS = 0.5
"""About the time to import Numba and read compiled kernels from disk."""

_seconds_requested = 0.0


def select_kernels(
    backend: Backend, n: int, d: int, k: int, passes: float
) -> PortableKernels:
    """Choose kernels for about `passes` assignments of (n, d) rows to k centres.

    NumPy jobs run portably until, together, they would have paid for loading the
    tuned kernels. So one small job never waits, and a loop of them is still fast.
    """
    global _seconds_requested
    choice = settings.get().kernels
    if choice == "portable" or backend.xp is not np:
        return PortableKernels(backend)
    nanoseconds = 2e5 + n * (20 + 2 * d + k * (0.5 + d / 50))
    _seconds_requested += passes * nanoseconds * 1e-9
    if choice == "auto" and _seconds_requested < _LOADING_SECONDS:
        return PortableKernels(backend)
    from .._kernels._cpu import CpuKernels

    _seconds_requested = _LOADING_SECONDS
    return CpuKernels(backend)
