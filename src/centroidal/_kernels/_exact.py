"""Sums that do not depend on the order of addition, and means made from them.

Each value is cut into parts that are whole multiples of a few fixed powers of two,
the *grid*. Parts are short enough that float64 adds any number of them without
rounding. So threads, matrix products, atomics and incremental updates all reach the
same sums, and those sums are exact.

Products here are exact too, so a compiler that fuses them with additions changes
nothing. `split`, `two_sum` and `quotient` take arrays or, inside Numba, scalars.
"""

import math
from typing import NamedTuple

import numpy as np

from .._arrays import Array, Host, Namespace

# Some backends flush numbers below 2**-1022 to zero.
_FINEST_EXPONENT = -1000


class Totals(NamedTuple):
    """Exact cluster totals, or changes to them; axis 1 runs over the grid."""

    sums: Array
    """(k, parts, d): the weighted rows of each cluster."""
    weights: Array
    """(k + 1, parts): the weight of each cluster, then of the rows that moved."""

    def merge(self, other: "Totals") -> "Totals":
        """Add `other` to these totals, in place."""
        sums, weights = self
        sums += other.sums
        weights += other.weights
        return self

    def sizes(self) -> Array:
        return sizes(self.weights[:-1, :])


def summation_grid(largest: float, finest: float, n_terms: int, bits: int = 52) -> Host:
    """Return falling units in which `n_terms` values can be added and removed.

    No value may exceed `largest` in size, or have a bit below that of `finest`.
    No part has more than `bits`.
    """
    width = min(52 - n_terms.bit_length(), bits)
    top = math.frexp(largest)[1]
    bottom = math.frexp(max(finest, 2.0**_FINEST_EXPONENT))[1] - 1
    exponents = range(top - width, min(bottom, top - 1) - width, -width)
    return np.array([2.0 ** max(exponent, _FINEST_EXPONENT) for exponent in exponents])


def cut(xp: Namespace, values: Array, grid: Array) -> Array:
    """Cut `values` into one part for each unit of `grid`, along a new axis 1."""
    parts: list[Array] = []
    for level in range(grid.shape[0]):
        values = values - parts[-1] if parts else values
        part = xp.trunc(values * (1 / grid[level]))
        part *= grid[level]
        parts.append(part)
    return xp.stack(parts, axis=1)


def split(value: Array) -> tuple[Array, Array]:
    """Split a float64 into two halves of 26 bits (Veltkamp)."""
    stretched = value * 2.0**27 + value
    high = stretched - (stretched - value)
    return high, value - high


def two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """Return ``a + b`` and its rounding error (Knuth)."""
    total = a + b
    share = total - a
    return total, (a - (total - share)) + (b - share)


def quotient(top: Array, top_error: Array, bottom: Array, bottom_error: Array) -> Array:
    """Divide two sums that come with their rounding errors, rounding only once."""
    guess = top / bottom
    a, b = split(guess)
    c, d = split(bottom)
    residual = (((top - a * c) - a * d) - b * c) - b * d
    correction = (residual + (top_error - guess * bottom_error)) / bottom
    # Its last bits are noise, which must not decide a mean that lies half way.
    stretched = correction * 2.0**9 + correction
    return guess + (stretched - (stretched - correction))


def add_up(parts: Array) -> tuple[Array, Array]:
    """Sum over the grid; return the total and its rounding error."""
    total, error = parts[:, 0, ...], 0.0
    for level in range(1, parts.shape[1]):
        total, lost = two_sum(total, parts[:, level, ...])
        error = error + lost
    return total, error


def sizes(weights: Array) -> Array:
    """Return each cluster's weight, from its (k, parts) exact parts."""
    total, error = add_up(weights)
    return total + error


def means(totals: Totals) -> Array:
    """Return the float64 mean of each cluster; NaN for an empty one."""
    return quotient(*add_up(totals.sums), *add_up(totals.weights[:-1, :, None]))
