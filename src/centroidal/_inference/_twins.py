"""Condition on a family of k-means++ draws, not on the one that was made.

A row near a boundary can settle on either side, as the start decides. So one start soon
leaves the final clusters along a course, where others would still reach them. A *twin*
swaps each drawn row for another of the same final cluster. The swaps form a group that
the labels alone fix, so every twin has the same family. Given that family, the null
density is weighed by the total chance of the twins that reach those clusters.
"""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from .._arrays import Host
from .._clustering import Seeding
from .._kernels._sets import clip, intersect, subtract, union
from ._laws import Weight
from ._region import Region
from ._subject import Subject

_FAMILY = 16
"""A power of two."""
_MOST_ROWS, _MOST_CLUSTERS, _FEWEST_COLUMNS = 500, 6, 5
"""Twins cost a walk each. With more rows those would be cut short; with more clusters
few twins keep their winners; and in fewer columns few rows can settle either way."""


def twins_of_start(subject: Subject) -> list[Seeding]:
    """Return the rest of the family of a fit's draws, if it is worth walking."""
    rows, (seeding, *others) = subject.rows, subject.recipe.seedings
    pays = (
        rows.n <= _MOST_ROWS
        and rows.d >= _FEWEST_COLUMNS
        and subject.k <= _MOST_CLUSTERS
    )
    if others or seeding.candidates is None or not pays:
        return []
    return _family(seeding, subject.every_label)[1:]


def _family(seeding: Seeding, labels: Host) -> list[Seeding]:
    """Flip the low bits of each drawn row's rank in its cluster, in every way."""
    assert seeding.candidates is not None
    order, sizes = np.argsort(labels, kind="stable"), np.bincount(labels)
    starts = (np.cumsum(sizes) - sizes)[labels]
    ranks = np.argsort(order) - starts
    # Below the first bit in which it differs from the size, any rank is a row's.
    _, bit_lengths = np.frexp(ranks ^ sizes[labels])
    free = 2 ** (bit_lengths - 1) - 1
    swaps = (order[starts + (ranks ^ (flips & free))] for flips in range(_FAMILY))
    return [
        Seeding(tuple(to[list(seeding.rows)].tolist()), None, to[seeding.candidates])
        for to in swaps
    ]


def _holds(intervals: Host, points: Host) -> Host:
    return np.asarray(np.searchsorted(intervals.ravel(), points) % 2 == 1)


def pool(regions: Sequence[Region]) -> Region:
    """Add up the weighted regions of one law, whose extreme side is above 0."""
    law, weights = regions[0].law, [r.weight for r in regions if r.weight is not None]
    counted = [union(r.found, clip(r.unknown, 0, np.inf)) for r in regions]
    jumps = np.unique([0.0, *chain.from_iterable(each.flat for each in counted)])
    grid = np.unique(
        np.concatenate([law.offsets(jumps), *(w.offsets for w in weights)])
    )
    middles = law.points((grid[1:] + grid[:-1]) / 2)
    present = np.array([_holds(each, middles) for each in counted])
    # Where none counts, the weight only tells how much was left unexplored.
    present |= ~present.any(axis=0)
    ends = np.repeat(grid, 2)[1:-1]
    logs = np.array([np.interp(ends, *weight) for weight in weights])
    logs = np.logaddexp.reduce(np.where(present.repeat(2, axis=1), logs, -np.inf))

    # Masses are integrated piece by piece, so no piece may span a jump.
    pieces = np.column_stack([jumps[:-1], jumps[1:]])
    unknown = union(*(r.unknown for r in regions))
    above = clip(unknown, 0, np.inf)
    found = subtract(intersect(pieces, union(*counted)), above)
    unknown = np.concatenate([clip(unknown, -np.inf, 0), intersect(pieces, above)])
    return Region(law, found, unknown, Weight(ends, logs))
