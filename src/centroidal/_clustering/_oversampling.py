"""k-means||: seeding in a handful of passes (Bahmani et al., 2012).

Each pass draws many rows at once, by their distance from those drawn before. These
candidates, weighted by the rows nearest to them, are then clustered on the host.
"""

import numpy as np

from .._arrays import Host
from .._blocks import Assignment, Job, Rows, SeedDistances, Site
from .._blocks._distinct import distinct_rows, first_occurrences, rows_at
from .._progress import counted
from ._lloyd import lloyd
from ._recipe import Seeding
from ._seeding import kmeans_plus_plus

_ROUNDS = 4
_UPDATES = 20


def _candidates(rows: Rows, k: int, rng: np.random.Generator) -> Host:
    found = [rows.take(rows_at(rows, rng.random(1)))]
    distances = SeedDistances(rows, found[0], frugal=True)
    for index in counted("seeding", range(_ROUNDS), _ROUNDS):
        if index:
            distances.add_all(found[-1])
        if distances.exhausted:
            break
        _, drawn = distances.draw(rng.random(2 * k + 16))
        found.append(drawn[first_occurrences(drawn)[0]])
    if sum(map(len, found)) < k:  # A few far rows took all of the draws.
        found.append(rows.take(distinct_rows(rows, k, rng.random)))
    candidates = np.concatenate(found)
    return np.asarray(candidates[first_occurrences(candidates)[0]])


def _shares(rows: Rows, candidates: Host) -> Host:
    """Return the weight that is nearest to each candidate."""
    prepared, count = rows.prepare(candidates), len(candidates)

    def weigh(site: Site) -> Host:
        labels = prepared.nearest(site)
        return site.kernels.totals(site.weights()[:, None], labels, count)[:, 0]

    # Rounded, so that the order of addition leaves no trace.
    fractions, exponents = np.frexp(rows.sum(weigh))
    return np.asarray(np.ldexp(fractions.astype(np.float32), exponents, dtype=float))


def kmeans_parallel(rows: Rows, k: int, rng: np.random.Generator) -> Seeding:
    candidates = _candidates(rows, k, rng)
    summary = Rows(candidates, _shares(rows, candidates), job=Job(k, _UPDATES, k))
    start = summary.take(kmeans_plus_plus(summary, k, rng).rows)
    *_, last = lloyd(Assignment(summary), start, _UPDATES)
    return Seeding(centers=last.centers, replayable=False)
