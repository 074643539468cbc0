"""Centres and their frame on the device, and the table that the screen reads."""

import math
from typing import NamedTuple

import numpy as np

from ..._arrays import Array, Host
from .._types import Frame
from ._compile import Fixed, inline
from ._device import Device
from ._hardware import cuda, span
from ._screen import (
    GROUP,
    LARGEST_DRIFT,
    LONGEST,
    MARGIN_UNIT,
    SCALE,
    SHORTEST,
    Tiling,
    split,
)
from ._warp import WARP, lane, team_max, team_min, team_sum, warp_count, warp_index

_LONGEST_EXPONENT = 14
"""Scaled centres are shorter than this power of two, so twice them is a float16."""
_ROOM_FOR_ROWS = 2.0**10
"""A row may be this many times as long as the mean centre, and still be screened."""


class Layout:
    """What is the same for all centres."""

    def __init__(self, device: Device, frame: Frame) -> None:
        self.frame = frame
        self.origin = device.upload(frame.origin)
        self.grids = [
            device.upload(np.array([grid, 1 / grid]))
            for grid in (frame.sum_grid, frame.weight_grid)
        ]


class CudaCenters(NamedTuple):
    layout: Layout
    host: Host
    values: Array
    """(k, d), on the device, in the dtype that they came in."""


class Table(NamedTuple):
    """The centres in the order in which the tensor cores take them."""

    offsets: Array
    """(d,): minus the scaled origin."""
    factors: Array
    """-2 times the scaled centres, split; by tiles held, step, tile and thread."""
    norms: Array
    """Their squared lengths; infinity for padding."""
    sizes: Array
    columns: Array
    """(d, 32, groups): the centres as they came, by position and group."""
    drifts: Array
    """(k,): a bound on how far each centre has moved, in the frame's scale."""
    counts: Array
    """Two counters for `screen`, at zero."""


def measure_centers(
    centers: Array, before: Array, origin: Array, scale: float, out: Array
) -> None:
    """Fill (2, k) `out` with each centre's squared length, and its scaled drift."""
    for center in span(warp_index(), centers.shape[0], warp_count()):
        square = moved = 0.0
        for column in span(lane(), centers.shape[1], WARP):
            value = np.float64(centers[center, column])
            offset = value - np.float64(origin[column])
            step = (value - np.float64(before[center, column])) * scale
            square += offset * offset
            moved += step * step
        square, moved = team_sum(square, WARP), team_sum(moved, WARP)
        if lane() == 0:
            out[0, center] = square
            out[1, center] = math.sqrt(moved) * (1 + 2.0**-20) + 2.0**-100


@inline
def _factor(
    centers: Array, center: int, column: int, origin: Array, scale: float
) -> float:
    if center >= centers.shape[0] or column >= centers.shape[1]:
        return 0.0
    return (
        -2 * scale * (np.float64(centers[center, column]) - np.float64(origin[column]))
    )


def pack_centers(
    centers: Array,
    origin: Array,
    frame_scale: float,
    measures: Array,
    offsets: Array,
    factors: Array,
    norms: Array,
    sizes: Array,
    columns: Array,
    drifts: Array,
    counts: Array,
    tiles: int,
    capability: Fixed,
) -> None:
    """Fill a `Table`, from the `measures` of the centres."""
    k, d = centers.shape
    least, most, total, largest_drift = math.inf, 0.0, 0.0, 0.0
    for center in span(lane(), k, WARP):
        length = math.sqrt(measures[0, center])
        least, most, total = min(least, length), max(most, length), total + length
        largest_drift = max(largest_drift, measures[1, center])
    least, most = team_min(least, WARP), team_max(most, WARP)
    largest_drift = team_max(largest_drift, WARP)
    size = max(most, _ROOM_FOR_ROWS * team_sum(total, WARP) / k, 2.0**-1000)
    # Rows are scaled in their own type, and their squares must not underflow.
    limit = 120 if origin.itemsize == 4 else 400
    exponent = min(_LONGEST_EXPONENT - math.frexp(size)[1], limit)
    scale = math.ldexp(1.0, exponent)
    if cuda.grid(1) == 0:
        sizes[SCALE] = scale if exponent >= -limit else math.inf  # All are doubtful.
        sizes[SHORTEST], sizes[LONGEST] = least * scale, most * scale
        sizes[MARGIN_UNIT], sizes[LARGEST_DRIFT] = frame_scale / scale, largest_drift
        counts[0] = counts[1] = 0
    for column in span(cuda.grid(1), d, cuda.gridsize(1)):
        offsets[column] = -scale * origin[column]
    for center in span(cuda.grid(1), norms.size, cuda.gridsize(1)):
        norms[center] = measures[0, center] * scale * scale if center < k else math.inf
        if center < k:
            drifts[center] = measures[1, center]

    steps, quad = factors.size // (4 * norms.size), lane() >> 2
    for index in span(warp_index(), factors.size // WARP, warp_count()):
        tile = index // (steps * tiles) * tiles + index % tiles
        group, position = tile // 4, 8 * (quad // 2) + 2 * (tile % 4) + quad % 2
        center = group * GROUP + position
        column = 8 * (index // tiles % steps) + 2 * (lane() & 3)
        high, low = split(
            np.float32(_factor(centers, center, column, origin, scale)),
            np.float32(_factor(centers, center, column + 1, origin, scale)),
            capability,
        )
        factors[index * WARP + lane()] = np.uint64(high) << np.uint64(32) | np.uint64(
            low
        )
        for side in span(column, min(column + 2, d) if center < k else 0, 1):
            columns[side, position, group] = centers[center, side]


def make_table(device: Device, centers: CudaCenters, before: CudaCenters) -> Table:
    (k, d), values, layout = centers.values.shape, centers.values, centers.layout
    steps, tiles = Tiling.of(k, d)
    padded_k, all_steps = -(-k // (8 * tiles)) * 8 * tiles, -(-d // (8 * steps)) * steps
    measures, frame = (
        device.empty((2, k), np.float64),
        (layout.origin, layout.frame.scale),
    )
    device.launch(measure_centers, k * WARP, values, before.values, *frame, measures)
    table = Table(
        device.empty(d, layout.origin.dtype),
        device.empty(4 * padded_k * all_steps, np.uint64),
        device.empty(padded_k, np.float32),
        device.empty(5, layout.origin.dtype),
        device.empty((d, GROUP, -(-k // GROUP)), values.dtype),
        device.empty(k, np.float32),
        device.empty(2, np.int32),
    )
    threads = min(table.factors.size, 2**15)  # Each warp reads all the measures.
    arguments = values, *frame, measures, *table, tiles, device.capability
    device.launch(pack_centers, threads, *arguments)
    return table
