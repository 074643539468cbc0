"""`quadrature`: compress a sample to weighted nodes."""

import math
from dataclasses import dataclass
from typing import Any

from .._arrays import Array, as_matrix, namespace
from .._checks import check_integer, check_rng
from .._clustering import check_init, check_k, load_rows, run_once
from ._integrand import Integrand, check_integrand, evaluate, weighted_sum


@dataclass(frozen=True, eq=False)
class QuadratureRule:
    """Weighted nodes that stand in for a sample, as arrays of the sample's kind.

    Attributes
    ----------
    nodes : array of shape (k, d)
    weights : array of shape (k,)
        Positive, with sum 1.
    labels : array of shape (n,)
        The node that stands for each row.
    indices : array of shape (k,) or None
        The rows that are the nodes; None for centroids, which are not rows.
    """

    nodes: Array
    weights: Array
    labels: Array
    indices: Array | None = None

    def integrate(self, f: Integrand, *, vectorized: bool = True) -> Array:
        """Return the weighted sum of `f` over the nodes.

        Parameters
        ----------
        f : callable
            Takes the (k, d) nodes and returns shape (k,) or (k, ...).
        vectorized : bool
            If false, `f` takes one node, of shape (d,), at a time.

        Returns
        -------
        array of shape () or (...)
        """
        check_integrand(f, vectorized)
        values = evaluate(f, self.nodes, vectorized, lambda node: f"node {node}")
        return weighted_sum(namespace(self.nodes), self.weights, values)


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

    Parameters
    ----------
    x : array of shape (n, d) or (n,)
    k : int
        The number of nodes, at most the number of distinct rows.
    weights : array of shape (n,), optional
        Non-negative, such as importance weights.
    method : {"centroid"}
        Must be given: the default, ``"rows"``, is not available in this version.
        The nodes are k-means cluster means, and their weights are the clusters'
        shares. The rule is exact for linear `f`. For curved `f` it is biased,
        more so the more columns there are, as means lose the spread in a cluster.
    init, rng
        As for `kmeans`.
    max_iter : int, optional
        The most updates of the centres before the last, which makes the nodes the
        means of `labels`. By default 300.

    Returns
    -------
    QuadratureRule

    Examples
    --------
    >>> import centroidal as ct
    >>> rule = ct.quadrature([0, 1, 2, 11], 2, method="centroid", init=[0, 3])
    >>> rule.nodes.ravel(), rule.weights
    (array([ 1., 11.]), array([0.75, 0.25]))
    >>> float(rule.integrate(lambda x: 2 * x[:, 0]))
    7.0
    """
    if not (isinstance(method, str) and method == "centroid"):
        raise ValueError(
            f"`method` is {method!r}, which this version does not have. "
            'Pass method="centroid".'
        )
    x = as_matrix("x", x)
    k = check_k(k, x.shape[0])
    start = check_init(init, x, k)
    max_iter = 300 if max_iter is None else check_integer("max_iter", max_iter, low=0)
    rng = check_rng(rng)
    rows = load_rows(x, weights, k, start, max_iter)
    assignment = run_once(rows, k, start, max_iter, 0.0, rng).assignment
    sizes = assignment.sizes()
    # Ending on an update keeps the sample's mean, however the loop stopped.
    return QuadratureRule(
        nodes=rows.export(assignment.means(), rows.device_dtype),
        weights=rows.export(sizes / math.fsum(sizes), rows.widest_dtype),
        labels=rows.join_labels(assignment.labels()),
    )
