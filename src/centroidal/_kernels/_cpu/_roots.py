"""Where a polynomial of degree up to four is negative, one polynomial at a time."""

from typing import TypeAlias

import numpy as np

from ..._arrays import Host
from ._compile import inline

Quartic: TypeAlias = tuple[float, float, float, float, float]
"""Coefficients, from the constant up."""

SCRATCH = 16
"""The entries that `sign_changes` needs."""


@inline
def value(terms: Quartic, z: float) -> float:
    return (((terms[4] * z + terms[3]) * z + terms[2]) * z + terms[1]) * z + terms[0]


@inline
def _derivative(terms: Quartic) -> Quartic:
    return terms[1], 2 * terms[2], 3 * terms[3], 4 * terms[4], 0.0


@inline
def may_dip(terms: Quartic, low: float, high: float) -> bool:
    """Tell, from its Bernstein coefficients, if it may be negative in an interval."""
    first, last = value(terms, low), value(terms, high)
    slopes, width = _derivative(terms), high - low
    rise = value(slopes, low) * width
    bend = value(_derivative(slopes), low) * width * width
    inner = first + rise / 4, first + rise / 2 + bend / 12
    return (
        min(first, last, inner[0], inner[1], last - value(slopes, high) * width / 4) < 0
    )


@inline
def _quadratic_roots(
    terms: Quartic, low: float, high: float, out: Host, at: int
) -> int:
    size = max(abs(terms[0]), abs(terms[1]), abs(terms[2]))
    c, b, a = terms[0] / size, terms[1] / size, terms[2] / size
    count = 0
    if b * b > 4 * a * c:
        q = -(b + np.copysign(np.sqrt(b * b - 4 * a * c), b)) / 2
        for root in min(c / q, q / a), max(c / q, q / a):
            if low < root < high:
                out[at + count] = root
                count += 1
    return count


@inline
def _roots_between(
    terms: Quartic,
    low: float,
    high: float,
    out: Host,
    turns: int,
    n_turns: int,
    at: int,
) -> int:
    """Write roots from ``out[at]`` on, given the turning points from ``out[turns]``."""
    slopes, count = _derivative(terms), 0
    for piece in range(n_turns + 1):
        left = out[turns + piece - 1] if piece > 0 else low
        right = out[turns + piece] if piece < n_turns else high
        rises = value(terms, left) < 0
        if rises == (value(terms, right) < 0):
            continue
        z = (left + right) / 2
        for _ in range(200):  # Newton's method, kept inside a bracket.
            height = value(terms, z)
            left, right = (z, right) if (height < 0) == rises else (left, z)
            guess = z - height / value(slopes, z)
            if abs(guess - z) <= 2.0**-51 * abs(z):
                break
            z = guess if left < guess < right else (left + right) / 2
            if not left < z < right:
                break
        out[at + count] = z
        count += 1
    return count


@inline
def sign_changes(terms: Quartic, low: float, high: float, out: Host) -> int:
    """Write `low`, the roots between, and `high` to `out`; return the pieces' count."""
    if terms[3] == 0 and terms[4] == 0:
        count = _quadratic_roots(terms, low, high, out, 1)
    else:
        slopes = _derivative(terms)
        count = _quadratic_roots(_derivative(slopes), low, high, out, 12)
        count = _roots_between(slopes, low, high, out, 12, count, 8)
        count = _roots_between(terms, low, high, out, 8, count, 1)
    out[0], out[count + 1] = low, high
    return count + 1
