"""Screening: cheap arithmetic that proves most labels, and lists the rows in doubt.

A screen writes each row's label and its *margin*: a lower bound, in the tiles'
units, on how much farther any other centre is. A positive margin proves the label.

`Coarse` and `Fine` centres each come with the six functions that are chosen below.
"""

from typing import Any

import numpy as np

from ..._arrays import Host
from . import _coarse, _fine
from . import _simd as simd
from ._bounds import WORD, Proofs
from ._coarse import Coarse
from ._compile import by_class, hot_kernel, inline
from ._fine import Fine
from ._simd import TILE, signed, unsigned
from ._tiles import (
    FARTHEST,
    GROUP,
    Four,
    Lanes,
    Loader,
    Tiles,
    direct_distances,
    list_rows,
)

pack = by_class({Coarse: _coarse.pack, Fine: _fine.pack})
"""Load a tile, in the form that is scored."""
errors = by_class({Coarse: _coarse.errors, Fine: _fine.errors})
"""What the other functions need to know about a packed tile's rounding."""
scores = by_class({Coarse: _coarse.scores, Fine: _fine.scores})
"""Score a packed tile against a group of centres; lower is nearer."""
lower = by_class({Coarse: _coarse.lower, Fine: _fine.lower})
upper = by_class({Coarse: _coarse.upper, Fine: _fine.upper})
"""The difference `lower` - `upper` of two scores never exceeds that in distance."""
ceiling = by_class({Coarse: _coarse.ceiling, Fine: _fine.ceiling})
"""The highest score that a centre within a given distance can have."""


