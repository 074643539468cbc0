"""`compare_clusters` and `compare_pairs`: tests between two clusters' means."""

import math
from collections.abc import Sequence
from typing import Any, Literal

from .._arrays import Array
from .._checks import check_choice
from .._clustering import KMeansResult
from .._progress import counted
from .._public import public
from ._condition import condition as find_regions
from ._courses import Courses, lines, ray_law
from ._hotelling import check_estimable, hotelling
from ._laws import Law
from ._noise import Noise, check_noise
from ._results import (
    ADJUSTMENTS,
    ComparisonResult,
    ComparisonTable,
    summarise,
    tabulate,
)
from ._rounding import Rounding
from ._subject import Request, Subject, check_request
from ._twins import twins_of_start


def _known_noise(subject: Subject, a: int, b: int, noise: Noise) -> tuple[Courses, Law]:
    difference = subject.clusters.means[a] - subject.clusters.means[b]
    statistic = length = math.hypot(*difference)
    df = subject.rows.d
    if (spectrum := noise.spectrum) is not None:
        statistic = math.hypot(*difference @ spectrum.whitener)
        df = len(spectrum.values)
        if not spectrum.spans(difference):
            raise ValueError(
                f"`cov` has rank {df} of {subject.rows.d}, and the clusters differ in "
                "a direction where it allows no noise. Pass a `cov` of full rank, or "
                "cluster only the directions in which it has noise."
            )
    deviation, row_speeds = noise.contrast(subject, a, b)
    chi = statistic / (noise.sigma or 1.0) / deviation
    reported = statistic if noise.row_cov is None else chi
    law = ray_law(subject, reported, chi, length, df)
    courses = lines(subject, a, b, (difference / length)[:, None], row_speeds)
    return courses, law


def _compare(
    request: Request, pairs: Sequence[tuple[int, int]], noise: Noise
) -> tuple[Subject, list[ComparisonResult]]:
    if noise.kind == "unknown":
        check_estimable(request.x.shape[1])
    subject, tests = Subject(request, len(pairs)), []
    noise = noise.estimated(subject.rows)
    rounding = Rounding(subject, noise)
    name = "unknown cov" if noise.kind == "unknown" else noise.name
    twins = twins_of_start(subject) if noise.kind == "unknown" else []
    for a, b in counted("pairs", pairs, len(pairs)):
        law: Law
        if noise.kind == "unknown":
            courses, law = hotelling(subject, a, b)
        else:
            courses, law = _known_noise(subject, a, b, noise)
        law = law.tempered(rounding.power([(a, b)]))
        (region,) = find_regions(
            subject, courses, [law], n_tests=len(pairs), twins=twins
        )
        tests.append(summarise(subject.rows, region, name, noise.sigma, [(a, b)]))
    return subject, tests


@public
def compare_clusters(
    x: Array,
    fit: KMeansResult,
    a: int,
    b: int,
    *,
    sigma: float | Literal["median"] | None = None,
    cov: Array | None = None,
    row_cov: Any = None,
    condition: Literal["final", "path"] = "final",
    budget: float = 1.0,
    independent_init: bool = False,
) -> ComparisonResult:
    """Test whether two clusters have the same mean, though `x` chose the clusters.

    By default the noise is unknown. The null hypothesis is then that the rows of `a`
    and `b` are one Gaussian population, with any covariance, and the statistic is
    Hotelling's, as an F.

    With `sigma` or `cov`, each row is Gaussian with that noise and its own mean. The
    null hypothesis is that those means have the same average in `a` as in `b`, and
    the statistic is the distance between the two clusters' means.

    Parameters
    ----------
    x : array of shape (n, d) or (n,)
        The data that `fit` was made from.
    fit : KMeansResult
        Any fit without weights. Its seed and `k` must not have been chosen by
        looking at results.
    a, b : int
        Two different clusters, numbered from 0.
    sigma : float or "median", optional
        The standard deviation of round noise: the same in every column, with no
        correlation. ``"median"`` estimates it from the data. On noise that is not
        round, either gives far too many false rejections. The distance is Euclidean.
    cov : array of shape (d, d), optional
        The covariance of the noise, instead of `sigma`. The distance is Mahalanobis's.
    row_cov : array of shape (n, n) or (n,), sparse matrix or LinearOperator, optional
        The covariance between rows, which multiplies that of `sigma` or `cov` [2]_;
        1-D for variances alone. The statistic is then in standard errors.
    condition : {"final", "path"}
        Condition on the final clusters, or on every assignment that the fit made
        [1]_. The second is faster, and has less power.
    budget : float
        Scales the work allowed under ``"final"``; ``math.inf`` sets no limit. If the
        work runs out, the p-value is an upper bound and `exact` is false.
    independent_init : bool
        Declares that the centres passed as `init` owe nothing to `x`. Without this,
        a fit from given centres is refused.

    Returns
    -------
    ComparisonResult

    See Also
    --------
    compare_pairs, compare_features, compare_jointly, dither

    References
    ----------
    .. [1] Y. T. Chen and D. M. Witten, "Selective inference for k-means
       clustering", arXiv:2203.15267.
    .. [2] González-Delgado et al., arXiv:2310.11822.

    Examples
    --------
    Noise has no clusters, but a naive test finds some.

    >>> import numpy as np
    >>> import centroidal as ct
    >>> x = np.random.default_rng(0).normal(size=(100, 2))
    >>> test = ct.compare_clusters(x, ct.kmeans(x, 3, rng=0), 0, 1)
    >>> test.naive_pvalue < 1e-6, test.pvalue > 0.05, test.noise
    (True, True, 'unknown cov')
    """
    request = check_request(x, fit, condition, budget, independent_init)
    pair = request.check_pair(a, b)
    _, (test,) = _compare(request, [pair], check_noise(sigma, cov, row_cov, x, request))
    return test


@public
def compare_pairs(
    x: Array,
    fit: KMeansResult,
    *,
    pairs: Literal["all"] | Sequence[tuple[int, int]] = "all",
    sigma: float | Literal["median"] | None = None,
    cov: Array | None = None,
    row_cov: Any = None,
    condition: Literal["final", "path"] = "final",
    adjust: Literal["holm", "bh", "none"] = "holm",
    budget: float = 1.0,
    independent_init: bool = False,
) -> ComparisonTable:
    """Run `compare_clusters` on every pair of clusters, and adjust for their number.

    Parameters
    ----------
    x, fit, sigma, cov, row_cov, condition, budget, independent_init
        As for `compare_clusters`.
    pairs : "all" or sequence of (int, int)
        The pairs to test.
    adjust : {"holm", "bh", "none"}
        Holm's adjustment for the chance of any false rejection, or Benjamini and
        Hochberg's for the false discovery rate.

    Returns
    -------
    ComparisonTable

    Examples
    --------
    >>> import numpy as np
    >>> import centroidal as ct
    >>> means = np.repeat([[0, 0], [12, 0], [0, 12]], 50, axis=0)
    >>> x = np.random.default_rng(0).normal(means)
    >>> table = ct.compare_pairs(x, ct.kmeans(x, 3, rng=0))
    >>> table.pairs, table.adjusted_pvalue < 0.001
    (((0, 1), (0, 2), (1, 2)), array([ True,  True,  True]))
    """
    request = check_request(x, fit, condition, budget, independent_init)
    chosen = request.check_pairs(pairs)
    check_choice("adjust", adjust, ADJUSTMENTS)
    subject, tests = _compare(
        request, chosen, check_noise(sigma, cov, row_cov, x, request)
    )
    return tabulate(subject.rows, tests, adjust)
