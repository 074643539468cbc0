"""Plain passes over the rows: their extent, their distances, and a total."""

import math

from ..._arrays import Array
from .._exact import two_sum
from ._compile import Fixed
from ._hardware import cuda, rounded_product, span
from ._warp import (
    WARP,
    exchange,
    lane,
    share_of_distance,
    team_max,
    team_min,
    team_sum,
    uint32,
    uint64,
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
            value = values[uint64(min(index + ahead * stride, values.size - 1))]
            size = min(infinity, abs(value))
            largest = max(largest, size)
            smallest = min(smallest, size) if size > 0 else smallest
    largest, smallest = team_max(largest, WARP), team_min(smallest, WARP)
    if lane() == 0:
        out[0, warp_index()], out[1, warp_index()] = largest, smallest


def distances(x: Array, centers: Array, labels: Array, out: Array, team: Fixed) -> None:
    """Write each row's squared float64 distance to its own centre."""
    member, teams = lane() % team, WARP // team
    for first in span(warp_index() * teams, out.size, warp_count() * teams):
        row = uint32(min(first + lane() // team, out.size - 1))
        share = share_of_distance(x, row, centers, uint32(labels[row]), member, team)
        out[row] = team_sum(share, team)


def total(values: Array, weights: Array, out: Array) -> None:
    """Write each warp's weighted sum of `values`, over its rounding error."""
    high = low = 0.0
    for row in span(cuda.grid(1), values.size, cuda.gridsize(1)):
        value = values[uint32(row)]
        if weights.size:
            value = rounded_product((value, weights[uint32(row)]))
        high, lost = two_sum(high, value)
        low += lost
    for level in range(5):
        high, lost = two_sum(high, exchange(high, 1 << level))
        low += exchange(low, 1 << level) + lost
    if lane() == 0:
        out[0, warp_index()], out[1, warp_index()] = high, low
