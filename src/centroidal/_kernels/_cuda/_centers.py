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
    COARSE,
    FINE,
    GROUP,
    LARGEST_DRIFT,
    MARGIN_UNIT,
    SCALE,
    center_error,
    encode,
    tilings,
)
from ._warp import (
    WARP,
    lane,
    team_max,
    team_sum,
    uint64,
    warp_count,
    warp_index,
)

_LONGEST_EXPONENT = 14
"""Scaled centres are shorter than this power of two, so twice them is a float16."""
_ROOM_FOR_ROWS = 2.0**10
"""A row may be this many times as long as the mean centre, and still be screened."""


class Layout:
    """What is the same for all centres."""

    def __init__(self, device: Device, frame: Frame) -> None:
        self.frame = frame
        self.origin = device.upload(frame.origin)
        # Only weights of 1 fit in one part, and they are best counted in ones.
        weights = frame.weight_grid if len(frame.weight_grid) > 1 else np.ones(1)
        self.grids = [
            device.upload(np.array([grid, 1 / grid]))
            for grid in (frame.sum_grid, weights)
        ]
        """For sums and for weights: a row of units over a row of their inverses."""
        self.table: Table | None = None
        """Room that all blocks share, and that each fills before its use."""


class CudaCenters(NamedTuple):
    layout: Layout
    host: Host
    values: Array
    """(k, d), on the device, in the dtype that they came in."""


class Table(NamedTuple):
    """The centres in the order in which the tensor cores take them."""

    offsets: Array
    """(d,): minus the scaled origin."""
    norms: Array
    """The scaled centres' squared lengths, less their errors; infinity for padding."""
    lengths: Array
    sizes: Array
    columns: Array
    """(d, 32, groups): the centres in float64, by position and group."""
    drifts: Array
    """(k,): a bound on how far each centre has moved, in the frame's scale."""
    counts: Array
    """Counters for the lists of rows, at zero."""
    coarse: Array
    """-2 times the scaled centres, encoded for a `Tiling`; empty if it is not used."""
    fine: Array
    measures: Array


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
def _pack(
    centers: Array, origin: Array, scale: float, out: Array, width: int, capability: int
) -> None:
    values = cuda.local.array(COARSE, np.float32)
    (k, d), (_, steps, tiles, _), quad = centers.shape, out.shape, lane() >> 2
    for index in span(warp_index(), out.size // WARP, warp_count()):
        batch = index // (steps * tiles)
        step = index // tiles % steps
        tile = index % tiles
        group = (batch * tiles + tile) // 4
        center = group * GROUP + 8 * (quad // 2) + 2 * (tile % 4) + quad % 2
        for side in range(width):
            column, values[side] = width * (4 * step + (lane() & 3)) + side, 0
            if center < k and column < d:
                offset = np.float64(centers[center, column]) - np.float64(
                    origin[column]
                )
                values[side] = -2 * scale * offset
        first, second = encode(values, width, capability)
        if width == FINE:
            first, second = second, first
        out[batch, step, tile, lane()] = uint64(second) << uint64(32) | uint64(first)


def pack_centers(
    centers: Array,
    origin: Array,
    frame_scale: float,
    offsets: Array,
    norms: Array,
    lengths: Array,
    sizes: Array,
    columns: Array,
    drifts: Array,
    counts: Array,
    coarse: Array,
    fine: Array,
    measures: Array,
    capability: Fixed,
) -> None:
    """Fill a `Table`, from the `measures` of the centres."""
    k, d = centers.shape
    most = total = largest_drift = 0.0
    for center in span(lane(), k, WARP):
        length = math.sqrt(measures[0, center])
        most, total = max(most, length), total + length
        largest_drift = max(largest_drift, measures[1, center])
    most, largest_drift = team_max(most, WARP), team_max(largest_drift, WARP)
    size = max(most, _ROOM_FOR_ROWS * team_sum(total, WARP) / k, 2.0**-1000)
    # Rows are scaled in their own type, and their squares must not underflow.
    limit = 120 if origin.itemsize == 4 else 400
    exponent = min(_LONGEST_EXPONENT - math.frexp(size)[1], limit)
    scale = math.ldexp(1.0, exponent)
    if cuda.grid(1) == 0:
        sizes[SCALE] = scale if exponent >= -limit else math.inf  # All are doubtful.
        sizes[MARGIN_UNIT], sizes[LARGEST_DRIFT] = frame_scale / scale, largest_drift
        counts[0] = counts[1] = counts[2] = 0
    for column in span(cuda.grid(1), d, cuda.gridsize(1)):
        offsets[column] = -scale * origin[column]
    for center in span(cuda.grid(1), norms.size, cuda.gridsize(1)):
        norms[center], lengths[center] = math.inf, 0
        if center < k:
            square = measures[0, center] * scale * scale
            lengths[center] = math.sqrt(square)
            norms[center] = square - center_error(lengths[center], d)
            drifts[center] = measures[1, center]
    for index in span(cuda.grid(1), k * d, cuda.gridsize(1)):
        center, column = index // d, index % d
        columns[column, center % GROUP, center // GROUP] = centers[center, column]
    _pack(centers, origin, scale, coarse, COARSE, capability)
    _pack(centers, origin, scale, fine, FINE, capability)


def _new_table(device: Device, centers: CudaCenters) -> Table:
    (k, d), real = centers.values.shape, centers.layout.origin.dtype
    shapes = {tiling.width: tiling.table_shape(k, d) for tiling in tilings(k, d)}
    padded = -(-k // (4 * GROUP)) * 4 * GROUP
    return Table(
        offsets=device.empty(d, real),
        norms=device.empty(padded, np.float32),
        lengths=device.empty(padded, np.float32),
        sizes=device.empty(3, real),
        columns=device.empty((d, GROUP, -(-k // GROUP)), np.float64),
        drifts=device.empty(k, np.float32),
        counts=device.empty(3, np.int32),
        coarse=device.empty(shapes.get(COARSE, (0, 0, 0, 0)), np.uint64),
        fine=device.empty(shapes[FINE], np.uint64),
        measures=device.empty((2, k), np.float64),
    )


def fill_table(device: Device, centers: CudaCenters, before: CudaCenters) -> Table:
    values, layout = centers.values, centers.layout
    if layout.table is None or len(layout.table.drifts) != len(values):
        layout.table = _new_table(device, centers)
    table, frame = layout.table, (layout.origin, layout.frame.scale)
    inputs = values, before.values, *frame
    device.launch(measure_centers, len(values) * WARP, *inputs, table.measures)
    threads = min(table.fine.size, 2**15)  # Each warp reads all the measures.
    device.launch(pack_centers, threads, values, *frame, *table, device.capability)
    return table
