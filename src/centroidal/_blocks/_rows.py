"""An array in memory, checked and cut into blocks of rows."""

import math
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from .. import _limits as limits
from .._arrays import Array, Host, check_finite, is_floating, to_host
from .._kernels import Backend, Block, Frame, backend_of, summation_grid
from ._select import Job, select_kernels
from ._threads import run_tasks, thread_count
from ._weights import Weights, check_weights

T = TypeVar("T")

_ALLOWANCE = 96 * 2**20
"""The bytes that copies of the data may take beyond the data's own size."""


def float_dtype(backend: Backend, x: Array) -> type[np.floating[Any]]:
    """Return the type in which `x` is clustered."""
    xp = backend.xp
    widest, _ = backend.result_dtypes()
    narrow = is_floating(x) and xp.finfo(x.dtype).bits <= 32
    return np.float32 if narrow or widest == xp.float32 else np.float64


def check_magnitude(name: str, size: float, smallest: float, largest: float) -> None:
    """Refuse an array whose largest entry has a `size` that is out of range."""
    if size != 0 and not smallest <= size <= largest:
        raise ValueError(
            f"The largest entry of `{name}` has size {size:g}, outside the supported "
            f"range of {smallest:g} to {largest:g}. Rescale it."
        )


def _bytes_per_entry(backend: Backend, x: Array) -> int:
    xp = backend.xp
    if hasattr(x.dtype, "itemsize"):
        return int(x.dtype.itemsize)
    if x.dtype == xp.bool:
        return 1
    info = xp.iinfo if xp.isdtype(x.dtype, "integral") else xp.finfo
    return int(info(x.dtype).bits) // 8


