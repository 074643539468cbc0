"""Exact totals, means and distances; `_exact` explains the method."""

import math
from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from ..._arrays import Host
from .. import _exact
from .._types import Frame
from . import _simd as simd
from ._baton import drop, pick_up
from ._compile import hot_kernel, inline, kernel
from ._simd import DOUBLES, LANES, TILE, signed, unsigned
from ._tiles import Lanes, aligned, list_rows, padded, prefetch_row, row_distance

_SEVERAL = 2 * LANES
"""A vector of several registers, which spreads the cost of a loop."""

for _formula in _exact.split, _exact.two_sum, _exact.quotient:
    register_jitable(forceinline=True, error_model="numpy")(_formula)


@kernel
def extent(x: Host, size: int, baton: Host) -> tuple[float, float]:
    """Return the largest and the smallest nonzero size; infinity for a NaN."""
    drop(baton)
    largest = simd.load_first(x, 0, 0, _SEVERAL)
    smallest = largest + np.inf
    for first in range(0, size, _SEVERAL):
        values = simd.load_first(x, first, min(size - first, TILE), _SEVERAL)
        sizes = simd.minimum(simd.absolute(values), np.inf)
        largest = simd.maximum(sizes, largest)
        smallest = simd.where(sizes <= 0, smallest, simd.minimum(sizes, smallest))
    pick_up(baton)
    return simd.greatest(largest), simd.least(smallest)


class Sums(NamedTuple):
    """`Totals`, in which only the clusters that are `touched` have defined sums.

    With few rows for each centre, whole tables would take most of the time.
    """

    sums: Host
    weights: Host
    """After those of `Totals` come k rows for the weight that leaves each cluster."""
    touched: Host


def new_sums(n: int, d: int, k: int, frame: Frame) -> Sums:
    shape = k, len(frame.sum_grid), padded(d, DOUBLES)
    if n < 4096:  # Too few rows to pay for alignment.
        sums = np.empty(shape)
    else:
        sums = aligned(2 * math.prod(shape)).view(np.float64).reshape(shape)
    weights = np.zeros((2 * k + 1, len(frame.weight_grid)))
    return Sums(sums, weights, np.zeros(k, np.bool))


@inline
def _touch(sums: Host, touched: Host, center: int) -> None:
    if not touched[center]:
        touched[center], size = True, sums.shape[1] * sums.shape[2]
        for entry in range(center * size, (center + 1) * size, DOUBLES):
            simd.store(sums, entry, simd.full(0.0, DOUBLES))


@inline
def _renew_mean(sums: Host, sizes: Host, center: int, means: Host) -> None:
    mean, errors = means[center], means[len(sums)]
    size = size_error = 0.0
    for level in range(sizes.shape[1]):
        size, lost = _exact.two_sum(size, sizes[center, level])
        size_error += lost
    for column in range(mean.size):
        mean[column] = errors[column] = 0.0
    for level in range(sums.shape[1]):
        for column in range(mean.size):
            part = sums[center, level, column]
            mean[column], lost = _exact.two_sum(mean[column], part)
            errors[column] += lost
    for column in range(mean.size):
        mean[column] = _exact.quotient(mean[column], errors[column], size, size_error)


@hot_kernel
def add(
    sums: Host,
    weights: Host,
    touched: Host,
    more: Host,
    added: Host,
    which: Host,
    means: Host,
) -> None:
    """Add the second `Sums` to the first, and renew their `means`.

    Those are (k + 1, d), with a last row for scratch. They and `more` may be empty.
    """
    size = more.shape[1] * more.shape[2]
    for center in range(len(sums) + 1):
        for level in range(weights.shape[1]):
            weights[center, level] += added[center, level]
        if center < len(sums) and which[center]:
            _touch(sums, touched, center)
            for entry in range(center * size, (center + 1) * size, DOUBLES):
                old = simd.load(sums, entry, DOUBLES)
                simd.store(sums, entry, old + simd.load(more, entry, DOUBLES))
            if means.size:
                _renew_mean(sums, weights, center, means)


@inline
def _cut(values: Lanes, grid: Host, level: int) -> tuple[Lanes, Lanes]:
    part = simd.trunc(values * grid[1, level]) * grid[0, level]
    return part, values - part


