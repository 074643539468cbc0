"""Tuned kernel means. Vector lanes run across the points."""

import numpy as np

from ..._arrays import Array, Host
from .._kernel_means import CURVATURE
from .._portable import PortableKernels
from . import _simd as simd
from ._compile import inline, kernel
from ._simd import LANES, unsigned
from ._tiles import GROUP, Four, Lanes, padded


def _as_columns(points: Host) -> Host:
    """Lay out (p, d) points as tiles of `LANES`: squared lengths, then -2 columns."""
    p, d = points.shape
    table = np.zeros((padded(p, LANES), d + 1))
    table[:p, 0], table[:p, 1:] = np.vecdot(points, points), -2 * points
    return np.ascontiguousarray(table.reshape(-1, LANES, d + 1).mT)


@inline
def _squares(rows: Host, lengths: Host, group: Four, columns: Host, tile: int) -> Four:
    at = tile * columns.shape[1] * LANES
    own = simd.load(columns, at, LANES)
    a, b = own + lengths[group[0]], own + lengths[group[1]]
    c, d = own + lengths[group[2]], own + lengths[group[3]]
    for index in range(rows.shape[1]):
        values = simd.load(columns, at + (index + 1) * LANES, LANES)
        column = unsigned(index)
        a = simd.multiply_add(values, rows[group[0], column], a)
        b = simd.multiply_add(values, rows[group[1], column], b)
        c = simd.multiply_add(values, rows[group[2], column], c)
        d = simd.multiply_add(values, rows[group[3], column], d)
    return a, b, c, d


@inline
def _group(first: int, end: int) -> Four:
    """Return four rows from `first` on; spare places repeat the one before `end`."""
    return (
        unsigned(first),
        unsigned(min(first + 1, end - 1)),
        unsigned(min(first + 2, end - 1)),
        unsigned(min(first + 3, end - 1)),
    )


@inline
def _gamma(squares: Lanes) -> Lanes:
    r = simd.sqrt(squares)
    q = 1.0 + r
    return squares * (CURVATURE + r) / (q * q * q)


@kernel
def add_sums(
    rows: Host, lengths: Host, weights: Host, columns: Host, out: Host
) -> None:
    m = rows.shape[0] // out.shape[0]
    for target in range(out.shape[0]):
        end = (target + 1) * m
        for first in range(target * m, end, GROUP):
            group = _group(first, end)
            for tile in range(columns.shape[0]):
                squares = _squares(rows, lengths, group, columns, tile)
                at = target * out.shape[1] + tile * LANES
                total = simd.load(out, at, LANES)
                for place in range(GROUP):
                    weight = weights[group[place]] if first + place < end else 0.0
                    total = total + simd.rint(weight * _gamma(squares[place]))
                simd.store(out, at, total)


@kernel
def fill(rows: Host, lengths: Host, columns: Host, out: Host) -> None:
    """Write values to ``out[0]``, and slopes to ``out[1]`` if there is one."""
    m, width = out.shape[1:]
    for first in range(0, m, GROUP):
        group = _group(first, m)
        for tile in range(columns.shape[0]):
            squares = _squares(rows, lengths, group, columns, tile)
            for place in range(GROUP):
                at = min(first + place, m - 1) * width + tile * LANES
                simd.store(out, at, _gamma(squares[place]))
                if out.shape[0] > 1:
                    r = simd.sqrt(squares[place])
                    q = (1.0 + r) * (1.0 + r)
                    slope = (2 * CURVATURE + (3 - CURVATURE) * r) / (q * q)
                    simd.store(out, at + m * width, slope)


class CpuKernelMeans(PortableKernels):
    """The part of `CpuKernels` that quadrature uses."""

    def _ready(self, array: Host) -> Array:
        # Numba compiles anew for each layout, and for read-only arrays.
        return self.backend.convert(array, np.float64)

    def kernel_sums(self, rows: Array, weights: Array, points: Array) -> Array:
        flat = self._ready(rows.reshape(-1, rows.shape[2]))
        out = np.zeros((len(rows), padded(len(points), LANES)))
        lengths = np.einsum("ij,ij->i", flat, flat)
        add_sums(flat, lengths, self._ready(weights.ravel()), _as_columns(points), out)
        return np.ascontiguousarray(out[:, : len(points)])

    def _tables(self, rows: Host, points: Host, count: int) -> Host:
        out = np.empty((count, len(rows), padded(len(points), LANES)))
        fill(self._ready(rows), np.vecdot(rows, rows), _as_columns(points), out)
        return np.ascontiguousarray(out[..., : len(points)])

    def kernel_values(self, rows: Array, points: Array) -> Array:
        return self._tables(rows, points, 1)[0]

    def kernel_slopes(self, rows: Array, points: Array) -> tuple[Array, Array]:
        values, slopes = self._tables(rows, points, 2)
        return values, slopes
