"""Exact totals and means; `_exact` explains the method.

No addition rounds, so atomic additions give the same bits in any order. Here a part
is short enough to be an int32 count of its unit, which shared memory adds natively.

A *change* has several copies, so that few threads meet at one address. Each holds
a *record* for each cluster: the parts of the weight that joined, of the weight that
left, and of each column's sum.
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
    int32,
    int64,
    team_for,
    uint32,
)

PART_BITS = 28
_OWN_ENTRIES = 8192
_AT_ONCE = 4
"""Reads of a row that a thread starts before it waits for one."""
_MOST_DEPTH = 16
_MOST_MOVES = _MOST_DEPTH * THREADS


def own_table(k: int, width: int) -> tuple[int, int]:
    """Return how much of each record a block holds itself, and in how many copies."""
    held = min(width, _OWN_ENTRIES // k)
    return held, min(_OWN_ENTRIES // (k * held), WARP) if held else 1


def depth_for(rows_per_thread: float) -> int:
    return _MOST_DEPTH if rows_per_thread > 48 else 4 if rows_per_thread > 12 else 1


def team_for_moves(d: int) -> int:
    """Return enough threads for a row that neighbouring sums are added to together."""
    return max(team_for(2 * d), min(team_for(8 * d), 4))


@inline
def _divide(index: int, width: int) -> Any:
    """Divide with a remainder, in 32 bits."""
    whole = uint32(uint32(index) // uint32(width))
    return whole, uint32(index - int64(whole) * width)


@inline
def _add(tables: Any, cluster: int, place: int, count: Any, unit: float) -> None:
    """Add to the block's own table if that holds the place, which is much faster."""
    change, width, own, copy, held = tables
    if int32(place) < held:
        before = cuda.atomic.add(own, uint32(copy + cluster * held + place), count)
        after = int64(before) + int64(count)
        count = after - int64(int32(after))  # What overflow has lost.
        if count == 0:
            return
    cuda.atomic.add(change, uint32(cluster * width + place), count * unit)


@inline
def _move(tables: Any, move: Any, value: float, unit: float, inverse: float) -> Any:
    """Move the part of `value` in one unit between two records; return the rest.

    A move is the old and the new cluster, the place in each, and the sign at the old.
    """
    (old, new, leaves, joins, sign), count = move, int32(value * inverse)
    if count:
        _add(tables, new, joins, count, unit)
        if old >= 0:
            _add(tables, old, leaves, int32(sign * count), unit)
    return value - count * unit


@inline
def _move_parts(
    tables: Any, move: Any, value: float, grid: Array, level: int, stride: int
) -> None:
    old, new, leaves, joins, sign = move
    while value != 0 and level < grid.shape[1]:
        part = old, new, leaves + level * stride, joins + level * stride, sign
        units = grid[0, uint32(level)], grid[1, uint32(level)]
        value, level = _move(tables, part, value, units[0], units[1]), level + 1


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
    depth: Fixed,
    weighted: Fixed,
) -> None:
    """Move each row from its cluster in `counted` to that in `labels`.

    At first, all rows join from nowhere. A block lists the moves among `depth` rows
    for each thread; then a `team` takes each move.
    """
    own = cuda.shared.array(_OWN_ENTRIES, np.int32)
    moves = cuda.shared.array(_MOST_MOVES, np.uint16)
    tally = cuda.shared.array(1, np.int32)
    values = cuda.local.array(_AT_ONCE, x.dtype)
    thread, threads, n = cuda.threadIdx.x, cuda.blockDim.x, labels.size
    weight_parts, top = weight_grid.shape[1], (sum_grid[0, 0], sum_grid[1, 0])
    width = d * sum_grid.shape[1] + 2 * weight_parts
    table = change[_divide(cuda.blockIdx.x, len(change))[1]]
    copy = int32(_divide(thread // team, copies)[1] * k * held)
    tables = table, int32(width), own, copy, int32(held)
    for index in span(thread, copies * k * held, threads):
        own[index] = 0
    stretch, is_even = depth * threads, d % (_AT_ONCE * team) == 0
    for first in span(cuda.blockIdx.x * stretch, n, cuda.gridDim.x * stretch):
        if thread == 0:
            tally[0] = 0
        changed = 0
        for i in range(depth):
            row = uint32(min(first + i * threads + thread, n - 1))
            changed |= int64(counted[row] != labels[row]) << i
        cuda.syncthreads()
        for i in span(0, depth if changed or is_first else 0, 1):
            offset = i * threads + thread
            if (is_first or changed >> i & 1) and first + offset < n:
                moves[uint32(cuda.atomic.add(tally, 0, 1))] = offset
        cuda.syncthreads()
        count = tally[0]
        for index in span(thread // team, count, threads // team):
            row = uint32(first + int64(moves[uint32(index)]))
            old, new = int32(-1) if is_first else counted[row], labels[row]
            weight = weights[row] if weighted else 1.0
            for start in span(thread % team, d, _AT_ONCE * team):
                for i in range(_AT_ONCE):
                    if i * team < d:
                        column = start + i * team
                        column = column if is_even else min(column, d - 1)
                        (values[i],) = read_1(x, int64(row) * d + column)
                for i in range(_AT_ONCE):
                    if i * team < d and (is_even or start + i * team < d):
                        place = 2 * weight_parts + start + i * team
                        move = old, new, place, place, -1
                        value: Any = np.float64(values[i])
                        if weighted:
                            product = rounded_product((value, weight))
                            error = fused_multiply_add((value, weight, -product))
                            _move_parts(tables, move, error, sum_grid, 0, d)
                            value = product
                        value = _move(tables, move, value, top[0], top[1])
                        _move_parts(tables, move, value, sum_grid, 1, d)
            if thread % team == 0:
                move = old, new, weight_parts, 0, 1
                _move_parts(tables, move, weight, weight_grid, 0, 1)
        cuda.syncthreads()
        for index in span(thread, count, threads):
            row = uint32(first + int64(moves[uint32(index)]))
            counted[row] = labels[row]
    cuda.syncthreads()
    for index in span(thread, k * held, threads):
        total = 0
        for other in span(0, copies, 1):
            total += int64(own[uint32(other * k * held + index)])
        if total:
            cluster, at = _divide(index, held)
            if at < 2 * weight_parts:
                unit = weight_grid[0, _divide(at, weight_parts)[1]]
            else:
                unit = sum_grid[0, _divide(at - 2 * weight_parts, d)[0]]
            cuda.atomic.add(table, uint32(cluster * width + at), total * unit)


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
