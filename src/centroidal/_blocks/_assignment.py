"""The rows' clusters, kept up to date as the centres move."""

import math
import operator
from typing import Any, NamedTuple

import numpy as np

from .._arrays import Array, Host
from .._kernels import PortableKernels
from .._kernels._backend import NUMPY
from .._kernels._exact import sizes
from .._kernels._portable import Clusters
from ._rows import Rows
from ._site import Prepared, RowState, Site

_ON_HOST = PortableKernels(NUMPY)


class Assigned(NamedTuple):
    """One step, as tasks see it. It holds until the next."""

    centers: Prepared
    caches: RowState[Any]
    labels: RowState[Array]

    @classmethod
    def to(cls, prepared: Prepared) -> "Assigned":
        caches = RowState(
            lambda site: site.kernels.step(site.block, prepared.at(site), None)[1]
        )

        def label(site: Site) -> Array:
            cache = caches.peek(site)
            return (
                prepared.nearest(site) if cache is None else site.kernels.labels(cache)
            )

        return cls(prepared, caches, RowState(label))

    def labels_alone(self) -> RowState[Array]:
        """Return labels that do not keep the caches alive."""
        labels = RowState(self.centers.nearest)
        labels.held = self.labels.held
        return labels

    def margins(self, site: Site) -> Array:
        """Bound how much farther each row's second centre is than its own."""
        inputs = self.labels.get(site), self.centers.at(site), self.caches.peek(site)
        return site.kernels.margins(site.block, *inputs)


class Assignment:
    """Exact cluster totals, and a kernel's cache beside each block.

    The totals do not depend on the caches, which are rebuilt from the last centres.
    """

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self.last: Assigned
        self._clusters: Clusters | None = None
        self._every_part = np.ones(len(rows.frame.weight_grid))

    def step(self, centers: Host) -> float:
        """Assign every row; return the share of the weight that changed label."""
        rows, before = self.rows, self._clusters
        old = None if before is None else self.last.caches
        self.last = new = Assigned.to(rows.prepare(centers))
        stays = rows.blocks.on_one_device

        def step(site: Site) -> Any:
            kernels, cache = site.kernels, None if old is None else old.pop(site)
            change, cache = kernels.step(site.block, new.centers.at(site), cache)
            new.caches.put(site, cache)
            return change if stays else kernels.on_host(site.plan.frame, change)

        merger = rows.kernels if stays else _ON_HOST
        change = rows.reduce(step, merger.merge)
        totals = None if before is None else before.totals
        self._clusters = after = merger.advance(rows.frame, totals, change)
        self._weights, self._means = after.weights, after.means
        if before is None:
            self._total_weight = after.moved
        return after.moved / self._total_weight

    def empty_clusters(self) -> Host:
        empty: Host = np.logical_not(self._weights.dot(self._every_part)).nonzero()[0]
        return empty

    def sizes(self) -> Host:
        """Return each cluster's weight, in the caller's units."""
        return np.asarray(sizes(self._weights) / self.rows.plan.weight_scale)

    def means(self) -> Host:
        """Return each cluster's mean in float64; NaN for an empty one.

        The next step may overwrite them.
        """
        return self._means

    def labels(self) -> Array:
        """Return every row's label, in an array for the caller."""
        return self.rows.collect_labels(self.last.labels.build)

    def inertia(self) -> float:
        last = self.last

        def total(site: Site) -> list[float]:
            kernels, centers = site.kernels, last.centers.at(site)
            distances = kernels.distances(site.block, centers, last.labels.get(site))
            return list(kernels.total(site.block, distances))

        parts = self.rows.reduce(total, operator.iadd)
        return math.fsum(parts) / self.rows.plan.weight_scale
