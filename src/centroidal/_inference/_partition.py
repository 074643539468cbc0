"""The final clusters of the fit under test."""

from typing import NamedTuple

import numpy as np

from .._arrays import Array, Host
from .._blocks import Column, Kept
from .._blocks._moving import Part


class Partition(NamedTuple):
    """It holds no rows, so tasks may refer to it."""

    column: Column | Kept
    """The labels."""
    means: Host
    """The clusters' own, which differ from the centres short of convergence."""
    sizes: Host

    def labels(self, part: Part) -> Array:
        """Return the labels of some rows, as int32."""
        return part.xp.astype(part.read(self.column), part.xp.int32)

    def by_label(self, table: Host, part: Part) -> Array:
        """Look the labels of some rows up in a table with k rows."""
        return part.xp.take(part.backend.put(table), part.read(self.column), axis=0)

    def contrast(self, a: int, b: int) -> Host:
        """Return, by label, the weights that give the mean of a less the mean of b."""
        weights = np.zeros(len(self.sizes))
        weights[a], weights[b] = 1 / self.sizes[a], -1 / self.sizes[b]
        return weights

    def members(self, *clusters: int) -> Host:
        """Return, by label, 1 for the given clusters and 0 for the rest."""
        return np.bincount(clusters, minlength=len(self.sizes)).astype(np.float64)

    def joint_mean(self, *clusters: int) -> Host:
        sizes = self.sizes * self.members(*clusters)
        return np.asarray(sizes / sizes.sum() @ self.means)

    def residuals(self, part: Part, members: Host) -> Array:
        """Return rows less their clusters' means; 0 outside the `members`."""
        gaps = part.wide_x() - self.by_label(self.means, part)
        return gaps * self.by_label(members[:, None], part)
