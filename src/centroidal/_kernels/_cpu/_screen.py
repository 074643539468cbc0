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
from ._bounds import BUNDLES, Proofs
from ._coarse import Coarse
from ._compile import by_class, inline, kernel
from ._fine import Fine
from ._simd import TILE, signed, unsigned
from ._tiles import FARTHEST, GROUP, Four, Lanes, Loader, Tiles, direct_distances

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
def _bundles_to_score(proofs: Proofs, places: Host, start: int, stop: int) -> Any:
    """Return a bit for each bundle that may matter to some of ``places[start:stop]``.

    Return also the least gap to any of the others.
    """
    gaps, last = simd.full(np.float32(FARTHEST), BUNDLES), -1
    for index in range(start, stop):
        home = places[unsigned(index)] // TILE
        if home != last:
            gaps = simd.minimum(simd.load(proofs.gaps, home * BUNDLES, BUNDLES), gaps)
            last = home
    # A gap that will soon be used up is worth measuring again now.
    near = gaps <= simd.load(proofs.drifts, 0, BUNDLES)
    count = (proofs.members.size - 1) // proofs.bundle_size + 1
    return simd.bits(near, count), simd.least(simd.where(near, FARTHEST, gaps))


@kernel
def screen(
    x: Host,
    centers: Any,
    loader: Loader,
    tiles: Tiles,
    proofs: Proofs,
    whole: Host,
    loose: Host,
    minima: Host,
    out: Host,
) -> int:
    """Screen the tiles that start at the places `whole`, and the places `loose`.

    List the places left in doubt in ``out[0]``, and return their number. If `minima`
    has room for a tile for each bundle, renew the whole tiles' gaps.
    """
    labels, margins, order, members, size, gaps, _ = proofs
    n, d = x.shape
    doubtful, loose_rows = out[0], out[1, : loose.size]
    for index in range(loose.size):
        loose_rows[index] = order[unsigned(loose[index])] if gaps.size else loose[index]

    count = 0
    for job in range(whole.size + (loose.size + TILE - 1) // TILE):
        is_whole = job < whole.size
        first = whole[job] if is_whole else (job - whole.size) * TILE
        lanes = min(TILE, (n if is_whole else loose.size) - first)
        rows = order if is_whole else loose_rows
        at = open_tile(x, centers, loader, tiles, rows, first, is_whole)
        if tiles.filled and job + 1 < whole.size:
            prefetch_tile(tiles, whole[job + 1])
        error = errors(centers, tiles.packed, at, d)
        chosen, least_skipped = 1, np.float32(FARTHEST)
        if gaps.size:
            start, stop = (job, job + 1) if is_whole else (first, first + lanes)
            places = whole if is_whole else loose
            chosen, least_skipped = _bundles_to_score(proofs, places, start, stop)
        renew = is_whole and minima.size > 0

        best = simd.full(np.float32(np.inf), TILE)
        second = simd.full(np.float32(FARTHEST), TILE)
        label, waiting = simd.full(np.int32(0), TILE), chosen
        while waiting:
            bundle, waiting = simd.lowest_bit(waiting), waiting & (waiting - 1)
            low = simd.full(np.float32(FARTHEST), TILE)
            end = min((bundle + 1) * size, members.size)
            for member in range(bundle * size, end, GROUP):
                group = _group(members, member)
                p, q, r, s = scores(centers, tiles.packed, at, error, group)
                best, second, label = _rank(best, second, label, p, group[0])
                best, second, label = _rank(best, second, label, q, group[1])
                best, second, label = _rank(best, second, label, r, group[2])
                best, second, label = _rank(best, second, label, s, group[3])
                if renew:
                    low = simd.minimum(simd.minimum(p, q), low)
                    low = simd.minimum(simd.minimum(r, s), low)
                    simd.store(minima, bundle * TILE, low)

        nearest = upper(centers, error, best, label)
        while renew and chosen:
            bundle, chosen = simd.lowest_bit(chosen), chosen & (chosen - 1)
            gap = (
                lower(centers, error, simd.load(minima, bundle * TILE, TILE)) - nearest
            )
            gaps[first // TILE, bundle] = simd.least(simd.maximum(gap, 0))
        margin = simd.maximum(lower(centers, error, second) - nearest, 0)
        margin = simd.minimum(margin, least_skipped)

        target = first if is_whole else labels.size - TILE
        simd.store(labels, target, label)
        simd.store(margins, target, margin)
        for lane in range(signed(0) if is_whole else lanes):
            place = unsigned(loose[unsigned(first + lane)])
            labels[place] = labels[unsigned(target + lane)]
            margins[place] = margins[unsigned(target + lane)]
        unsure = simd.bits(margin <= 0, lanes)
        while unsure:
            index, unsure = first + simd.lowest_bit(unsure), unsure & (unsure - 1)
            doubtful[count] = index if is_whole else loose[index]
            count += 1
    return count


@kernel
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
