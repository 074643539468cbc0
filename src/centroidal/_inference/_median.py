"""The median estimate of round noise (Chen and Witten, arXiv 2203.15267)."""

import math
from collections.abc import Callable
from functools import reduce
from itertools import count
from typing import NamedTuple

import numpy as np

from .._arrays import Array, Host, to_host
from .._blocks import Rows, Site

_SAMPLE_ENTRIES = 2**22


class _Split(NamedTuple):
    """Each column's values on either side of a threshold."""

    n_under: Host
    under: Host
    """The greatest that is not above it."""
    over: Host
    """The least that is."""

    def merge(self, other: "_Split") -> "_Split":
        return _Split(
            self.n_under + other.n_under,
            np.maximum(self.under, other.under),
            np.minimum(self.over, other.over),
        )


def _medians(rows: Rows, read: Callable[[Site, Array], Array], sample: Host) -> Host:
    """Find the median of each column that `read` makes of float64 rows, by counting.

    Each pass tries the value at which the median would lie if the `sample` of those
    columns, or failing that a straight line, described what is still in question.
    """
    size = rows.n * rows.d // sample.shape[1]
    rank, columns = (size - 1) // 2, np.arange(sample.shape[1])

    def split(thresholds: Host) -> _Split:
        def of_chunk(site: Site, chunk: Array) -> _Split:
            xp = site.xp
            values = read(site, xp.astype(chunk, xp.float64))
            is_under = values <= site.backend.put(thresholds)
            return _Split(
                to_host(xp.count_nonzero(is_under, axis=0)),
                to_host(xp.max(xp.where(is_under, values, -xp.inf), axis=0)),
                to_host(xp.min(xp.where(is_under, xp.inf, values), axis=0)),
            )

        def of_block(site: Site) -> _Split:
            chunks = site.backend.chunks(site.x.shape[1], site.x)
            return reduce(_Split.merge, (of_chunk(site, *chunk) for chunk in chunks))

        return rows.reduce(of_block, _Split.merge)

    sample, edge = np.sort(sample, axis=0), 4 * max(rows.largest, rows.largest**2)
    low, high = np.full((2, len(columns)), [[-edge], [edge]])
    n_below, n_within = np.zeros(len(columns)), np.full(len(columns), float(size))
    for attempt in count():
        if np.all(low == high):
            break
        share = (rank + 0.5 - n_below) / n_within
        if attempt < 2:
            side = (2 * attempt - 1) * 1.5 / math.sqrt(len(sample))
            place = min(max(int((0.5 + side) * len(sample)), 0), len(sample) - 1)
            guess = sample[place]
        else:  # Every third guess halves the range, whatever the values are like.
            guess = low + (high - low) * (share if attempt % 3 else 0.5)
        n_under, under, over = split(np.clip(guess, low, np.nextafter(high, low)))
        is_under, n_to_high = n_under > rank, n_below + n_within
        low, high = np.where(is_under, low, over), np.where(is_under, under, high)
        n_below = np.where(is_under, n_below, n_under)
        n_within = np.where(is_under, n_under, n_to_high) - n_below
    n_under, _, over = split(low)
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
