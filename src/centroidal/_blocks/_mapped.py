"""Passes over the rows in other coordinates, which are made a chunk at a time."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from .._arrays import Array, Host, to_host
from .._kernels import Backend, Block
from ._rows import Rows
from ._select import Job
from ._site import Site, Task

Transform: TypeAlias = Callable[[Backend, Array], Array]
"""Maps (m, d) float64 rows to points that the kernel means accept."""

_WHOLE = 2.0**52
"""The total to which the weights of a batch are scaled for `kernel_sums`."""
_CHUNK_ROWS = 2**18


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


def _whole_batches(rows: slice, length: int, size: int) -> Iterator[slice]:
    """Cut rows into chunks of at most `size`: whole batches, or a part of one."""
    start = rows.start
    while start < rows.stop:
        room = min(size, rows.stop - start)
        if start % length or room < length:
            count = min(room, length - start % length)
        else:
            count = room - room % length
        yield slice(start - rows.start, start - rows.start + count)
        start += count


def _image(transform: Transform, site: Site, chunk: slice) -> Array:
    x = site.xp.astype(site.x[chunk, :], site.xp.float64, copy=False)
    return transform(site.backend, x)


def _add_tables(ours: dict[int, Host], theirs: dict[int, Host]) -> dict[int, Host]:
    for key, values in theirs.items():
        ours[key] = ours[key] + values if key in ours else values
    return ours


class MappedRows:
    """The image of `rows` under a transform, which is never held whole."""

    def __init__(self, rows: Rows, transform: Transform) -> None:
        self._rows, self._transform = rows, transform
        self._size = rows.kernels.backend.chunk_rows(rows.d)

    def labeller(self, points: Host) -> Task[Array]:
        """Return a task that labels each row with its nearest point."""
        frame = Rows(points, job=Job(1, 0), centers=points).frame
        frame = frame._replace(n_rows=self._rows.n, spare_bytes=0)
        transform, size = self._transform, min(self._size, _CHUNK_ROWS)

        def label(site: Site) -> Array:
            kernels, labels = site.kernels, []
            prepared = kernels.prepare(frame, points)
            for chunk in site.plan.cut(0, site.n, size):
                z = site.backend.convert(
                    _image(transform, site, chunk), site.xp.float64
                )
                labels.append(kernels.nearest(Block(z, None), prepared))
            return site.xp.concat(labels)

        return label

    def batches(self, points: Host, most: int) -> Batches:
        """Sum over at most `most` batches, all but the last of one length."""
        rows, transform = self._rows, self._transform
        length, (p, d) = -(-rows.n // most), points.shape
        # Many points make a chunk slow: let Ctrl-C in.
        size = min(self._size, rows.kernels.backend.chunk_rows(max(p // 64, 1)))

        def add_up(site: Site) -> dict[int, Host]:
            """Return the sums of each batch, and under -1 the moments of all."""
            xp, weights, found = site.xp, site.weights(), dict[int, Host]()
            on_device = site.backend.put(points, xp.float64)
            for chunk in _whole_batches(site.rows, length, size):
                z, flat = _image(transform, site, chunk), weights[chunk]
                w = xp.reshape(flat, (-1, min(length, flat.shape[0])))
                groups = xp.reshape(z, (*w.shape, d))
                total = xp.sum(w, axis=1, keepdims=True)
                scaled = w / xp.where(total > 0, total, 1.0) * _WHOLE
                kernel = site.kernels.kernel_sums(groups, scaled, on_device)
                first = (w[:, None, :] @ groups)[:, 0, :]
                sums = xp.concat([total, kernel * (total / _WHOLE), first], axis=1)
                squares = flat[None, :] * flat
                terms = [xp.sum(squares, keepdims=True), squares @ z, squares @ (z * z)]
                batch = (site.rows.start + chunk.start) // length
                more = dict(enumerate(to_host(sums), batch))
                _add_tables(found, more | {-1: to_host(xp.concat(terms, axis=1))[0]})
            return found

        found = rows.reduce(add_up, _add_tables)
        moments, table = found.pop(-1), np.array([found[b] for b in sorted(found)])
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
