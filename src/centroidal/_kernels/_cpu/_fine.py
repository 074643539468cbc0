"""The screen by direct float32 distance, whose error is relative to that distance."""

from typing import NamedTuple

import numpy as np

from ..._arrays import Host
from . import _simd as simd
from ._compile import inline
from ._simd import TILE, signed, unsigned
from ._tiles import Four, Lanes, Loader, Tiles, load_tile, squared_lengths

_RUN = 64
"""Squares are added in runs of this length, which keeps wide rows accurate."""


class Fine(NamedTuple):
    """Centres in the tiles' units, padded with infinite ones to whole groups."""

    values: Host

    def tile_entries(self) -> int:
        return int(self.values.shape[1]) * TILE


def pack(
    centers: Fine,
    x: Host,
    rows: Host,
    first: int,
    loader: Loader,
    tiles: Tiles,
    at: int,
) -> None:
    load_tile(x, rows, first, loader, tiles.packed, at)


def errors(centers: Fine, tiles: Host, at: int, d: int) -> tuple[float, Lanes]:
    """Bound the error in the root of a score: (relative, absolute).

    The first covers the sum, and a few more operations on its root. The second
    covers the rounding of the coordinates, and underflow.
    """
    relative = (min(d, _RUN) + d // _RUN + 24) * 2.0**-25
    length = simd.sqrt(squared_lengths(tiles, at, d))
    return relative, length * (3 * 2.0**-24) + 2.0**-60


@inline
def _squares(values: Host, tiles: Host, at: int, group: Four, start: int) -> Four:
    a = b = c = d = simd.full(np.float32(0), TILE)
    for index in range(start, min(start + _RUN, values.shape[1])):
        rows, column = simd.load(tiles, at + index * TILE, TILE), unsigned(index)
        gap = rows - values[group[0], column]
        a = simd.multiply_add(gap, gap, a)
        gap = rows - values[group[1], column]
        b = simd.multiply_add(gap, gap, b)
        gap = rows - values[group[2], column]
        c = simd.multiply_add(gap, gap, c)
        gap = rows - values[group[3], column]
        d = simd.multiply_add(gap, gap, d)
    return a, b, c, d


def scores(centers: Fine, tiles: Host, at: int, error: Lanes, group: Four) -> Four:
    """Return squared distances."""
    a, b, c, d = _squares(centers.values, tiles, at, group, signed(0))
    for start in range(_RUN, centers.values.shape[1], _RUN):
        e, f, g, h = _squares(centers.values, tiles, at, group, start)
        a, b, c, d = a + e, b + f, c + g, d + h
    return a, b, c, d


def lower(centers: Fine, error: Lanes, score: Lanes) -> Lanes:
    relative, absolute = error
    return simd.sqrt(score) * (1 - relative) - absolute


def upper(centers: Fine, error: Lanes, score: Lanes, label: Lanes) -> Lanes:
    relative, absolute = error
    return simd.sqrt(score) * (1 + relative) + absolute


def ceiling(centers: Fine, error: Lanes, distance: Lanes) -> Lanes:
    relative, absolute = error
    distance = (distance + absolute) * (1 + 2 * relative)
    return distance * distance
