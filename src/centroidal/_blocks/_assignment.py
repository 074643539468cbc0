"""The rows' clusters, kept up to date as the centres move."""

import math
from typing import Any

import numpy as np

from .._arrays import Array, Host
from .._kernels import Block
from .._kernels._exact import add_up
from .._kernels._portable import Clusters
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
        self._labels: list[Array] | None = None
        self._clusters: Clusters
        self._every_part = np.ones(len(rows.frame.weight_grid))

    def _restored(self, block: Block, cache: Any) -> Any:
        if cache is None and self._centers is not None:
            _, cache = self.rows.kernels.step(block, self._centers, None)
        return cache

    def step(self, centers: Host) -> float:
        """Assign every row; return the share of the weight that changed label."""
        rows, kernels = self.rows, self.rows.kernels
        prepared, self._labels = rows.prepare(centers), None

        def step(block: Block, cache: Any) -> tuple[Any, Any]:
            return kernels.step(block, prepared, self._restored(block, cache))

        change, self.caches = rows.reduce(step, kernels.merge, self.caches)
        totals = None if self._centers is None else self._clusters.totals
        self._clusters = kernels.advance(rows.frame, totals, change)
        if totals is None:
            self._total_weight = self._clusters.moved
        self._centers = prepared
        return self._clusters.moved / self._total_weight

    def empty_clusters(self) -> Host:
        sizes = self._clusters.weights.dot(self._every_part)
        empty: Host = np.logical_not(sizes).nonzero()[0]
        return empty

    def sizes(self) -> Host:
        """Return each cluster's weight, in the caller's units."""
        weights = self.rows.weights
        sizes: Host = np.add(*add_up(self._clusters.weights))
        return sizes if weights is None else sizes / weights.scale

    def means(self) -> Host:
        """Return each cluster's mean in float64; NaN for an empty one."""
        return self._clusters.means

    def labels(self) -> list[Array]:
        """Return each block's labels, which the next step may overwrite."""
        if self._labels is None:
            labels = self.rows.kernels.labels
            self._labels = self.rows.map(
                lambda block, cache: labels(self._restored(block, cache)), self.caches
            )
        return self._labels

    def inertia(self) -> float:
        rows, kernels = self.rows, self.rows.kernels

        def total(block: Block, labels: Array) -> tuple[float, float]:
            return kernels.total(block, kernels.distances(block, self._centers, labels))

        parts = rows.map(total, self.labels())
        inertia = math.fsum(part for pair in parts for part in pair)
        return inertia if rows.weights is None else inertia / rows.weights.scale
