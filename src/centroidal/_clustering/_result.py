"""What `kmeans` returns."""

from dataclasses import dataclass
from typing import Any

from .._arrays import Array, as_matrix, check_same_place, has_device, to_host
from .._blocks import Job, Rows, float_dtype
from .._frames import Columns, check_columns, columns_of
from .._kernels import backend_of
from .._public import public
from .._results import Result, Summary, by_column
from .._sources import Source
from ._recipe import Recipe


@dataclass(frozen=True, eq=False, repr=False)
class KMeansResult(Result, static=["columns"], dropped=["_recipe"]):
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
    columns : tuple or None
        The names of the data's columns, if they had any.
    """

    centers: Array
    labels: Array
    sizes: Array
    inertia: float
    n_iter: int
    converged: bool
    columns: Columns
    _recipe: Recipe | None
    """JAX drops it; else it would compile a function anew for each fit."""

    def _summary(self) -> Summary:
        (k, d), (n,) = self.centers.shape, self.labels.shape
        names = "inertia", "n_iter", "converged"
        centers = by_column(self.centers, self.columns)
        return Summary(
            f"{k} clusters of {n} x {d} data",
            {name: getattr(self, name) for name in names},
            [("cluster", range(k)), ("size", self.sizes), *centers],
        )

    @public
    def predict(self, x: Array) -> Array:
        """Label each row with its nearest centre; ties go to the lower index.

        Parameters
        ----------
        x : array of shape (m, d)
            Of the same kind as the fit's data, and on the same device; or a list
            or a data frame. If its columns have names, they must be the fit's.

        Returns
        -------
        array of shape (m,)
        """
        check_columns("x", columns_of(x), "the fit", self.columns)
        given_as_array, x = has_device(x), as_matrix("x", x)
        if not (given_as_array or isinstance(x, Source)):
            x = backend_of(self.centers).adopt(x)
        check_same_place("fit.centers", self.centers, x)
        k, d = self.centers.shape
        if x.shape[1] != d:
            raise ValueError(
                f"`x` has shape {tuple(x.shape)}; expected (m, {d}), with the fit's "
                f"columns. Pass a single row with shape (1, {d})."
            )
        backend = backend_of(x)
        if backend.is_traced(x, self.centers):
            x = x.whole() if isinstance(x, Source) else x
            dtype = float_dtype(backend, x)
            return backend.traced_step(x, self.centers, None, dtype)[1]
        centers = to_host(self.centers)
        return Rows(x, job=Job(k, 1), centers=centers).nearest(centers)


def as_fit(fit: Any) -> KMeansResult:
    """Return a fit, or that of a `centroidal.sklearn.KMeans`."""
    found = getattr(fit, "result_", fit)
    if not isinstance(found, KMeansResult):
        raise TypeError(
            f"`fit` is a {type(fit).__name__} that holds no fit. Pass a result of "
            "`kmeans`, or a `centroidal.sklearn.KMeans` that has been fitted."
        )
    return found
