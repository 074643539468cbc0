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
_NO_CLUSTERS = np.empty(0, np.intp)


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

    def distances(self, site: Site) -> Array:
        """Return each row's squared distance to its own centre."""
        inputs = self.centers.at(site), self.labels.get(site)
        return site.kernels.distances(site.block, *inputs)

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
        self._clusters: Clusters
        self._total_weight = 0.0

    def step(self, centers: Host) -> float:
        """Assign every row; return the share of the weight that changed label."""
        rows, is_first = self.rows, not self._total_weight
        old = None if is_first else self.last.caches
        self.last = new = Assigned.to(rows.prepare(centers))
        stays = rows.blocks.on_one_device

        def step(site: Site) -> Any:
            kernels, cache = site.kernels, None if old is None else old.pop(site)
            change, cache = kernels.step(site.block, new.centers.at(site), cache)
            new.caches.put(site, cache)
            return change if stays else kernels.on_host(site.plan.frame, change)

        merger = rows.kernels if stays else _ON_HOST
        change = rows.reduce(step, merger.merge)
        totals = None if is_first else self._clusters.totals
        self._clusters = after = merger.advance(rows.frame, totals, change)
        if is_first:
            self._total_weight = after.moved
        return after.moved / self._total_weight

    def empty_clusters(self) -> Host:
        weights = self._clusters.weights
        if len(weights.nonzero()[0]) == weights.size:  # The usual case, and quicker.
            return _NO_CLUSTERS
        return np.flatnonzero(~weights.any(axis=1))

    def sizes(self) -> Host:
        """Return each cluster's weight, in the caller's units."""
        return np.asarray(sizes(self._clusters.weights) / self.rows.plan.weight_scale)

    def means(self) -> Host:
        """Return each cluster's mean in float64; NaN for an empty one.

        The next step may overwrite them.
        """
        return self._clusters.means

    def labels(self) -> Array:
        """Return every row's label, in an array for the caller."""
        return self.rows.collect_labels(self.last.labels.build)

    def inertia(self) -> float:
        last = self.last

        def total(site: Site) -> list[float]:
            return list(site.kernels.total(site.block, last.distances(site)))

        parts = self.rows.reduce(total, operator.iadd)
        return math.fsum(parts) / self.rows.plan.weight_scale
