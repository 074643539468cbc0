"""Tiles: `TILE` rows in float32, transposed so that vector lanes run across rows."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..._arrays import Host
from . import _simd as simd
from ._compile import inline
from ._simd import LANES, TILE, unsigned

Lanes: TypeAlias = Any
"""A SIMD vector."""
Four: TypeAlias = tuple[Any, Any, Any, Any]
"""One item for each centre of a group."""

GROUP = 4
"""The centres that meet a tile at once; arrays of centres are padded to this."""
NARROW = 4
"""Up to this many columns, scalar loops along a row beat vectors."""

FARTHEST = 2.0**126
"""Stands in for a squared distance that overflowed, or for a missing centre."""


class Loader(NamedTuple):
    """Maps rows to ``(x - origin) * scale``."""

    scale: Any
    """In the data's dtype, like `offset`."""
    offset: Host
    """``-origin * scale``, padded with zeros to whole vectors."""


def padded(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def aligned(size: int) -> Host:
    """Allocate float32 entries from the start of a cache line."""
    raw = np.empty(size + 16, np.float32)
    start = -raw.__array_interface__["data"][0] % 64 // 4
    return raw[start : start + size]


def tile_room(d: int) -> int:
    """Return the entries that `load_tile` uses: a tile, then rows on their way in."""
    return padded(d, LANES) * (TILE + LANES)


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
def squared_lengths(tiles: Host, at: int, d: int) -> Lanes:
    total = simd.full(np.float32(0), TILE)
    for column in range(d):
        values = simd.load(tiles, at + column * TILE, TILE)
        total = simd.multiply_add(values, values, total)
    return total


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
