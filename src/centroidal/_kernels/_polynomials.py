"""Squared distances between moving points as polynomials in z, and their signs.

Coefficients run along the last axis, from the constant up. On a line there are three.
On an arc there are five, and each squared distance carries the factor
``(1 + z**2)**2``, which changes no comparison and no ratio.
"""

import math
from functools import cache

import numpy as np

from .._arrays import Array, Host, Namespace
from ._sets import remove


def arc_terms(
    square: Array, hp: Array, pp: Array, hq: Array, pq: Array, qq: Array
) -> tuple[Array, Array, Array, Array, Array]:
    """Expand a squared distance on an arc, from dot products; also inside Numba."""
    return (
        square,
        4 * hp,
        2 * square + 4 * (pp - hq),
        4 * hp - 8 * pq,
        square + 4 * (qq - hq),
    )


def expand(xp: Namespace, squares: Array, gaps: Array) -> Array:
    """Return (..., count, 3 or 5) coefficients of squared distances.

    `squares` holds their values at z = 0, and the (..., count, 2 or 3, r) `gaps` the
    differences of the tracks.
    """

    def dot(first: int, second: int) -> Array:
        return xp.sum(gaps[..., first, :] * gaps[..., second, :], axis=-1)

    hp, pp = dot(0, 1), dot(1, 1)
    square = xp.broadcast_to(squares[..., None], hp.shape)
    if gaps.shape[-2] == 2:
        return xp.stack([square, 2 * hp, pp], axis=-1)
    return xp.stack(arc_terms(square, hp, pp, dot(0, 2), dot(1, 2), dot(2, 2)), axis=-1)


def powers(points: Host, n_terms: int) -> Host:
    """Return the (n_terms, points) matrix that takes coefficients to values."""
    return np.vander(points, n_terms, increasing=True).T


@cache
def _binomials(n_terms: int) -> tuple[Host, Host]:
    table = np.array(
        [[math.comb(i, j) for j in range(n_terms)] for i in range(n_terms)]
    )
    return table, table.T / table[-1, :, None]


def bernstein(intervals: Host, n_terms: int) -> Host:
    """Return (..., n_terms, n_terms) maps to Bernstein coefficients on intervals.

    A polynomial lies above the least of those coefficients. Each interval is taken
    from its end nearer to 0, so that a far end costs no digits there.
    """
    low, high = intervals[..., :1, None], intervals[..., 1:, None]
    start = np.where(-low > high, high, low)
    width = np.where(-low > high, low - high, high - low)
    degrees, (binomials, to_bernstein) = np.arange(n_terms), _binomials(n_terms)
    lowered = np.maximum(degrees[:, None] - degrees, 0)
    return np.asarray((binomials * start**lowered * width**degrees) @ to_bernstein)


def _roots(terms: Host) -> Host:
    """Return points that include all real roots of each of (m, 3 or 5) polynomials."""
    terms = terms / np.abs(terms).max(axis=1, keepdims=True)
    if terms.shape[1] == 3:
        c, b, a = terms.T
        q = -(b + np.copysign(np.sqrt(np.maximum(b * b - 4 * a * c, 0)), b)) / 2
        return np.array([c / q, q / a]).T
    # A root that this moves in from infinity is still beyond the end of any arc.
    lead = np.where(np.abs(terms[:, 4:]) < 2.0**-52, 2.0**-52, terms[:, 4:])
    companions = np.tile(np.eye(4, k=-1), (len(terms), 1, 1))
    companions[:, 0, :] = -terms[:, 3::-1] / lead
    roots: Host = np.clip(np.linalg.eigvals(companions).real, -(2.0**60), 2.0**60)
    for _ in range(2):
        step = _values(terms, roots) / _values(terms[:, 1:] * np.arange(1, 5), roots)
        roots = np.where(np.abs(step) < 1e-4, roots - step, roots)
    return roots


def _values(terms: Host, points: Host) -> Host:
    total: Host = terms[:, -1:]
    for column in terms.T[-2::-1]:
        total = total * points + column[:, None]
    return total


def require(allowed: Host, terms: Host) -> Host:
    """Keep the part of a bounded set where none of (m, 3 or 5) polynomials is < 0."""
    if len(allowed) == 0:
        return allowed
    low, high = allowed[0, 0], allowed[-1, 1]
    reach = max(-low, high) ** np.arange(1, terms.shape[1])
    terms = terms[terms[:, 0] < np.abs(terms[:, 1:]) @ reach]
    if len(terms) == 0:
        return allowed
    with np.errstate(all="ignore"):
        roots = np.sort(np.fmin(np.fmax(_roots(terms), low), high), axis=1)
    edge = np.ones((len(terms), 1))
    starts, ends = np.hstack([low * edge, roots]), np.hstack([roots, high * edge])
    negative = (_values(terms, (starts + ends) / 2) < 0) & (starts < ends)
    return remove(allowed, starts[negative], ends[negative])
