"""Read `row_cov`, the covariance between rows."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._arrays import Host, as_array, check_finite, to_host

MOST_DENSE_ROWS = 4096
"""A dense matrix is factored to check it, which takes a copy."""

_OTHER_FORMS = "a scipy.sparse matrix, a LinearOperator, or a 1-D array of variances"


def _invalid(cause: str) -> ValueError:
    return ValueError(
        f"`row_cov` {cause}. Pass a symmetric positive semidefinite matrix."
    )


def _check_dense(matrix: Host) -> None:
    from scipy.linalg import cholesky

    single = matrix.dtype.kind == "f" and matrix.dtype.itemsize <= 4
    shifted = matrix.astype(np.float64, order="F")
    slack = (1e-6 if single else 1e-14) * len(matrix)
    diagonal = np.diag(shifted)
    np.fill_diagonal(shifted, diagonal * (1 + slack) + 2.0**-100 * diagonal.max())
    try:
        cholesky(shifted, overwrite_a=True, check_finite=False)
    except np.linalg.LinAlgError:
        raise _invalid("is zero or not positive semidefinite") from None


class RowCov:
    """A checked covariance of n rows, which is only ever multiplied by a vector."""

    def __init__(self, given: Any, n: int) -> None:
        self._times: Callable[[Host], Host]
        dense = not (hasattr(given, "nnz") or hasattr(given, "matvec"))
        if dense and not hasattr(given, "shape"):
            given = as_array("row_cov", given)
        shape = tuple(given.shape)
        if shape != (n, n) and not (dense and shape == (n,)):
            raise ValueError(
                f"`row_cov` has shape {shape}; expected (n, n) = {(n, n)}. Pass a row "
                "and a column for each row of `x`, or a 1-D array of their variances."
            )
        if dense and len(shape) == 2 and n > MOST_DENSE_ROWS:
            raise ValueError(
                f"`row_cov` is dense with {n} rows, and the limit is "
                f"{MOST_DENSE_ROWS}. Pass {_OTHER_FORMS}."
            )
        if dense:
            given = to_host(as_array("row_cov", given))
            check_finite("row_cov", given)
        if len(shape) == 1:
            self._times = lambda vector: given * vector
        else:
            self._times = lambda vector: np.asarray(given @ vector).ravel()
        if not hasattr(given, "matvec"):
            variances = given if len(shape) == 1 else given.diagonal()
            if variances.min() < 0:
                raise _invalid(f"gives row {variances.argmin()} a negative variance")
        self._check_symmetry(n)
        if dense and len(shape) == 2:
            _check_dense(given)

    def _check_symmetry(self, n: int) -> None:
        """Compare two products that only a symmetric matrix makes equal."""
        first, second = np.random.default_rng(0).standard_normal((2, n))
        one, other = self._times(first), self._times(second)
        if not (np.isfinite(one).all() and np.isfinite(other).all()):
            raise _invalid("has values that are not finite")
        if abs(second @ one - first @ other) > 1e-5 * np.linalg.norm(one):
            raise _invalid("is not symmetric")

    def spread(self, contrast: Host) -> tuple[float, Host]:
        """Return a contrast's deviation, and each row's regression on the contrast."""
        covariances = self._times(contrast)
        variance = float(contrast @ covariances)
        if not variance > 1e-10 * float(np.abs(contrast) @ np.abs(covariances)):
            raise _invalid("gives the difference of the clusters no positive variance")
        return math.sqrt(variance), covariances / variance