class Rows:
    """The data of one public call: finite, floating, in blocks, with its kernels.

    Parameters
    ----------
    x, weights
        From `as_matrix` and `as_weights`.
    job
        The work to come. It affects speed alone.
    centers
        Given if the rows are only to be labelled. That reads them once, and checks
        their values on the way.
    """

    def __init__(
        self,
        x: Array,
        weights: Array | None = None,
        *,
        job: Job,
        centers: Host | None = None,
    ) -> None:
        self.source = x
        self.n: int = x.shape[0]
        self.d: int = x.shape[1]
        self.backend = backend = backend_of(x)
        if backend.is_traced(x, weights):
            raise TypeError(
                "`x` is being traced, but this call must read values. Call it outside "
                "`jit`, `vmap` and `grad`; inside them, use `lloyd_step`."
            )
        self.dtype = float_dtype(backend, x)
        self.device_dtype = getattr(backend.xp, self.dtype.__name__)
        self.widest_dtype, self.index_dtype = backend.result_dtypes()
        self._may_round = self.dtype is np.float32 and not is_floating(x)
        self.kernels = select_kernels(backend, self.n, self.d, job)
        self._threads = thread_count() if self.kernels.threaded else 1
        with backend.scope():
            self.weights = None if weights is None else check_weights(backend, weights)
            spare_bytes = self._cut_into_blocks(job.k)
            if centers is None or self._may_round:
                self.largest, self.smallest = self._survey()
                origin = self._choose_origin()
            else:
                self.largest = self.smallest = float(np.abs(centers).max())
                origin = centers.mean(axis=0, dtype=np.float64)
            self.frame = self._make_frame(origin, spare_bytes / self.n)
        # Each thread holds a table of sums, and some tiles, while it works.
        thread_bytes = (self.d + 8) * (8 * job.k * len(self.frame.sum_grid) + 1024)
        room = _ALLOWANCE + self.n * self.d // 2
        self._threads = max(min(self._threads, room // thread_bytes), 1)

    def _cut_into_blocks(self, k: int) -> int:
        """Return the bytes left for caches."""
        backend, x, n = self.backend, self.source, self.n
        size = self.kernels.block_rows(n, self.d, k, self._threads)
        spare = _ALLOWANCE + n * self.d * _bytes_per_entry(backend, x)
        row_bytes = self.d * np.dtype(self.dtype).itemsize
        if not backend.is_ready(x, self.device_dtype):
            spare -= n * row_bytes
        if spare < 0:
            # Small integers would take many times their size: convert on each use.
            size = min(size, max(2**26 // (self._threads * row_bytes), 1))
        self.slices = [slice(i, min(i + size, n)) for i in range(0, n, size)]
        self._convert_on_use = spare < 0
        self._blocks = [Block(x, None)] * len(self.slices)

        def fill(index: int) -> None:
            rows, weights = self.slices[index], self.weights
            with backend.scope():
                part = x[rows, :] if size < n else x
                self._blocks[index] = Block(
                    part if spare < 0 else backend.convert(part, self.device_dtype),
                    None if weights is None else weights.for_fit(backend, rows),
                )

        run_tasks(fill, len(self.slices), self._threads)
        return spare

    def _survey(self) -> tuple[float, float]:
        """Check the values; return the largest and the smallest nonzero size."""
        extents = self.map(lambda block: self.kernels.extent(block.x))
        xp = self.backend.xp
        for index, (largest, _) in enumerate(extents):
            if largest == math.inf:
                finite = xp.all(xp.isfinite(self._block(index).x), axis=1)
                row = self.slices[index].start + int(xp.nonzero(~finite)[0][0])
                check_finite("x", self.take([row]), row)
        largest, smallest = max(e[0] for e in extents), min(e[1] for e in extents)
        flushes = self.backend.flushes_subnormals
        least = limits.smallest_allowed(self.dtype, flushes=flushes)
        check_magnitude("x", largest, least, limits.LARGEST)
        if self._may_round and largest > limits.LARGEST_FLOAT32_INTEGER:
            raise ValueError(
                f"`x` holds integers as large as {largest:.0f}, which float32 would "
                "round. Turn on JAX's x64 mode, or convert `x` to float32 yourself."
            )
        return largest, min(smallest, largest)

    def _choose_origin(self) -> Host:
        """Return the mean of a sample of rows, or zero if that is about as central."""
        xp = self.backend.xp
        wanted = min(max(self.n // 16, 16), 1024, 2**20 // self.d + 1)
        sample = self.source[:: max(self.n // wanted, 1), :]
        sample, count = xp.astype(sample, xp.float64), sample.shape[0]
        mean = to_host(xp.sum(sample, axis=0) / count)
        if count > 256 and mean @ mean < 0.005 * float(xp.sum(sample * sample)) / count:
            return np.zeros(self.d)
        return mean

    def _make_frame(self, origin: Host, spare_bytes: float) -> Frame:
        exponent = limits.SCREEN_EXPONENT - math.frexp(self.largest)[1]
        most = 100 if self.dtype is np.float32 else 500  # The scale is in that type.

        info = np.finfo(self.dtype)
        limit, finest = float(info.max), self.smallest * float(info.eps) / 2
        if self.weights is None:
            finest_weight, n_terms = 1.0, self.n
        else:
            weights: list[Array] = [block.weights for block in self._blocks]
            extents = [self.kernels.extent(part[:, None]) for part in weights]
            # A weighted value is summed as up to four exact products.
            finest_weight, n_terms = min(e[1] for e in extents) * 2.0**-53, 4 * self.n
        bits = self.kernels.part_bits
        return Frame(
            self.n,
            np.minimum(np.maximum(origin, -limit), limit).astype(self.dtype),
            2.0 ** min(max(exponent, -most), most),
            summation_grid(self.largest, finest * finest_weight, n_terms, bits),
            summation_grid(1.0, finest_weight, self.n, bits),
            spare_bytes,
        )

    def _block(self, index: int) -> Block:
        block = self._blocks[index]
        if not self._convert_on_use:
            return block
        return block._replace(x=self.backend.convert(block.x, self.device_dtype))

    def on_block(self, index: int, task: Callable[..., T], *args: Any) -> T:
        with self.backend.scope():
            return task(self._block(index), *args)

    def map(self, task: Callable[..., T], *states: Sequence[Any]) -> list[T]:
        """Return ``task(block, *its states)`` for each block."""
        if len(self._blocks) == 1:
            return [self.on_block(0, task, *[state[0] for state in states])]
        results: list[Any] = [None] * len(self._blocks)

        def run(index: int) -> None:
            results[index] = self.on_block(index, task, *[s[index] for s in states])

        run_tasks(run, len(results), self._threads)
        return results

    def reduce(
        self,
        task: Callable[..., tuple[T, Any]],
        merge: Callable[[T, T], T],
        *states: Sequence[Any],
    ) -> tuple[T, list[Any]]:
        """Map a task that gives (summary, state), merging summaries as they come.

        So few summaries are held at once, but `merge` must not depend on order.
        """
        if len(self._blocks) == 1:
            summary, state = self.on_block(0, task, *[state[0] for state in states])
            return summary, [state]
        merged: list[T] = []
        lock = threading.Lock()

        def run(*args: Any) -> Any:
            summary, state = task(*args)
            with lock:
                merged.append(merge(merged.pop(), summary) if merged else summary)
            return state

        new_states = self.map(run, *states)
        return merged[0], new_states

    def prepare(self, centers: Host) -> Any:
        with self.backend.scope():
            return self.kernels.prepare(self.frame, centers)

    def nearest(self, centers: Host) -> Array:
        """Return every row's label."""
        prepared = self.prepare(centers)

        def label(block: Block) -> Array:
            labels = self.kernels.nearest(block, prepared)
            if self.backend.xp.min(labels) < 0:
                self._survey()  # It finds the row to blame, and raises.
            return labels

        return self.collect_labels(label)

    def take(self, indices: Sequence[int] | Host) -> Host:
        """Copy a few rows to the host."""
        with self.backend.scope():
            rows = self.backend.take(self.source, np.asarray(indices))
            return to_host(rows).astype(self.dtype, copy=False)

    def with_weight(self, indices: Host) -> Host:
        """Keep those of a few rows that count in a fit."""
        if self.weights is None:
            return indices
        with self.backend.scope():
            few = Weights(
                self.backend.take(self.weights.values, indices), self.weights.scale
            )
            counts = to_host(few.for_fit(self.backend, slice(None)) > 0)
        return indices[counts]

    def split(self, values: Array) -> list[Array]:
        """Cut an (n,) array into one part for each block."""
        with self.backend.scope():
            return [values[rows] for rows in self.slices]

    def collect_labels(self, task: Callable[..., Array], *states: list[Any]) -> Array:
        """Map a task that gives labels, and join them into one array for the caller."""
        xp = self.backend.xp
        if not self.kernels.threaded:
            labels = self.map(task, *states)
            with self.backend.scope():
                return xp.astype(xp.concat(labels), self.index_dtype)
        joined = xp.empty(self.n, dtype=self.index_dtype)

        def fill(block: Block, rows: slice, *args: Any) -> None:
            joined[rows] = task(block, *args)

        self.map(fill, self.slices, *states)
        return joined

    def join_labels(self, labels: list[Array]) -> Array:
        return self.collect_labels(lambda _, part: part, labels)

    def export(self, values: Host, dtype: Any) -> Array:
        """Copy a host result to the caller's device."""
        with self.backend.scope():
            return self.backend.put(values, dtype)
