"""A GPU, through CuPy: memory, transfers and launches, all on its current stream."""

import math
import weakref
from collections.abc import Callable
from functools import cache
from itertools import accumulate, pairwise
from typing import Any

import array_api_compat as compat
import cupy
import cupyx
import numpy as np

from ..._arrays import Array, Host
from .._backend import Backend, CupyBackend
from ._compile import THREADS, Variant, binary, bind, check_toolkit

_BYTES_PER_ROW = 24
"""The most that the kernels hold at once, beyond the data and their weights."""


@cache
def _load(variant: Variant, index: int, capability: int) -> Any:
    module = cupy.cuda.Module()
    module.load(binary(variant, capability))
    return module.get_function(variant.function.__name__)


@cache
def _describe(index: int) -> tuple[int, int]:
    device = cupy.cuda.Device(index)
    return int(device.compute_capability), device.attributes["MultiProcessorCount"]


def _address(array: Array) -> int:
    return int(array.data.ptr)


class Device:
    """The GPU that holds a caller's CuPy array of `n_rows` rows."""

    threads = THREADS
    """In each block."""
    _advice = "Free some memory, or pass fewer rows."

    def __init__(self, index: int, n_rows: int) -> None:
        self._index = index
        self._current = cupy.cuda.Device(index)
        self._n_rows = n_rows
        self.capability, self._processors = _describe(index)
        self.most_blocks = 64 * self._processors

    def threads_for(self, work: int) -> int:
        """Return how many threads `launch` starts for that much work."""
        return min(max(-(-work // self.threads), 1), self.most_blocks) * self.threads

    def resident(self, blocks: int) -> int:
        """Return the threads that run at once, with `blocks` on each processor."""
        return blocks * self._processors * self.threads

    def run_for(self, x: Array) -> int:
        """Return how many neighbouring entries of a row can be read in one access."""
        return math.gcd(x.shape[1], 4) if _address(x) % 16 == 0 else 1

    def launch(self, kernel: Callable[..., None], threads: int, *args: Any) -> None:
        """Queue a kernel that has work for `threads` threads, and strides over it."""
        variant, parameters = bind(kernel, args)
        blocks = self.threads_for(threads) // self.threads
        with self._current:
            function = _load(variant, self._index, self.capability)
            function((blocks,), (self.threads,), tuple(parameters))

    def _allocate(self, make: Callable[..., Array], shape: Any, dtype: Any) -> Array:
        try:
            with self._current:
                return make(shape, dtype)
        except MemoryError as error:
            size = int(np.prod(shape)) * np.dtype(dtype).itemsize
            whole = max(_BYTES_PER_ROW * self._n_rows, size)
            raise MemoryError(
                f"GPU {self._index} has no room for {size / 1e6:,.1f} MB more. In all, "
                f"{self._n_rows:,} rows need about {whole / 1e6:,.1f} MB beyond the "
                f"data and the tables of centres. {self._advice}"
            ) from error

    def empty(self, shape: int | tuple[int, ...], dtype: Any) -> Array:
        return self._allocate(cupy.empty, shape, dtype)

    def zeros(self, shape: int | tuple[int, ...], dtype: Any) -> Array:
        return self._allocate(cupy.zeros, shape, dtype)

    def copy(self, array: Array) -> Array:
        return self._allocate(
            lambda *_: array.copy(order="C"), array.shape, array.dtype
        )

    def upload(self, values: Host) -> Array:
        array = self.empty(values.shape, values.dtype)
        with self._current:
            # `asarray` would take several times as long, to pin a buffer.
            cupy.ndarray.set(array, np.ascontiguousarray(values))
        return array

    def upload_all(self, *vectors: Host) -> list[Array]:
        """Make one copy for several float64 vectors."""
        joined = self.upload(np.concatenate(vectors, dtype=np.float64))
        edges = accumulate(map(len, vectors), initial=0)
        return [joined[start:end] for start, end in pairwise(edges)]

    def read(self, array: Array) -> Host:
        """Wait for the queue, and copy an array to the host."""
        with self._current:
            out = cupyx.empty_pinned(array.shape, array.dtype)
            return np.asarray(cupy.asnumpy(array, out=out))

    def borrow(self, array: Array) -> Array:
        """Return a caller's array as one that kernels can read."""
        return array if array.flags.c_contiguous else self.copy(array)

    def give(self, array: Array) -> Array:
        """Return one of our arrays as the caller's kind; a later step may change it."""
        return array


class JaxDevice(Device):
    """The GPU that holds a caller's JAX arrays. DLPack orders the two streams."""

    _advice = (
        "JAX reserves most of a GPU for itself; start Python with "
        "XLA_PYTHON_CLIENT_PREALLOCATE=false to leave some."
    )

    def __init__(self, index: int, n_rows: int) -> None:
        super().__init__(index, n_rows)
        self._views: list[tuple[weakref.ref[Any], Array]] = []

    def borrow(self, array: Array) -> Array:
        if not compat.is_jax_array(array):
            return array
        for owner, view in self._views:
            if owner() is array:
                return view
        with self._current:
            # A view keeps JAX from reusing memory that a kernel may still read.
            if any(owner() is None for owner, _ in self._views):
                cupy.cuda.get_current_stream().synchronize()
                self._views = [pair for pair in self._views if pair[0]() is not None]
            view = super().borrow(cupy.from_dlpack(array))
        self._views.append((weakref.ref(array), view))
        return view

    def give(self, array: Array) -> Array:
        import jax

        # JAX lets go of borrowed memory while its own kernels still read it.
        with self._current:
            borrowed = jax.dlpack.from_dlpack(array)
            return jax.numpy.array(borrowed, copy=True).block_until_ready()


def device_of(backend: Backend, n_rows: int) -> Device:
    """Return a backend's GPU; raise an error if kernels cannot be compiled for it."""
    if isinstance(backend, CupyBackend):
        device = Device(backend.device.id, n_rows)
    else:
        device = JaxDevice(backend.device.local_hardware_id, n_rows)
    check_toolkit(device.capability)
    return device
