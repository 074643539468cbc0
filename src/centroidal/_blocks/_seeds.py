"""Each row's squared distance to the nearest of a growing set of seeds."""

import math
from collections.abc import Iterable
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from .._arrays import Array, Host, to_host
from .._kernels._seeds import SEED_TIE
from ._assignment import Assigned
from ._rows import Rows
from ._site import Prepared, RowState, Site

_BELOW_ONE = 1 - 2.0**-50


def _distances(seeds: Prepared, site: Site) -> Array:
    kernels, xp = site.kernels, site.xp
    if len(seeds.values) > 1:
        labels = seeds.nearest(site)
    else:
        labels = xp.zeros(site.n, dtype=xp.int32, device=site.backend.device)
    return kernels.distances(site.block, seeds.at(site), labels)


def _cache(distances: Array, frugal: bool, site: Site) -> Any:
    frame = site.plan.frame._replace(spare_bytes=0) if frugal else site.plan.frame
    return site.kernels.start_seeding(site.block, frame, distances)


def _start(seeds: Prepared | None, ceiling: float, frugal: bool, site: Site) -> Any:
    xp = site.xp
    if seeds is None:
        distances = xp.full(
            site.n, ceiling, dtype=xp.float64, device=site.backend.device
        )
    elif ceiling < math.inf:
        distances = xp.minimum(_distances(seeds, site), ceiling)
    else:
        distances = _distances(seeds, site)
    return _cache(distances, frugal, site)


def place_among(totals: Iterable[float], quantiles: Host) -> tuple[Host, Host]:
    """Return the block that holds each quantile, and the quantile within it."""
    edges = np.array([0.0, *accumulate(totals)])
    targets = np.minimum(quantiles * edges[-1], math.nextafter(edges[-1], 0))
    blocks = edges[1:].searchsorted(targets, side="right")
    within = (targets - edges[blocks]) / (edges[1:] - edges[:-1])[blocks]
    return blocks, np.minimum(within, _BELOW_ONE)


class SeedDistances:
    """Distances to `seeds`, capped at `ceiling`, which they equal if there are none.

    The *potential* is their weighted sum. With `frugal`, the memory that is spare
    for caches is left to an `Assignment` that is alive at the same time. A `step` of
    that, in which each row with weight went to one of `seeds`, saves their search.
    """

    def __init__(
        self,
        rows: Rows,
        seeds: Host | None,
        ceiling: float = math.inf,
        *,
        frugal: bool = False,
        step: Assigned | None = None,
    ) -> None:
        self._rows, self._options = rows, (ceiling, frugal)
        self._seeds = seeds
        self._caches = caches = self._caches_for_seeds()

        def potential(site: Site) -> float:
            if step is not None:
                caches.put(site, _cache(step.distances(site), frugal, site))
            return site.kernels.potential(site.block, caches.get(site))

        self._potentials = rows.map(potential)

    def _caches_for_seeds(self) -> RowState[Any]:
        seeds = None if self._seeds is None else Prepared(self._seeds)
        return RowState(partial(_start, seeds, *self._options))

    def _note(self, seeds: Host) -> RowState[Any]:
        """Remember more seeds, and return the caches that will include them."""
        known = self._seeds
        self._seeds = seeds if known is None else np.concatenate([known, seeds])
        self._caches = self._caches_for_seeds()
        return self._caches

    @property
    def exhausted(self) -> bool:
        """Whether every row of positive weight lies on a seed."""
        return not any(self._potentials)

    def draw(self, quantiles: Host) -> tuple[Host, Host]:
        """Turn uniform numbers into rows, in proportion to weight times distance.

        Return their numbers and their values.
        """
        rows, caches = self._rows, self._caches
        quantiles = np.minimum(quantiles, _BELOW_ONE)

        def draw(site: Site, within: Host) -> tuple[Host, Host]:
            found = site.kernels.draw(site.block, within, caches.get(site))
            values = to_host(site.backend.take(site.x, found))
            return np.add(found, site.rows.start, dtype=np.int64), values

        if len(self._potentials) == 1:
            return rows.sum(lambda site: draw(site, quantiles))
        found, values = rows.deal(draw, *place_among(self._potentials, quantiles))
        return found, values

    def add_all(self, seeds: Host) -> None:
        prepared, before = self._rows.prepare(seeds), self._caches
        after, (_, frugal) = self._note(seeds), self._options

        def lower(site: Site) -> float:
            known = site.kernels.seed_distances(site.block, before.pop(site))
            nearest = site.xp.minimum(known, _distances(prepared, site))
            after.put(site, cache := _cache(nearest, frugal, site))
            return site.kernels.potential(site.block, cache)

        self._potentials = self._rows.map(lower)

    def add_best(self, candidates: Host) -> int:
        """Add the candidate that lowers the potential most; return which it is."""
        prepared, before = self._rows.prepare(candidates), self._caches

        def attempt(site: Site) -> tuple[Host, Any]:
            return site.kernels.try_seeds(
                site.block, prepared.at(site), before.pop(site)
            )

        tried = RowState(lambda site: attempt(site)[1])

        def measure(site: Site) -> Host:
            gains, cache = attempt(site)
            tried.put(site, cache)
            return gains

        gains = self._rows.sum(measure).tolist()
        enough = max(gains) * (1 - SEED_TIE)
        best = [gain >= enough for gain in gains].index(True)
        after = self._note(candidates[best : best + 1])

        def keep(site: Site) -> float:
            potential, cache = site.kernels.keep_seed(
                site.block, prepared.at(site), best, tried.pop(site)
            )
            after.put(site, cache)
            return potential

        self._potentials = self._rows.map(keep)
        return best

    def grow(self, quantiles: Host) -> tuple[Host, Host]:
        """Add a seed for each row of `quantiles`: the best of the rows that it draws.

        Return the rows drawn, and which of them won each round. The rounds end
        early once the distances are `exhausted`.
        """
        rows = self._rows
        if rows.kernels.grows_seeds and len(rows.slices) == 1 and len(quantiles):
            return self._grow_on_device(quantiles)
        candidates, winners = [], []
        for uniforms in quantiles:
            if self.exhausted:
                break
            drawn, values = self.draw(uniforms)
            candidates.append(drawn)
            winners.append(self.add_best(values))
        drawn = np.array(candidates, np.int64).reshape(-1, quantiles.shape[1])
        return drawn, np.array(winners, np.int64)

    def _grow_on_device(self, quantiles: Host) -> tuple[Host, Host]:
        before, grown = self._caches, RowState[Any](self._caches.build)

        def grow(site: Site) -> tuple[Host, float]:
            cache = before.pop(site)
            rounds = site.kernels.grow(site.block, quantiles, cache)
            grown.put(site, cache)
            return rounds[rounds[:, -1] >= 0], site.kernels.potential(site.block, cache)

        ((rounds, self._potentials[0]),) = self._rows.map(grow)
        drawn, winners = rounds[:, :-1], rounds[:, -1]
        seeds = self._rows.take(drawn[np.arange(len(drawn)), winners])
        self._note(seeds).held = grown.held
        return drawn, winners

    def farthest(self) -> int:
        """Return the first row of positive weight at the greatest distance."""
        caches = self._caches

        def search(enough: float, site: Site) -> tuple[float, int]:
            distance, row = site.kernels.farthest(site.block, enough, caches.get(site))
            return -distance, site.rows.start + row

        least, _ = self._rows.reduce(partial(search, math.inf), min)
        return self._rows.reduce(partial(search, -least * (1 - SEED_TIE)), min)[1]
