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
def _add(tables: Any, row: int, cluster: int, place: int, part: float) -> None:
    """Add to the block's own table if that holds the place, which is much faster."""
    change, own, held, copies = tables
    cluster, k = np.uint32(cluster), change.shape[0]
    if place < held:
        copy = np.int64(row) & (copies - 1)
        cuda.atomic.add(own, np.uint32((copy * k + cluster) * held + place), part)
    else:
        cuda.atomic.add(change, (cluster, np.uint32(place)), part)


@inline
def _move_value(
    tables: Any, move: Any, place: int, d: int, value: float, error: float, grid: Array
) -> None:
    row, old, new = move
    for level in span(0, grid.shape[1], 1):
        part, value = _cut(value, grid, level)
        if error != 0:
            extra, error = _cut(error, grid, level)
            part += extra
        if part != 0:
            _add(tables, row, new, place + level * d, part)
            if old >= 0:
                _add(tables, row, old, place + level * d, -part)
        if value == 0 and error == 0:
            return


def own_table(k: int, width: int) -> tuple[int, int]:
    """Return how many places of each cluster a block holds, and in how many copies."""
    held = min(width, _OWN_ENTRIES // k)
    return held, min(
        1 << (_OWN_ENTRIES // max(k * held, k)).bit_length() >> 1, WARP
    ) or 1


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
    held: int,
    copies: int,
    d: Fixed,
) -> None:
    """Move `listed` rows from their `labels` to their `fresh` ones.

    With an empty list, all rows join from nowhere. `weights` is empty if all are 1.
    A grid is a row of units over a row of their inverses.
    """
    own = cuda.shared.array(_OWN_ENTRIES, np.float64)
    moves = cuda.shared.array((3, _MOST_MOVES), np.int32)
    tally = cuda.shared.array(1, np.int32)
    seen = cuda.local.array((3, _AT_ONCE), np.int32)
    values = cuda.local.array(_AT_ONCE, x.dtype)
    thread, threads, k = cuda.threadIdx.x, cuda.blockDim.x, change.shape[1]
    count = np.int64(counts[0]) if listed.size else x.shape[0]
    shared = change[np.uint32(cuda.blockIdx.x) % np.uint32(len(change))]
    tables, weight_parts = (shared, own, held, copies), weight_grid.shape[1]
    for index in span(thread, copies * k * held, threads):
        own[index] = 0.0
    stretch = _AT_ONCE * threads
    for first in span(cuda.blockIdx.x * stretch, count, cuda.gridDim.x * stretch):
        if thread == 0:
            tally[0] = 0
        for i in range(_AT_ONCE):
            place = np.uint32(min(first + i * threads + thread, count - 1))
            row = row_at(listed, place)
            seen[0, i], seen[2, i] = row, fresh[place]
            seen[1, i] = labels[row] if listed.size else -1
        cuda.syncthreads()
        for i in range(_AT_ONCE):
            if first + i * threads + thread < count and seen[1, i] != seen[2, i]:
                slot = np.uint32(cuda.atomic.add(tally, 0, 1))
                for field in range(3):
                    moves[field, slot] = seen[field, i]
        cuda.syncthreads()
        for index in span(thread, tally[0], threads):
            row, old, new = np.uint32(moves[0, index]), moves[1, index], moves[2, index]
            labels[row], weight = new, weights[row] if weights.size else 1.0
            for level in span(0, weight_parts, 1):
                part, weight = _cut(weight, weight_grid, level)
                if part != 0:
                    _add(tables, row, new, level, part)
                    if old >= 0:
                        _add(tables, row, old, weight_parts + level, part)
        entries = tally[0] * d
        for start in span(thread, entries, stretch):
            for i in range(_AT_ONCE):
                slot, column = _entry(min(start + i * threads, entries - 1), d)
                values[i] = x[np.uint32(moves[0, slot]), column]
            for i in range(_AT_ONCE):
                if start + i * threads < entries:
                    slot, column = _entry(start + i * threads, d)
                    row, value, error = (
                        np.uint32(moves[0, slot]),
                        np.float64(values[i]),
                        0.0,
                    )
                    if weights.size:
                        product = rounded_product((value, weights[row]))
                        error = fused_multiply_add((value, weights[row], -product))
                        value = product
                    move = row, moves[1, slot], moves[2, slot]
                    place = 2 * weight_parts + np.int64(column)
                    _move_value(tables, move, place, d, value, error, sum_grid)
        cuda.syncthreads()
    cuda.syncthreads()
    for index in span(thread, k * held, threads):
        part = 0.0
        for copy in span(0, copies, 1):
            part += own[copy * k * held + index]
        if part != 0:
            cuda.atomic.add(shared, _entry(index, held), part)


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
