"""`lloyd_step`: one step with no state, for loops that users write themselves."""

import numpy as np

from .._arrays import Array, as_array, as_matrix, as_weights, has_device
from .._blocks import Assignment, Job, Rows, float_dtype
from .._frames import check_by_row, check_columns, columns_of
from .._kernels import backend_of
from .._public import public
from .._sources import Source
from ._start import check_centers, read_centers


@public
def lloyd_step(
    x: Array, centers: Array, *, weights: Array | None = None
) -> tuple[Array, Array]:
    """Assign each row to its nearest centre, then move each centre to its mean.

    The function is pure, and works under ``jax.jit``, ``vmap``, ``scan`` and
    ``grad``. There it cannot raise an error about values, so input that would be
    refused, such as NaN or negative weights, makes every returned centre NaN.

    Parameters
    ----------
    x : array of shape (n, d) or (n,)
    centers : array of shape (k, d)
        Of the same kind as `x`, and on the same device.
    weights : array of shape (n,), optional

    Returns
    -------
    centers : array of shape (k, d)
        The updated centres, in the data's floating type. A centre that has no
        rows stays where it was; only `kmeans` refills it.
    labels : array of shape (n,)
        The nearest of the centres that were *passed in*; ties go to the lower index.

    Examples
    --------
    >>> import centroidal as ct
    >>> centers, labels = ct.lloyd_step([[0], [2], [10]], [[0], [9]])
    >>> centers.ravel(), labels
    (array([ 1., 10.]), array([0, 0, 1]))
    """
    check_by_row("weights", weights, x)
    check_columns("centers", columns_of(centers), "`x`", columns_of(x))
    given_as_array, x = has_device(x), as_matrix("x", x)
    if has_device(centers) and not (given_as_array or isinstance(x, Source)):
        x = backend_of(as_array("centers", centers)).adopt(x)
    centers, weights = check_centers("centers", centers, x), as_weights(weights, x)
    backend = backend_of(x)
    if backend.is_traced(x, centers, weights):
        x, weights = (a.whole() if isinstance(a, Source) else a for a in (x, weights))
        return backend.traced_step(x, centers, weights, float_dtype(backend, x))
    before = read_centers("centers", centers, x)
    rows = Rows(x, weights, job=Job(len(before), 2))
    assignment = Assignment(rows)
    assignment.step(before)
    means = assignment.means()
    after = rows.export(np.where(np.isnan(means), before, means), rows.device_dtype)
    return after, assignment.labels()