@inline
def open_tile(
    x: Host,
    centers: Any,
    loader: Loader,
    tiles: Tiles,
    rows: Host,
    first: int,
    is_whole: bool,
) -> int:
    """Pack ``x[rows[first:]]``, unless it is kept already; return where it is."""
    kept = is_whole and tiles.n_kept > 0
    at = (first // TILE if kept else tiles.n_kept) * tiles.stride
    if not (kept and tiles.filled):
        pack(centers, x, rows, first, loader, tiles, at)
    return at


@inline
def prefetch_tile(tiles: Tiles, first: int) -> None:
    """Start fetching a kept tile; the processor follows on by itself in a long one."""
    at = first // TILE * tiles.stride
    for entry in range(0, min(tiles.stride, 1024), 16):
        simd.prefetch(tiles.packed, at + entry)


@inline
def _rank(
    best: Lanes, second: Lanes, label: Lanes, score: Lanes, center: int
) -> tuple[Lanes, Lanes, Lanes]:
    """Update the two lowest scores, and the label of the lowest."""
    return (
        simd.minimum(score, best),
        simd.minimum(simd.maximum(score, best), second),
        simd.where(score < best, center, label),
    )


@inline
def _group(members: Host, first: int) -> Four:
    return (
        unsigned(members[unsigned(first)]),
        unsigned(members[unsigned(first + 1)]),
        unsigned(members[unsigned(first + 2)]),
        unsigned(members[unsigned(first + 3)]),
    )


@inline
def _choose_bundles(
    proofs: Proofs, places: Host, start: int, stop: int, chosen: Host
) -> tuple[int, float]:
    """List the bundles that may matter to some of ``places[start:stop]``.

    Return their number, and the least gap to any of the others.
    """
    count, width = signed(0), proofs.gaps.shape[1]
    skipped = simd.full(np.float32(FARTHEST), WORD)
    for word in range(0, width, WORD):
        gaps, last = simd.full(np.float32(FARTHEST), WORD), -1
        for index in range(start, stop):
            home = places[unsigned(index)] // TILE
            if home != last:
                own = simd.load(proofs.gaps, home * width + word, WORD)
                gaps, last = simd.minimum(own, gaps), home
        # A gap that will soon be used up is worth measuring again now.
        near = gaps <= simd.load(proofs.drifts, word, WORD)
        count = list_rows(simd.bits(near, WORD), word, chosen, count)
        skipped = simd.where(near, skipped, simd.minimum(gaps, skipped))
    return count, simd.least(skipped)


@inline
def _score_bundles(
    centers: Any,
    packed: Host,
    at: int,
    error: Lanes,
    proofs: Proofs,
    chosen: Host,
    minima: Host,
) -> tuple[Lanes, Lanes, Lanes]:
    """Return a tile's two lowest scores, and the label of the lowest.

    Unless it is empty, `minima` receives the lowest score in each bundle.
    """
    members, size = proofs.members, proofs.bundle_size
    best = simd.full(np.float32(np.inf), TILE)
    second = simd.full(np.float32(FARTHEST), TILE)
    label = simd.full(np.int32(0), TILE)
    for index in range(chosen.size):
        start = chosen[index] * size
        for member in range(start, min(start + size, members.size), GROUP):
            group = _group(members, member)
            p, q, r, s = scores(centers, packed, at, error, group)
            if minima.size:
                low = simd.minimum(simd.minimum(p, q), simd.minimum(r, s))
                if member > start:
                    low = simd.minimum(low, simd.load(minima, index * TILE, TILE))
                simd.store(minima, index * TILE, low)
            best, second, label = _rank(best, second, label, p, group[0])
            best, second, label = _rank(best, second, label, q, group[1])
            best, second, label = _rank(best, second, label, r, group[2])
            best, second, label = _rank(best, second, label, s, group[3])
    return best, second, label


@hot_kernel
def screen(
    x: Host,
    centers: Any,
    loader: Loader,
    tiles: Tiles,
    proofs: Proofs,
    whole: Host,
    loose: Host,
    minima: Host,
    doubtful: Host,
    spare_rows: Host,
    chosen: Host,
) -> int:
    """Screen the tiles that start at the places `whole`, and the places `loose`.

    List the places left in doubt, and return their number. With no whole tiles,
    `doubtful` may overlay `loose`. `spare_rows` and `chosen` are scratch for rows and
    bundles. If `minima` has room for a tile for each bundle, renew whole tiles' gaps.
    """
    labels, margins, order, _, _, gaps, _ = proofs
    n, d = x.shape
    loose_rows = spare_rows[: loose.size]
    for index in range(loose.size):
        place = loose[index]
        loose_rows[index] = order[unsigned(place)] if gaps.size else place

    count, chosen[0] = 0, 0
    for job in range(whole.size + (loose.size + TILE - 1) // TILE):
        is_whole = job < whole.size
        first = whole[job] if is_whole else (job - whole.size) * TILE
        lanes = min(TILE, (n if is_whole else loose.size) - first)
        rows = order if is_whole else loose_rows
        at = open_tile(x, centers, loader, tiles, rows, first, is_whole)
        if tiles.filled and job + 1 < whole.size:
            prefetch_tile(tiles, whole[job + 1])
        n_chosen, least_skipped = 1, FARTHEST
        if gaps.size:
            start, stop = (job, job + 1) if is_whole else (first, first + lanes)
            places = whole if is_whole else loose
            n_chosen, least_skipped = _choose_bundles(
                proofs, places, start, stop, chosen
            )
        lows = minima[: n_chosen * TILE * is_whole]

        error = errors(centers, tiles.packed, at, d)
        best, second, label = _score_bundles(
            centers, tiles.packed, at, error, proofs, chosen[:n_chosen], lows
        )
        nearest = upper(centers, error, best, label)
        for index in range(lows.size // TILE):
            low = simd.minimum(simd.load(lows, index * TILE, TILE), FARTHEST)
            gap = simd.maximum(lower(centers, error, low) - nearest, 0)
            gaps[unsigned(first // TILE), unsigned(chosen[index])] = simd.least(gap)
        margin = simd.maximum(lower(centers, error, second) - nearest, 0)
        margin = simd.minimum(margin, least_skipped)

        target = first if is_whole else labels.size - TILE
        simd.store(labels, target, label)
        simd.store(margins, target, margin)
        for lane in range(signed(0) if is_whole else lanes):
            labels[unsigned(loose[first + lane])] = labels[unsigned(target + lane)]
            margins[unsigned(loose[first + lane])] = margins[unsigned(target + lane)]
        unsure = simd.bits(margin <= 0, lanes)
        while unsure:
            index, unsure = first + simd.lowest_bit(unsure), unsure & (unsure - 1)
            doubtful[count] = index if is_whole else loose[index]
            count += 1
    return count


@hot_kernel
def decide(
    x: Host, places: Host, columns: Host, distances: Host, k: int, proofs: Proofs
) -> None:
    """Label rows by direct float64 distance to the (d, k) centres in `columns`."""
    for place in places:
        direct_distances(x, proofs.order[place], columns, distances)
        label, best = 0, distances[0]
        for center in range(1, k):
            if distances[center] < best:
                label, best = center, distances[center]
        proofs.labels[place] = label if best < np.inf else -1
