"""Distance to new seeds, and draws by it.

A warp takes a *tile* of consecutive rows, and adds in a fixed order, so the same
rows are drawn on every run.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ..._arrays import Array
from ._compile import THREADS, Fixed, inline
from ._hardware import cuda, span
from ._warp import (
    WARP,
    any_lane,
    int64,
    lane,
    read,
    share_of_distance,
    team_for,
    team_sum,
    uint32,
    warp_count,
    warp_index,
)

_ROWS = 4
"""The rows that a team measures at once."""
_MOST_TILES = 2**13


class Seeder(NamedTuple):
    distances: Array
    """(n,): each row's squared distance to its nearest seed."""
    marks: Array
    """(n,): bit j % 8 is set if the j-th seed that was last tried is nearer."""
    potentials: Array
    """Each tile's weighted sum of distances."""
    tile: int


def tile_rows(n: int) -> int:
    batch = _ROWS * WARP
    return -(-n // (batch * _MOST_TILES)) * batch


def team_for_trial(d: int) -> int:
    """Return a smaller team than usual, which has a sum to share for each seed."""
    return team_for(-(-d // 2))


def try_seeds(
    x: Array,
    weights: Array,
    seeds: Array,
    distances: Array,
    marks: Array,
    tile: int,
    gains: Array,
    count: Fixed,
    d: Fixed,
    run: Fixed,
    team: Fixed,
) -> None:
    """Write how much each seed would lower each tile's potential, and mark the rows.

    The seeds are in the dtype of `x`. Only a distance that may be lower, by a first
    measure in that dtype, is measured in float64.
    """
    real = x.dtype.type
    rows = cuda.local.array(_ROWS, np.uint32)
    current = cuda.local.array(_ROWS, np.float64)
    rough = cuda.local.array((_ROWS, count), x.dtype)
    gain = cuda.local.array(count, np.float64)
    entries = cuda.local.array((_ROWS, 4), x.dtype)
    columns = cuda.local.array(4, x.dtype)
    n, member, teams = len(x), lane() % team, WARP // team
    allowance = real(1 + (d + 8) * 2.0**-22)
    for index in span(warp_index(), gains.shape[1], warp_count()):
        for seed in range(count):
            gain[seed] = 0.0
        end = min(n, (index + 1) * tile)
        for first in span(index * tile, end, _ROWS * teams):
            for r in range(_ROWS):
                rows[r] = min(first + r * teams + lane() // team, end - 1)
                current[r] = distances[rows[r]]
                for seed in range(count):
                    rough[r, seed] = 0
            for start in span(member * run, d, team * run):
                for r in range(_ROWS):
                    read(x, int64(rows[r]) * d + start, run, entries[r])
                for seed in range(count):
                    read(seeds, seed * d + start, run, columns)
                    for r in range(_ROWS):
                        for side in range(run):
                            gap = entries[r, side] - columns[side]
                            rough[r, seed] += gap * gap
            for r in range(_ROWS):
                bound, suspects = real(current[r]) * allowance + real(2.0**-120), 0
                for seed in range(count):
                    if team_sum(rough[r, seed], team) <= bound:
                        suspects |= 1 << seed
                writes = member == 0 and first + r * teams + lane() // team < end
                mark = 0
                if any_lane(suspects != 0):
                    row = rows[r], current[r], weights[rows[r]] if weights.size else 1.0
                    mark = _add_gains(
                        x, seeds, row, suspects, writes, gain, count, team
                    )
                if writes:
                    marks[rows[r]] = mark
        for seed in range(count):
            gains[seed, index] = team_sum(gain[seed], WARP)


@inline
def _add_gains(
    x: Array,
    seeds: Array,
    row: Any,
    suspects: int,
    counts: bool,
    gain: Array,
    count: int,
    team: int,
) -> int:
    """Measure a row to the seeds in a bit mask; return its mark."""
    (index, current, weight), mark = row, 0
    while any_lane(suspects != 0):
        seed, share = cuda.ffs(suspects) - 1 if suspects else -1, 0.0
        if suspects:
            share = share_of_distance(
                x, index, seeds, uint32(seed), lane() % team, team
            )
        saved = current - team_sum(share, team)
        if suspects and counts and saved > 0:
            mark |= 1 << (seed & 7)
            for other in range(count):  # A variable index would leave the registers.
                gain[other] += weight * saved if other == seed else 0.0
        suspects &= suspects - 1
    return mark


def keep_seed(
    x: Array,
    weights: Array,
    seeds: Array,
    gains: Array,
    tie: float,
    winner: Array,
    distances: Array,
    marks: Array,
    potentials: Array,
    tile: int,
) -> None:
    """Add the first seed whose gain is within a share `tie` of the most; sum the tiles.

    Write which it is to `winner`: -1 if none gains anything.
    """
    most, choice = 0.0, -1
    for seed in span(0, gains.size, 1):
        most = max(most, gains[seed])
    for seed in span(0, gains.size, 1):
        if choice < 0 and most > 0 and gains[seed] >= most * (1 - tie):
            choice = seed
    if cuda.grid(1) == 0:
        winner[0] = choice
    bit = 1 << (choice & 7) if choice >= 0 else 0
    for index in span(warp_index(), potentials.size, warp_count()):
        total, end = 0.0, min(x.shape[0], (index + 1) * tile)
        for first in span(index * tile + lane(), end, _ROWS * WARP):
            marked = 0
            for r in range(_ROWS):
                marked |= int64(marks[uint32(min(first + r * WARP, end - 1))])
            for r in span(0, _ROWS if marked & bit else 0, 1):
                row = uint32(first + r * WARP)
                if row < end and marks[row] & bit:
                    distance = share_of_distance(x, row, seeds, choice, 0, 1)
                    distances[row] = min(distances[row], distance)
            for r in range(_ROWS):
                row = uint32(first + r * WARP)
                total += _mass(distances, weights, row) if row < end else 0.0
        potentials[index] = team_sum(total, WARP)


@inline
def _mass(values: Array, weights: Array, index: int) -> Any:
    return values[index] * weights[index] if weights.size else values[index]


@inline
def _sum(values: Array, weights: Array, first: int, end: int, stride: int) -> float:
    total = 0.0
    for start in span(first, end, 8 * stride):
        for ahead in range(8):  # The reads of one round start together.
            index = start + ahead * stride
            total += _mass(values, weights, uint32(index)) if index < end else 0.0
    return total


def add_rows(values: Array, out: Array) -> None:
    """Sum each row of `values`, in a fixed order; a block takes a row."""
    sums = cuda.shared.array(THREADS, np.float64)
    thread, threads = cuda.threadIdx.x, cuda.blockDim.x
    for row in span(cuda.blockIdx.x, out.size, cuda.gridDim.x):
        total = _sum(values[row], out[:0], thread, values.shape[1], threads)
        sums[thread] = team_sum(total, WARP)
        cuda.syncthreads()
        if thread == 0:
            out[row] = _sum(sums, out[:0], 0, threads, WARP)
        cuda.syncthreads()


@inline
def _find(
    values: Array, weights: Array, first: int, end: int, share: float, sums: Array
) -> Any:
    """Find where a running sum passes a `share` of the whole, and the share there.

    A block of threads cuts the range into stretches, and goes on inside one.
    """
    threads = cuda.blockDim.x
    while end - first > 1:
        length = (end - first + threads - 1) // threads
        start = first + cuda.threadIdx.x * length
        sums[cuda.threadIdx.x] = _sum(
            values, weights, start, min(start + length, end), 1
        )
        cuda.syncthreads()
        whole = 0.0
        for stretch in span(0, threads, 1):
            whole += sums[stretch]
        target, running, chosen, before = share * whole, 0.0, 0, 0.0
        for stretch in span(0, threads, 1):
            if running <= target and sums[stretch] > 0:
                chosen, before = stretch, running
            running += sums[stretch]
        share = (target - before) / sums[chosen] if whole > 0 else math.inf
        cuda.syncthreads()
        first += chosen * length
        end = min(first + length, end)
    return first, share


def draw(
    x: Array,
    weights: Array,
    quantiles: Array,
    distances: Array,
    potentials: Array,
    tile: int,
    rows: Array,
    values: Array,
) -> None:
    """Find the `rows` at `quantiles` of the running potential, and their `values`."""
    sums = cuda.shared.array(THREADS, np.float64)
    for index in span(cuda.blockIdx.x, rows.size, cuda.gridDim.x):
        whole = potentials, weights[:0], 0, potentials.size
        found, share = _find(*whole, quantiles[index], sums)
        end = min(distances.size, (found + 1) * tile)
        rows[index] = row = _find(distances, weights, found * tile, end, share, sums)[0]
        for column in span(cuda.threadIdx.x, x.shape[1], cuda.blockDim.x):
            values[index, column] = x[row, column]
