"""The mean over all rows, and its standard error."""

import math
from collections.abc import Callable

import numpy as np

from .._arrays import Array, Host, to_host
from .._blocks import Rows
from .._blocks._mapped import weights_of
from ._autocorrelation import MOST_BATCHES, Order, inflation
from ._moments import RunningMean
from ._result import IntegrationResult, error_of_equal_values, export_result

_FIRST_CHUNK = 32
"""Few rows, since the size of a value of `f` is not known yet."""
_CHUNK_ENTRIES = 2**20


def _points(rows: Rows, chunk: slice) -> tuple[Array, Array, Array]:
    """Return a chunk's rows of positive weight, their weights and their numbers."""
    backend, xp = rows.backend, rows.backend.xp
    with backend.scope():
        points = xp.astype(rows.source[chunk, :], rows.device_dtype, copy=False)
        numbers = xp.arange(chunk.start, chunk.stop, device=backend.device)
        weights = weights_of(rows, chunk)
        if rows.weights is None or xp.all(keep := weights > 0):
            return points, weights, numbers
        return points[keep], weights[keep], numbers[keep]


def _total_weight(rows: Rows) -> float:
    if rows.weights is None:
        return rows.n
    with rows.backend.scope():
        return sum(float(rows.backend.xp.sum(weights_of(rows, s))) for s in rows.slices)


class _BatchSums:
    """The weights, and the weighted values, of each batch of consecutive rows."""

    def __init__(self, rows: Rows, origin: Array) -> None:
        self._backend, self._origin = rows.backend, origin
        width = math.prod(origin.shape)
        count = min(max(_CHUNK_ENTRIES // max(width, 1), 16), MOST_BATCHES)
        self._length = -(-rows.n // count)
        shape = -(-rows.n // self._length), 1 + width
        self._table = np.zeros(shape, to_host(origin).dtype)

    def add(self, chunk: slice, numbers: Array, weights: Array, values: Array) -> None:
        backend, xp = self._backend, self._backend.xp
        first, last = chunk.start // self._length, (chunk.stop - 1) // self._length
        starts = backend.put(np.arange(first, last + 2) * self._length)
        deviations = xp.astype(values, self._origin.dtype) - self._origin
        deviations = xp.reshape(deviations, (values.shape[0], self._table.shape[1] - 1))
        weights = xp.astype(weights[:, None], deviations.dtype)
        terms = xp.concat([weights, weights * deviations], axis=1)
        running = xp.cumulative_sum(terms, axis=0, include_initial=True)
        ends = xp.take(running, xp.searchsorted(numbers, starts), axis=0)
        self._table[first : last + 1] += np.diff(to_host(ends), axis=0)

    def centered(self) -> Host:
        """Return each batch's share in the error of the mean, as (batches, values)."""
        weights, sums = np.split(self._table / self._table[:, 0].sum(), [1], axis=1)
        shares: Host = sums - weights * sums.sum(axis=0)
        return shares


def mean_over_rows(
    rows: Rows,
    values_at: Callable[[Array, Array], Array],
    order: Order,
    overhead: int,
    n_distinct: float = math.inf,
) -> IntegrationResult:
    """Average ``values_at(points, their row numbers)`` over rows of positive weight.

    A row takes `overhead` entries of memory beyond itself and its value.
    """
    running, batches = RunningMean(rows.backend.xp, _total_weight(rows)), None
    start, size, shape = 0, _FIRST_CHUNK, None
    while start < rows.n:
        chunk = slice(start, min(start + size, rows.n))
        points, weights, numbers = _points(rows, chunk)
        start = chunk.stop
        if points.shape[0] == 0:
            continue
        values = values_at(points, numbers)
        if shape not in (None, tuple(values.shape[1:])):
            raise ValueError(
                f"`f` returned values of shape {shape} and then of shape "
                f"{tuple(values.shape[1:])}. It must return one shape for every row."
            )
        shape = tuple(values.shape[1:])
        size = max(_CHUNK_ENTRIES // (rows.d + math.prod(shape) + overhead), 1)
        with rows.backend.scope():
            running.add(weights, values)
            if order != "independent":
                batches = batches or _BatchSums(rows, running.mean)
                batches.add(chunk, numbers, weights, values)

    with rows.backend.scope():
        estimate, error = to_host(running.mean), to_host(running.standard_error())
    if batches is not None and running.count > 1:
        ratio = inflation(batches.centered(), error.ravel(), order)
        error = error * np.sqrt(ratio).reshape(error.shape)
    count = min(running.effective_count, n_distinct)
    bound = error_of_equal_values(estimate, values.dtype == rows.backend.xp.bool, count)
    error = np.where(error == 0, bound, error)
    no_error = np.zeros_like(error)
    return export_result(rows.source, estimate, error, no_error, running.count)
