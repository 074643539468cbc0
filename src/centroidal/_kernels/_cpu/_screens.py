"""Find labels by ever finer arithmetic, each on the rows that the last left in doubt.

A screen writes each row's label and its *margin*: a lower bound, in the tiles'
units, on how much farther the second centre is than the first. A positive margin
proves the label, and still does after the centres have moved by less (Hamerly,
"Making k-means even faster", 2010).
"""

from typing import NamedTuple

import numpy as np

from ..._arrays import Host
from . import _simd as simd
from ._compile import inline, kernel
from ._simd import TILE, signed, unsigned
from ._tiles import (
    GROUP,
    Lanes,
    Loader,
    direct_distances,
    distance_errors,
    group_distances,
    list_rows,
    load_tile,
    row_distance,
)

FARTHEST = 2.0**126
"""Stands in for a squared distance that overflowed, or for a missing centre."""


class Verdicts(NamedTuple):
    """Per-row output of the screens, padded to whole tiles."""

    labels: Host
    margins: Host
    doubtful: Host
    """Receives the rows whose margin is not positive; may be the rows screened."""


@inline
def rank(
    best: Lanes, second: Lanes, label: Lanes, score: Lanes, center: int
) -> tuple[Lanes, Lanes, Lanes]:
    """Update the two lowest scores, and the label of the lowest."""
    return (
        simd.minimum(score, best),
        simd.minimum(simd.maximum(score, best), second),
        simd.where(score < best, center, label),
    )


@inline
def record(
    out: Verdicts, rows: Host, first: int, label: Lanes, margin: Lanes, count: int
) -> int:
    """Write the verdicts on one tile; return the new count of doubtful rows."""
    labels, margins, doubtful = out
    margin = simd.maximum(margin, 0)  # NaN too becomes 0.
    size = min(TILE, rows.size - first)
    start = rows[first]
    if size == TILE and rows[first + TILE - 1] == start + TILE - 1:
        simd.store(labels, start, label)
        simd.store(margins, start, margin)
    else:
        spare = labels.size - TILE
        simd.store(labels, spare, label)
        simd.store(margins, spare, margin)
        for lane in range(size):
            row = unsigned(rows[unsigned(first + lane)])
            labels[row] = labels[unsigned(spare + lane)]
            margins[row] = margins[unsigned(spare + lane)]
    unsure = simd.bits(margin <= 0, size)
    while unsure:
        doubtful[count] = rows[first + simd.lowest_bit(unsure)]
        count += 1
        unsure &= unsure - 1
    return count


@kernel
def screen_float32(
    x: Host, rows: Host, loader: Loader, centers: Host, tile: Host, out: Verdicts
) -> int:
    """Screen sorted `rows` by direct float32 distance; count those left in doubt."""
    count: int = signed(0)
    for first in range(0, rows.size, TILE):
        load_tile(x, rows, first, loader, tile)
        best = simd.full(np.float32(np.inf), TILE)
        second = simd.full(np.float32(FARTHEST), TILE)
        label = simd.full(np.int32(0), TILE)
        for center in range(0, centers.shape[0], GROUP):
            a, b, c, d = group_distances(tile, centers, center)
            best, second, label = rank(best, second, label, a, center)
            best, second, label = rank(best, second, label, b, center + 1)
            best, second, label = rank(best, second, label, c, center + 2)
            best, second, label = rank(best, second, label, d, center + 3)
        relative, absolute = distance_errors(tile, x.shape[1])
        lower = simd.sqrt(second) * (1 - relative) - absolute
        upper = simd.sqrt(best) * (1 + relative) + absolute
        count = record(out, rows, first, label, lower - upper, count)
    return count


@kernel
def decide_float64(
    x: Host, rows: Host, columns: Host, k: int, distances: Host, labels: Host
) -> None:
    """Label `rows` by direct float64 distance."""
    for row in rows:
        direct_distances(x, row, columns, distances)
        label, best = 0, distances[0]
        for center in range(1, k):
            if distances[center] < best:
                label, best = center, distances[center]
        labels[row] = label


@kernel
def erode_margins(
    old: Host,
    new: Host,
    scale: float,
    drifts: Host,
    n: int,
    out: Verdicts,
    most: int,
) -> int:
    """Lower the margins as the centres go from `old` to `new`.

    Return how many rows are now in doubt, and list them unless that is over `most`.
    """
    labels, margins, doubtful = out
    largest = runner_up = 0.0
    for center in range(new.shape[0]):
        drift = np.sqrt(row_distance(new, center, old, center)) * scale
        drifts[center] = drift
        largest, runner_up = max(drift, largest), max(min(drift, largest), runner_up)
    for center in range(new.shape[0]):
        own = drifts[center]
        other = runner_up if own == np.float32(largest) else largest
        drifts[center] = (own + other) * (1 + 2.0**-20) + 2.0**-100

    count = 0
    for first in range(0, n, TILE):
        loss = simd.gather(drifts, simd.load(labels, first, TILE))
        margin = (simd.load(margins, first, TILE) - loss) * (1 - 2.0**-22)
        simd.store(margins, first, margin)
        count += simd.count_bits(simd.bits(margin <= 0, n - first))
    if count > most:
        return count
    count = signed(0)
    for first in range(0, n, TILE):
        unsure = simd.bits(simd.load(margins, first, TILE) <= 0, n - first)
        count = list_rows(unsure, first, doubtful, count)
    return count
