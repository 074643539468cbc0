"""Tiles: `TILE` rows in float32, transposed so that vector lanes run across rows."""

import ctypes
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..._arrays import Host
from . import _simd as simd
from ._compile import inline
from ._simd import DOUBLES, LANES, TILE, signed, unsigned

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


class Tiles(NamedTuple):
    """Where packed tiles go."""

    scratch: Host
    """Room for a float32 tile."""
    packed: Host
    """The tiles that are kept, if any, and then room for one that is not. Packing may
    spill into the next tile, so they are packed in order."""
    stride: int
    n_kept: int
    filled: bool
    """Whether `packed` holds all tiles already."""


def padded(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def aligned(size: int) -> Host:
    """Allocate float32 entries from the start of a cache line."""
    raw = np.empty(size + 16, np.float32)
    start = -ctypes.addressof(ctypes.c_char.from_buffer(raw.data)) % 64 // 4
    return raw[start : start + size]


@inline
def list_rows(marked: int, first: int, out: Host, count: int) -> int:
    """Append the rows marked in the tile that starts at `first`; return the count."""
    while marked:
        out[unsigned(count)] = first + simd.lowest_bit(marked)
        count += 1
        marked = simd.higher_bits(marked)
    return count


@inline
def prefetch_row(x: Host, row: int) -> None:
    d = x.shape[1]
    for column in range(0, d - 1, 8):
        simd.prefetch(x, row * d + column)
    simd.prefetch(x, row * d + d - 1)


@inline
def load_tile(
    x: Host, rows: Host, first: int, loader: Loader, out: Host, at: int
) -> None:
    """Put ``x[rows[first:]]`` at `at` in `out`; spare lanes repeat the last row.

    Columns of zeros follow, up to a multiple of `LANES`, unless `x` is narrow.
    """
    d, last = x.shape[1], rows.size - 1
    scale, offset = loader
    if d <= NARROW:
        for lane in range(TILE):
            simd.prefetch(x, rows[unsigned(min(first + lane + TILE, last))] * d)
            row = unsigned(rows[unsigned(min(first + lane, last))])
            for column in range(d):
                value = x[row, column] * scale + offset[column]
                out[unsigned(at + column * TILE + lane)] = value
        return
    lookahead = LANES if d > 64 else TILE
    for top in range(first, first + TILE, LANES):
        starts = simd.row_starts(rows, top, d)
        ahead, start, end = top + lookahead, 0, 0
        for column in range(0, d, LANES):
            # Fetch later rows in the order of their addresses, a few lines at a time.
            for _ in range(LANES * x.itemsize // 4):
                if start >= end:
                    start = signed(rows[unsigned(min(ahead, last))]) * d
                    ahead, end = ahead + 1, start + d
                    simd.prefetch(x, end - 1)
                simd.prefetch(x, start)
                start += 64 // x.itemsize
            shift = simd.load(offset, column, LANES)
            square = simd.load_square(x, column, starts, d - column, scale, shift)
            simd.store_square(out, at + column * TILE + top - first, square)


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
    if d <= DOUBLES:
        short = simd.to_float64(simd.load_first(x, row * d, d, DOUBLES))
        short = short - simd.load_first(centers, center * d, d, DOUBLES)
        return float(simd.add_lanes(short * short))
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
