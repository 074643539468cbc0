"""Run the CUDA kernels and their launch code on NumPy arrays, without a GPU.

Numba's simulator runs each CUDA thread as a Python thread. This adds what it lacks:
warp exchanges, a model of each instruction in `_hardware`, and a stand-in for CuPy.
"""

import importlib
import os
import sys
import threading
from contextlib import contextmanager, nullcontext, suppress
from fractions import Fraction
from functools import cache, partial
from types import SimpleNamespace
from unittest import mock

import numpy as np

from centroidal._kernels._backend import NumpyBackend

WARP = 32


class Block:
    """The barriers of one block. The simulator's own polling is far slower."""

    def __init__(self, threads):
        self.barrier = threading.Barrier(threads, timeout=60)
        self.warps = [Warp() for _ in range(threads // WARP)]

    def abort(self):
        for barrier in self.barrier, *(warp.barrier for warp in self.warps):
            barrier.abort()


class Warp:
    def __init__(self):
        self.values = [None] * WARP
        self.barrier = threading.Barrier(WARP, self._combine, timeout=60)

    def _combine(self):
        self.results = self.combine(self.values)


def together(combine, value):
    """Give `combine` a value from each lane; return this lane's result."""
    thread = threading.current_thread()
    warp, lane = thread.block.warps[thread.thread_id // WARP], thread.thread_id % WARP
    warp.values[lane], warp.combine = value, combine
    warp.barrier.wait()
    return warp.results[lane]


def shuffle(_, mask, value, distance):
    return together(lambda values: [values[i ^ distance] for i in range(WARP)], value)


def vote(_, mask, value):
    return together(lambda values: [any(values)] * WARP, value)


def split(values):
    values = np.array(values, np.float32)
    high = values.astype(np.float16)
    low = (values - high).astype(np.float16)
    return high.view(np.uint32)[0], low.view(np.uint32)[0]


def multiply_tile(operands):
    """Model the tensor cores at their worst: each term is cut off to 24 bits."""
    pairs = (len(operands[0]) - 4) // 3
    scores = np.array([lane[:4] for lane in operands], np.float64)
    halves = np.array([lane[4:] for lane in operands], np.uint32).view(np.float16)
    # Rows are by (quad, member, pair, upper or lower 8 rows, side).
    rows = halves[:, : 4 * pairs].reshape(8, 4, pairs, 2, 2).transpose(3, 0, 2, 1, 4)
    centers = halves[:, 4 * pairs :].reshape(8, 4, pairs, 2).transpose(0, 2, 1, 3)
    total = scores.reshape(8, 4, 2, 2).transpose(2, 0, 1, 3).reshape(16, 8)
    products = rows.reshape(16, 1, -1).astype(float) * centers.reshape(8, -1)
    terms = np.dstack([total, products])
    unit = 2.0 ** (np.frexp(np.abs(terms).max(axis=2, keepdims=True))[1] - 24)
    total = np.sum(np.trunc(terms / unit) * unit, axis=2)
    by_lane = total.reshape(2, 8, 4, 2).transpose(1, 2, 0, 3).reshape(WARP, 4)
    return [tuple(lane) for lane in by_lane.astype(np.float32)]


def read(array, index, count):
    assert 0 <= index <= array.size - count
    entries = array.reshape(-1)[index : index + count]
    assert entries.ctypes.data % min(entries.nbytes, 16) == 0
    return tuple(entries)


def fused_multiply_add(operands):
    a, b, c = (Fraction(float(value)) for value in operands)
    return np.float64(a * b + c)


def as_array(array, shape):
    assert array.shape == shape
    assert array.flags.c_contiguous
    return array


def shared_array(memory, shape, dtype):
    """Give all threads one array for each line that asks, without a traceback."""
    caller = sys._getframe(1)
    line = caller.f_code.co_filename, caller.f_lineno
    return memory._allocations.setdefault(line, np.empty(shape, dtype))


@cache
def hardware():
    from numba import cuda
    from numba.cuda.simulator import kernel, kernelapi

    def run_block(manager, block_index, *args):
        block = Block(manager._block_dim[0])

        def run():
            try:
                with np.errstate(all="ignore"), suppress(threading.BrokenBarrierError):
                    manager._f(*args)
            except Exception:
                block.abort()
                raise

        threads = [
            kernel.BlockThread(run, manager, block_index, (index, 0, 0), False)
            for index in range(manager._block_dim[0])
        ]
        for thread in threads:
            thread.block, thread.syncthreads = block, block.barrier.wait
            thread.start()
        for thread in threads:
            thread.join()
        for thread in threads:
            if thread.exception:
                raise thread.exception[0].with_traceback(thread.exception[1])
        assert not any(w.barrier.broken for w in [block, *block.warps]), "deadlock"

    # A woken thread then waits its turn, instead of fighting for the GIL.
    if hasattr(os, "SCHED_BATCH"):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    kernel.BlockManager.run = run_block
    kernelapi.FakeCUDAModule.shfl_xor_sync = shuffle
    kernelapi.FakeCUDAModule.any_sync = vote
    kernelapi.FakeCUDAShared.array = shared_array

    class Cuda:
        """`cuda` as the running kernel sees it.

        The simulator would swap that in on each call of a device function, under
        a lock for which all threads queue.
        """

        def jit(self, function, device=False, forceinline=False):
            return function if device else cuda.jit(function)

        def __getattr__(self, name):
            return getattr(kernel._get_kernel_context() or cuda, name)

    return SimpleNamespace(
        **{f"read_{count}": partial(read, count=count) for count in (1, 2, 4)},
        cuda=Cuda(),
        carray=as_array,
        span=range,
        fused_multiply_add=fused_multiply_add,
        rounded_product=lambda pair: np.float64(pair[0]) * np.float64(pair[1]),
        rough_root=lambda value: np.sqrt(np.float32(value[0])),
        **dict.fromkeys(["split_sm75", "split_sm80"], split),
        **dict.fromkeys(
            ["multiply_8", "multiply_16"], lambda o: together(multiply_tile, o)
        ),
    )


def poisoned(shape, dtype):
    array = np.empty(shape, dtype)
    array.reshape(-1).view(np.uint8).fill(0xFF if array.dtype.kind == "f" else 0x7F)
    return array


def to_host(array, out):
    out[...] = array
    return out


HOST_CUPY = SimpleNamespace(
    empty=poisoned,
    empty_pinned=poisoned,
    zeros=np.zeros,
    ndarray=SimpleNamespace(set=np.copyto),
    asnumpy=to_host,
    cuda=SimpleNamespace(Device=lambda index: nullcontext()),
)


def simulate(variant, index, capability):
    """Stand in for a loaded binary."""
    compiler = sys.modules["centroidal._kernels._cuda._compile"]
    entry, _ = compiler.entry_point(variant)
    # In a tuple, arrays are not copied, and read-only ones stay so.
    kernel = hardware().cuda.jit(lambda parameters: entry(*parameters))
    return lambda blocks, threads, parameters: kernel[blocks, threads](parameters)


def import_kernels(**stand_ins):
    modules = {"cupy": HOST_CUPY, "cupyx": HOST_CUPY, **stand_ins}
    sys.modules.update(modules)
    try:
        return importlib.import_module("centroidal._kernels._cuda")
    finally:
        for name in modules:
            del sys.modules[name]


@contextmanager
def host_as_gpu(package, load, capability):
    """Let NumPy arrays pass for a small GPU's: two blocks, of two warps each."""

    def device_of(backend, n_rows):
        device = package._device.Device(0, n_rows)
        device.threads, device.most_blocks = 2 * WARP, 2
        return device

    with (
        mock.patch.multiple(
            package._device,
            _load=load,
            _address=lambda array: array.ctypes.data,
            _describe=lambda _: (capability, 1),
        ),
        mock.patch.object(package, "device_of", device_of),
        mock.patch.object(NumpyBackend, "on_cuda", True),
    ):
        yield


def simulated_gpu():
    package = import_kernels(**{"centroidal._kernels._cuda._hardware": hardware()})
    return host_as_gpu(package, simulate, 90)
