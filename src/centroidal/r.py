"""The functions of the R package KmeansInference, and of k-means quadrature in R.

Names and defaults are R's, with ``_`` for a dot. Clusters and rows are numbered from
1, and the same `seed` gives the same clusters as in R.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ._arrays import Array, as_matrix
from ._blocks import Assignment
from ._checks import check_flag, check_integer, check_real
from ._clustering import check_init, check_k, kmeans, lloyd, load_rows
from ._frames import Columns, Named, check_by_column, columns_of
from ._inference import compare_clusters
from ._inference._noise import invert
from ._progress import counted
from ._public import public, renamed
from ._quadrature import integrate, quadrature
from ._r_random import r_sample
from ._results import Result, Summary, by_column

__all__ = [
    "Estimation",
    "Inference",
    "integrate_kmeans",
    "integrate_mc",
    "kmeans_estimation",
    "kmeans_inference",
]


@dataclass(frozen=True, eq=False, repr=False)
class Estimation(Result, static=["columns"]):
    """Every assignment of one k-means run.

    Attributes
    ----------
    cluster : list of arrays of shape (n,)
        The clusters of each assignment.
    centers : list of arrays of shape (k, q)
        The centres to which each assignment was made.
    objective : list of float
        The sum of squared distances at each assignment.
    iter : int
        The number of assignments, which is one more than the number of updates.
    final_cluster : array of shape (n,)
    random_init_obs : array of shape (k,)
        The rows at which the centres started.
    columns : tuple or None
        The names of the columns of `X`, if they had any.
    """

    cluster: list[Array]
    centers: list[Array]
    objective: list[float]
    iter: int
    final_cluster: Array
    random_init_obs: Array
    columns: Columns

    def _summary(self) -> Summary:
        (k, q), (n,) = self.centers[-1].shape, self.final_cluster.shape
        centers = by_column(self.centers[-1], self.columns)
        return Summary(
            f"{k} clusters of {n} x {q} data",
            {"objective": self.objective[-1], "iter": self.iter},
            [("cluster", range(1, k + 1)), *centers],
        )


@dataclass(frozen=True, eq=False, repr=False)
class Inference(Result, static=["cluster_1", "cluster_2"]):
    """A selective test between two clusters.

    Attributes
    ----------
    pval : float
        The exact selective p-value, which R approximates.
    p_naive : float
        The p-value that ignores the clustering, and is not valid.
    final_interval : array of shape (m, 2)
        The conditioning set.
    test_stat : float
    final_cluster : array of shape (n,)
    cluster_1, cluster_2 : int
    exact : bool
        False if the rounding of the data makes `pval` an upper bound.
    """

    pval: float
    p_naive: float
    final_interval: Array
    test_stat: float
    final_cluster: Array
    cluster_1: int
    cluster_2: int
    exact: bool

    def _summary(self) -> Summary:
        names = "test_stat", "pval", "p_naive", "exact"
        headline = f"clusters {self.cluster_1} and {self.cluster_2}"
        return Summary(headline, {name: getattr(self, name) for name in names})

    def summary(self) -> dict[str, float]:
        """Return the one row of R's summary."""
        return {
            "cluster_1": self.cluster_1,
            "cluster_2": self.cluster_2,
            "test_stat": self.test_stat,
            "p_selective": self.pval,
            "p_naive": self.p_naive,
        }


def _starting_rows(X: Array, k: Any, seed: Any) -> list[int]:
    seed = check_integer("seed", seed, low=1 - 2**31, high=2**31 - 1)
    return r_sample(seed, X.shape[0], check_k(k, X.shape[0]))


def _emptied(k: int, seed: int) -> ValueError:
    return ValueError(
        f"A cluster emptied with `k` = {k} and `seed` = {seed}. Pass another seed or "
        "a smaller k, or use centroidal.kmeans, which refills it."
    )


@renamed(x="X")
@public
def kmeans_estimation(
    X: Array,
    k: int,
    iter_max: int = 10,
    seed: int = 1234,
    tol_eps: float = 1e-4,
    verbose: bool = True,
) -> Estimation:
    """Run Lloyd's algorithm from R's random rows, keeping every assignment.

    Parameters
    ----------
    X : array of shape (n, q)
    k : int
        The number of clusters. It is an error if one of them empties.
    iter_max : int
        The most updates of the centres.
    seed : int
        As for R's ``set.seed``.
    tol_eps, verbose
        Accepted so that calls carry over from R; they have no effect.

    Examples
    --------
    >>> from centroidal.r import kmeans_estimation
    >>> kmeans_estimation(range(150), 3, seed=1234).random_init_obs
    array([ 28,  80, 101])
    """
    X, columns = as_matrix("X", X), columns_of(X)
    first = _starting_rows(X, k, seed)
    iter_max = check_integer("iter_max", iter_max, low=1)
    rows = load_rows(X, None, k, check_init(first, X, k), iter_max)
    assignment = Assignment(rows)
    cluster, centers, objective = [], [], []
    for step in counted("iterations", lloyd(assignment, rows.take(first), iter_max)):
        if step.refills:
            raise _emptied(k, seed)
        cluster.append(assignment.labels() + 1)
        centers.append(rows.export(step.centers, rows.device_dtype))
        objective.append(assignment.inertia())
    first_rows = rows.export(np.array(first) + 1, rows.index_dtype)
    return Estimation(
        cluster, centers, objective, len(cluster), cluster[-1], first_rows, columns
    )


