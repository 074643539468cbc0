"""The median estimate of round noise (Chen and Witten, arXiv 2203.15267)."""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple, TypeVar

import numpy as np

from .._arrays import Array, Host, to_host
from .._blocks import Rows, Site
from .._kernels import Backend

T = TypeVar("T")

_SAMPLE_ENTRIES = 2**22


class _Split(NamedTuple):
    """Each column's values on either side of a threshold."""

    n_under: Host
    under: Host
    """The greatest that is not above it."""
    over: Host
    """The least that is."""

    @classmethod
    def of(cls, thresholds: Host, backend: Backend, values: Array) -> "_Split":
        xp, is_under = backend.xp, values <= backend.put(thresholds[:, None])
        return cls(
            to_host(xp.count_nonzero(is_under, axis=1)),
            to_host(xp.max(xp.where(is_under, values, -xp.inf), axis=1)),
            to_host(xp.min(xp.where(is_under, xp.inf, values), axis=1)),
        )

    def merge(self, other: "_Split") -> "_Split":
        return _Split(
            self.n_under + other.n_under,
            np.maximum(self.under, other.under),
            np.minimum(self.over, other.over),
        )


def _between(low: Host, high: Host, backend: Backend, values: Array) -> list[Host]:
    """List the values within each column's limits, as rows of value and column."""
    low, high, names = (
        backend.put(a[:, None]) for a in (low, high, np.arange(len(low)))
    )
    names = backend.xp.broadcast_to(names, values.shape)
    inside = (low <= values) & (values <= high)
    return [np.array(backend.compress_to_host(inside, values, names))]


def _medians(rows: Rows, read: Callable[[Site, Array], Array], sample: Host) -> Host:
    """Find the median of each column that `read` makes of float64 rows.

    Counts narrow the range that holds it, until the values there are few. The first
    thresholds come from a `sample` of those columns.
    """
    width = sample.shape[1]
    size = rows.n * rows.d // width
    rank = (size - 1) // 2

    def scan(summarise: Callable[[Backend, Array], T], merge: Callable[[T, T], T]) -> T:
        def of_chunk(site: Site, chunk: Array) -> T:
            xp, values = site.xp, read(site, site.xp.astype(chunk, site.xp.float64))
            # NumPy reduces slowly across the rows of a narrow array, so transpose it.
            by_column = xp.reshape(xp.reshape(values.T, (-1,)), (width, -1))
            return summarise(site.backend, by_column)

        def of_block(site: Site) -> T:
            chunks = site.backend.chunks(site.x.shape[1], site.x)
            return reduce(merge, (of_chunk(site, *chunk) for chunk in chunks))

        return rows.reduce(of_block, merge)

    shares = 0.5 + np.array([-2, 2]) / math.sqrt(len(sample))
    guesses = list(np.quantile(sample, np.clip(shares, 0, 1), axis=0))
    edge = 4 * max(rows.largest, rows.largest**2)
    low, high = np.full((2, width), [[-edge], [edge]])
    n_below, n_to_high = np.zeros(width, np.int64), np.full(width, size)
    while np.sum((n_to_high - n_below) * (low < high)) > _SAMPLE_ENTRIES:
        guess = guesses.pop() if guesses else low + (high - low) / 2
        thresholds = np.clip(guess, low, np.nextafter(high, low))
        n_under, under, over = scan(partial(_Split.of, thresholds), _Split.merge)
        is_under = n_under > rank
        low, high = np.where(is_under, low, over), np.where(is_under, under, high)
        n_below = np.where(is_under, n_below, n_under)
        n_to_high = np.where(is_under, n_under, n_to_high)
    is_open = low < high
    few = partial(_between, low, np.where(is_open, high, -np.inf))
    values, columns = np.hstack(scan(few, operator.iadd))
    order = np.lexsort((values, columns))
    places = columns[order].searchsorted(np.arange(width)) + rank - n_below
    low[is_open] = values[order[places[is_open]]]
    n_under, _, over = scan(partial(_Split.of, low), _Split.merge)
    return np.asarray((low + np.where(n_under > size // 2, low, over)) / 2)


def median_sigma(rows: Rows) -> float:
    """Return ``sqrt(median((x - column medians)**2) / median of chi-square(1))``."""
    from scipy.special import chdtri

    stride = -(-rows.n * rows.d // _SAMPLE_ENTRIES)
    sample = rows.take(np.arange(0, rows.n, stride)).astype(np.float64)
    if stride == 1:
        median = float(np.median((sample - np.median(sample, axis=0)) ** 2))
    else:
        center = _medians(rows, lambda _, x: x, sample)

        def squares(site: Site, x: Array) -> Array:
            return site.xp.reshape((x - site.backend.put(center)) ** 2, (-1, 1))

        (median,) = _medians(rows, squares, ((sample - center) ** 2).reshape(-1, 1))
    if median == 0:
        raise ValueError(
            '`sigma` is "median", but over half of the entries of `x` equal their '
            "column's median, so the estimate is 0. Pass a number, or `cov`."
        )
    return math.sqrt(median / chdtri(1, 0.5))
