"""The screen in 16-bit integers: twice the arithmetic, half the memory traffic.

Each row and centre is scaled to length `_LENGTH` and rounded, so that dot products
are exact in int32. By Cauchy-Schwarz, rounding changes one by at most that length
times the lengths of the two rounding errors. The constants hold up to 2**14 columns.
"""

from typing import NamedTuple

import numpy as np

from ..._arrays import Host
from . import _simd as simd
from ._compile import hot_kernel, inline
from ._simd import LANES, TILE, signed
from ._tiles import Four, Lanes, Loader, Tiles, load_tile, padded, squared_lengths

_LENGTH = 32000.0
_LONGEST_ROUNDED = 32200.0
_NOTES = 3
"""Before a tile's rounded rows come their steps, errors and squared lengths."""


class Coarse(NamedTuple):
    """Rounded centres, padded with infinitely far ones to whole groups."""

    pairs: Host
    """(k, d / 2 or more): two columns to an entry."""
    terms: Host
    """(2, k): -2 times the length of an integer step; squared lengths, rounded down."""
    n_pairs: int
    error: float
    """The longest rounding error, in integer steps; infinite if unusable."""

    @staticmethod
    def tile_entries(d: int) -> int:
        return (_NOTES + (d + 1) // 2) * TILE


def round_centers(centers: Host, k: int) -> Coarse:
    """Round the first `k` of the float32 `centers`; the others are padding."""
    count, d = centers.shape
    rounded = np.zeros((count, padded(d, LANES)), np.int16)
    terms = np.zeros((2, count), np.float32)
    error = _round_centers(centers, k, rounded, terms)
    return Coarse(rounded.view(np.float32), terms, (d + 1) // 2, error)


@hot_kernel
def _round_centers(centers: Host, k: int, rounded: Host, terms: Host) -> float:
    d, worst = centers.shape[1], 0.0
    for center in range(k):
        squares = errors = simd.full(0.0, LANES)
        for column in range(0, d, LANES):
            values = simd.load_first(centers, center * d + column, d - column, LANES)
            values = simd.to_float64(values)
            squares = squares + values * values
        square = simd.add_lanes(squares)
        if square > 2.0**116:
            return np.inf
        step = np.float64(np.float32(max(np.sqrt(square), 2.0**-40) / _LENGTH))
        for column in range(0, d, LANES):
            values = simd.load_first(centers, center * d + column, d - column, LANES)
            values = simd.to_float64(values) * (1 / step)
            whole = simd.rint(values)
            simd.store(
                rounded, center * rounded.shape[1] + column, simd.to_int16(whole)
            )
            errors = errors + (values - whole) * (values - whole)
        worst = max(worst, simd.add_lanes(errors))
        terms[0, center], terms[1, center] = -2 * step, square * (1 - 2.0**-21)
    for center in range(k, len(centers)):
        terms[1, center] = np.inf
    return float(np.sqrt(worst))


def pack(
    centers: Coarse,
    x: Host,
    rows: Host,
    first: int,
    loader: Loader,
    tiles: Tiles,
    at: int,
) -> None:
    tile, start, d = tiles.scratch, signed(LANES * LANES), x.shape[1]
    load_tile(x, rows, first, loader, tile, start, tile)
    square = squared_lengths(tile, start, d) * (1 + (d + 8) * 2.0**-24) + 2.0**-80
    step = simd.sqrt(square) * (1 / _LENGTH)
    inverse = 1 / step
    error = simd.full(np.float32(0), TILE)
    for pair in range(centers.n_pairs):
        # `load_tile` leaves zeros after an odd last column.
        a = simd.load(tile, start + 2 * pair * TILE, TILE) * inverse
        b = simd.load(tile, start + (2 * pair + 1) * TILE, TILE) * inverse
        whole_a, whole_b = simd.rint(a), simd.rint(b)
        packed = simd.pack_pairs(whole_a, whole_b)
        simd.store(tiles.packed, at + (_NOTES + pair) * TILE, packed)
        a, b = a - whole_a, b - whole_b
        error = simd.multiply_add(a, a, simd.multiply_add(b, b, error))
    simd.store(tiles.packed, at, step)
    simd.store(tiles.packed, at + TILE, simd.sqrt(error))
    simd.store(tiles.packed, at + 2 * TILE, square)


def errors(centers: Coarse, tiles: Host, at: int, d: int) -> tuple[Lanes, Lanes, Lanes]:
    """Return steps, error bounds for a dot product, and squared lengths rounded up.

    The bound's unit is a centre's integer step. Its constant covers all float32
    rounding, which is under 0.02 of a row's step.
    """
    step = simd.load(tiles, at, TILE)
    error = simd.load(tiles, at + TILE, TILE) + (centers.error + 0.05)
    return step, error * step * _LONGEST_ROUNDED, simd.load(tiles, at + 2 * TILE, TILE)


@inline
def _score(dot: Lanes, error: Lanes, terms: Host, center: int) -> Lanes:
    step, slack, _ = error
    product = simd.multiply_add(simd.to_float32(dot), step, slack)
    return simd.multiply_add(product, terms[0, center], terms[1, center])


def scores(centers: Coarse, tiles: Host, at: int, error: Lanes, group: Four) -> Four:
    """Bound squared distances from below, less each row's squared length."""
    pairs, terms, n_pairs, _ = centers
    a = b = c = d = simd.full(np.int32(0), TILE)
    for pair in range(n_pairs):
        rows = simd.load(tiles, at + (_NOTES + pair) * TILE, TILE)
        a = simd.dot_pairs(a, rows, pairs[group[0], pair])
        b = simd.dot_pairs(b, rows, pairs[group[1], pair])
        c = simd.dot_pairs(c, rows, pairs[group[2], pair])
        d = simd.dot_pairs(d, rows, pairs[group[3], pair])
    return (
        _score(a, error, terms, group[0]),
        _score(b, error, terms, group[1]),
        _score(c, error, terms, group[2]),
        _score(d, error, terms, group[3]),
    )


def lower(centers: Coarse, error: Lanes, score: Lanes) -> Lanes:
    # The squared length is too large, but that only narrows the gap to `upper`.
    return simd.sqrt(simd.maximum(score + error[2], 0)) * (1 - 2.0**-21)


def upper(centers: Coarse, error: Lanes, score: Lanes, label: Lanes) -> Lanes:
    _, slack, square = error
    # The score is low by at most twice its slack, and its centre's rounding.
    factor = simd.gather(centers.terms, label)
    score = score - factor * (2 * slack - factor * (_LENGTH**2 * 2.0**-21))
    return simd.sqrt(score + square) * (1 + 2.0**-21) + 2.0**-60


def ceiling(centers: Coarse, error: Lanes, distance: Lanes) -> Lanes:
    shortest = error[2] * (1 - (4 * centers.n_pairs + 24) * 2.0**-24) - 2.0**-79
    return distance * distance * (1 + 2.0**-20) - shortest
