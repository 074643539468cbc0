"""The ways to choose nodes and weights."""

from typing import NamedTuple

import numpy as np

from .._arrays import Array, Host
from .._blocks import Assignment, Rows, RowState
from .._blocks._distinct import first_occurrences
from .._blocks._mapped import MappedRows
from .._blocks._strata import Strata, draw_from_strata
from .._clustering import KMeansResult
from ._descent import descend
from ._discrepancy import Kernel, best_weights
from ._exchange import Candidates, exchange
from ._pool import Pool, draw_rows, on_host, pool_size
from ._shapes import shapes

_MOST_CANDIDATES = 12_288
_ROWS_PER_FREE_NODE = 256
_SHAPE_VARIANCE = 10
"""The most variance, in nuggets, that the kernel gains for each statistic of shape."""


class Nodes(NamedTuple):
    """A rule, on the host but for its labels."""

    values: Host
    weights: Host
    """In any unit."""
    labels: Array
    indices: Host | None


def exact(rows: Rows, indices: Host) -> Nodes:
    """Make a node of each of the sample's distinct rows, which `indices` lists."""
    values, assignment = rows.take(indices), Assignment(rows)
    assignment.step(values)
    if len(assignment.empty_clusters()):
        raise ValueError(
            "Some rows of `x` differ by so little that the squares of their distances "
            "underflow. Rescale the columns whose values are tiny."
        )
    return Nodes(values, assignment.sizes(), assignment.labels(), indices)


def centroids(assignment: Assignment) -> Nodes:
    return Nodes(assignment.means(), assignment.sizes(), assignment.labels(), None)


def _choose_rows(
    pool: Pool, fit: KMeansResult, rng: np.random.Generator
) -> tuple[Kernel, Host]:
    """Return the kernel, and the places of the nodes in the pool."""
    start = pool.central_rows(fit)
    places = np.append(start, rng.permutation(pool.distinct)[:_MOST_CANDIDATES])
    places = places[first_occurrences(pool.points[places])[0]]
    candidates, host = pool.points[places], on_host(pool.points, len(places))
    kernel = Kernel.suited_to(host.kernels, pool.points[start])
    gamma = MappedRows(host, lambda _, points: points).kernel_means(candidates)
    means = kernel.means(gamma, pool.masses[places])
    traits = shapes(pool.embedding.standardize(host.backend, pool.values))[places]
    # A few nodes cannot afford to match them, and their other errors hide the bias.
    traits *= (min(len(start) / 12, _SHAPE_VARIANCE) * kernel.nugget) ** 0.5
    chosen = exchange(Candidates(kernel, candidates, traits, means), len(start), rng)
    return kernel, places[chosen]


def _weigh(
    pool: Pool, kernel: Kernel, values: Host, masses: Host
) -> tuple[Host, Array]:
    """Return weights that fit all of the rows, not just the pool, and the labels."""
    points = pool.embed(values)
    means = kernel.means(pool.sample.kernel_means(points), masses)
    labels = pool.rows.collect_labels(pool.sample.labeller(points))
    return best_weights(kernel.gram(points), means), labels


def rows_as_nodes(pool: Pool, fit: KMeansResult, rng: np.random.Generator) -> Nodes:
    kernel, places = _choose_rows(pool, fit, rng)
    values, masses = pool.values[places], pool.masses[places]
    return Nodes(values, *_weigh(pool, kernel, values, masses), pool.indices[places])


def free_nodes(pool: Pool, fit: KMeansResult, rng: np.random.Generator) -> Nodes:
    # Centroids are a worse start: with many columns they lie far inside the sample.
    kernel, places = _choose_rows(pool, fit, rng)
    count = pool_size(pool.rows, len(places), _ROWS_PER_FREE_NODE)
    larger = pool.rows.take(draw_rows(pool.rows, count, rng))
    masses = pool.masses[places]
    values = descend(kernel, pool.embedding, larger, pool.values[places], masses)
    return Nodes(values, *_weigh(pool, kernel, values, masses), None)


def stratify(
    pool: Pool, fit: KMeansResult, rng: np.random.Generator
) -> tuple[RowState[Array], Strata]:
    """Extend the pool's clusters to all rows; return their labels, and a draw."""
    labels = RowState(pool.sample.labeller(fit.centers))
    central = pool.indices[pool.central_rows(fit)]
    return labels, draw_from_strata(pool.rows, labels, central, rng)


def stratified_nodes(pool: Pool, fit: KMeansResult, rng: np.random.Generator) -> Nodes:
    labels, strata = stratify(pool, fit, rng)
    values, joined = pool.rows.take(strata.drawn), pool.rows.collect_labels(labels.get)
    return Nodes(values, strata.shares, joined, strata.drawn)