@inline
def _move_lanes(
    values: Lanes, weight: float, grid: Host, sums: Host, old: int, new: int, lanes: int
) -> None:
    """Move part of a row between two offsets into `sums`; `old` may be negative."""
    product = error = simd.to_float64(values)
    if weight != 1:
        product = error * weight
        error = simd.fma(error, weight, product * -1)
    step = 0
    for level in range(sums.shape[1]):
        part, product = _cut(product, grid, level)
        if weight != 1:
            extra, error = _cut(error, grid, level)
            part = part + extra
        simd.store(sums, new + step, simd.load(sums, new + step, lanes) + part)
        if old >= 0:
            simd.store(sums, old + step, simd.load(sums, old + step, lanes) - part)
        step += sums.shape[2]


@inline
def _move_row(
    x: Host, row: int, weight: float, old: int, new: int, grid: Host, sums: Host
) -> None:
    d, size = x.shape[1], sums.shape[1] * sums.shape[2]
    column, start, old, new = 0, row * d, old * size, new * size
    while column + _SEVERAL <= d:
        values = simd.load(x, start + column, _SEVERAL)
        _move_lanes(values, weight, grid, sums, old + column, new + column, _SEVERAL)
        column += _SEVERAL
    while column < d:
        some = simd.load_first(x, start + column, d - column, DOUBLES)
        _move_lanes(some, weight, grid, sums, old + column, new + column, DOUBLES)
        column += DOUBLES


@hot_kernel
def accumulate(
    x: Host,
    weights: Host,
    order: Host,
    counted: Host,
    labels: Host,
    whole: Host,
    loose: Host,
    moved: Host,
    sum_grid: Host,
    weight_grid: Host,
    sums: Host,
    sizes: Host,
    touched: Host,
    baton: Host,
) -> None:
    """Move each row from the cluster in `counted` to that in `labels`.

    Those are by place in `order`, and differ only in the `whole` tiles and at the
    `loose` places. `weights` is empty if all are 1. A grid is a row of units over a
    row of their inverses. The next three arguments receive the change, as `Sums`.
    """
    drop(baton)
    (n, d), k, departures = x.shape, len(sums), sizes[len(sums) + 1 :]
    count = signed(0)
    for index in range(whole.size):
        first = signed(whole[index])
        changed = simd.load(counted, first, TILE) != simd.load(labels, first, TILE)
        count = list_rows(simd.bits(changed, n - first), first, moved, count)
    for place in loose:
        moved[count] = place
        count += counted[unsigned(place)] != labels[unsigned(place)]

    lookahead = 2 + 512 // (d + 8)
    for index in range(count):
        ahead = unsigned(moved[unsigned(min(index + lookahead, count - 1))])
        prefetch_row(x, signed(order[ahead]))
        if weights.size:
            simd.prefetch(weights, order[ahead])
        place = unsigned(moved[index])
        row, old, new = order[place], counted[place], labels[place]
        counted[place] = new
        _touch(sums, touched, signed(new))
        _touch(sums, touched, signed(new if old < 0 else old))
        if weights.size == 0:
            _move_row(x, row, 1.0, old, new, sum_grid, sums)
            sizes[unsigned(new), 0] += 1
            if old >= 0:
                departures[unsigned(old), 0] += 1
            continue
        weight = weights[unsigned(row)]
        _move_row(x, row, weight, old, new, sum_grid, sums)
        for level in range(sizes.shape[1]):
            part = np.trunc(weight * weight_grid[1, level]) * weight_grid[0, level]
            weight -= part
            sizes[unsigned(new), level] += part
            if old >= 0:
                departures[unsigned(old), level] += part
    for center in range(k):
        for level in range(sizes.shape[1]):
            sizes[k, level] += sizes[center, level]
            sizes[center, level] -= departures[center, level]
    pick_up(baton)


@kernel
def distances(x: Host, centers: Host, labels: Host, out: Host, baton: Host) -> None:
    drop(baton)
    for row in range(x.shape[0]):
        if x.shape[1] > 16:
            prefetch_row(x, min(row + 2 + 1024 // x.shape[1], len(x) - 1))
        out[row] = row_distance(x, row, centers, signed(labels[row]))
    pick_up(baton)


@kernel
def total(values: Host, weights: Host, lanes: Host) -> tuple[float, float]:
    """Return the weighted sum of `values`, and its rounding error."""
    totals = errors = simd.full(0.0, LANES)
    for first in range(0, values.size, LANES):
        terms = simd.load_first(values, first, values.size - first, LANES)
        if weights.size:
            terms = terms * simd.load_first(weights, first, values.size - first, LANES)
        totals, lost = _exact.two_sum(totals, terms)
        errors = errors + lost
    simd.store(lanes, 0, totals)
    high, low = 0.0, simd.add_lanes(errors)
    for lane in range(LANES):
        high, error = _exact.two_sum(high, lanes[lane])
        low += error
    return high, low
