"""The noise model: read `sigma` or `cov`, and measure a difference against it."""

import math
from typing import Any, Literal, NamedTuple

import numpy as np

from .._arrays import Host, as_array, check_finite, to_host
from .._blocks import Rows
from .._checks import check_real
from ._median import median_sigma


class Spectrum(NamedTuple):
    """A covariance as ``(S V) diag(values) (S V).T``, where S holds `scales`."""

    scales: Host
    vectors: Host
    """(d, rank)."""
    values: Host
    """(rank,), positive."""
    rounding: float


def decompose(name: str, matrix: Any, d: int) -> Spectrum:
    """Check a positive semidefinite matrix, whatever the units of its columns."""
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
    scales = np.sqrt(np.abs(np.diag(cov)))
    scales[scales == 0] = scales.max() or 1.0
    correlation = cov / scales / scales[:, None]
    asymmetry = np.abs(correlation - correlation.T)
    if asymmetry.max() > max(4 * d * eps, 1e-6):
        i, j = np.unravel_index(asymmetry.argmax(), asymmetry.shape)
        raise ValueError(
            f"`{name}` is not symmetric: entry ({i}, {j}) is {cov[i, j]}, but "
            f"({j}, {i}) is {cov[j, i]}. Pass a symmetric positive semidefinite matrix."
        )
    values, vectors = np.linalg.eigh((correlation + correlation.T) / 2)
    if values[0] < -4 * d * eps * values[-1] or values[-1] <= 0:
        raise ValueError(
            f"`{name}` is zero or not positive semidefinite: on a unit diagonal, its "
            f"smallest eigenvalue is {values[0]:.3g}. Pass a valid covariance, such "
            "as numpy.cov gives for data with no missing values."
        )
    # How far the rounding of the entries, and of `eigh`, moves an eigenvalue of 0.
    rounding = max(4 * eps * math.sqrt(d) + 2.0**-50 * d * values[-1], -2 * values[0])
    keep = values > rounding
    return Spectrum(scales, vectors[:, keep], values[keep], rounding)


def invert(name: str, precision: Any, d: int) -> Host:
    """Return the covariance that has the given inverse."""
    scales, vectors, values, _ = decompose(name, precision, d)
    if len(values) < d:
        raise ValueError(
            f"`{name}` has rank {len(values)} of {d}, so it is the inverse of no "
            "covariance. Pass a positive definite matrix."
        )
    factor = vectors / np.sqrt(values) / scales[:, None]
    return np.asarray(factor @ factor.T)


class Measure(NamedTuple):
    statistic: float
    sigma: float | None
    """The scale of the statistic's noise; None if it is already standardised."""
    df: int


class Noise(NamedTuple):
    kind: Literal["sigma", "median", "cov"]
    sigma: float | None = None
    spectrum: Spectrum | None = None

    def measure(self, rows: Rows, difference: Host) -> Measure:
        """Return the length of a difference of means, in this noise's metric."""
        if self.spectrum is None:
            sigma = median_sigma(rows) if self.sigma is None else self.sigma
            return Measure(math.hypot(*difference), sigma, rows.d)
        scales, vectors, values, rounding = self.spectrum
        scaled = difference / scales
        inside = scaled @ vectors
        outside = math.hypot(*(scaled - vectors @ inside))
        if outside > math.sqrt(rounding) * max(math.hypot(*scaled), 1):
            raise ValueError(
                f"`cov` has rank {len(values)} of {rows.d}, and the clusters differ in "
                "a direction where it allows no noise. Pass a `cov` of full rank, or "
                "cluster only the directions in which it has noise."
            )
        return Measure(math.hypot(*(inside / np.sqrt(values))), None, len(values))


def check_noise(sigma: Any, cov: Any, d: int) -> Noise:
    if sigma is not None and cov is not None:
        raise ValueError("Both `sigma` and `cov` were given. Pass only one of them.")
    if cov is not None:
        return Noise("cov", spectrum=decompose("cov", cov, d))
    if sigma is None:
        raise ValueError(
            "`sigma` and `cov` are both None, but this version cannot test with "
            "unknown noise. Pass the noise's standard deviation as `sigma`, or its "
            'covariance as `cov`; sigma="median" estimates noise that is round.'
        )
    if isinstance(sigma, str) and sigma == "median":
        return Noise("median")
    expected = 'a positive number or "median"; for unequal columns, pass `cov`'
    if isinstance(sigma, str):
        raise ValueError(f"`sigma` is {sigma!r}. Pass {expected}.")
    return Noise(
        "sigma", check_real("sigma", sigma, lambda s: 0 < s < math.inf, expected)
    )
