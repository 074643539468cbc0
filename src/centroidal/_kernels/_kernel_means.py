"""Portable kernel means.

The kernel is ``1 - gamma(r)`` at distance r, where

    gamma(r) = r**2 * (CURVATURE + r) / (1 + r)**3.

It is a mixture of Matern kernels over exponentially distributed inverse lengths: 95%
of smoothness 5/2 and 5% of smoothness 3/2. So it is positive definite in any dimension,
and it takes only operations that IEEE 754 rounds in one way. The primitives return
`gamma`, which is small, as subtracting it from 1 would lose digits.

Coordinates are float64 multiples of `GRID`, and no point is longer than 2.8.
Squared distances are therefore exact, by any formula and in any order.
"""

from .._arrays import Array, Namespace
from ._backend import Backend

CURVATURE = 11 / 30
GRID = 2.0**-24


def _squares(xp: Namespace, rows: Array, points: Array) -> Array:
    squares = rows @ (-2 * points).T
    squares += xp.vecdot(rows, rows)[..., None]
    squares += xp.vecdot(points, points)
    return squares


def _gamma(xp: Namespace, squares: Array) -> Array:
    r = xp.sqrt(squares)
    q = 1 + r
    return squares * (CURVATURE + r) / (q * q * q)


def _sums(backend: Backend, rows: Array, weights: Array, points: Array) -> Array:
    xp = backend.xp
    terms = weights[..., None] * _gamma(xp, _squares(xp, rows, points))
    return xp.sum(xp.round(terms), axis=1)


class KernelMeanPrimitives:
    """The part of `PortableKernels` that quadrature uses.

    All arrays, results included, are C-contiguous float64 on the backend's device.
    Only `kernel_sums` meets all of the rows; the others run on the host.
    """

    backend: Backend

    def kernel_sums(self, rows: Array, weights: Array, points: Array) -> Array:
        """Sum weighted `gamma` over each of g groups of m rows, for each of p points.

        For (g, m, d) `rows`, (g, m) `weights` and (p, d) `points`, entry [a, j] of the
        (g, p) result is the sum over i of

            rint(weights[a, i] * gamma(|rows[a, i] - points[j]|)).

        Weights are non-negative, and scaled so that all sums stay below 2**53. Sums
        of these whole numbers are exact, so their order is free. A version that
        rounds each operation of `_gamma` on its own gives the same bits. Either of g
        and m may be 1, or in the millions.
        """
        backend, xp = self.backend, self.backend.xp
        sums, width = backend.compiled(_sums), 4 * points.shape[0]
        m = rows.shape[1]
        size = min(backend.chunk_rows(width), m)
        parts = [slice(start, min(start + size, m)) for start in range(0, m, size)]
        groups = [
            sum(sums(some[:, part, :], scales[:, part], points) for part in parts)
            for some, scales in backend.chunks(width * size, rows, weights)
        ]
        return xp.concat(groups)

    def kernel_values(self, rows: Array, points: Array) -> Array:
        """Return the (m, p) values of `gamma` between (m, d) rows and (p, d) points."""
        xp = self.backend.xp

        def values(some: Array) -> Array:
            return _gamma(xp, _squares(xp, some, points))

        return self.backend.map_chunks(values, 4 * points.shape[0], rows)

    def kernel_slopes(self, rows: Array, points: Array) -> tuple[Array, Array]:
        """Return `kernel_values`, and likewise ``gamma'(r) / r``."""
        xp = self.backend.xp
        squares = _squares(xp, rows, points)
        r = xp.sqrt(squares)
        q = (1 + r) * (1 + r)
        return _gamma(xp, squares), (2 * CURVATURE + (3 - CURVATURE) * r) / (q * q)
