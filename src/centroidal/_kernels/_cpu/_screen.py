"""Screening: cheap arithmetic proves most labels, and names the rivals in the rest.

A screen writes each row's label and its *margin*: a lower bound, in the tiles'
units, on how much farther any other centre is. A positive margin proves the label.

`Coarse` and `Fine` centres each come with the six functions that are chosen below.
"""

from typing import Any, NamedTuple

import numpy as np

from ..._arrays import Host
from . import _coarse, _fine, _settle
from . import _simd as simd
from ._baton import drop, pick_up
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


class Effort(NamedTuple):
    """When to settle rows in float64, and when to leave them to a finer screen."""

    credit: float
    """The groups that can be measured for what it costs to start that screen."""
    worth: float
    """That screen's cost for a row and a centre, in groups; 0 to seek no rivals."""
    most_left: float
    """The share of the rows beyond which that screen should do them all."""


class Scratch(NamedTuple):
    effort: Effort
    minima: Host
    """A tile for each group; it may be empty unless gaps or rivals are sought."""
    left: Host
    """Receives the places that are left to a finer screen."""
    lists: Host
    """Room for the loose rows, and then for the bundles."""
    rivals: Host
    """For `list_rivals`."""
    numbers: Host
    """Those of the centres; lanes fill faster from memory than from a register."""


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
    best: Lanes, second: Lanes, label: Lanes, score: Lanes, center: Any
) -> tuple[Lanes, Lanes, Lanes]:
    """Update the two lowest scores, and the label of the lowest."""
    return (
        simd.minimum(score, best),
        simd.minimum(simd.maximum(score, best), second),
        simd.where(score < best, center, label),
    )


@inline
def group_at(members: Host, first: int) -> Four:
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
    scratch: Scratch,
) -> tuple[Lanes, Lanes, Lanes]:
    """Return a tile's two lowest scores, and the label of the lowest.

    Unless it is empty, `scratch.minima` receives the lowest score in each group.
    """
    members, size = proofs.members, proofs.bundle_size
    minima, numbers = scratch.minima, scratch.numbers
    best = simd.full(np.float32(np.inf), TILE)
    second = simd.full(np.float32(FARTHEST), TILE)
    label, end = simd.full(np.int32(0), TILE), 0
    for bundle in chosen:
        start = bundle * size
        for member in range(start, min(start + size, members.size), GROUP):
            group = group_at(members, member)
            p, q, r, s = scores(centers, packed, at, error, group)
            if minima.size:
                low = simd.minimum(simd.minimum(p, q), simd.minimum(r, s))
                simd.store(minima, end, low)
                end += TILE
            best, second, label = _rank(best, second, label, p, numbers[group[0]])
            best, second, label = _rank(best, second, label, q, numbers[group[1]])
            best, second, label = _rank(best, second, label, r, numbers[group[2]])
            best, second, label = _rank(best, second, label, s, numbers[group[3]])
    return best, second, label


@inline
def _renew_gaps(
    centers: Any,
    error: Lanes,
    nearest: Lanes,
    proofs: Proofs,
    chosen: Host,
    minima: Host,
    gaps: Host,
) -> None:
    at, size = 0, proofs.bundle_size
    for bundle in chosen:
        low = simd.full(np.float32(FARTHEST), TILE)
        for _ in range(0, min(size, proofs.members.size - bundle * size), GROUP):
            low, at = simd.minimum(simd.load(minima, at, TILE), low), at + TILE
        gap = simd.maximum(lower(centers, error, low) - nearest, 0)
        gaps[unsigned(bundle)] = simd.least(gap)


@inline
def _tighten(
    centers: Any, error: Lanes, nearest: Lanes, measured: Host
) -> tuple[Lanes, Lanes]:
    """Lower `nearest` to `measured` distances; return it, and the rivals' top score."""
    limit = ceiling(centers, error, simd.load(measured, 0, TILE))
    limit = simd.where(nearest < np.inf, limit, np.inf)
    return simd.minimum(lower(centers, error, limit) * (1 + 2.0**-19), nearest), limit


@hot_kernel
def screen(
    x: Host,
    centers: Any,
    exact: Host,
    loader: Loader,
    tiles: Tiles,
    proofs: Proofs,
    whole: Host,
    loose: Host,
    renew: bool,
    scratch: Scratch,
    baton: Host,
) -> int:
    """Label the tiles that start at the places `whole`, and the places `loose`.

    Return how many places are left in doubt, or give up and return -1. `exact` is the
    centres in float64. With `renew`, renew the gaps of whole tiles.
    """
    drop(baton)
    labels, margins, order, members, size, gaps, _ = proofs
    (n, d), ((credit, worth, most_left), minima, left, lists, rivals, _) = (
        x.shape,
        scratch,
    )
    loose_rows, bundles = lists[: loose.size], lists[loose.size :]
    for index in range(loose.size):
        place = loose[index]
        loose_rows[index] = order[unsigned(place)] if gaps.size else place

    n_left, bundles[0] = 0, 0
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
                proofs, places, start, stop, bundles
            )

        chosen, error = bundles[:n_chosen], errors(centers, tiles.packed, at, d)
        best, second, label = _score_bundles(
            centers, tiles.packed, at, error, proofs, chosen, scratch
        )
        target = first if is_whole else labels.size - TILE
        simd.store(labels, target, label)
        nearest = upper(centers, error, best, label)
        runner_up = lower(centers, error, second)
        limit = simd.full(np.float32(np.inf), TILE)
        unsure = simd.bits(runner_up <= nearest, lanes) if worth else 0
        if unsure:  # To measure the leaders halves the doubt.
            simd.store(tiles.scratch, 0, nearest)
            leaders = rows[first:], labels[target:]
            _settle.measure(x, exact, leaders, unsure, loader.scale, tiles.scratch)
            nearest, limit = _tighten(centers, error, nearest, tiles.scratch)
        if renew and is_whole:
            own = gaps[unsigned(first // TILE)]
            _renew_gaps(centers, error, nearest, proofs, chosen, minima, own)
        margin = simd.maximum(runner_up - nearest, 0)
        simd.store(margins, target, simd.minimum(margin, least_skipped))

        unsure = simd.bits(margin <= 0, lanes)
        near, scored = rivals[:0], n_chosen * size
        if unsure and (worth or credit >= scored / GROUP):
            count, work = _settle.list_rivals(
                proofs, chosen, minima, limit, unsure, rivals
            )
            balance = credit + worth * scored * simd.count_bits(unsure) - work
            if balance >= 0:
                credit, near = balance, rivals[:count]
        while unsure:
            lane, unsure = simd.lowest_bit(unsure), simd.higher_bits(unsure)
            if len(near):
                row = signed(rows[first + lane])
                found = _settle.nearest_rival(x, row, exact, members, near, lane)
                labels[unsigned(target + lane)] = found
            else:
                left[n_left] = first + lane if is_whole else loose[first + lane]
                n_left += 1
        for lane in range(signed(0) if is_whole else lanes):
            labels[unsigned(loose[first + lane])] = labels[unsigned(target + lane)]
            margins[unsigned(loose[first + lane])] = margins[unsigned(target + lane)]
        if n_left > most_left * min(n, job * TILE + n / 8) and most_left < 1:
            n_left = -1
            break
    pick_up(baton)
    return n_left
