"""Exact totals, means and distances; `_exact` explains the method.

No addition rounds, so atomic additions give the same bits in any order.

A *change* has several copies, so that few threads meet at one address. Each holds,
for each cluster: the parts of the weight that joined, of the weight that left, and
of each column's sum.
"""

import math
from typing import Any

import numpy as np

from ..._arrays import Array
from .._exact import quotient, two_sum
from ._compile import THREADS, Fixed, inline
from ._hardware import cuda, fused_multiply_add, rounded_product, span
from ._screen import row_at
from ._warp import (
    WARP,
    exchange,
    lane,
    share_of_distance,
    team_max,
    team_min,
    team_sum,
    warp_count,
    warp_index,
)


def extent(values: Array, out: Array) -> None:
    """Write each warp's largest and smallest nonzero size; infinity for a NaN."""
    infinity = values.dtype.type(math.inf)
    largest, smallest = values.dtype.type(0), infinity
    stride = cuda.gridsize(1)
    for index in span(cuda.grid(1), values.size, 8 * stride):
        for ahead in range(8):
            value = values[np.uint64(min(index + ahead * stride, values.size - 1))]
            size = min(infinity, abs(value))
            largest = max(largest, size)
            smallest = min(smallest, size) if size > 0 else smallest
    largest, smallest = team_max(largest, WARP), team_min(smallest, WARP)
    if lane() == 0:
        out[0, warp_index()], out[1, warp_index()] = largest, smallest


@inline
def _cut(value: float, grid: Array, level: int) -> Any:
    part = math.trunc(value * grid[1, level]) * grid[0, level]
    return part, value - part


def accumulate(
    x: Array,
    weights: Array,
    listed: Array,
    counts: Array,
    fresh: Array,
    labels: Array,
    sum_grid: Array,
    weight_grid: Array,
    change: Array,
) -> None:
    """Move `listed` rows from their `labels` to their `fresh` ones.

    With an empty list, all rows join from nowhere. `weights` is empty if all are 1.
    A grid is a row of units over a row of their inverses.
    """
    moves = cuda.shared.array((3, THREADS), np.int32)
    tally = cuda.shared.array(1, np.int32)
    thread, threads, d = cuda.threadIdx.x, cuda.blockDim.x, np.uint32(x.shape[1])
    count = np.int64(counts[0]) if listed.size else x.shape[0]
    copy = np.uint32(cuda.blockIdx.x) % np.uint32(change.shape[0])
    weight_parts = weight_grid.shape[1]
    for first in span(cuda.blockIdx.x * threads, count, cuda.gridsize(1)):
        if thread == 0:
            tally[0] = 0
        cuda.syncthreads()
        if first + thread < count:
            row, new = row_at(listed, first + thread), fresh[np.uint32(first + thread)]
            old = labels[row] if listed.size else np.int32(-1)
            if old != new:
                labels[row] = new
                move = cuda.atomic.add(tally, 0, 1)
                moves[0, move], moves[1, move], moves[2, move] = row, old, new
                weight = weights[row] if weights.size else 1.0
                for level in span(0, weight_parts, 1):
                    part, weight = _cut(weight, weight_grid, level)
                    if part != 0:
                        cuda.atomic.add(change, (copy, np.uint32(new), level), part)
                        if old >= 0:
                            at = copy, np.uint32(old), weight_parts + level
                            cuda.atomic.add(change, at, part)
        cuda.syncthreads()
        for entry in span(thread, tally[0] * x.shape[1], threads):
            index, column = np.uint32(entry) // d, np.uint32(entry) % d
            row, old, new = np.uint32(moves[0, index]), moves[1, index], moves[2, index]
            value, error = np.float64(x[row, column]), 0.0
            if weights.size:
                product = rounded_product((value, weights[row]))
                value, error = (
                    product,
                    fused_multiply_add((value, weights[row], -product)),
                )
            place = np.uint32(2 * weight_parts + np.int64(column))
            for level in span(0, sum_grid.shape[1], 1):
                part, value = _cut(value, sum_grid, level)
                if error != 0:
                    extra, error = _cut(error, sum_grid, level)
                    part += extra
                if part != 0:
                    cuda.atomic.add(change, (copy, np.uint32(new), place), part)
                    if old >= 0:
                        cuda.atomic.add(change, (copy, np.uint32(old), place), -part)
                if value == 0 and error == 0:
                    break
                place = np.uint32(place + d)
        cuda.syncthreads()


def add_copies(copies: Array, total: Array) -> None:
    """Add each row of `copies` to `total`."""
    for index in span(cuda.grid(1), total.size, cuda.gridsize(1)):
        value = total[index]
        for copy in span(0, copies.shape[0], 1):
            value += copies[copy, index]
        total[index] = value


def add_change(change: Array, weight_parts: int, totals: Array) -> None:
    """Add a change to `totals`, which have its layout, without the copies.

    There, the weight that left is replaced by each cluster's own.
    """
    k, width = totals.shape
    for index in span(cuda.grid(1), k * width, cuda.gridsize(1)):
        center, place = index // width, index % width
        if weight_parts <= place < 2 * weight_parts:
            continue
        added = 0.0
        for copy in span(0, change.shape[0], 1):
            added += change[copy, center, place]
        if place >= weight_parts:
            totals[center, place] += added
            continue
        totals[center, place] = added
        for copy in span(0, change.shape[0], 1):
            added -= change[copy, center, place + weight_parts]
        totals[center, place + weight_parts] += added


@inline
def _add_up(totals: Array, center: int, first: int, end: int, stride: int) -> Any:
    total, error = totals[center, first], 0.0
    for place in span(first + stride, end, stride):
        total, lost = two_sum(total, totals[center, place])
        error += lost
    return total, error


def report(totals: Array, weight_parts: int, out: Array) -> None:
    """Copy the weights in `totals` to `out`, and write the means after them."""
    (k, width), head = out.shape, 2 * weight_parts
    for index in span(cuda.grid(1), k * width, cuda.gridsize(1)):
        center, place = index // width, index % width
        if place < head:
            out[center, place] = totals[center, place]
            continue
        top, top_error = _add_up(totals, center, place, totals.shape[1], width - head)
        size, size_error = _add_up(totals, center, weight_parts, head, 1)
        out[center, place] = (
            quotient(top, top_error, size, size_error) if size else math.nan
        )


def distances(x: Array, centers: Array, labels: Array, out: Array, team: Fixed) -> None:
    """Write each row's squared float64 distance to its own centre."""
    member, teams = lane() % team, WARP // team
    for first in span(warp_index() * teams, out.size, warp_count() * teams):
        row = np.uint32(min(first + lane() // team, out.size - 1))
        share = share_of_distance(x, row, centers, np.uint32(labels[row]), member, team)
        out[row] = team_sum(share, team)


def total(values: Array, weights: Array, out: Array) -> None:
    """Write each warp's weighted sum of `values`, over its rounding error."""
    high = low = 0.0
    for row in span(cuda.grid(1), values.size, cuda.gridsize(1)):
        value = values[np.uint32(row)]
        if weights.size:
            value = rounded_product((value, weights[np.uint32(row)]))
        high, lost = two_sum(high, value)
        low += lost
    for level in range(5):
        high, lost = two_sum(high, exchange(high, 1 << level))
        low += exchange(low, 1 << level) + lost
    if lane() == 0:
        out[0, warp_index()], out[1, warp_index()] = high, low
