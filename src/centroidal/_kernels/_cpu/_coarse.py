"""A first screen in 16-bit integers: twice the arithmetic, half the memory traffic.

Each row and centre is scaled to length `_LENGTH` and rounded, so that dot products
are exact in int32. By Cauchy-Schwarz, rounding changes one by at most that length
times the lengths of the two rounding errors.
"""

from typing import NamedTuple

import numpy as np

from ..._arrays import Host
from . import _simd as simd
from ._compile import inline, kernel
from ._screens import FARTHEST, Verdicts, rank, record
from ._simd import TILE, signed, unsigned
from ._tiles import GROUP, Lanes, Loader, aligned, load_tile, padded, squared_lengths

WIDEST = 2**14
"""The most columns for which the bounds below hold."""

_LENGTH = 32000.0
_LONGEST_ROUNDED = 32200.0


class CoarseCenters(NamedTuple):
    pairs: Host
    """(k, d / 2): the rounded centres, two columns to an int32."""
    factors: Host
    """(k,): -2 times the length of one integer step."""
    squares: Host
    """(k,): squared lengths, rounded down."""
    error: float
    """The longest rounding error, in integer steps; infinite if unusable."""


class CoarseTiles(NamedTuple):
    pairs: Host
    """For each tile, (d / 2, TILE) rounded rows."""
    notes: Host
    """For each tile, (3, TILE): step, rounding error, squared length."""


