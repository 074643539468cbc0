"""Bounds that let a pass skip rows and centres, by the triangle inequality.

A row's *margin* proves its label until the centres have moved that far (Hamerly,
2010). With many centres, nearby ones form *bundles*, and rows are sorted so that a
tile's rows lie together. A tile then has a *gap* to each bundle: a lower bound on how
much farther the bundle's centres are from each row than its nearest centre (after
Ding et al., "Yinyang k-means", 2015). A bundle with a positive gap is not scored.
"""

from typing import NamedTuple

import numpy as np

from ..._arrays import Host
from . import _simd as simd
from ._compile import hot_kernel, inline, kernel
from ._simd import TILE, unsigned
from ._tiles import FARTHEST, list_rows, row_distance

WORD = 64
"""Bundles are handled this many at a time."""

_ROUND_DOWN = 1 - 2.0**-22


class Proofs(NamedTuple):
    """A block's labels and bounds. A *place* is a row's position in `order`."""

    labels: Host
    """By place, padded to whole tiles and one more for scratch, like `margins`."""
    margins: Host
    order: Host
    """The row at each place."""
    members: Host
    """The centres, one bundle after another, padded to whole groups."""
    bundle_size: int
    gaps: Host
    """(tiles, bundles), padded with infinity to whole words; empty for one bundle."""
    drifts: Host
    """How far each bundle's centres moved last; padded with -1."""


@kernel
def sort_by_label(
    labels: Host, members: Host, starts: Host, order: Host, out: Host
) -> None:
    """Fill `order` with the rows, by their labels' positions in `members`.

    `out` receives their labels in that order.
    """
    for row in range(order.size):
        starts[unsigned(labels[row])] += 1
    place = 0
    for center in members:
        place, starts[center] = place + starts[center], place
    for row in range(order.size):
        label = unsigned(labels[row])
        order[unsigned(starts[label])], out[unsigned(starts[label])] = row, label
        starts[label] += 1


@kernel
def unsort(values: Host, order: Host, out: Host) -> None:
    for place in range(order.size):
        out[unsigned(order[place])] = values[place]


@hot_kernel
def measure_drifts(old: Host, new: Host, scale: float, out: Host) -> None:
    """Find how far each centre has moved, in the tiles' units and rounded up."""
    for center in range(len(new)):
        drift = np.sqrt(row_distance(new, center, old, center)) * scale
        out[center] = drift * (1 + 2.0**-20) + 2.0**-100


@inline
def _bundle_drifts(moves: Host, proofs: Proofs) -> float:
    """Set each bundle's drift; return the most that any margin can lose."""
    largest = runner_up = 0.0
    size = proofs.bundle_size
    for bundle in range((moves.size - 1) // size + 1):
        most = 0.0
        for index in range(bundle * size, min((bundle + 1) * size, moves.size)):
            drift = moves[unsigned(proofs.members[index])]
            runner_up = max(min(drift, largest), runner_up)
            largest, most = max(drift, largest), max(drift, most)
        proofs.drifts[bundle] = most
    return largest + runner_up


@inline
def _erode_gaps(proofs: Proofs, slot: int) -> tuple[float, float, int]:
    """Lower one tile's gaps.

    Return the most that a margin can lose to the bundles left with no gap, the least
    gap to the others, and the number with none.
    """
    gaps, drifts = proofs.gaps[slot], proofs.drifts
    # Only a bundle with no gap can hold a row's own centre.
    most = near_most = simd.full(np.float32(0), WORD)
    for word in range(0, gaps.size, WORD):
        drift = simd.maximum(simd.load(drifts, word, WORD), most)
        most = simd.where(simd.load(gaps, word, WORD) <= 0, drift, most)
    own, n_near = simd.greatest(most), 0
    least = simd.full(np.float32(FARTHEST), WORD)
    for word in range(0, gaps.size, WORD):
        drift = simd.load(drifts, word, WORD)
        gap = (simd.load(gaps, word, WORD) - (drift + own)) * _ROUND_DOWN
        gap = simd.where(drift < 0, np.inf, simd.maximum(gap, 0))
        simd.store(gaps, word, gap)
        near = gap <= 0
        near_most = simd.where(near, simd.maximum(drift, near_most), near_most)
        least = simd.where(near, least, simd.minimum(gap, least))
        n_near += simd.count_bits(simd.bits(near, WORD))
    return own + simd.greatest(near_most), simd.least(least), n_near


@hot_kernel
def erode(
    moves: Host, proofs: Proofs, most_loose: int, out: Host
) -> tuple[int, int, int]:
    """Lower the bounds by the centres' `moves`, and list what is in doubt.

    A tile with over `most_loose` rows in doubt is listed whole, in ``out[0]``; the
    places in other tiles go to ``out[1]``. Return the two counts, and the number of
    gaps that are used up.
    """
    loss, n = _bundle_drifts(moves, proofs), proofs.order.size
    n_whole, n_loose, n_near = 0, simd.signed(0), 0
    for first in range(0, n, TILE):
        before = simd.load(proofs.margins, first, TILE)
        margin = before - loss
        if proofs.gaps.size:
            local_loss, least_gap, count = _erode_gaps(proofs, first // TILE)
            margin = simd.maximum(margin, simd.minimum(before - local_loss, least_gap))
            n_near += count
        simd.store(proofs.margins, first, margin * _ROUND_DOWN)
        unsure = simd.bits(margin <= 0, n - first)
        if simd.count_bits(unsure) > most_loose:
            out[0, n_whole] = first
            n_whole += 1
        else:
            n_loose = list_rows(unsure, first, out[1], n_loose)
    return n_whole, n_loose, n_near
