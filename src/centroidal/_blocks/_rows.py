"""An array in memory, checked and cut into blocks of rows."""

import math
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from .._arrays import Array, Host, check_finite, to_host
from .._kernels import Backend, Block, Frame, backend_of, summation_grid
from ._select import select_kernels
from ._threads import run_tasks, thread_count
from ._weights import NEGLIGIBLE, check_weights

T = TypeVar("T")

_ALLOWANCE = 96 * 2**20
"""The bytes that copies of the data may take beyond the data's own size."""


def float_dtype(backend: Backend, x: Array) -> type[np.floating[Any]]:
    """Return the type in which `x` is clustered."""
    xp = backend.xp
    widest, _ = backend.result_dtypes()
    narrow = xp.isdtype(x.dtype, "real floating") and xp.finfo(x.dtype).bits <= 32
    return np.float32 if narrow or widest == xp.float32 else np.float64


def check_magnitude(name: str, largest: float, smallest_allowed: float = 0) -> None:
    """Refuse values whose squared distances would leave the range of float64."""
    if largest != 0 and not smallest_allowed <= largest <= 1e100:
        raise ValueError(
            f"The largest entry of `{name}` has size {largest:g}, outside the "
            "supported range of 1e-100 to 1e100. Rescale the data."
        )


def _bytes_per_entry(backend: Backend, x: Array) -> int:
    xp = backend.xp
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
    k, passes
        The job, as a number of centres and of assignments. They affect speed alone.
    """

    def __init__(
        self, x: Array, weights: Array | None = None, *, k: int, passes: float
    ) -> None:
        self.source = x
        self.n: int = x.shape[0]
        self.d: int = x.shape[1]
        self.backend = backend = backend_of(x)
        self.dtype = float_dtype(backend, x)
        self.device_dtype = getattr(backend.xp, self.dtype.__name__)
        self.widest_dtype, self.index_dtype = backend.result_dtypes()
        self.kernels = select_kernels(backend, self.n, self.d, k, passes)
        self._threads = thread_count() if self.kernels.threaded else 1
        size = self.kernels.block_rows(self.n, self.d, k, self._threads)
        self.slices = [slice(i, min(i + size, self.n)) for i in range(0, self.n, size)]

        with backend.scope():
            spare_bytes = self._cut_into_blocks(weights)
            self.largest, self.smallest = self._survey()
            self.frame = self._make_frame(spare_bytes / self.n)
        # Each thread holds a table of sums while it works.
        table_bytes = 8 * k * (self.d + 8) * len(self.frame.sum_grid)
        room = _ALLOWANCE + self.n * self.d // 2
        self._threads = max(min(self._threads, room // table_bytes), 1)

    def _cut_into_blocks(self, weights: Array | None) -> int:
        """Return the bytes left for caches."""
        backend, x, entries = self.backend, self.source, self.n * self.d
        self.weights = None if weights is None else check_weights(backend, weights)
        spare = _ALLOWANCE + entries * _bytes_per_entry(backend, x)
        if not backend.is_ready(x, self.device_dtype):
            spare -= entries * np.dtype(self.dtype).itemsize
        # Small integers would take many times their size: convert them on each use.
        self._converted = spare >= 0
        self._blocks = []
        for rows in self.slices:
            part, scaled = x if len(self.slices) == 1 else x[rows, :], None
            if self._converted:
                part = backend.convert(part, self.device_dtype)
            if self.weights is not None:
                scaled = self.weights.scaled(backend, rows)
                scaled = backend.xp.where(scaled < NEGLIGIBLE, 0.0, scaled)
                scaled = backend.convert(scaled, scaled.dtype)
            self._blocks.append(Block(part, scaled))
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
        check_magnitude("x", largest, smallest_allowed=1e-100)
        rounded = self.dtype is np.float32 and largest >= 2**24
        if rounded and xp.isdtype(self.source.dtype, "integral"):
            raise ValueError(
                f"`x` holds integers as large as {largest:.0f}, which float32 would "
                "round. Turn on JAX's x64 mode, or convert `x` to float32 yourself."
            )
        return largest, min(smallest, largest)

    def _make_frame(self, spare_bytes: float) -> Frame:
        xp = self.backend.xp
        sample = self.source[:: max(self.n // 1024, min(self.n // 16, 16), 1), :]
        origin = xp.sum(xp.astype(sample, xp.float64), axis=0) / sample.shape[0]
        exponent = 48 - math.frexp(self.largest)[1]
        scale = 2.0 ** (min(exponent, 100) if self.dtype is np.float32 else exponent)

        finest = self.smallest * float(np.finfo(self.dtype).eps) / 2
        if self.weights is None:
            finest_weight, n_terms = 1.0, self.n
        else:
            weights: list[Array] = [block.weights for block in self._blocks]
            extents = [self.kernels.extent(part[:, None]) for part in weights]
            # A weighted value is summed as up to four exact products.
            finest_weight, n_terms = min(e[1] for e in extents) * 2.0**-53, 4 * self.n
        return Frame(
            to_host(origin).astype(self.dtype),
            scale,
            summation_grid(self.largest, finest * finest_weight, n_terms),
            summation_grid(1.0, finest_weight, self.n),
            spare_bytes,
        )

    def _block(self, index: int) -> Block:
        block = self._blocks[index]
        if self._converted:
            return block
        return block._replace(x=self.backend.convert(block.x, self.device_dtype))

    def on_block(self, index: int, task: Callable[..., T], *args: Any) -> T:
        with self.backend.scope():
            return task(self._block(index), *args)

    def map(self, task: Callable[..., T], *states: Sequence[Any]) -> list[T]:
        """Return ``task(block, *its states)`` for each block."""
        results: list[Any] = [None] * len(self._blocks)

        def run(index: int) -> None:
            results[index] = self.on_block(index, task, *[s[index] for s in states])

        if len(results) == 1:
            run(0)
        else:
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

    def nearest(self, centers: Host) -> list[Array]:
        """Return each block's labels."""
        prepared = self.prepare(centers)
        return self.map(lambda block: self.kernels.nearest(block, prepared))

    def take(self, indices: Sequence[int] | Host) -> Host:
        """Copy a few rows to the host."""
        with self.backend.scope():
            rows = self.backend.take(self.source, np.asarray(indices))
            return to_host(self.backend.xp.astype(rows, self.device_dtype, copy=False))

    def has_weight(self, indices: Host) -> Host:
        """Tell which of a few rows count in a fit."""
        if self.weights is None:
            return np.ones(len(indices), bool)
        with self.backend.scope():
            few = self.weights._replace(
                values=self.backend.take(self.weights.values, indices)
            )
            return to_host(few.scaled(self.backend, slice(None)) >= NEGLIGIBLE)

    def split(self, values: Array) -> list[Array]:
        """Cut an (n,) array into one part for each block."""
        with self.backend.scope():
            return [values[rows] for rows in self.slices]

    def join_labels(self, labels: list[Array]) -> Array:
        xp = self.backend.xp
        with self.backend.scope():
            return xp.astype(xp.concat(labels), self.index_dtype)

    def export(self, values: Host, dtype: Any) -> Array:
        """Copy a host result to the caller's device."""
        with self.backend.scope():
            return self.backend.put(values, dtype)
