"""Interval bounds, fused; the portable `_intervals` explains the quadratics."""

import math
from typing import Any

import numpy as np

from ..._arrays import Array
from ._compile import Fixed, inline
from ._hardware import cuda, rounded_product, span
from ._warp import WARP, int64, lane, team_max, team_min, uint32, uint64

LOW, HIGH, TIED, GAP_COUNT, FIRST_GAP = range(5)
"""The entries of what `narrow` finds; each gap takes two."""
MOST_GAPS = 512

_OWN_COUNTS = 4096
_DOUBT = 2.0**-30
"""Far above rounding, so that what is skipped never depends on it."""


def batch_for(k: int) -> int:
    """Return how many centres to measure at once: even batches of at most 12."""
    return -(-k // -(-k // 12))


@inline
def _may_dip(a: float, b: float, c: float, low: float, high: float) -> bool:
    """Tell whether ``a z**2 + 2 b z + c`` may be negative from `low` to `high`."""
    curve, height = a - _DOUBT * abs(a), c * (1 - _DOUBT)
    for z in max(low, -(2.0**1000)), min(high, 2.0**1000):
        if (curve * z + 2 * b) * z + height < 0:
            return True
    return a > 0 and a * low < -b < a * high and b * b > a * height


@inline
def _list_gap(start: float, end: float, allowed: Array, found: Array) -> None:
    for index in span(0, allowed.size // 2, 1):
        if start < allowed[2 * index + 1] and end > allowed[2 * index]:
            if found[GAP_COUNT] <= MOST_GAPS:
                gap = int(cuda.atomic.add(found, GAP_COUNT, 1.0))
                if gap < MOST_GAPS:
                    found[FIRST_GAP + 2 * gap] = start
                    found[FIRST_GAP + 2 * gap + 1] = end
            return


@inline
def _apply(
    a: float,
    b: float,
    c: float,
    tied: bool,
    low: float,
    high: float,
    allowed: Array,
    found: Array,
) -> Any:
    """Return the outer ends that one quadratic leaves, or list its gap."""
    discriminant = b * b - a * c
    if not (discriminant > 0 or a < 0):
        return low, high
    root = math.sqrt(max(discriminant, 0.0))
    q = -(b + (-root if b < 0 else root))
    near, far = 0.0 if q == 0 else c / q, q * math.inf if a == 0 else q / a
    first, last = min(near, far), max(near, far)
    if a < 0:
        return max(low, first), high if tied and last <= 0 else min(high, last)
    if tied and last > 0:
        return low, high
    if first == -math.inf:
        return max(low, last), high
    if last == math.inf:
        return low, min(high, first)
    if last > low and first < high:
        _list_gap(first, last, allowed, found)
    return low, high


def narrow(
    x: Array,
    labels: Array,
    speeds: Array,
    origin: Array,
    centers: Array,
    direction: Array,
    along: Array,
    center_speeds: Array,
    allowed: Array,
    found: Array,
    resolution: float,
    batch: Fixed,
) -> None:
    """Move the outer ends in `found` inwards, and list gaps that cut into `allowed`.

    `along` is each centre's offset from `origin` along the direction. `centers` and
    `allowed` are flat. If the count of gaps passes `MOST_GAPS`, some are missing.
    """
    distances = cuda.local.array(batch, np.float64)
    (n, d), k = x.shape, along.size
    low, high = allowed[0], allowed[allowed.size - 1]
    for index in span(cuda.grid(1), n, cuda.gridsize(1)):
        row = uint32(index)
        own, own_distance, offset = uint32(labels[row]), 0.0, 0.0
        for column in span(0, d, 1):
            value = np.float64(x[row, column])
            gap = value - centers[uint64(int64(own) * d + column)]
            own_distance += rounded_product((gap, gap))
            offset += (value - origin[column]) * direction[column]
        offset -= along[own]
        near_tie = 4 * resolution * (math.sqrt(own_distance) + 2 * resolution)
        for first in span(0, k, batch):
            for j in range(batch):
                distances[j] = 0.0
            for column in span(0, d, 1):
                value = np.float64(x[row, column])
                for j in range(batch):
                    gap = value - centers[uint64(min(first + j, k - 1) * d + column)]
                    distances[j] += rounded_product((gap, gap))
            for j in range(batch):
                center = uint32(min(first + j, k - 1))
                relative = speeds[row] - center_speeds[center]
                lag = center_speeds[own] - center_speeds[center]
                a = lag * (relative + (speeds[row] - center_speeds[own]))
                b = rounded_product((relative, along[own] - along[center]))
                b += rounded_product((lag, offset))
                c = distances[j] - own_distance
                if (a != 0 or b != 0) and (
                    c <= near_tie or _may_dip(a, b, c, low, high)
                ):
                    tied = c <= 2 * resolution * math.sqrt(distances[j])
                    if tied:
                        found[TIED], c = 1.0, 0.0
                    low, high = _apply(a, b, c, tied, low, high, allowed, found)
    low, high = team_max(low, WARP), team_min(high, WARP)
    if lane() == 0:
        cuda.atomic.max(found, LOW, low)
        cuda.atomic.min(found, HIGH, high)


def tally(labels: Array, groups: Array, n_groups: int, table: Array) -> None:
    """Count rows by label and group in a flat `table`; its start in shared memory."""
    own = cuda.shared.array(_OWN_COUNTS, np.int32)
    held = min(table.size, _OWN_COUNTS)
    for index in span(cuda.threadIdx.x, held, cuda.blockDim.x):
        own[index] = 0
    cuda.syncthreads()
    for row in span(cuda.grid(1), labels.size, cuda.gridsize(1)):
        entry = uint32(labels[uint32(row)] * n_groups + groups[uint32(row)])
        if entry < held:
            cuda.atomic.add(own, entry, 1)
        else:
            cuda.atomic.add(table, entry, 1)
    cuda.syncthreads()
    for index in span(cuda.threadIdx.x, held, cuda.blockDim.x):
        if own[index]:
            cuda.atomic.add(table, index, own[index])


def rescale(margins: Array, unit: float, out: Array) -> None:
    for row in span(cuda.grid(1), out.size, cuda.gridsize(1)):
        out[uint32(row)] = np.float64(margins[uint32(row)]) * unit
