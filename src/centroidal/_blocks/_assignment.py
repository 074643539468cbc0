"""The rows' clusters, kept up to date as the centres move."""

import math
from typing import Any

import numpy as np

from .._arrays import Array, Host
from .._kernels import Block, Totals
from ._rows import Rows


class Assignment:
    """Exact cluster totals, and a kernel's cache beside each block.

    The totals do not depend on the caches: an entry of `caches` that is set to
    None is rebuilt from the last centres.
    """

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self.caches: list[Any] = [None] * len(rows.slices)
        self._centers: Any = None
        self._totals: Totals

    def _restored(self, block: Block, cache: Any) -> Any:
        if cache is None and self._centers is not None:
            _, cache = self.rows.kernels.step(block, self._centers, None)
        return cache

    def step(self, centers: Host) -> float:
        """Assign every row; return the share of the weight that changed label."""
        prepared = self.rows.prepare(centers)

        def step(block: Block, cache: Any) -> tuple[Totals, Any]:
            return self.rows.kernels.step(block, prepared, self._restored(block, cache))

        change, self.caches = self.rows.reduce(step, Totals.merge, self.caches)
        moved = math.fsum(change.moved)
        if self._centers is None:
            self._totals, self._total_weight = change, moved
        else:
            self._totals = self._totals.merge(change)
        self._centers = prepared
        return moved / self._total_weight

    def empty_clusters(self) -> Host:
        return np.flatnonzero(~self._totals.weights.any(axis=0))

    def sizes(self) -> Host:
        """Return each cluster's weight, in the caller's units."""
        weights = self.rows.weights
        sizes: Host = self._totals.sizes()
        return sizes if weights is None else sizes / weights.scale

    def means(self) -> Host:
        """Return each cluster's mean in float64; NaN for an empty one."""
        return self.rows.kernels.means(self._totals)

    def labels(self) -> list[Array]:
        """Return each block's labels, which the next step may overwrite."""
        if any(cache is None for cache in self.caches):
            self.caches = self.rows.map(self._restored, self.caches)
        return [self.rows.kernels.labels(cache) for cache in self.caches]

    def inertia(self) -> float:
        rows, kernels = self.rows, self.rows.kernels

        def total(block: Block, labels: Array) -> tuple[float, float]:
            return kernels.total(block, kernels.distances(block, self._centers, labels))

        parts = rows.map(total, self.labels())
        inertia = math.fsum(part for pair in parts for part in pair)
        return inertia if rows.weights is None else inertia / rows.weights.scale