def _noise(iso: bool, sig: Any, SigInv: Any, q: int) -> dict[str, Any]:
    check_flag("iso", iso)
    if not iso:
        if SigInv is None or sig is not None:
            raise ValueError("`iso` is False. Pass `SigInv`, and leave out `sig`.")
        return {"cov": invert("SigInv", SigInv, q)}
    if SigInv is not None:
        raise ValueError("`SigInv` was given, but `iso` is True. Pass iso=False.")
    if sig is None:
        return {"sigma": "median"}
    positive = "a positive number"
    return {"sigma": check_real("sig", sig, lambda s: 0 < s < np.inf, positive)}


@renamed(x="X", sigma="sig", cov="SigInv")
@public
def kmeans_inference(
    X: Array,
    k: int,
    cluster_1: int,
    cluster_2: int,
    iso: bool = True,
    sig: float | None = None,
    SigInv: Array | None = None,
    iter_max: int = 10,
    seed: int = 1234,
    tol_eps: float = 1e-6,
    verbose: bool = True,
) -> Inference:
    """Cluster as `kmeans_estimation` does, and test two clusters for equal means.

    This is `centroidal.compare_clusters` with ``condition="path"``.

    Parameters
    ----------
    X, k, iter_max, seed, tol_eps
        As for `kmeans_estimation`.
    cluster_1, cluster_2 : int
        Two different clusters, from 1 to `k`.
    iso : bool
        Declares that the noise is round: equal in all columns, and uncorrelated.
    sig : float, optional
        The standard deviation of round noise; by default, the median estimate.
    SigInv : array of shape (q, q), optional
        The inverse of the noise's covariance, needed if `iso` is false.
    verbose : bool
        Whether to warn that `sig` was estimated.
    """
    X, columns = as_matrix("X", X), columns_of(X)
    check_by_column("SigInv", SigInv, columns)
    first = _starting_rows(X, check_integer("k", k, low=2), seed)
    a = check_integer("cluster_1", cluster_1, low=1, high=k)
    b = check_integer("cluster_2", cluster_2, low=1, high=k)
    if a == b:
        raise ValueError(
            f"`cluster_1` and `cluster_2` are both {a}. Pass two different clusters."
        )
    noise = _noise(iso, sig, SigInv, X.shape[1])
    iter_max, data = check_integer("iter_max", iter_max, low=1), Named(X, columns)
    fit = kmeans(data, k, init=first, max_iter=iter_max)
    assert fit._recipe is not None
    if fit._recipe.refilled:
        raise _emptied(k, seed)
    test = compare_clusters(data, fit, a - 1, b - 1, condition="path", **noise)
    if verbose and test.noise == "median":
        warnings.warn(
            f"`sig` was not given, so the median estimator set it to {test.sigma:.4g}. "
            "That is right only for round noise; for any other, use "
            "centroidal.compare_clusters.",
            stacklevel=4,  # Past the two decorators.
        )
    return Inference(
        pval=test.pvalue,
        p_naive=test.naive_pvalue,
        final_interval=test.intervals,
        test_stat=test.statistic,
        final_cluster=fit.labels + 1,
        cluster_1=a,
        cluster_2=b,
        exact=test.exact,
    )


@renamed(x="X", k="K", f="fcn")
@public
def integrate_kmeans(
    fcn: Callable[[Array], Any], X: Array, K: int, seed: int | None = None
) -> Array:
    """Average `fcn`, a function of one row, over `K` cluster means by their sizes.

    This is the centroid rule of `centroidal.quadrature`, by Lloyd's algorithm from
    random rows. With a `seed`, those are the rows that R would pick.
    """
    X, columns = as_matrix("X", X), columns_of(X)
    check_k(K, X.shape[0])
    init = "random" if seed is None else _starting_rows(X, K, seed)
    rule = quadrature(Named(X, columns), K, method="centroid", init=init)
    return rule.integrate(fcn, vectorized=False)


@renamed(x="X", f="fcn")
def integrate_mc(fcn: Callable[[Array], Any], X: Array) -> Array:
    """Average `fcn`, a function of one row, over all rows of `X`."""
    return integrate(fcn, X, "all", vectorized=False, independent=True).estimate
