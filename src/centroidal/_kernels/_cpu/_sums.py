"""Exact totals, means and distances; `_exact` explains the method."""

import numpy as np
from numba.extending import register_jitable

from ..._arrays import Host
from .. import _exact
from . import _simd as simd
from ._compile import inline, kernel
from ._simd import LANES, TILE, signed, unsigned
from ._tiles import Lanes, list_rows, row_distance

DOUBLES = LANES // 2
"""The float64 lanes of one register; rows of the table of sums are padded to this."""

for _formula in _exact.split, _exact.two_sum, _exact.quotient:
    register_jitable(forceinline=True, error_model="numpy")(_formula)


@kernel
def extent(x: Host, lanes: Host) -> tuple[float, float]:
    """Return the largest and the smallest nonzero size; infinity for a NaN."""
    largest, smallest = simd.full(0.0, LANES), simd.full(np.inf, LANES)
    for first in range(0, x.size, LANES):
        values = simd.load_first(x, first, min(x.size - first, LANES), LANES)
        size = simd.minimum(simd.absolute(simd.to_float64(values)), np.inf)
        largest = simd.maximum(size, largest)
        smallest = simd.minimum(simd.where(size <= 0, np.inf, size), smallest)
    simd.store(lanes, 0, largest)
    simd.store(lanes, LANES, smallest)
    high, low = 0.0, np.inf
    for lane in range(LANES):
        high, low = max(high, lanes[lane]), min(low, lanes[LANES + lane])
    return high, low


@inline
def _cut(values: Lanes, grid: Host, level: int) -> tuple[Lanes, Lanes]:
    part = simd.trunc(values * grid[1, level]) * grid[0, level]
    return part, values - part


@inline
def _move_row(
    x: Host, row: int, weight: float, old: int, new: int, grid: Host, sums: Host
) -> None:
    d = x.shape[1]
    _, levels, width = sums.shape
    for column in range(0, d, DOUBLES):
        values = simd.load_first(x, row * d + column, d - column, DOUBLES)
        values = simd.to_float64(values)
        product = values * weight
        error = simd.fma(values, weight, product * -1) if weight != 1 else values
        for level in range(levels):
            part, product = _cut(product, grid, level)
            if weight != 1:
                extra, error = _cut(error, grid, level)
                part = part + extra
            at = (new * levels + level) * width + column
            simd.store(sums, at, simd.load(sums, at, DOUBLES) + part)
            if old >= 0:
                at = (old * levels + level) * width + column
                simd.store(sums, at, simd.load(sums, at, DOUBLES) - part)


@kernel
def accumulate(
    x: Host,
    weights: Host,
    counted: Host,
    labels: Host,
    moved: Host,
    grids: tuple[Host, Host],
    sums: Host,
    sizes: Host,
) -> None:
    """Move each row from the cluster in `counted` to that in `labels`.

    `weights` is empty if all are 1. A grid is a row of units over a row of their
    inverses. The last row of `sizes` receives the weight that moved.
    """
    n, d = x.shape
    count = signed(0)
    for first in range(0, n, TILE):
        changed = simd.load(counted, first, TILE) != simd.load(labels, first, TILE)
        count = list_rows(simd.bits(changed, n - first), first, moved, count)

    sum_grid, weight_grid = grids
    last = unsigned(sizes.shape[0] - 1)
    lookahead = 2 + 128 // (d + 8)
    for index in range(count):
        ahead = moved[unsigned(min(index + lookahead, count - 1))] * d
        for column in range(0, d + 15, 16):
            simd.prefetch(x, ahead + min(column, d - 1))
        row = moved[index]
        old, new = counted[unsigned(row)], labels[unsigned(row)]
        counted[unsigned(row)] = new
        weight = weights[unsigned(row)] if weights.size else 1.0
        _move_row(x, row, weight, old, new, sum_grid, sums)
        for level in range(sizes.shape[1]):
            part = np.trunc(weight * weight_grid[1, level]) * weight_grid[0, level]
            weight -= part
            sizes[unsigned(new), level] += part
            sizes[last, level] += part
            if old >= 0:
                sizes[unsigned(old), level] -= part


@kernel
def means(sums: Host, sizes: Host, errors: Host, out: Host) -> None:
    """Fill (k, d) `out`, which starts at zero, from (k, parts, ...) totals."""
    for center in range(out.shape[0]):
        size = size_error = 0.0
        for level in range(sizes.shape[1]):
            size, lost = _exact.two_sum(size, sizes[center, level])
            size_error += lost
        mean = out[center]
        for column in range(mean.size):
            errors[column] = 0.0
        for level in range(sums.shape[1]):
            for column in range(mean.size):
                part = sums[center, level, column]
                mean[column], lost = _exact.two_sum(mean[column], part)
                errors[column] += lost
        for column in range(mean.size):
            total, error = mean[column], errors[column]
            mean[column] = _exact.quotient(total, error, size, size_error)


@kernel
def distances(x: Host, centers: Host, labels: Host, out: Host) -> None:
    for row in range(x.shape[0]):
        out[row] = row_distance(x, row, centers, signed(labels[row]))
