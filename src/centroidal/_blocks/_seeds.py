"""Each row's squared distance to the nearest of a growing set of seeds."""

import math
from typing import Any

import numpy as np

from .._arrays import Host
from .._kernels import Block
from .._kernels._seeds import SEED_TIE
from ._rows import Rows

_BELOW_ONE = 1 - 2.0**-50


class SeedDistances:
    """Distances to `seeds`, capped at `ceiling`, which they equal if there are none.

    The *potential* is their weighted sum. With `frugal`, the memory that is spare
    for caches is left to an `Assignment` that is alive at the same time.
    """

    def __init__(
        self,
        rows: Rows,
        seeds: Host | None,
        ceiling: float = math.inf,
        *,
        frugal: bool = False,
    ) -> None:
        self._rows = rows
        kernels, backend, xp = rows.kernels, rows.backend, rows.backend.xp
        frame = rows.frame._replace(spare_bytes=0) if frugal else rows.frame
        prepared = None if seeds is None else rows.prepare(seeds)

        def start(block: Block) -> tuple[float, Any]:
            shape = block.x.shape[:1]
            if seeds is None:
                distances = xp.full(
                    shape, ceiling, dtype=xp.float64, device=backend.device
                )
            else:
                if len(seeds) > 1:
                    labels = kernels.nearest(block, prepared)
                else:
                    labels = xp.zeros(shape, dtype=xp.int32, device=backend.device)
                distances = kernels.distances(block, prepared, labels)
                if ceiling < math.inf:
                    distances = xp.minimum(distances, ceiling)
            cache = kernels.start_seeding(block, frame, distances)
            return kernels.potential(block, cache), cache

        self._potentials, self._caches = zip(*rows.map(start), strict=True)

    @property
    def exhausted(self) -> bool:
        """Whether every row of positive weight lies on a seed."""
        return not any(self._potentials)

    def draw(self, quantiles: Host) -> Host:
        """Turn uniform numbers into rows, in proportion to weight times distance."""
        rows, draw = self._rows, self._rows.kernels.draw
        quantiles = np.minimum(quantiles, _BELOW_ONE)
        if len(self._caches) == 1:
            return rows.on_block(0, draw, quantiles, self._caches[0])
        edges = np.cumsum([0, *self._potentials])
        targets = np.minimum(quantiles * edges[-1], np.nextafter(edges[-1], 0))
        blocks = edges.searchsorted(targets, side="right") - 1
        within = (targets - edges[blocks]) / (edges[blocks + 1] - edges[blocks])
        within, drawn = np.minimum(within, _BELOW_ONE), np.empty(len(blocks), np.int64)
        for index in set(blocks.tolist()):
            here = blocks == index
            found = rows.on_block(index, draw, within[here], self._caches[index])
            drawn[here] = found + rows.slices[index].start
        return drawn

    def add_best(self, candidates: Host) -> int:
        """Add the candidate that lowers the potential most; return which it is."""
        rows, kernels = self._rows, self._rows.kernels
        prepared = rows.prepare(candidates)
        tried = rows.map(lambda b, c: kernels.try_seeds(b, prepared, c), self._caches)
        block_gains, caches = zip(*tried, strict=True)
        gains = sum(block_gains[1:], start=block_gains[0]).tolist()
        enough = max(gains) * (1 - SEED_TIE)
        best = [gain >= enough for gain in gains].index(True)
        kept = rows.map(lambda b, c: kernels.keep_seed(b, prepared, best, c), caches)
        self._potentials, self._caches = zip(*kept, strict=True)
        return best

    def grow(self, quantiles: Host) -> tuple[Host, Host]:
        """Add a seed for each row of `quantiles`: the best of the rows that it draws.

        Return the rows drawn, and which of them won each round. The rounds end
        early once the distances are `exhausted`.
        """
        rows, kernels = self._rows, self._rows.kernels
        if kernels.grows_seeds and len(self._caches) == 1 and len(quantiles):
            rounds = rows.on_block(0, kernels.grow, quantiles, self._caches[0])
            self._potentials = tuple(rows.map(kernels.potential, self._caches))
            rounds = rounds[rounds[:, -1] >= 0]
            return rounds[:, :-1], rounds[:, -1]
        candidates, winners = [], []
        for uniforms in quantiles:
            if self.exhausted:
                break
            candidates.append(self.draw(uniforms))
            winners.append(self.add_best(rows.take(candidates[-1])))
        drawn = np.array(candidates, np.int64).reshape(-1, quantiles.shape[1])
        return drawn, np.array(winners, np.int64)

    def farthest(self) -> int:
        """Return the first row of positive weight at the greatest distance."""
        rows, kernels = self._rows, self._rows.kernels

        def search(enough: float) -> tuple[float, int]:
            found = rows.map(lambda b, c: kernels.farthest(b, enough, c), self._caches)
            index = int(np.argmax([distance for distance, _ in found]))
            return found[index][0], rows.slices[index].start + found[index][1]

        greatest, _ = search(math.inf)
        return search(greatest * (1 - SEED_TIE))[1]
