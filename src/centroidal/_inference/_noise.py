"""The noise model: read `sigma`, `cov` and `row_cov`."""

import math
from typing import Any, Literal, NamedTuple

import numpy as np

from .._arrays import Host, as_array, check_finite, to_host
from .._blocks import Rows
from .._checks import check_real
from .._frames import check_by_column, check_by_row
from ._median import median_sigma
from ._row_cov import RowCov
from ._subject import Request, Subject

MOST_COLUMNS = 2048
"""The side of the largest covariance that is decomposed; that takes several copies."""


class Spectrum(NamedTuple):
    """A covariance as ``(S V) diag(values) (S V).T``, where S holds `scales`."""

    scales: Host
    vectors: Host
    """(d, rank)."""
    values: Host
    """(rank,), positive."""
    rounding: float
    """Eigenvalues up to this were taken for 0."""

    @classmethod
    def of(cls, cov: Host, eps: float) -> tuple["Spectrum", Host]:
        """Decompose a matrix with entries good to `eps`; add all its eigenvalues."""
        scales, d = _scales(cov), len(cov)
        correlation = cov / scales / scales[:, None]
        values, vectors = np.linalg.eigh((correlation + correlation.T) / 2)
        # How far the rounding of the entries, and of `eigh`, moves an eigenvalue of 0.
        rounding = max(
            4 * eps * math.sqrt(d) + 2.0**-50 * d * values[-1], -2 * values[0]
        )
        keep = values > rounding
        return cls(scales, vectors[:, keep], values[keep], rounding), values

    @property
    def factor(self) -> Host:
        """(d, rank): the covariance is this times its transpose."""
        return np.asarray(self.scales[:, None] * self.vectors * np.sqrt(self.values))

    @property
    def whitener(self) -> Host:
        """(d, rank): takes rows of this covariance to round noise of deviation 1."""
        return np.asarray(self.vectors / np.sqrt(self.values) / self.scales[:, None])

    def spans(self, difference: Host) -> bool:
        """Tell whether this noise can make such a difference."""
        scaled = difference / self.scales
        outside = math.hypot(*(scaled - self.vectors @ (scaled @ self.vectors)))
        return outside <= math.sqrt(self.rounding) * max(math.hypot(*scaled), 1)


def _scales(cov: Host) -> Host:
    scales: Host = np.sqrt(np.abs(np.diag(cov)))
    scales[scales == 0] = scales.max() or 1.0
    return scales


def too_many_columns(cause: str, d: int) -> ValueError:
    return ValueError(
        f"{cause} a covariance of {d} columns, and the limit is {MOST_COLUMNS}. "
        "Cluster fewer columns, such as principal components from PCA; or pass `sigma` "
        "for round noise."
    )


def decompose(name: str, matrix: Any, d: int) -> Spectrum:
    """Check a positive semidefinite matrix, whatever the units of its columns."""
    if d > MOST_COLUMNS:
        raise too_many_columns(f"`{name}` is", d)
    given = to_host(as_array(name, matrix))
    if d == 1 and given.size == 1:
        given = given.reshape(1, 1)
    if given.shape != (d, d):
        raise ValueError(
            f"`{name}` has shape {given.shape}; expected (d, d) = {(d, d)}. "
            "Pass one row and one column for each column of the data."
        )
    check_finite(name, given)
    cov = given.astype(np.float64)
    single = given.dtype.kind == "f" and given.dtype.itemsize <= 4
    eps = float(np.finfo(np.float32 if single else np.float64).eps)
    asymmetry = np.abs(cov - cov.T) / _scales(cov) / _scales(cov)[:, None]
    if asymmetry.max() > max(4 * d * eps, 1e-6):
        i, j = np.unravel_index(asymmetry.argmax(), asymmetry.shape)
        raise ValueError(
            f"`{name}` is not symmetric: entry ({i}, {j}) is {cov[i, j]}, but "
            f"({j}, {i}) is {cov[j, i]}. Pass a symmetric positive semidefinite matrix."
        )
    spectrum, values = Spectrum.of(cov, eps)
    if values[0] < -4 * d * eps * values[-1] or values[-1] <= 0:
        raise ValueError(
            f"`{name}` is zero or not positive semidefinite: on a unit diagonal, its "
            f"smallest eigenvalue is {values[0]:.3g}. Pass a valid covariance, such "
            "as numpy.cov gives for data with no missing values."
        )
    return spectrum


def invert(name: str, precision: Any, d: int) -> Host:
    """Return the covariance that has the given inverse."""
    factor = decompose(name, precision, d).whitener
    if factor.shape[1] < d:
        raise ValueError(
            f"`{name}` has rank {factor.shape[1]} of {d}, so it is the inverse of no "
            "covariance. Pass a positive definite matrix."
        )
    return np.asarray(factor @ factor.T)


class Noise(NamedTuple):
    """A checked noise model."""

    kind: Literal["sigma", "median", "cov", "unknown"]
    sigma: float | None = None
    spectrum: Spectrum | None = None
    row_cov: RowCov | None = None

    @property
    def name(self) -> str:
        return self.kind if self.row_cov is None else f"{self.kind} and row_cov"

    def estimated(self, rows: Rows) -> "Noise":
        """Fill in the median estimate, if that was asked for."""
        return (
            self._replace(sigma=median_sigma(rows)) if self.kind == "median" else self
        )

    def contrast(self, subject: Subject, a: int, b: int) -> tuple[float, Host | None]:
        """Return the deviation of a difference of means, for noise of deviation 1.

        With dependent rows, also return how fast each row moves with that difference.
        """
        weights = subject.clusters.contrast(a, b)
        if self.row_cov is None:
            return math.sqrt(np.abs(weights).sum()), None
        return self.row_cov.spread(weights[subject.every_label])


def check_sigma(sigma: Any, others: str) -> Noise:
    if isinstance(sigma, str) and sigma == "median":
        return Noise("median")
    expected = f'a positive number or "median"{others}'
    if isinstance(sigma, str):
        raise ValueError(f"`sigma` is {sigma!r}. Pass {expected}.")
    return Noise(
        "sigma", check_real("sigma", sigma, lambda s: 0 < s < math.inf, expected)
    )


def check_noise(sigma: Any, cov: Any, row_cov: Any, x: Any, request: Request) -> Noise:
    """Read the noise of `x`, as it was given, with its labels."""
    shape = request.x.shape
    check_by_column("cov", cov, tuple(request.columns))
    check_by_row("row_cov", row_cov, x)
    if sigma is not None and cov is not None:
        raise ValueError("Both `sigma` and `cov` were given. Pass only one of them.")
    if (
        row_cov is not None
        and cov is None
        and (sigma is None or isinstance(sigma, str))
    ):
        raise ValueError(
            "`row_cov` was given, but the noise cannot be estimated from dependent "
            "rows. Pass a number as `sigma`, or `cov`."
        )
    if cov is not None:
        noise = Noise("cov", spectrum=decompose("cov", cov, shape[1]))
    elif sigma is not None:
        noise = check_sigma(sigma, "; for unequal columns, leave it out or pass `cov`")
    else:
        return Noise("unknown")
    return (
        noise if row_cov is None else noise._replace(row_cov=RowCov(row_cov, shape[0]))
    )
