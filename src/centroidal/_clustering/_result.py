"""What `kmeans` returns."""

from dataclasses import dataclass, field

from .._arrays import Array, as_matrix, check_same_place, is_array, to_host
from .._blocks import Job, Rows
from .._kernels import backend_of
from ._recipe import Recipe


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
