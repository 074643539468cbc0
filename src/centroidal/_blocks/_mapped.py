"""Passes over the rows in other coordinates, which are made a chunk at a time."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .._arrays import Array, Host, to_host
from .._kernels import Backend, Block
from ._rows import Rows
from ._select import Job
from ._threads import run_tasks, thread_count

Transform: TypeAlias = Callable[[Backend, Array], Array]
"""Maps (m, d) float64 rows to points that the kernel means accept."""

_WHOLE = 2.0**52
"""The total to which the weights of a batch are scaled for `kernel_sums`."""
_MOST_THREADS = 8
"""Each holds several temporary copies of a chunk."""


class Batches(NamedTuple):
    """Weighted sums over runs of consecutive rows. The weights sum to 1 in all."""

    weights: Host
    """(b,)."""
    kernel: Host
    """(b, p): of `gamma` to each point."""
    coordinates: Host
    """(b, d): of the coordinates, less their overall mean."""
    variances: Host
    """(d,): the variances of those means, if the rows are independent."""


def weights_of(rows: Rows, chunk: slice) -> Array:
    """Return the float64 weights of a chunk of rows; call inside the scope."""
    backend, xp = rows.backend, rows.backend.xp
    if rows.weights is not None:
        return rows.weights.scaled(backend, chunk)
    return xp.ones(chunk.stop - chunk.start, dtype=xp.float64, device=backend.device)


class MappedRows:
    """The image of `rows` under a transform, which is never held whole.

    Chunks do not depend on the number of threads, so neither do the results.
    """

    def __init__(self, rows: Rows, transform: Transform) -> None:
        self._rows, self._transform = rows, transform
        self._size = rows.backend.chunk_rows(rows.d)

    def _map(self, task: Callable[[slice, Array], Any], chunks: list[slice]) -> Any:
        rows, backend, xp = self._rows, self._rows.backend, self._rows.backend.xp
        results: list[Any] = [None] * len(chunks)

        def run(index: int) -> None:
            with backend.scope():
                x = backend.convert(rows.source[chunks[index], :], rows.device_dtype)
                z = self._transform(backend, xp.astype(x, xp.float64, copy=False))
                results[index] = task(chunks[index], z)

        threads = min(thread_count(), _MOST_THREADS) if rows.kernels.threaded else 1
        run_tasks(run, len(chunks), threads)
        return results

    def _cut(self, start: int, stop: int, size: int) -> list[slice]:
        return [slice(i, min(i + size, stop)) for i in range(start, stop, size)]

    def nearest(self, points: Host) -> Array:
        """Label every row with its nearest point, in the caller's index type."""
        rows, backend, xp = self._rows, self._rows.backend, self._rows.backend.xp
        frame = Rows(points, job=Job(1, 0), centers=points).frame
        frame = frame._replace(n_rows=rows.n, spare_bytes=0)
        with backend.scope():
            prepared = rows.kernels.prepare(frame, points)

        def label(chunk: slice, z: Array) -> Array:
            block = Block(backend.convert(z, xp.float64), None)
            return xp.astype(rows.kernels.nearest(block, prepared), rows.index_dtype)

        labels = self._map(label, self._cut(0, rows.n, self._size))
        with backend.scope():
            return xp.concat(labels)

    def _whole_batches(self, length: int, size: int) -> list[slice]:
        """Cut the rows so that each chunk is whole batches, or lies within one."""
        n = self._rows.n
        if length <= size:
            full = n - n % length
            return self._cut(0, full, size - size % length) + self._cut(full, n, size)
        batches = self._cut(0, n, length)
        return [part for b in batches for part in self._cut(b.start, b.stop, size)]

    def batches(self, points: Host, most: int) -> Batches:
        """Sum over at most `most` batches, all but the last of one length."""
        rows, backend, xp = self._rows, self._rows.backend, self._rows.backend.xp
        length, (p, d) = -(-rows.n // most), points.shape
        on_device = rows.export(points, xp.float64)

        def add_up(chunk: slice, z: Array) -> tuple[Host, Host]:
            flat = weights_of(rows, chunk)
            w = xp.reshape(flat, (-1, min(length, flat.shape[0])))
            groups = xp.reshape(z, (*w.shape, d))
            total = xp.sum(w, axis=1, keepdims=True)
            scaled = w / xp.where(total > 0, total, 1.0) * _WHOLE
            kernel = rows.kernels.kernel_sums(groups, scaled, on_device)
            first = (w[:, None, :] @ groups)[:, 0, :]
            sums = xp.concat([total, kernel * (total / _WHOLE), first], axis=1)
            squares = flat[None, :] * flat
            moments = [xp.sum(squares, keepdims=True), squares @ z, squares @ (z * z)]
            return to_host(sums), to_host(xp.concat(moments, axis=1))[0]

        # Many points make a chunk slow: share it out, and let Ctrl-C in.
        size = min(self._size, backend.chunk_rows(max(p // 64, 1)))
        chunks = self._whole_batches(length, size)
        table = np.zeros((-(-rows.n // length), 1 + p + d))
        moments = np.zeros(1 + 2 * d)
        for chunk, (sums, more) in zip(chunks, self._map(add_up, chunks), strict=True):
            table[chunk.start // length :][: len(sums)] += sums
            moments += more
        total = table[:, 0].sum()
        weights, kernel, first = np.split(table / total, [1, 1 + p], axis=1)
        mean = first.sum(axis=0)
        zeroth, linear, square = np.split(moments / total**2, [1, 1 + d])
        variances = np.maximum(square - mean * (2 * linear - mean * zeroth), 0)
        return Batches(weights[:, 0], kernel, first - weights * mean, variances)

    def kernel_means(self, points: Host) -> Host:
        """Return the weighted mean of `gamma` from each of the points to all rows."""
        # Each batch is rounded on a grid of its own, so many batches are more accurate.
        most = min(max(2**18 // len(points), 1), 256)
        means: Host = self.batches(points, most).kernel.sum(axis=0)
        return means
