"""Ways to choose rows as centres. All of them ignore rows of weight 0."""

import math
from collections.abc import Callable

import numpy as np

from .._arrays import Host
from .._blocks import Assignment, Rows, SeedDistances
from .._blocks._distinct import distinct_rows, evenly, first_occurrences, rows_at
from .._limits import NEGLIGIBLE_WEIGHT
from .._progress import advance, stage
from ._recipe import Seeding


def too_few_rows(rows: Rows, k: int, found: int) -> ValueError:
    which, note = "distinct rows", ""
    if rows.weighted:
        which += " of positive weight"
        note = f" Weights below {NEGLIGIBLE_WEIGHT:.0e} of the largest count as 0."
    return ValueError(
        f"`k` is {k}, but the number of {which} in `x` is only {found}. "
        f"Pass k of at most {found}.{note}"
    )


def random_rows(rows: Rows, k: int, uniform: Callable[[int], Host]) -> Host:
    """Draw k rows of distinct value, each in proportion to its weight."""
    found = distinct_rows(rows, k, uniform)
    if len(found) < k:
        raise too_few_rows(rows, k, len(found))
    return found


def check_enough_rows(rows: Rows, k: int) -> None:
    """Refuse a `k` above the number of distinct rows, in a few passes at most."""
    sample = np.arange(0, rows.n, max(rows.n // (k + k // 2 + 2), 1))
    counted = rows.with_weight(sample)
    if len(counted) < k or len(first_occurrences(rows.take(counted))[0]) < k:
        random_rows(rows, k, evenly)


def kmeans_plus_plus(rows: Rows, k: int, rng: np.random.Generator) -> Seeding:
    """Choose k rows by greedy k-means++ (Arthur and Vassilvitskii, 2007)."""
    first = rows_at(rows, rng.random(1))
    quantiles = rng.random((k - 1, 2 + int(math.log(k))))
    distances, batches = SeedDistances(rows, rows.take(first)), []
    # Kernels that queue their rounds would wait for the device after each batch.
    size = 64 if rows.kernels.grows_seeds else max(2**22 // (rows.n * rows.d), 1)
    with stage("seeding", k - 1):
        for start in range(0, max(k - 1, 1), size):
            batches.append(distances.grow(quantiles[start : start + size]))
            advance(len(batches[-1][1]))
    candidates, winners = map(np.concatenate, zip(*batches, strict=True))
    if len(winners) < k - 1:
        raise too_few_rows(rows, k, len(winners) + 1)
    chosen = candidates[np.arange(k - 1), winners]
    return Seeding((*first.tolist(), *chosen.tolist()), candidates=candidates)


def refill(
    assignment: Assignment, centers: Host, empty: Host
) -> tuple[Host, list[int]]:
    """Move each `empty` centre in turn to the row that is farthest from any."""
    rows, live = assignment.rows, np.delete(centers, empty, axis=0)
    distances = SeedDistances(rows, live, frugal=True, step=assignment.last)
    centers, chosen = centers.copy(), list[int]()
    for cluster in empty:
        if distances.exhausted:
            k = len(centers)
            raise too_few_rows(rows, k, k - len(empty) + len(chosen))
        chosen.append(distances.farthest())
        centers[cluster] = rows.take(chosen[-1:])[0]
        distances.add_best(centers[cluster, None])
    return centers, chosen
