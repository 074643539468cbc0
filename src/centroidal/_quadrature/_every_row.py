"""The mean over all rows, and its standard error."""

import math
from collections.abc import Callable, Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np

from .._arrays import Array, Host, to_host
from .._blocks import Rows, Site, UsersTask
from ._autocorrelation import MOST_BATCHES, Order, inflation
from ._moments import Moments
from ._result import IntegrationResult, error_of_equal_values, export_result

_FIRST_CHUNK = 32
"""Few rows, since the size of a value of `f` is not known yet."""
_CHUNK_ENTRIES = 2**20


def _batch_sums(
    site: Site, numbers: Array, weights: Array, values: Array, origin: Host
) -> dict[int, Host]:
    """Return the weight, and the weighted values less `origin`, of each batch."""
    backend, xp = site.backend, site.xp
    count = min(max(_CHUNK_ENTRIES // max(origin.size, 1), 16), MOST_BATCHES)
    length = -(-site.plan.n // count)
    first, last = int(numbers[0]) // length, int(numbers[-1]) // length
    starts = backend.put(np.arange(first, last + 2) * length)
    center = backend.put(origin)
    deviations = xp.astype(values, center.dtype) - center
    deviations = xp.reshape(deviations, (values.shape[0], origin.size))
    weights = xp.astype(weights[:, None], deviations.dtype)
    terms = xp.concat([weights, weights * deviations], axis=1)
    running = xp.cumulative_sum(terms, axis=0, include_initial=True)
    ends = xp.take(running, xp.searchsorted(numbers, starts), axis=0)
    return dict(enumerate(np.diff(to_host(ends), axis=0), first))


class _Summary(NamedTuple):
    moments: Moments
    is_boolean: bool
    origin: Host
    batches: dict[int, Host]
    """From `_batch_sums`, about `origin`."""


def _merge(ours: _Summary | None, theirs: _Summary | None) -> _Summary | None:
    if ours is None or theirs is None:
        return ours or theirs
    if ours.origin.shape != theirs.origin.shape:
        raise ValueError(
            f"`f` returned values of shape {ours.origin.shape} and then of shape "
            f"{theirs.origin.shape}. It must return one shape for every row."
        )
    shift = np.append(0, theirs.origin - ours.origin)
    for batch, sums in theirs.batches.items():
        ours.batches[batch] = ours.batches.get(batch, 0) + sums + sums[0] * shift
    return ours._replace(moments=ours.moments.merge(theirs.moments))


def _shares(batches: dict[int, Host]) -> Host:
    """Return each batch's share in the error of the mean, as (batches, values)."""
    sums = np.array(list(batches.values()))
    table = np.zeros((max(batches) + 1, sums.shape[1]), sums.dtype)
    table[list(batches)] = sums
    weights, values = np.split(table / table[:, 0].sum(), [1], axis=1)
    shares: Host = values - weights * values.sum(axis=0)
    return shares


class _Pass(UsersTask):
    """Summarises what `values_at` gives."""

    def __init__(
        self,
        rows: Rows,
        values_at: Callable[[Array, Array], Array],
        order: Order,
        overhead: int,
    ) -> None:
        self._values_at, self._order = values_at, order
        self._overhead, self._size = rows.d + overhead, _FIRST_CHUNK
        self._total = rows.sum(lambda site: float(site.xp.sum(site.weights())))

    def _chunks(self, site: Site) -> Iterator[tuple[Array, Array, Array]]:
        """Yield rows of positive weight, with their weights and their numbers."""
        xp, first, start = site.xp, site.rows.start, 0
        with site.backend.scope():
            x, every_weight = site.x, site.weights()
        while start < site.n:
            stop = min(start + self._size, site.n)
            with site.backend.scope():
                numbers = xp.arange(
                    first + start, first + stop, device=site.backend.device
                )
                chunk = x[start:stop, :], every_weight[start:stop], numbers
                if site.plan.weights is not None and not xp.all(keep := chunk[1] > 0):
                    chunk = chunk[0][keep], chunk[1][keep], numbers[keep]
            if chunk[0].shape[0]:
                yield chunk
            start = stop

    def _summarise(
        self, site: Site, points: Array, weights: Array, numbers: Array
    ) -> _Summary:
        values = self._values_at(points, numbers)
        width = self._overhead + math.prod(values.shape[1:])
        self._size = max(_CHUNK_ENTRIES // width, 1)
        with site.backend.scope():
            moments, batches = Moments.of(site.xp, weights, values, self._total), {}
            if self._order != "independent":
                batches = _batch_sums(site, numbers, weights, values, moments.mean)
        return _Summary(moments, values.dtype == site.xp.bool, moments.mean, batches)

    def __call__(self, site: Site) -> _Summary | None:
        summaries = (self._summarise(site, *chunk) for chunk in self._chunks(site))
        return reduce(_merge, summaries, None)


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
    summary = rows.reduce(_Pass(rows, values_at, order, overhead), _merge)
    assert summary is not None
    moments = summary.moments
    estimate, error = np.asarray(moments.mean), moments.standard_error()
    if summary.batches and moments.n_rows > 1:
        ratio = inflation(_shares(summary.batches), error.ravel(), order)
        error = error * np.sqrt(ratio).reshape(error.shape)
    count = min(moments.effective_count, n_distinct)
    bound = error_of_equal_values(estimate, summary.is_boolean, count)
    error = np.where(error == 0, bound, error)
    return export_result(rows.x, estimate, error, np.zeros_like(error), moments.n_rows)
