"""How a fit was made: enough to replay it, without its history."""

import zlib
from typing import NamedTuple

import numpy as np

from .._arrays import Host
from .._blocks import Rows
from .._results import stored


class Seeding(NamedTuple):
    """Where one run started: at `rows`, or else at given `centers`."""

    rows: tuple[int, ...] = ()
    centers: Host | None = None
    candidates: Host | None = None
    """(k - 1, trials): the rows that k-means++ drew for each centre but the first."""
    replayable: bool = True
    """False for `centers` that were made from the data, in a way that is not kept."""


class Stage(NamedTuple):
    """The stopping rule of one call to `kmeans`."""

    max_iter: int
    tol: float


class Signature(NamedTuple):
    """Cheap facts that differ between most data sets, and most orders of the rows."""

    dtype: str
    n: int
    extent: tuple[float, float]
    sample: int
    """A checksum of a few rows."""


def signature(rows: Rows) -> Signature:
    sample = rows.take(np.arange(0, rows.n, -(-rows.n // 8)))
    extent = rows.largest, rows.smallest
    return Signature(rows.dtype.__name__, rows.n, extent, zlib.crc32(sample.tobytes()))


class Recipe(NamedTuple):
    """Each seeding runs through the first stage, and the best run through the rest."""

    seedings: tuple[Seeding, ...]
    stages: tuple[Stage, ...]
    n_steps: int
    """The assignments in all runs and stages."""
    weighted: bool
    refilled: bool
    data: Signature

    def continued(self, later: "Recipe") -> "Recipe":
        """Join this to the recipe of a fit that started from its centres."""
        if later.data != self.data:
            return later  # A fit of other data passes on only its centres.
        return self._replace(
            stages=self.stages + later.stages,
            n_steps=self.n_steps + later.n_steps,
            weighted=self.weighted or later.weighted,
            refilled=self.refilled or later.refilled,
        )


stored(Recipe, Seeding, Signature, Stage)
