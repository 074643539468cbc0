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
from ._hardware import cuda, fused_multiply_add, read_1, rounded_product, span
from ._warp import (
    WARP,
    exchange,
    lane,
    share_of_distance,
    team_for,
    team_max,
    team_min,
    team_sum,
    warp_count,
    warp_index,
)

_OWN_ENTRIES = 4096
_AT_ONCE = 4
"""Reads that a thread starts before it waits for one."""
_MOST_MOVES = _AT_ONCE * THREADS


@inline
def _entry(index: int, width: int) -> Any:
    """Divide with a remainder, in 32 bits."""
    quotient = np.uint32(np.uint32(index) // np.uint32(width))
    return quotient, np.uint32(index - np.int64(quotient) * width)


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


@inline
def _add(tables: Any, cluster: int, place: int, part: float) -> None:
    """Add to the block's own table if that holds the place, which is much faster."""
    change, width, own, copy, held = tables
    if np.int32(place) < held:
        cuda.atomic.add(own, np.uint32(copy + cluster * held + place), part)
    else:
        cuda.atomic.add(change, np.uint32(cluster * width + place), part)


def own_table(k: int, width: int) -> tuple[int, int]:
    """Return how many places of each cluster a block holds, and in how many copies."""
    held = min(width, _OWN_ENTRIES // k)
    return held, min(_OWN_ENTRIES // (k * held), WARP) if held else 1


def team_for_moves(d: int) -> int:
    """Return enough threads for a row that neighbouring sums are added to together."""
    return max(team_for(2 * d), min(team_for(8 * d), 4))


def accumulate(
    x: Array,
    weights: Array,
    labels: Array,
    counted: Array,
    sum_grid: Array,
    weight_grid: Array,
    change: Array,
    k: int,
    held: int,
    copies: int,
    is_first: int,
    d: Fixed,
    team: Fixed,
    parts: Fixed,
    weighted: Fixed,
) -> None:
    """Move each row from its cluster in `counted` to that in `labels`.

    At first, all rows join from nowhere. A grid is a row of units over a row of their
    inverses; `sum_grid` has at least `parts`, which are cut without a loop.
    """
    own = cuda.shared.array(_OWN_ENTRIES, np.float64)
    moves = cuda.shared.array((3, _MOST_MOVES), np.int32)
    tally = cuda.shared.array(1, np.int32)
    seen = cuda.local.array((2, _AT_ONCE), np.int32)
    values = cuda.local.array(_AT_ONCE, x.dtype)
    thread, threads, n = cuda.threadIdx.x, cuda.blockDim.x, labels.size
    weight_parts = weight_grid.shape[1] if weighted else 1
    width = d * sum_grid.shape[1] + 2 * weight_parts
    table = change[_entry(cuda.blockIdx.x, len(change))[1]]
    copy = np.int32(_entry(thread // team, copies)[1] * k * held)
    tables = table, np.int32(width), own, copy, np.int32(held)
    units = (
        sum_grid[0, 0],
        sum_grid[0, parts - 1],
        sum_grid[1, 0],
        sum_grid[1, parts - 1],
    )
    for index in span(thread, copies * k * held, threads):
        own[index] = 0.0
    stretch = _AT_ONCE * threads
    for first in span(cuda.blockIdx.x * stretch, n, cuda.gridDim.x * stretch):
        if thread == 0:
            tally[0] = 0
        for i in range(_AT_ONCE):
            row = np.uint32(min(first + i * threads + thread, n - 1))
            seen[0, i], seen[1, i] = -1 if is_first else counted[row], labels[row]
        cuda.syncthreads()
        for i in range(_AT_ONCE):
            row = np.uint32(first + i * threads + thread)
            if row < n and seen[0, i] != seen[1, i]:
                slot = np.uint32(cuda.atomic.add(tally, 0, 1))
                moves[0, slot], moves[1, slot], moves[2, slot] = (
                    row,
                    seen[0, i],
                    seen[1, i],
                )
                counted[row] = seen[1, i]
        cuda.syncthreads()
        for index in span(thread // team, tally[0], threads // team):
            slot = np.uint32(index)
            row, old, new = np.uint32(moves[0, slot]), moves[1, slot], moves[2, slot]
            weight = weights[row] if weighted else 1.0
            for start in span(thread % team, d, _AT_ONCE * team):
                for i in range(_AT_ONCE):
                    if i * team < d:
                        (values[i],) = read_1(
                            x, np.int64(row) * d + min(start + i * team, d - 1)
                        )
                for i in range(_AT_ONCE):
                    if i * team < d and start + i * team < d:
                        value, error = np.float64(values[i]), 0.0
                        if weighted:
                            product = rounded_product((value, weight))
                            error = fused_multiply_add((value, weight, -product))
                            value = product
                        place = 2 * weight_parts + start + i * team
                        for level in range(parts):
                            part = math.trunc(value * units[2 + level]) * units[level]
                            value -= part
                            _move(tables, old, new, place + level * d, part)
                        if value != 0:
                            _move_rest(
                                tables, old, new, place, d, value, sum_grid, parts
                            )
                        if weighted and error != 0:
                            _move_rest(tables, old, new, place, d, error, sum_grid, 0)
            for level in span(0, weight_parts if thread % team == 0 else 0, 1):
                part = weight
                if weighted:
                    part, weight = _cut(weight, weight_grid, level)
                _add(tables, new, level, part)
                if old >= 0:
                    _add(tables, old, weight_parts + level, part)
        cuda.syncthreads()
    cuda.syncthreads()
    for index in span(thread, k * held, threads):
        part = 0.0
        for other in span(0, copies, 1):
            part += own[np.uint32(other * k * held + index)]
        if part != 0:
            cluster, column = _entry(index, held)
            cuda.atomic.add(table, np.uint32(cluster * width + column), part)


@inline
def _move(tables: Any, old: int, new: int, place: int, part: float) -> None:
    if part != 0:
        _add(tables, new, place, part)
        if old >= 0:
            _add(tables, old, place, -part)


@inline
def _move_rest(
    tables: Any,
    old: int,
    new: int,
    place: int,
    d: int,
    value: float,
    grid: Array,
    first: int,
) -> None:
    for level in span(first, grid.shape[1], 1):
        part, value = _cut(value, grid, level)
        _move(tables, old, new, place + level * d, part)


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
