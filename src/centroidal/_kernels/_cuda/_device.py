"""A GPU, through CuPy: memory, transfers and launches, all on its current stream."""

import math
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
from ._compile import THREADS, Variant, binary, bind


@cache
def _load(variant: Variant, index: int, capability: int) -> Any:
    module = cupy.cuda.Module()
    module.load(binary(variant, capability))
    return module.get_function(variant.function.__name__)


@cache
def _describe(index: int) -> tuple[int, int]:
    device = cupy.cuda.Device(index)
    return int(device.compute_capability), device.attributes["MultiProcessorCount"]


class Device:
    """The GPU that holds a caller's CuPy arrays."""

    threads = THREADS

    def __init__(self, index: int) -> None:
        self._index, self._current = index, cupy.cuda.Device(index)
        self.capability, self._processors = _describe(index)
        self.most_blocks = 64 * self._processors

    def threads_for(self, work: int) -> int:
        """Return how many threads `launch` starts for that much work."""
        return min(max(-(-work // self.threads), 1), self.most_blocks) * self.threads

    def resident(self, blocks: int) -> int:
        """Return the threads that run at once, with `blocks` on each processor."""
        return blocks * self._processors * self.threads

    def launch(self, kernel: Callable[..., None], threads: int, *args: Any) -> None:
        """Queue a kernel that has work for `threads` threads, and strides over it."""
        variant, parameters = bind(kernel, args)
        blocks = self.threads_for(threads) // self.threads
        with self._current:
            function = _load(variant, self._index, self.capability)
            function((blocks,), (self.threads,), tuple(parameters))

    def empty(self, shape: int | tuple[int, ...], dtype: Any) -> Array:
        with self._current:
            return cupy.empty(shape, dtype)

    def zeros(self, shape: int | tuple[int, ...], dtype: Any) -> Array:
        with self._current:
            return cupy.zeros(shape, dtype)

    def upload(self, values: Host) -> Array:
        """Queue a copy to the device."""
        with self._current:
            array = cupy.empty(values.shape, values.dtype)
            # `asarray` would take several times as long, to pin a buffer.
            cupy.ndarray.set(array, np.ascontiguousarray(values))
        return array

    def upload_all(self, *vectors: Host) -> list[Array]:
        """Queue one copy for several float64 vectors."""
        joined = self.upload(np.concatenate(vectors, dtype=np.float64))
        edges = accumulate(map(len, vectors), initial=0)
        return [joined[start:end] for start, end in pairwise(edges)]

    def read(self, array: Array) -> Host:
        """Wait for the queue, and copy an array to the host."""
        with self._current:
            out = cupyx.empty_pinned(array.shape, array.dtype)
            return np.asarray(cupy.asnumpy(array, out=out))

    def _address(self, array: Array) -> int:
        return int(array.data.ptr)

    def run_for(self, x: Array) -> int:
        """Return how many neighbouring entries of a row can be read in one access."""
        return math.gcd(x.shape[1], 4) if self._address(x) % 16 == 0 else 1

    def borrow(self, array: Array) -> Array:
        """Return a caller's array as one that kernels can read."""
        return array if array.flags.c_contiguous else self.copy(array)

    def copy(self, array: Array) -> Array:
        with self._current:
            return array.copy(order="C")

    def give(self, array: Array) -> Array:
        """Return one of our arrays as the caller's kind. It may still change."""
        return array


class JaxDevice(Device):
    """The GPU that holds a caller's JAX arrays. DLPack orders the two streams."""

    _MOST_BORROWED = 6

    def __init__(self, index: int) -> None:
        super().__init__(index)
        self._borrowed: dict[int, tuple[Array, Array]] = {}

    def borrow(self, array: Array) -> Array:
        if not compat.is_jax_array(array):
            return array
        if id(array) not in self._borrowed:
            with self._current:
                # JAX would reuse the memory of an array that a kernel still reads.
                if len(self._borrowed) == self._MOST_BORROWED:
                    cupy.cuda.get_current_stream().synchronize()
                    self._borrowed.clear()
                view = super().borrow(cupy.from_dlpack(array))
            self._borrowed[id(array)] = array, view
        return self._borrowed[id(array)][1]

    def give(self, array: Array) -> Array:
        import jax

        with self._current:
            return jax.dlpack.from_dlpack(array.copy())


def device_of(backend: Backend) -> Device:
    if isinstance(backend, CupyBackend):
        return Device(backend.device.id)
    return JaxDevice(backend.device.local_hardware_id)
