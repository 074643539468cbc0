"""The one place that chooses kernels."""

import warnings
from typing import NamedTuple

import numpy as np

from .._config import settings
from .._kernels import Backend, PortableKernels

_LOADING_SECONDS = 0.5
"""About the time to import Numba and read compiled kernels from disk."""

_WIDEST_TUNED = 2**14
"""Wider rows would make tiles too large, and their 16-bit screen too coarse."""

_seconds_requested = 0.0


class Job(NamedTuple):
    """An estimate of the work that a call will do."""

    k: int
    passes: float
    """Assignments of all rows to `k` centres."""
    seeds: int = 0
    """Centres that k-means++ will choose."""
    inexact_sums: bool = False
    """Whether results round with the blocks, which then ignore the thread count."""
    calls_user: bool = False
    """Whether the rows go to a user's function, and so must stay of their own kind."""

    def portable_seconds(self, n: int, d: int) -> float:
        per_pass = 2e5 + n * (20 + 2 * d + self.k * (0.5 + d / 50))
        per_seed = 2e5 + n * (40 + 3 * d)
        return (self.passes * per_pass + self.seeds * per_seed) * 1e-9


def _cuda_kernels(backend: Backend, n: int, *, required: bool) -> PortableKernels:
    try:
        from .._kernels._cuda import CudaKernels, device_of

        return CudaKernels(backend, device_of(backend, n))
    except Exception as error:  # Each of NVIDIA's libraries has errors of its own.
        message = (
            f"The CUDA kernels cannot be loaded ({error}). Install centroidal[cuda12] "
            "or centroidal[cuda13], whichever matches your driver."
        )
        if required:
            raise ImportError(message) from error
        warnings.warn(
            f"{message} The portable path gives the same results, more slowly; "
            'config(kernels="portable") chooses it without this warning.',
            RuntimeWarning,
            stacklevel=1,
        )
        return PortableKernels(backend)


def kernels_like(
    kind: type[PortableKernels], backend: Backend, n: int
) -> PortableKernels:
    """Return kernels of a kind that was chosen elsewhere, for another device."""
    if backend.on_cuda and kind is not PortableKernels:
        return _cuda_kernels(backend, n, required=True)
    return kind(backend)


def select_kernels(backend: Backend, n: int, d: int, job: Job) -> PortableKernels:
    """Choose the kernels for a job on (n, d) rows.

    NumPy jobs run portably until, together, they would have paid for loading the
    tuned kernels. So one small job never waits, and a loop of them is still fast.
    """
    global _seconds_requested
    choice = settings.get().kernels
    if choice == "portable" or d > _WIDEST_TUNED:
        return PortableKernels(backend)
    if backend.on_cuda:
        return _cuda_kernels(backend, n, required=choice == "cuda")
    if backend.xp is not np:
        return PortableKernels(backend)
    _seconds_requested += job.portable_seconds(n, d)
    if choice != "cpu" and _seconds_requested < _LOADING_SECONDS:
        return PortableKernels(backend)
    from .._kernels._cpu import CpuKernels

    _seconds_requested = _LOADING_SECONDS
    return CpuKernels(backend)
