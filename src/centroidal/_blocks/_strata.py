"""One random row from each stratum, and the strata's weights."""

from functools import partial
from typing import NamedTuple

import numpy as np

from .._arrays import Array, Host, to_host
from .._kernels import Backend
from ._rows import Rows
from ._seeds import place_among
from ._site import RowState, Site


class Strata(NamedTuple):
    """Each field has shape (k,)."""

    drawn: Host
    """A row of each stratum, drawn in proportion to its weight."""
    shares: Host
    """The sums of the rows' weights, when those add up to 1."""
    squares: Host
    """The sums of the squares of those weights."""


def _survey(backend: Backend, labels: Array, weights: Array, quantiles: Array) -> Array:
    """Return the (3, k) fields of `Strata` for one block, without normalising."""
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
    rows: Rows, labels: RowState[Array], fallback: Host, rng: np.random.Generator
) -> Strata:
    """Draw a row for each label; one whose weight rounds to 0 keeps its `fallback`."""
    k, quantiles = len(fallback), rng.random(len(fallback))

    def survey(quantiles: Host, site: Site) -> Host:
        arrays = labels.get(site), site.weights(), site.backend.put(quantiles)
        found = np.maximum(to_host(site.backend.compiled(_survey)(*arrays)), 0)
        found[0] += site.rows.start
        return found

    def draw(site: Site, wanted: Host) -> list[Host]:
        strata, within = wanted[:, 0].astype(np.intp), np.zeros(k)
        within[strata] = wanted[:, 1]
        return list(survey(within, site)[:2, strata])

    drawn, weights, squares = np.stack(rows.map(partial(survey, quantiles)), axis=1)
    shares = weights.sum(axis=0)
    chosen, (live,) = np.where(shares > 0, drawn[0], fallback), shares.nonzero()
    if len(weights) > 1:
        places = [place_among(weights[:, j], quantiles[j : j + 1]) for j in live]
        blocks, within = map(np.concatenate, zip(*places, strict=True))
        found, real = rows.deal(draw, blocks, np.column_stack([live, within]))
        chosen[live] = np.where(real > 0, found, drawn[blocks, live])
    total = shares.sum()
    return Strata(
        chosen.astype(np.int64), shares / total, squares.sum(axis=0) / total**2
    )
