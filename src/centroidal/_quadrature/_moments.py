"""A weighted mean and its standard error, merged from those of chunks."""

import math
from typing import NamedTuple, Self

import numpy as np

from .._arrays import Array, Host, Namespace, to_host
from ._autocorrelation import student_factor
from ._integrand import weighted_sum

_LEAST_REST = 2.0**-30
"""If the rows but one hold less than this share of the weight, there is one row."""


class Moments(NamedTuple):
    """Sums over some rows, about their own mean and in units of their largest value.

    So neither a large offset nor tiny values, such as likelihoods, cost accuracy. The
    error is the jackknife's, since a heavy row draws the mean towards itself. Below,
    u is a row's weight over that of all others in the sample.
    """

    n_rows: int
    weight: float
    mean: Host
    unit: Host
    squares: float
    """The sum of u**2."""
    fourth_powers: float
    first: Host
    """The sum of u**2 * deviation."""
    second: Host
    """The sum of u**2 * |deviation|**2."""

    @classmethod
    def of(cls, xp: Namespace, weights: Array, values: Array, total: float) -> Self:
        """Sum (m, ...) `values` with positive float64 `weights`, out of a `total`."""
        is_complex = xp.isdtype(values.dtype, "complex floating")
        values = xp.astype(values, xp.complex128 if is_complex else xp.float64)
        weight = float(xp.sum(weights))
        mean = weighted_sum(xp, weights / weight, values)
        mean += weighted_sum(xp, weights / weight, values - mean)
        unit = xp.maximum(xp.max(xp.abs(values), axis=0), 2.0**-1000)
        others = xp.maximum(total - weights, _LEAST_REST * total)
        deviations, squares = (values - mean) / unit, (weights / others) ** 2
        return cls(
            values.shape[0],
            weight,
            to_host(mean),
            to_host(unit),
            float(xp.sum(squares)),
            float(xp.sum(squares * squares)),
            to_host(weighted_sum(xp, squares, deviations)),
            to_host(weighted_sum(xp, squares, xp.abs(deviations) ** 2)),
        )

    def _about(self, mean: Host, unit: Host) -> tuple[Host, Host]:
        shrink, shift = self.unit / unit, (mean - self.mean) / unit
        first, second = self.first * shrink, self.second * shrink**2
        second = second - 2 * np.real(np.conj(shift) * first)
        return first - shift * self.squares, second + np.abs(shift) ** 2 * self.squares

    def merge(self, other: "Moments") -> "Moments":
        weight, unit = self.weight + other.weight, np.maximum(self.unit, other.unit)
        mean = self.mean + other.weight / weight * (other.mean - self.mean)
        ours, theirs = self._about(mean, unit), other._about(mean, unit)
        return Moments(
            self.n_rows + other.n_rows,
            weight,
            mean,
            unit,
            self.squares + other.squares,
            self.fourth_powers + other.fourth_powers,
            ours[0] + theirs[0],
            ours[1] + theirs[1],
        )

    @property
    def effective_count(self) -> float:
        """About the number of equal weights that would give as small an error."""
        return 1 + 1 / self.squares

    def standard_error(self) -> Host:
        if self.squares >= _LEAST_REST**-2:
            return np.asarray(self.second + math.inf)
        # Uneven weights leave fewer degrees of freedom than there are rows.
        terms, count = self.squares**2 / self.fourth_powers, self.n_rows
        widening = student_factor(2 * terms + 1) / student_factor(2 * count + 1)
        variance = np.maximum(self.second, 0.0) * (float(widening) * (1 - 1 / count))
        return np.asarray(np.sqrt(variance) * self.unit)
