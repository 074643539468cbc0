"""The screens in 16-bit and 8-bit integers: two and four times the arithmetic.

Each row and centre is scaled to a set length and rounded, so that dot products are
exact in int32. By Cauchy-Schwarz, rounding changes one by at most that length times
the lengths of the two rounding errors. The constants hold up to 2**14 columns.
"""

import math
from typing import NamedTuple

import numpy as np

from ..._arrays import Host
from . import _simd as simd
from ._compile import hot_kernel, inline
from ._simd import LANES, TILE, signed
from ._tiles import Four, Lanes, Loader, Tiles, load_tile, padded, squared_lengths

_LARGEST_BYTE = 127.25
"""A vector that would have a larger entry is made shorter."""
_BYTE_OFFSET = 128
"""Rows' bytes are unsigned."""
_NOTES = 3
"""Before a tile's rounded rows come their steps, errors and squared lengths."""


class Coarse(NamedTuple):
    """Rounded centres, padded with infinitely far ones to whole groups."""

    entries: Host
    """(k, n_entries or more): two or four columns to an entry."""
    terms: Host
    """(3, k): -2 times the length of an integer step; the squared length, rounded
    down; and what cancels `_BYTE_OFFSET`."""
    n_entries: int
    bits: int
    length: float
    """In integer steps, that of the longest vector before it is rounded."""
    step: float
    """The longest step of any centre; 0 if they differ enough to be looked up."""
    error: float
    """The longest rounding error, in integer steps."""

    def tile_entries(self) -> int:
        return (_NOTES + self.n_entries) * TILE


