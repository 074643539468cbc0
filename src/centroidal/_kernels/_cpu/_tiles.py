"""Tiles: `TILE` rows in float32, transposed so that vector lanes run across rows."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..._arrays import Host
from . import _simd as simd
from ._compile import inline
from ._simd import LANES, TILE, signed, unsigned

Lanes: TypeAlias = Any
"""A SIMD vector."""

GROUP = 4
"""The centres that meet a tile at once; arrays of centres are padded to this."""
NARROW = 4
"""Up to this many columns, scalar loops along a row beat vectors."""

_RUN = 64
"""Squares are added in runs of this length, which keeps wide rows accurate."""
_UNIT_ROUNDOFF = 2.0**-24


class Loader(NamedTuple):
    """Maps rows to ``(x - origin) * scale``."""

    scale: Any
    """In the data's dtype, like `offset`."""
    offset: Host
    """``-origin * scale``, padded with zeros to whole vectors."""


def padded(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def aligned(size: int, dtype: Any) -> Host:
    """Allocate 32-bit entries from the start of a cache line."""
    raw = np.empty(size + 16, dtype)
    start = -raw.__array_interface__["data"][0] % 64 // 4
    return raw[start : start + size]


def new_tile(d: int) -> Host:
    """Allocate one tile, followed by the room in which `load_tile` stages rows."""
    return aligned(padded(d, LANES) * (TILE + LANES), np.float32)


@inline
def list_rows(marked: int, first: int, out: Host, count: int) -> int:
    """Append the rows marked in the tile that starts at `first`; return the count."""
    while marked:
        out[unsigned(count)] = first + simd.lowest_bit(marked)
        count += 1
        marked &= marked - 1
    return count


@inline
def load_tile(x: Host, rows: Host, first: int, loader: Loader, tile: Host) -> None:
    """Fill `tile` from ``x[rows[first:]]``; spare lanes repeat the last row."""
    d, last = x.shape[1], rows.size - 1
    scale, offset = loader
    if d <= NARROW:
        for column in range(d):
            for lane in range(TILE):
                row = unsigned(rows[unsigned(min(first + lane, last))])
                value = x[row, column] * scale + offset[column]
                tile[unsigned(column * TILE + lane)] = value
        return
    width = offset.size
    stage = width * TILE
    for top in range(0, TILE, LANES):
        for lane in range(LANES):
            start = rows[unsigned(min(first + top + lane, last))] * d
            ahead = rows[unsigned(min(first + top + lane + LANES, last))] * d
            for column in range(0, width, LANES):
                simd.prefetch(x, ahead + column)
                values = simd.load_first(x, start + column, d - column, LANES)
                shift = simd.load(offset, column, LANES)
                values = simd.to_float32(simd.multiply_add(values, scale, shift))
                simd.store(tile, stage + (column + lane) * LANES, values)
        for column in range(0, width, LANES):
            simd.transpose(tile, column * TILE + top, tile, stage + column * LANES)


@inline
def squared_lengths(tile: Host, d: int) -> Lanes:
    total = simd.full(np.float32(0), TILE)
    for column in range(d):
        values = simd.load(tile, column * TILE, TILE)
        total = simd.multiply_add(values, values, total)
    return total


@inline
def _squares(
    tile: Host, centers: Host, first: int, start: int
) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    a = b = c = d = simd.full(np.float32(0), TILE)
    for index in range(start, min(start + _RUN, centers.shape[1])):
        values, column = simd.load(tile, index * TILE, TILE), unsigned(index)
        gap = values - centers[unsigned(first), column]
        a = simd.multiply_add(gap, gap, a)
        gap = values - centers[unsigned(first + 1), column]
        b = simd.multiply_add(gap, gap, b)
        gap = values - centers[unsigned(first + 2), column]
        c = simd.multiply_add(gap, gap, c)
        gap = values - centers[unsigned(first + 3), column]
        d = simd.multiply_add(gap, gap, d)
    return a, b, c, d


@inline
def group_distances(
    tile: Host, centers: Host, first: int
) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """Return float32 squared distances from a tile to one group of centres."""
    a, b, c, d = _squares(tile, centers, first, signed(0))
    for start in range(_RUN, centers.shape[1], _RUN):
        e, f, g, h = _squares(tile, centers, first, start)
        a, b, c, d = a + e, b + f, c + g, d + h
    return a, b, c, d


@inline
def distance_errors(tile: Host, d: int) -> tuple[float, Lanes]:
    """Bound the error in the root of `group_distances`: (relative, absolute).

    The first covers the sum, and a few more operations on its root. The second
    covers the rounding of the coordinates, and underflow.
    """
    relative = (min(d, _RUN) + d // _RUN + 24) * _UNIT_ROUNDOFF / 2
    length = simd.sqrt(squared_lengths(tile, d))
    return relative, length * (3 * _UNIT_ROUNDOFF) + 2.0**-60


@inline
def row_distance(x: Host, row: int, centers: Host, center: int) -> float:
    """Return one squared float64 distance, adding its terms in any order."""
    d = x.shape[1]
    if d <= NARROW:
        square = 0.0
        for column in range(d):
            step = x[unsigned(row), column] - centers[unsigned(center), column]
            square += step * step
        return square
    total = simd.full(0.0, LANES)
    for column in range(0, d, LANES):
        values = simd.load_first(x, row * d + column, d - column, LANES)
        own = simd.load_first(centers, center * d + column, d - column, LANES)
        gap = simd.to_float64(values) - own
        total = simd.multiply_add(gap, gap, total)
    return float(simd.add_lanes(total))


@inline
def direct_distances(x: Host, row: int, columns: Host, out: Host) -> None:
    """Measure one row against (d, k) centres exactly as the portable kernels do."""
    for first in range(0, columns.shape[1], LANES):
        total = simd.full(0.0, LANES)
        for column in range(x.shape[1]):
            values = simd.load(columns, column * columns.shape[1] + first, LANES)
            gap = values - x[unsigned(row), column]
            total = total + gap * gap
        simd.store(out, first, total)
