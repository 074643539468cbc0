"""What `kmeans` returns."""

import zlib
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from .._arrays import Array, as_matrix, check_same_place, is_array, to_host
from .._blocks import Job, Rows
from .._kernels import backend_of


class Recipe(NamedTuple):
    """How a fit was made: enough to replay it, without its history."""

    init: Literal["k-means++", "random", "rows", "centers"]
    rows: tuple[int, ...] = ()
    """The rows at which the centres started."""
    n_init: int = 1
    n_updates: int = 0
    """Including those of the fits that this one continues."""
    weighted: bool = False
    refilled: bool = False
    data: "Signature | None" = None


class Signature(NamedTuple):
    """Cheap facts that differ between most data sets, and most orders of the rows."""

    dtype: str
    n: int
    extent: tuple[float, float]
    start: int
    """A checksum of the rows at which the centres started."""


def signature(rows: Rows, start: tuple[int, ...]) -> Signature:
    first = rows.take(np.minimum(np.array(start, np.int64), rows.n - 1))
    extent = rows.largest, rows.smallest
    return Signature(rows.dtype.__name__, rows.n, extent, zlib.crc32(first.tobytes()))


@dataclass(frozen=True, eq=False)
class KMeansResult:
    """A k-means fit. Its arrays are of the data's kind, on the data's device.

    Attributes
    ----------
    centers : array of shape (k, d)
        In the data's floating type.
    labels : array of shape (n,)
        Each row's nearest centre. No cluster is empty.
    sizes : array of shape (k,)
        Each cluster's number of rows, or its total weight.
    inertia : float
        The weighted sum of squared distances from rows to their centres.
    n_iter : int
        The number of times that the centres were updated.
    converged : bool
        Whether the labels had settled, within `tol`, when the loop stopped.
    """

    centers: Array
    labels: Array
    sizes: Array
    inertia: float
    n_iter: int
    converged: bool
    _recipe: Recipe = field(repr=False)

    def predict(self, x: Array) -> Array:
        """Label each row with its nearest centre; ties go to the lower index.

        Parameters
        ----------
        x : array of shape (m, d)
            Of the same kind as the fit's data, and on the same device; or a list.

        Returns
        -------
        array of shape (m,)
        """
        given_as_array, x = is_array(x), as_matrix("x", x)
        if not given_as_array:
            x = backend_of(self.centers).adopt(x)
        check_same_place("fit.centers", self.centers, x)
        k, d = self.centers.shape
        if x.shape[1] != d:
            raise ValueError(
                f"`x` has shape {tuple(x.shape)}; expected (m, {d}), with the fit's "
                f"columns. Pass a single row with shape (1, {d})."
            )
        centers = to_host(self.centers)
        return Rows(x, job=Job(k, 1), centers=centers).nearest(centers)
