"""A weighted mean and its standard error, accumulated a chunk at a time."""

import math

from .._arrays import Array, Namespace
from ._integrand import weighted_sum


class RunningMean:
    """Sums are kept about the current mean and in units of the largest value so far.

    So neither a large offset nor tiny values, such as likelihoods, cost accuracy.
    """

    def __init__(self, xp: Namespace) -> None:
        self._xp = xp
        self.count = 0
        self.mean: Array = 0.0
        self._weight = self._squared_weight = 0.0
        self._unit: Array = 2.0**-1000
        # The sums of weight**2 * deviation, and of weight**2 * |deviation|**2.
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

        deviations, squares = (values - mean) / unit, weights * weights
        self._first = first + weighted_sum(xp, squares, deviations)
        self._second = second + weighted_sum(xp, squares, xp.abs(deviations) ** 2)
        self._squared_weight += float(xp.sum(squares))
        self._weight += weight
        self.count += values.shape[0]
        self.mean, self._unit = mean, unit

    def standard_error(self) -> Array:
        xp = self._xp
        if self.count == 1:
            return self._second + math.inf
        variance = xp.maximum(self._second, 0.0) * (self.count / (self.count - 1))
        return xp.sqrt(variance) / self._weight * self._unit
