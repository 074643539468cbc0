"""`compare_clusters`: test whether two k-means clusters have the same mean."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from .._arrays import Array, as_matrix, check_same_columns, check_same_place
from .._blocks import Job, Rows
from .._checks import check_integer
from .._clustering import KMeansResult, Recipe
from ._chi import log_tail
from ._noise import check_noise
from ._path import check_data, not_the_data, path_set
from ._rounding import check_rounding


@dataclass(frozen=True, eq=False)
class ComparisonResult:
    """A selective test between two clusters.

    Attributes
    ----------
    statistic : float
        The distance between the two means: Euclidean with `sigma`, Mahalanobis
        with `cov`.
    pvalue : float
        The selective p-value. It underflows to 0 below about 1e-308.
    log_pvalue : float
        Its natural logarithm, which does not underflow.
    naive_pvalue : float
        The p-value that ignores how the clusters were found. It is *not* valid.
    intervals : array of shape (m, 2)
        The conditioning set: the values of the statistic at which the fit would
        have made the same assignments. The last end may be infinite.
    exact : bool
        False if a row lay equally near to two centres, as in rounded data. Then
        `pvalue` is an upper bound, and `intervals` ignores that tie above
        `statistic`.
    noise : {"sigma", "median", "cov"}
        The noise model that was used.
    sigma : float or None
        The noise's standard deviation, given or estimated; None with `cov`.
    df : int
        The degrees of freedom: the number of columns, or the rank of `cov`.
    """

    statistic: float
    pvalue: float
    log_pvalue: float
    naive_pvalue: float
    intervals: Array
    exact: bool
    noise: Literal["sigma", "median", "cov"]
    sigma: float | None
    df: int


def _check_testable(recipe: Recipe) -> None:
    """Refuse a fit whose making involved choices that the test does not cover."""
    refit = 'Refit with kmeans(x, k, init="random")'
    if recipe.weighted:
        cause = f"was made with `weights`. {refit} and no weights"
    elif recipe.init == "centers":
        cause = (
            "started from given centres, or from a fit of other or reordered data, "
            "and those may depend on `x`. "
            f"{refit}, or pass row numbers as `init`"
        )
    elif recipe.init == "k-means++":
        cause = f'started from init="k-means++", which looks at the data. {refit}'
    elif recipe.n_init > 1:
        cause = f"is the best of n_init={recipe.n_init} restarts. {refit} and n_init=1"
    elif recipe.refilled:
        cause = f"refilled an emptied cluster. {refit} and another seed or a smaller k"
    else:
        return
    raise ValueError(f"The p-value would not be valid, because `fit` {cause}.")


def compare_clusters(
    x: Array,
    fit: KMeansResult,
    a: int,
    b: int,
    *,
    sigma: float | Literal["median"] | None = None,
    cov: Array | None = None,
    condition: str = "final",
) -> ComparisonResult:
    """Test whether two clusters have the same mean, though `x` chose the clusters.

    The rows are taken to be independent and Gaussian, each with its own mean and
    all with the same known noise. The null hypothesis is that those means have the
    same average in cluster `a` as in cluster `b`.

    Parameters
    ----------
    x : array of shape (n, d) or (n,)
        The data that `fit` was made from.
    fit : KMeansResult
        One unweighted run, from ``init="random"`` or from row numbers. The seed,
        the rows and `k` must not have been chosen by looking at results.
    a, b : int
        Two different clusters, numbered from 0.
    sigma : float or "median", optional
        The standard deviation of round noise: the same in every column, with no
        correlation. ``"median"`` estimates it from the data. On noise that is not
        round, either gives far too many false rejections.
    cov : array of shape (d, d), optional
        The covariance of the noise. Give one of `sigma` and `cov`.
    condition : {"path"}
        Must be given: the default, ``"final"``, is not available in this version.
        ``"path"`` conditions on every assignment that the fit made [1]_.

    Returns
    -------
    ComparisonResult

    References
    ----------
    .. [1] Y. T. Chen and D. M. Witten, "Selective inference for k-means
       clustering", arXiv:2203.15267.

    Examples
    --------
    Noise has no clusters, but a naive test finds some.

    >>> import numpy as np
    >>> import centroidal as ct
    >>> x = np.random.default_rng(0).normal(size=(100, 2))
    >>> fit = ct.kmeans(x, 3, init="random", rng=0)
    >>> test = ct.compare_clusters(x, fit, 0, 1, sigma=1, condition="path")
    >>> test.naive_pvalue < 1e-6, test.pvalue > 0.05
    (True, True)
    """
    if not isinstance(fit, KMeansResult):
        raise TypeError(f"`fit` is a {type(fit).__name__}. Pass a result of `kmeans`.")
    check_same_columns("cov", cov, x)
    x, (k, d) = as_matrix("x", x), fit.centers.shape
    check_same_place("fit.centers", fit.centers, x)
    if tuple(x.shape) != (expected := (fit.labels.shape[0], d)):
        raise not_the_data(f"it has shape {tuple(x.shape)}, not {expected}")
    if k == 1:
        raise ValueError("`fit` has only one cluster. Refit with k of at least 2.")
    a = check_integer("a", a, low=0, high=k - 1)
    b = check_integer("b", b, low=0, high=k - 1)
    if a == b:
        raise ValueError(f"`a` and `b` are both {a}. Pass two different clusters.")
    _check_testable(fit._recipe)
    noise = check_noise(sigma, cov, d)
    if not (isinstance(condition, str) and condition == "path"):
        raise ValueError(
            f"`condition` is {condition!r}, which this version does not have. "
            'Pass condition="path".'
        )

    rows = Rows(x, job=Job(k, 10 * (fit._recipe.n_updates + 1)))
    final = check_data(rows, fit)
    means, sizes = final.means(), final.sizes()
    del final
    difference = means[a] - means[b]
    statistic, sigma, df = noise.measure(rows, difference)
    length = math.hypot(*difference)
    chi = statistic / (sigma or 1.0) / math.sqrt(1 / sizes[a] + 1 / sizes[b])
    if not 1e-150 < chi < 1e150:
        raise ValueError(
            f"The clusters' means are {chi:.3g} standard errors apart, which float64 "
            "cannot square. Pass `sigma` or `cov` in the units of `x`."
        )
    along = length / statistic * (sigma or 1.0)
    given = noise.kind != "median"
    check_rounding(rows, fit.labels, (a, b), means, along, noise_is_given=given)
    allowed, tied = path_set(rows, fit, a, b, sizes, difference)

    changes = allowed / length  # As shares of the statistic.
    log_pvalue = log_tail(chi, changes * chi, df)
    return ComparisonResult(
        statistic=statistic,
        pvalue=math.exp(log_pvalue),
        log_pvalue=log_pvalue,
        naive_pvalue=math.exp(log_tail(chi, np.array([[-chi, math.inf]]), df)),
        intervals=rows.export(statistic * (1 + changes), rows.widest_dtype),
        exact=not tied,
        noise=noise.kind,
        sigma=sigma,
        df=df,
    )
