"""A weighted mean and its standard error, accumulated a chunk at a time."""

import math

from .._arrays import Array, Namespace
from ._autocorrelation import student_factor
from ._integrand import weighted_sum

_LEAST_REST = 2.0**-30
"""If the rows but one hold less than this share of the weight, there is one row."""


class RunningMean:
    """Sums are kept about the current mean and in units of the largest value so far.

    So neither a large offset nor tiny values, such as likelihoods, cost accuracy. The
    error is the jackknife's, since a heavy row draws the mean towards itself; for that
    the `total` weight must be known beforehand.
    """

    def __init__(self, xp: Namespace, total: float) -> None:
        self._xp, self._total = xp, total
        self.count = 0
        self.mean: Array = 0.0
        self._weight = self._squared_weight = self._fourth_powers = 0.0
        self._unit: Array = 2.0**-1000
        # With u a row's weight over that of all others, the sums of u**2 * deviation
        # and of u**2 * |deviation|**2.
        self._first: Array = 0.0
        self._second: Array = 0.0

    def add(self, weights: Array, values: Array) -> None:
        """Add (m, ...) `values` with positive float64 `weights`."""
        xp = self._xp
        is_complex = xp.isdtype(values.dtype, "complex floating")
        values = xp.astype(values, xp.complex128 if is_complex else xp.float64)
        weight = float(xp.sum(weights))
        share = weight / (self._weight + weight)
        chunk_mean = weighted_sum(xp, weights / weight, values)
        chunk_mean += weighted_sum(xp, weights / weight, values - chunk_mean)
        mean = self.mean + share * (chunk_mean - self.mean)

        unit = xp.maximum(xp.max(xp.abs(values), axis=0), self._unit)
        shrink, shift = self._unit / unit, (mean - self.mean) / unit
        first, second = self._first * shrink, self._second * shrink**2
        cross = xp.conj(shift) * first if is_complex else shift * first
        second = second - 2 * (xp.real(cross) if is_complex else cross)
        second = second + xp.abs(shift) ** 2 * self._squared_weight
        first = first - shift * self._squared_weight

        others = xp.maximum(self._total - weights, _LEAST_REST * self._total)
        deviations, squares = (values - mean) / unit, (weights / others) ** 2
        self._fourth_powers += float(xp.sum(squares * squares))
        self._first = first + weighted_sum(xp, squares, deviations)
        self._second = second + weighted_sum(xp, squares, xp.abs(deviations) ** 2)
        self._squared_weight += float(xp.sum(squares))
        self._weight += weight
        self.count += values.shape[0]
        self.mean, self._unit = mean, unit

    @property
    def effective_count(self) -> float:
        """About the number of equal weights that would give as small an error."""
        return 1 + 1 / self._squared_weight

    def standard_error(self) -> Array:
        if self._squared_weight >= _LEAST_REST**-2:
            return self._second + math.inf
        # Uneven weights leave fewer degrees of freedom than there are rows.
        terms, count = self._squared_weight**2 / self._fourth_powers, self.count
        widening = student_factor(2 * terms + 1) / student_factor(2 * count + 1)
        variance = self._xp.maximum(self._second, 0.0) * (
            float(widening) * (1 - 1 / count)
        )
        return self._xp.sqrt(variance) * self._unit
