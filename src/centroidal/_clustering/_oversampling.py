"""k-means||: seeding in a handful of passes (Bahmani et al., 2012).

Each pass draws many rows at once, by their distance from those drawn before. These
candidates, weighted by the rows nearest to them, are then clustered on the host.
"""

import numpy as np

from .._blocks import Assignment, Job, Rows, SeedDistances
from .._blocks._distinct import distinct_rows, first_occurrences, rows_at
from .._progress import counted
from ._lloyd import lloyd
from ._recipe import Seeding
from ._seeding import kmeans_plus_plus

_ROUNDS = 4
_UPDATES = 20


def kmeans_parallel(rows: Rows, k: int, rng: np.random.Generator) -> Seeding:
    candidates = rows.take(rows_at(rows, rng.random(1)))
    for _ in counted("seeding", range(_ROUNDS), _ROUNDS):
        distances = SeedDistances(rows, candidates, frugal=True)
        if distances.exhausted:
            break
        _, drawn = distances.draw(rng.random(2 * k + 16))
        candidates = np.concatenate([candidates, drawn[first_occurrences(drawn)[0]]])
        del distances
    if len(candidates) < k:  # A few far rows took all of the draws.
        more = np.concatenate(
            [candidates, rows.take(distinct_rows(rows, k, rng.random))]
        )
        candidates = more[first_occurrences(more)[0]]
    nearest = Assignment(rows)
    nearest.step(candidates)
    sizes = nearest.sizes()
    summary = Rows(candidates, sizes / sizes.max(), job=Job(k, _UPDATES, k))
    start = summary.take(kmeans_plus_plus(summary, k, rng).rows)
    *_, last = lloyd(Assignment(summary), start, _UPDATES)
    return Seeding(centers=last.centers, replayable=False)