def round_centers(centers: Host, k: int, bits: int) -> Coarse | None:
    """Round the first `k` of the float32 `centers`; the others are padding.

    Return None if one is too long.
    """
    count, d = centers.shape
    length = 32000.0 if bits == 16 else 42 * math.sqrt(d)
    entries = np.zeros((count, padded(d, LANES) * bits // 32), np.float32)
    terms = np.zeros((3, count), np.float32)
    step, error = _round_centers(centers, k, bits, length, entries, terms)
    if error == math.inf:
        return None
    return Coarse(entries, terms, -(-d * bits // 32), bits, length, step, error)


@hot_kernel
def _round_centers(
    centers: Host, k: int, bits: int, length: float, entries: Host, terms: Host
) -> tuple[float, float]:
    d, shortest, longest, worst = centers.shape[1], np.inf, 0.0, 0.0
    for center in range(k):
        squares = sizes = errors = total = simd.full(0.0, LANES)
        for column in range(0, d, LANES):
            values = simd.load_first(centers, center * d + column, d - column, LANES)
            values = simd.to_float64(values)
            squares = squares + values * values
            sizes = simd.maximum(simd.absolute(values), sizes)
        square = simd.add_lanes(squares)
        if square > 2.0**116:
            return 0.0, np.inf
        step = max(np.sqrt(square), 2.0**-40) / length
        if bits == 8:
            step = max(step, simd.greatest(sizes) / _LARGEST_BYTE)
        step = np.float64(np.float32(step))
        shortest, longest = min(step, shortest), max(step, longest)
        for column in range(0, d, LANES):
            values = simd.load_first(centers, center * d + column, d - column, LANES)
            values = simd.to_float64(values) * (1 / step)
            whole = simd.rint(values)
            at = center * entries.shape[1] + column * bits // 32
            if bits == 8:
                simd.store_bits(entries, at, simd.to_int8(whole))
            else:
                simd.store_bits(entries, at, simd.to_int16(whole))
            errors, total = errors + (values - whole) * (values - whole), total + whole
        worst = max(worst, simd.add_lanes(errors))
        terms[0, center], terms[1, center] = -2 * step, square * (1 - 2.0**-21)
        terms[2, center] = simd.add_lanes(total) * -_BYTE_OFFSET
    for center in range(k, len(centers)):
        terms[1, center] = np.inf
    return longest if longest < 2 * shortest else 0.0, float(np.sqrt(worst))


@inline
def _round(tile: Host, at: int, inverse: Lanes, error: Lanes) -> tuple[Lanes, Lanes]:
    """Round one column of a tile, and add to the squares of the errors."""
    values = simd.load(tile, at, TILE) * inverse
    whole = simd.rint(values)
    return whole, simd.multiply_add(values - whole, values - whole, error)


def pack(
    centers: Coarse,
    x: Host,
    rows: Host,
    first: int,
    loader: Loader,
    tiles: Tiles,
    at: int,
) -> None:
    tile, start, d = tiles.scratch, signed(0), x.shape[1]
    # It leaves zeros after the last column, to fill an entry.
    load_tile(x, rows, first, loader, tile, start)
    square = squared_lengths(tile, start, d) * (1 + (d + 8) * 2.0**-24) + 2.0**-80
    step = simd.sqrt(square) * (1 / centers.length)
    if centers.bits == 8:
        for column in range(d):
            size = simd.absolute(simd.load(tile, start + column * TILE, TILE))
            step = simd.maximum(size * (1 / _LARGEST_BYTE), step)
    inverse, error = 1 / step, simd.full(np.float32(0), TILE)
    for entry in range(centers.n_entries):
        a, error = _round(tile, start, inverse, error)
        b, error = _round(tile, start + TILE, inverse, error)
        if centers.bits == 8:
            c, error = _round(tile, start + 2 * TILE, inverse, error)
            e, error = _round(tile, start + 3 * TILE, inverse, error)
            up = _BYTE_OFFSET
            packed = simd.pack((a + up, b + up, c + up, e + up))
            start = start + 4 * TILE
        else:
            packed, start = simd.pack((a, b)), start + 2 * TILE
        simd.store(tiles.packed, at + (_NOTES + entry) * TILE, packed)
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
    longest = centers.length * 1.004 + np.sqrt(d) / 2
    return step, error * step * longest, simd.load(tiles, at + 2 * TILE, TILE)


@inline
def _score(dot: Lanes, error: Lanes, terms: Host, center: int) -> Lanes:
    step, slack, _ = error
    product = simd.multiply_add(simd.to_float32(dot), step, slack)
    return simd.multiply_add(product, terms[0, center], terms[1, center])


def scores(centers: Coarse, tiles: Host, at: int, error: Lanes, group: Four) -> Four:
    """Bound squared distances from below, less each row's squared length."""
    entries, terms, n_entries, bits = centers[:4]
    if bits == 8:
        a = simd.full(np.int32(terms[2, group[0]]), TILE)
        b = simd.full(np.int32(terms[2, group[1]]), TILE)
        c = simd.full(np.int32(terms[2, group[2]]), TILE)
        d = simd.full(np.int32(terms[2, group[3]]), TILE)
        for entry in range(n_entries):
            rows = simd.load(tiles, at + (_NOTES + entry) * TILE, TILE)
            a = simd.dot_bytes(a, rows, entries[group[0], entry])
            b = simd.dot_bytes(b, rows, entries[group[1], entry])
            c = simd.dot_bytes(c, rows, entries[group[2], entry])
            d = simd.dot_bytes(d, rows, entries[group[3], entry])
    else:
        a = b = c = d = simd.full(np.int32(0), TILE)
        for entry in range(n_entries):
            rows = simd.load(tiles, at + (_NOTES + entry) * TILE, TILE)
            a = simd.dot_pairs(a, rows, entries[group[0], entry])
            b = simd.dot_pairs(b, rows, entries[group[1], entry])
            c = simd.dot_pairs(c, rows, entries[group[2], entry])
            d = simd.dot_pairs(d, rows, entries[group[3], entry])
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
    step = simd.full(np.float32(centers.step), TILE)
    if not centers.step or centers.bits == 8:
        step = simd.gather(centers.terms[0], label) * -0.5
    # The score is low by at most twice its slack, and its centre's rounding.
    score = score + step * (4 * slack + step * (centers.length**2 * 2.0**-19))
    return simd.sqrt(score + square) * (1 + 2.0**-21) + 2.0**-60


def ceiling(centers: Coarse, error: Lanes, distance: Lanes) -> Lanes:
    columns = centers.n_entries * 32 // centers.bits
    shortest = error[2] * (1 - (2 * columns + 24) * 2.0**-24) - 2.0**-79
    return distance * distance * (1 + 2.0**-20) - shortest
