"""One random row from each stratum, and the strata's weights."""

from typing import NamedTuple

import numpy as np

from .._arrays import Array, Host, to_host
from .._kernels import Backend
from ._mapped import weights_of
from ._rows import Rows

_CHUNK = 2**20
"""The same on every backend, so that one seed draws the same rows."""


class Strata(NamedTuple):
    """Each field has shape (k,)."""

    drawn: Host
    """A row of each stratum, drawn in proportion to its weight."""
    shares: Host
    """The sums of the rows' weights, when those add up to 1."""
    squares: Host
    """The sums of the squares of those weights."""


def _survey(backend: Backend, labels: Array, weights: Array, quantiles: Array) -> Array:
    """Return the (3, k) fields of `Strata` for one chunk, without normalising."""
    xp, k = backend.xp, quantiles.shape[0]
    labels = xp.astype(labels, xp.int16 if k < 2**15 else xp.int32)  # A faster sort.
    order = xp.argsort(labels, stable=True)
    names = xp.arange(k + 1, dtype=labels.dtype, device=backend.device)
    labels, weights = xp.take(labels, order), xp.take(weights, order)
    edges = xp.searchsorted(labels, names)
    running = xp.cumulative_sum(weights, include_initial=True)
    ends = xp.take(running, edges)
    squares = xp.take(xp.cumulative_sum(weights**2, include_initial=True), edges)
    totals = ends[1:] - ends[:-1]
    places = xp.searchsorted(running, ends[:-1] + quantiles * totals, side="right")
    # A target can round up to the end of its stratum.
    places = xp.minimum(places, xp.searchsorted(running, ends[1:]))
    places = xp.clip(places - 1, 0, labels.shape[0] - 1)
    # A total that is all rounding error can lead to any row.
    real = (xp.take(labels, places) == names[:-1]) & (xp.take(weights, places) > 0)
    drawn = xp.astype(xp.take(order, places), xp.float64)
    return xp.stack([drawn, xp.where(real, totals, 0.0), squares[1:] - squares[:-1]])


def draw_from_strata(
    rows: Rows, labels: Array, fallback: Host, rng: np.random.Generator
) -> Strata:
    """Draw a row for each label; one whose weight rounds to 0 keeps its `fallback`."""
    backend, k = rows.backend, len(fallback)
    drawn, shares, squares = fallback.copy(), np.zeros(k), np.zeros(k)
    for start in range(0, rows.n, _CHUNK):
        chunk = slice(start, min(start + _CHUNK, rows.n))
        with backend.scope():
            arrays = labels[chunk], weights_of(rows, chunk), backend.put(rng.random(k))
            found, weight, square = to_host(backend.compiled(_survey)(*arrays))
        shares += np.maximum(weight, 0)
        squares += np.maximum(square, 0)
        replaced = rng.random(k) * shares < weight
        drawn[replaced] = start + found[replaced]
    total = shares.sum()
    return Strata(drawn, shares / total, squares / total**2)
