"""Float64 distances, for the few rows and centres that a screen leaves in doubt."""

import numpy as np

from ..._arrays import Host
from . import _simd as simd
from ._bounds import Proofs
from ._compile import inline
from ._simd import TILE, signed, unsigned
from ._tiles import GROUP, Lanes, prefetch_row, row_distance

_RELATIVE, _ABSOLUTE = 2.0**-36, 2.0**-1000
"""Squared distances that are added in different orders differ by less than this."""


@inline
def measure(
    x: Host,
    centers: Host,
    pairs: tuple[Host, Host],
    lanes: int,
    scale: float,
    out: Host,
) -> None:
    """Bound the distances of some lanes' rows to their labels, in the tiles' units."""
    (rows, labels), ahead = pairs, lanes
    while ahead:
        prefetch_row(x, signed(rows[simd.lowest_bit(ahead)]))
        prefetch_row(centers, signed(labels[simd.lowest_bit(ahead)]))
        ahead = simd.higher_bits(ahead)
    while lanes:
        lane, lanes = simd.lowest_bit(lanes), simd.higher_bits(lanes)
        square = row_distance(x, signed(rows[lane]), centers, signed(labels[lane]))
        out[lane] = np.sqrt(square + _ABSOLUTE) * scale * (1 + 2.0**-21) + 2.0**-60


@inline
def list_rivals(
    proofs: Proofs, chosen: Host, minima: Host, limit: Lanes, lanes: int, out: Host
) -> tuple[int, int]:
    """List the groups of the `chosen` bundles that may score within `limit`.

    Each row of `out` gets a group's first member, and the `lanes` in which it may.
    With no `minima`, all may. Return the number of rows, and of lanes in them.
    """
    size, at, count, work = proofs.bundle_size, 0, signed(0), 0
    for bundle in chosen:
        end = min((bundle + 1) * size, proofs.members.size)
        for member in range(bundle * size, end, GROUP):
            near = lanes
            if minima.size:
                near &= ~simd.bits(limit < simd.load(minima, at, TILE), TILE)
            out[unsigned(count), 0], out[unsigned(count), 1] = member, near
            at, count = at + TILE, count + (near != 0)
            work += simd.count_bits(near)
    return count, work


@inline
def _direct_distance(x: Host, row: int, centers: Host, center: int) -> float:
    """Add the squares in order, as the portable kernels do."""
    total = 0.0
    for column in range(x.shape[1]):
        gap = centers[unsigned(center), column] - x[unsigned(row), column]
        total += gap * gap
    return total


@inline
def nearest_rival(
    x: Host, row: int, centers: Host, members: Host, rivals: Host, lane: int
) -> int:
    """Return the label of the row in a lane, or -1 if no distance is finite."""
    label, best = signed(-1), np.inf
    for index in range(len(rivals)):
        first, count = rivals[index, 0], GROUP * (rivals[index, 1] >> lane & 1)
        for member in range(first, min(first + count, len(centers))):
            center = signed(members[unsigned(member)])
            square = row_distance(x, row, centers, center)
            wins = square < best
            if abs(square - best) <= min(square, best) * _RELATIVE + _ABSOLUTE:
                new = _direct_distance(x, row, centers, center)
                old = _direct_distance(x, row, centers, label)
                wins = new < old or (new == old and center < label)
            label, best = (center, square) if wins else (label, best)
    return int(label)
