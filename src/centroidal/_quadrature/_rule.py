"""`quadrature`: compress a sample to weighted nodes."""

import math
from dataclasses import dataclass
from typing import Any

from .._arrays import Array
from .._blocks import Job
from .._checks import check_choice, check_integer, check_rng
from .._clustering import check_init, run_once
from .._frames import Columns
from .._kernels import backend_of
from .._progress import stage
from .._public import public
from .._results import Result, Summary, by_column
from ._integrand import Integrand, Mapper, evaluator, weighted_sum
from ._methods import centroids, exact, free_nodes, rows_as_nodes, stratified_nodes
from ._pool import KERNEL_PASS, Pool, few_distinct_rows
from ._sample import name_row, read_sample
from ._serial import serial_blas

MOST_KERNEL_NODES = 2048
"""The time to choose nodes grows as the cube of their number."""

_FROM_POOL = {"rows": rows_as_nodes, "free": free_nodes, "stratified": stratified_nodes}
_CENTROID_UPDATES = 300


@dataclass(frozen=True, eq=False, repr=False)
class QuadratureRule(Result, static=["columns"]):
    """Weighted nodes that stand in for a sample, as arrays of the sample's kind.

    Attributes
    ----------
    nodes : array of shape (k, d)
    weights : array of shape (k,)
        Non-negative, with sum 1.
    labels : array of shape (n,)
        Each row's stratum or cluster; for ``"rows"`` and ``"free"``, its nearest
        node once the columns are rescaled.
    indices : array of shape (k,) or None
        The rows that are the nodes; None for ``"free"`` and ``"centroid"``.
    columns : tuple or None
        The names of the sample's columns, if they had any.
    """

    nodes: Array
    weights: Array
    labels: Array
    indices: Array | None = None
    columns: Columns = None

    def _summary(self) -> Summary:
        (k, d), (n,) = self.nodes.shape, self.labels.shape
        nodes = by_column(self.nodes, self.columns)
        table = [("node", range(k)), ("weight", self.weights), *nodes]
        return Summary(f"{k} nodes for {n} x {d} data", {}, table)

    @public
    def integrate(
        self,
        f: Integrand,
        *,
        vectorized: bool = True,
        workers: int | Mapper | None = None,
    ) -> Array:
        """Return the weighted sum of `f` over the nodes.

        It works under ``jax.jit`` and ``jax.grad``, for a rule that was built outside
        them from a JAX or NumPy array. A rule of PyTorch tensors keeps `f`'s gradient.

        Parameters
        ----------
        f : callable
            Takes the (k, d) nodes and returns shape (k,) or (k, ...).
        vectorized : bool
            If false, `f` takes one node, of shape (d,), at a time.
        workers : int or map-like callable, optional
            As for `integrate`.

        Returns
        -------
        array of shape () or (...)
        """
        with (
            evaluator(f, vectorized, workers) as evaluate,
            stage("evaluating f", self.nodes.shape[0]),
        ):
            values = evaluate(self.nodes, self._name_node)
        backend = backend_of(values)
        return weighted_sum(backend.xp, backend.adopt(self.weights), values)

    def _name_node(self, node: int) -> str:
        if self.indices is None:
            return f"node {node}"
        return f"node {node}, which is {name_row(int(self.indices[node]), None)}"


@public
def quadrature(
    x: Array,
    k: int,
    *,
    weights: Array | None = None,
    method: str = "rows",
    init: Any = "k-means++",
    max_iter: int | None = None,
    rng: Any = None,
) -> QuadratureRule:
    """Compress the rows of `x` to `k` weighted nodes.

    A rule serves any number of functions, but has no error bar; `integrate` has one.

    Parameters
    ----------
    x : array of shape (n, d), (n,) or (chain, draw, d)
        Chains are laid end to end, and `labels` and `indices` count along that.
    k : int
        The number of nodes; at most 2048 for ``"rows"`` and ``"free"``. If `x` has no
        more than `k` distinct rows, they are the nodes, and the rule is exact. There
        may also be fewer nodes if rows differ by a millionth of their spread or less.
    weights : array of shape (n,) or (chain, draw), optional
        Non-negative, such as importance weights. A row of weight 0 is never a node.
    method : {"rows", "free", "stratified", "centroid"}
        - ``"rows"``: rows of `x`, chosen and weighted to minimise a kernel
          discrepancy from the sample.
        - ``"free"``: those nodes, moved to lower it further. They stay within each
          column's range, but are no longer rows.
        - ``"stratified"``: a random row of each k-means cluster, weighted by the
          cluster's share. It is unbiased.
        - ``"centroid"``: the means of k-means clusters. It is exact for linear `f`
          and biased for curved `f`. It alone depends on the units of the columns.
    init, rng
        As for `kmeans`.
    max_iter : int, optional
        The most updates of the k-means centres. By default 10, as more would not
        lower the error; for ``"centroid"`` 300, before the one that makes the nodes.

    Returns
    -------
    QuadratureRule

    Examples
    --------
    >>> import numpy as np
    >>> import centroidal as ct
    >>> x = np.random.default_rng(0).normal(size=(2000, 2))
    >>> rule = ct.quadrature(x, 32, rng=0)
    >>> def f(points):
    ...     return np.exp(points[:, 0] / 2)
    >>> print(f"{rule.integrate(f):.2f} {f(x).mean():.2f}")
    1.12 1.12
    """
    check_choice("method", method, [*_FROM_POOL, "centroid"])
    k = check_integer("k", k, low=1)
    if k > MOST_KERNEL_NODES and method in ("rows", "free"):
        raise ValueError(
            f'`k` is {k}, but method="{method}" takes at most {MOST_KERNEL_NODES} '
            'nodes. Pass a smaller k, or method="stratified", which has no limit.'
        )
    sample = read_sample(x, weights)
    x = sample.x
    start = check_init(init, x, k, sample.columns)
    if max_iter is not None:
        max_iter = check_integer("max_iter", max_iter, low=0)
    rng = check_rng(rng)

    from_pool = method != "centroid"
    updates = _CENTROID_UPDATES if max_iter is None else max_iter
    passes = KERNEL_PASS + 1 if from_pool else min(updates, x.shape[0] ** 0.5) + 12
    rows = sample.rows(Job(min(k, x.shape[0]), passes, inexact_sums=from_pool))
    if (distinct := few_distinct_rows(rows, k)) is not None:
        nodes = exact(rows, distinct)
    elif from_pool:
        if not start.is_random:
            init = run_once(rows, k, start, 0, rng).last.centers
        with serial_blas():
            pool = Pool(rows, k, rng)
            nodes = _FROM_POOL[method](pool, pool.cluster(k, init, max_iter, rng), rng)
    else:
        # Ending on an update keeps the sample's mean, however the loop stopped.
        nodes = centroids(run_once(rows, k, start, updates, rng).assignment)
    indices = nodes.indices if method in ("rows", "stratified") else None
    return QuadratureRule(
        nodes=rows.export(nodes.values, rows.device_dtype),
        weights=rows.export(
            nodes.weights / math.fsum(nodes.weights), rows.widest_dtype
        ),
        labels=nodes.labels,
        indices=None if indices is None else rows.export(indices, rows.index_dtype),
        columns=sample.columns,
    )
