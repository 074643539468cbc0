"""Gaps from bounding boxes, where no earlier pass has measured any.

In a few columns, most boxes of centres are farther from a tile of nearby rows than
the centres in the rows' own boxes are.
"""

from typing import NamedTuple

import numpy as np

from ..._arrays import Host
from . import _simd as simd
from ._baton import drop, pick_up
from ._bounds import Proofs
from ._bundles import Bundles
from ._compile import hot_kernel, inline
from ._fine import Fine
from ._screen import ceiling, errors, group_at, lower, pack, scores, upper
from ._simd import TILE, signed, unsigned
from ._tiles import FARTHEST, GROUP, Lanes, Loader, Tiles

_LEAST_GAP = 2.0**-62
"""`upper` is too large by more than this."""
_CRATE = 8
"""So many boxes in a row are tried as one *crate* first."""


class Boxes(NamedTuple):
    size: int
    lows: Host
    highs: Host
    """In the tiles' units: a row for each box, and then one for each crate."""
    homes: Host
    """The box of each centre."""


def boxes_of(centers: Fine, bundles: Bundles, k: int) -> Boxes:
    members, size = bundles.members[:k], bundles.box_size
    values, starts = centers.values.take(members, axis=0), np.arange(0, k, size)
    homes = np.empty(k, np.intp)
    homes[members] = np.arange(k) // size
    lows, highs = (
        np.concatenate([end.reduceat(values, s) for s in (starts, starts[::_CRATE])])
        for end in (np.minimum, np.maximum)
    )
    return Boxes(size, lows, highs, homes)


@hot_kernel
def route(x: Host, bundles: Bundles, out: Host, baton: Host) -> None:
    """Label each row with a centre of the box to which the tree leads it.

    `out` has room for whole tiles.
    """
    drop(baton)
    members, _, size, middles, axes, cuts = bundles
    for first in range(0, len(x), TILE):
        simd.store(out, first, simd.full(np.int32(0), TILE))
        rows = range(unsigned(first), unsigned(min(first + TILE, len(x))))
        # Levels are the outer loop, so that the steps of different rows overlap.
        for level in middles:
            for row in rows:
                middle = unsigned(level[unsigned(out[row])])
                beyond = x[row, unsigned(axes[middle])] >= cuts[middle]
                out[row] += (signed(middle) - out[row]) * beyond
        for row in rows:
            out[row] = members[unsigned(out[row] * size)]
    pick_up(baton)


@inline
def _box_score(boxes: Boxes, box: int, tile: Host) -> Lanes:
    """Return squared distances to a box: no more than to any centre in it."""
    total = simd.full(np.float32(0), TILE)
    for column in range(boxes.lows.shape[1]):
        rows = simd.load(tile, column * TILE, TILE)
        low, high = boxes.lows[box, column], boxes.highs[box, column]
        gap = rows - simd.minimum(simd.maximum(rows, low), high)
        total = simd.multiply_add(gap, gap, total)
    return total


@hot_kernel
def open_gaps(
    x: Host,
    centers: Fine,
    boxes: Boxes,
    loader: Loader,
    tiles: Tiles,
    proofs: Proofs,
    lasting: bool,
    baton: Host,
) -> None:
    """Set the gaps, which are 0, of tiles whose rows are sorted by guessed labels.

    Unless they are `lasting`, for later passes, only their signs matter.
    """
    drop(baton)
    labels, _, order, members, size, gaps, _ = proofs
    (n, d), tile, at = x.shape, tiles.packed, signed(0)
    per_box, n_bundles = boxes.size // size, (members.size + size - 1) // size
    n_boxes = (n_bundles + per_box - 1) // per_box
    for first in range(0, n, TILE):
        pack(centers, x, order, first, loader, tiles, at)
        error, best = errors(centers, tile, at, d), simd.full(np.float32(np.inf), TILE)
        start = boxes.homes[labels[first]] * boxes.size
        stop = (boxes.homes[labels[min(first + TILE, n) - 1]] + 1) * boxes.size
        for member in range(start, min(stop, members.size), GROUP):
            p, q, r, s = scores(centers, tile, at, error, group_at(members, member))
            low = simd.minimum(simd.minimum(p, q), simd.minimum(r, s))
            best = simd.minimum(low, best)
        nearest = upper(centers, error, best, simd.load(labels, first, TILE))
        limit, own = ceiling(centers, error, nearest), gaps[first // TILE]
        box, is_crate = 0, True
        while box < n_boxes:
            score = _box_score(
                boxes, n_boxes + box // _CRATE if is_crate else box, tile
            )
            is_far = simd.count_bits(simd.bits(limit < score, TILE)) == TILE
            if is_crate and not is_far:
                is_crate = False  # Try its boxes one by one.
                continue
            end = box + (_CRATE if is_crate else 1)
            if is_far:
                gap = _LEAST_GAP
                if lasting:
                    far = lower(centers, error, simd.minimum(score, FARTHEST))
                    gap = max(simd.least(far - nearest), gap)
                for bundle in range(box * per_box, min(end * per_box, n_bundles)):
                    own[unsigned(bundle)] = gap
            box, is_crate = end, end % _CRATE == 0
    pick_up(baton)
