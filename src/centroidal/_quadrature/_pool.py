"""The pool: dozens of rows for each node, on the host, from which nodes are designed.

Every choice is made on it, so its cost does not grow with the sample, and it comes out
the same on every backend. Only weights and labels need passes over all of the rows.
"""

from typing import Any

import numpy as np

from .._arrays import Host
from .._blocks import Job, Rows
from .._blocks._distinct import distinct_rows, evenly, first_occurrences, rows_at
from .._blocks._mapped import MappedRows
from .._clustering import KMeansResult, kmeans
from .._kernels import backend_of
from ._embedding import Embedding

KERNEL_PASS = 8
"""The cost of a pass of kernel means, in assignments."""

_ROWS_PER_NODE = 64
_UPDATES = 10
"""More updates of the centres do not lower the error of any rule."""
_CROWDED = 2
"""A cluster with this many times its share of the rows is given more centres."""
_MOST_ENTRIES = 2**21


def pool_size(rows: Rows, k: int, per_node: int = _ROWS_PER_NODE) -> int:
    most = min(_MOST_ENTRIES // (rows.d + 8), 1024 * per_node)
    return max(min(per_node * max(k, 256), most), 8 * k)


def _is_whole(rows: Rows, count: int) -> bool:
    return not rows.weighted and rows.n <= count


def draw_rows(rows: Rows, count: int, rng: np.random.Generator) -> Host:
    """Return at most `count` row numbers that, equally weighted, mimic the sample."""
    if _is_whole(rows, count):
        return np.arange(rows.n)
    count = min(count, 64 * rows.n)
    # One from each stretch of the rows, which suits a Markov chain.
    quantiles = (np.arange(count) + rng.random(count)) / count
    return rows_at(rows, np.minimum(quantiles, 1 - 2.0**-50))


def few_distinct_rows(rows: Rows, k: int) -> Host | None:
    """Return a row for each distinct value, or None if there are more than `k`."""
    if _is_whole(rows, k):
        return first_occurrences(rows.take(np.arange(rows.n)))[0]
    wanted = min(k, rows.n) + 1
    found = distinct_rows(rows, wanted, evenly)
    return np.sort(found) if len(found) <= k else None


class Pool:
    """Rows drawn by weight from a sample that has more than `k` distinct ones."""

    def __init__(self, rows: Rows, k: int, rng: np.random.Generator) -> None:
        self.rows, size = rows, pool_size(rows, k)
        self.is_whole = _is_whole(rows, size)
        self.indices = draw_rows(rows, size, rng)
        self.values = rows.take(self.indices)
        if len(first_occurrences(self.values)[0]) <= k:
            rare = np.setdiff1d(distinct_rows(rows, k + 1, rng.random), self.indices)
            self.indices = np.append(self.indices, rare)
            self.values = rows.take(self.indices)
        self.embedding = Embedding.fit(self.values)
        self.points = self.embed(self.values)
        self.distinct, firsts = first_occurrences(self.points)
        """The places of the distinct `points`."""
        self.masses = np.bincount(firsts)[firsts] / len(firsts)
        """The share of the pool that lies on each point."""
        self.sample = MappedRows(rows, self.embedding)

    def embed(self, values: Host) -> Host:
        points: Host = self.embedding(backend_of(values), values.astype(np.float64))
        return points

    def cluster(
        self, k: int, init: Any, max_iter: int | None, rng: np.random.Generator
    ) -> KMeansResult:
        """Cluster the points; `init` is a method's name, or centres in data units."""
        # Rows that differ by a millionth of the spread can fall on one point.
        k = min(k, len(self.distinct))
        updates = _UPDATES if max_iter is None else max_iter
        if not isinstance(init, str):
            return kmeans(self.points, k, init=self.embed(init[:k]), max_iter=updates)
        fit = kmeans(self.points, k, init=init, max_iter=updates, rng=rng)
        # Heavy tails draw most centres away, and leave the bulk in a few clusters.
        labels = fit.labels[self.distinct]
        sizes = np.bincount(labels)[labels]
        excess = np.maximum(1 - _CROWDED * len(self.points) / k / sizes, 0)
        moved = min(int(k * excess.sum() / len(self.points)), k // 2)
        if moved == 0:
            return fit
        crowded = rng.choice(self.distinct, moved, False, excess / excess.sum())
        centers = np.concatenate([fit.centers[:-moved], self.points[crowded]])
        return kmeans(self.points, k, init=centers, max_iter=updates)

    def central_rows(self, fit: KMeansResult) -> Host:
        """Return the place in the pool of the row nearest to each cluster's centre."""
        gaps = self.points - fit.centers[fit.labels]
        order = np.lexsort((np.vecdot(gaps, gaps), fit.labels))
        places: Host = order[np.cumsum(fit.sizes) - fit.sizes]
        return places


def on_host(points: Host, pairs_per_point: int) -> Rows:
    """Wrap embedded points, with kernels that suit that much work."""
    return Rows(points, job=Job(pairs_per_point, KERNEL_PASS, inexact_sums=True))