def new_coarse_tiles(n: int, d: int) -> CoarseTiles:
    rows = padded(n, TILE)
    return CoarseTiles(
        aligned(rows * ((d + 1) // 2), np.int32), np.empty(3 * rows, np.float32)
    )


def round_centers(centers: Host, k: int) -> CoarseCenters:
    """Round the first `k` of the float32 `centers`; the others are padding."""
    count, d = centers.shape
    rounded = np.zeros((count, padded(d, 2)), np.int16)
    factors, squares = np.zeros(count, np.float32), np.full(count, np.inf, np.float32)
    error = _round_centers(centers[:k], rounded, factors, squares)
    return CoarseCenters(rounded.view(np.int32), factors, squares, error)


@kernel
def _round_centers(centers: Host, rounded: Host, factors: Host, squares: Host) -> float:
    worst = 0.0
    for center in range(centers.shape[0]):
        square = 0.0
        for column in range(centers.shape[1]):
            square += np.float64(centers[center, column]) ** 2
        if square > 2.0**116:
            return np.inf
        step = np.float64(np.float32(max(np.sqrt(square), 2.0**-40) / _LENGTH))
        error, inverse = 0.0, 1 / step
        for column in range(centers.shape[1]):
            scaled = centers[center, column] * inverse
            rounded[center, column] = np.rint(scaled)
            error += (scaled - np.rint(scaled)) ** 2
        worst = max(worst, error)
        factors[center], squares[center] = -2 * step, square * (1 - 2.0**-21)
    return float(np.sqrt(worst))


@inline
def round_tile(tile: Host, d: int, tiles: CoarseTiles, slot: int) -> None:
    square = squared_lengths(tile, d) * (1 + (d + 8) * 2.0**-24) + 2.0**-80
    step = simd.sqrt(square) * (1 / _LENGTH)
    inverse = 1 / step
    error = simd.full(np.float32(0), TILE)
    n_pairs = (d + 1) // 2
    for pair in range(n_pairs):
        # `load_tile` leaves zeros after an odd last column.
        a = simd.load(tile, 2 * pair * TILE, TILE) * inverse
        b = simd.load(tile, (2 * pair + 1) * TILE, TILE) * inverse
        whole_a, whole_b = simd.rint(a), simd.rint(b)
        packed = simd.pack_pairs(whole_a, whole_b)
        simd.store(tiles.pairs, (slot * n_pairs + pair) * TILE, packed)
        a, b = a - whole_a, b - whole_b
        error = simd.multiply_add(a, a, simd.multiply_add(b, b, error))
    simd.store(tiles.notes, 3 * slot * TILE, step)
    simd.store(tiles.notes, (3 * slot + 1) * TILE, simd.sqrt(error))
    simd.store(tiles.notes, (3 * slot + 2) * TILE, square)


@inline
def tile_notes(
    tiles: CoarseTiles, slot: int, centers: CoarseCenters
) -> tuple[Lanes, Lanes, Lanes]:
    """Return steps, error bounds for a dot product, and squared lengths rounded up.

    The bound's unit is a centre's integer step. Its constant covers all float32
    rounding, which is under 0.02 of a row's step.
    """
    step = simd.load(tiles.notes, 3 * slot * TILE, TILE)
    error = simd.load(tiles.notes, (3 * slot + 1) * TILE, TILE) + (centers.error + 0.05)
    square = simd.load(tiles.notes, (3 * slot + 2) * TILE, TILE)
    return step, error * step * _LONGEST_ROUNDED, square


@inline
def _score(
    dot: Lanes, step: Lanes, slack: Lanes, centers: CoarseCenters, center: int
) -> Lanes:
    product = simd.multiply_add(simd.to_float32(dot), step, slack)
    index = unsigned(center)
    return simd.multiply_add(product, centers.factors[index], centers.squares[index])


@inline
def group_scores(
    tiles: CoarseTiles,
    slot: int,
    step: Lanes,
    slack: Lanes,
    centers: CoarseCenters,
    first: int,
) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """Bound from below a group's squared distances, less each row's squared length."""
    pairs = centers.pairs
    start = slot * pairs.shape[1] * TILE
    a = b = c = d = simd.full(np.int32(0), TILE)
    for pair in range(pairs.shape[1]):
        values = simd.load(tiles.pairs, start + pair * TILE, TILE)
        a = simd.dot_pairs(a, values, pairs[unsigned(first), pair])
        b = simd.dot_pairs(b, values, pairs[unsigned(first + 1), pair])
        c = simd.dot_pairs(c, values, pairs[unsigned(first + 2), pair])
        d = simd.dot_pairs(d, values, pairs[unsigned(first + 3), pair])
    return (
        _score(a, step, slack, centers, first),
        _score(b, step, slack, centers, first + 1),
        _score(c, step, slack, centers, first + 2),
        _score(d, step, slack, centers, first + 3),
    )


@kernel
def screen_int16(
    x: Host,
    rows: Host,
    loader: Loader,
    centers: CoarseCenters,
    tile: Host,
    tiles: CoarseTiles,
    filled: bool,
    out: Verdicts,
) -> int:
    """Screen sorted `rows`; count those left in doubt.

    `tiles` has room for one tile or for all; if `filled`, it holds them already.
    """
    count: int = signed(0)
    for first in range(0, rows.size, TILE):
        slot = first // TILE if tiles.notes.size > 3 * TILE else 0
        if not filled:
            load_tile(x, rows, first, loader, tile)
            round_tile(tile, x.shape[1], tiles, slot)
        step, slack, square = tile_notes(tiles, slot, centers)
        best = second = simd.full(np.float32(FARTHEST), TILE)
        label = simd.full(np.int32(0), TILE)
        for center in range(0, centers.pairs.shape[0], GROUP):
            a, b, c, d = group_scores(tiles, slot, step, slack, centers, center)
            best, second, label = rank(best, second, label, a, center)
            best, second, label = rank(best, second, label, b, center + 1)
            best, second, label = rank(best, second, label, c, center + 2)
            best, second, label = rank(best, second, label, d, center + 3)
        # The score is low by at most twice its slack, and its centre's rounding.
        factor = simd.gather(centers.factors, label)
        best = best - factor * (2 * slack - factor * (_LENGTH**2 * 2.0**-21))
        # Too large a squared length narrows the gap between the roots.
        lower = simd.sqrt(simd.maximum(second + square, 0)) * (1 - 2.0**-21)
        upper = simd.sqrt(best + square) * (1 + 2.0**-21) + 2.0**-60
        count = record(out, rows, first, label, lower - upper, count)
    return count
