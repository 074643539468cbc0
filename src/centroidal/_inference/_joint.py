"""`compare_jointly`: one test of several pairs of clusters, for round noise."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from .._arrays import Array, Host
from .._blocks._moving import Part
from .._checks import check_choice, check_integer
from .._clustering import KMeansResult
from .._kernels._polynomials import expand, require
from .._public import public
from ._condition import condition as find_regions
from ._courses import Courses, arcs, ray_law, summable
from ._laws import Angle, Law
from ._noise import Noise, check_sigma
from ._results import ComparisonResult, summarise
from ._rounding import Rounding
from ._subject import Request, Subject, check_request

Pairs = list[tuple[int, int]]


class _Rule(NamedTuple):
    """Choose `number` pairs by the distance between their means."""

    sign: int
    """1 for the farthest, -1 for the closest."""
    number: int

    def split(self, subject: Subject, every: Pairs) -> tuple[Pairs, Pairs]:
        """Return the chosen pairs, and the rest."""
        means = subject.clusters.means
        ranked = sorted(every, key=lambda p: -self.sign * math.dist(*means[list(p)]))
        return sorted(ranked[: self.number]), ranked[self.number :]

    def keep_choice(
        self, subject: Subject, courses: Courses, law: Law, every: Pairs
    ) -> Host:
        """Return the z at which the same pairs are chosen."""
        moving, allowed = courses.moving_rows(subject), np.array([law.domain])
        totals = moving.totals(subject.clusters.labels, subject.k)
        tracks = (totals[:, :-1] / totals[:, -1:]).reshape(-1, *courses.shape)

        def squares(pairs: Pairs) -> Host:
            first, second = np.reshape(pairs, (-1, 2)).astype(int).T
            apart = np.square(
                subject.clusters.means[first] - subject.clusters.means[second]
            ).sum(axis=1)
            return np.asarray(expand(np, apart, tracks[first] - tracks[second])[:, 0])

        chosen, rest = map(squares, self.split(subject, every))
        for terms in chosen:
            # If all means shrink together, distances meet at 0 but never cross.
            slack = 2.0**-44 * (terms + rest)
            slack[:, 0] += 2.0**-44 * (terms[0] + rest[:, 0])
            allowed = require(allowed, self.sign * (terms - rest) + slack)
        return allowed


def _check_pairs(request: Request, pairs: Any) -> tuple[Pairs, _Rule | None]:
    if (
        isinstance(pairs, tuple | list)
        and len(pairs) == 2
        and isinstance(pairs[0], str)
    ):
        check_choice("pairs[0]", pairs[0], ["farthest", "closest"])
        every = request.check_pairs("all")
        number = check_integer("pairs[1]", pairs[1], low=1, high=len(every))
        return every, _Rule(1 if pairs[0] == "farthest" else -1, number)
    return request.check_pairs(pairs, ', ("farthest", m) or ("closest", m)'), None


def _between(subject: Subject, pairs: Pairs) -> tuple[Host, int]:
    """Return each mean less that of the clusters linked to it, and the pairs' rank."""
    roots = np.arange(subject.k)
    for a, b in pairs:
        roots[roots == roots[b]] = roots[a]
    between = np.zeros_like(subject.clusters.means)
    for root in np.unique(roots):
        if len(linked := np.flatnonzero(roots == root)) > 1:
            between[linked] = subject.clusters.means[
                linked
            ] - subject.clusters.joint_mean(*linked)
    return between, subject.k - len(np.unique(roots))


def _course(subject: Subject, pairs: Pairs, sigma: float | None) -> tuple[Courses, Law]:
    (between, rank), final = _between(subject, pairs), subject.clusters
    clusters = sorted({cluster for pair in pairs for cluster in pair})
    d = subject.rows.d
    length = math.sqrt(subject.clusters.sizes @ np.square(between).sum(axis=1))
    origin = subject.clusters.joint_mean(*clusters)
    members = subject.clusters.members(*clusters)
    if sigma is not None:
        basis = np.linalg.svd(between / length, full_matrices=False).Vh[:rank].T
        speeds = summable(between / length @ basis, subject.rows.n)[:, None, :]
        shape = 1, 2, basis.shape[1]
        courses = Courses(
            shape, origin, basis, lambda part: [final.by_label(speeds, part)]
        )
        return courses, ray_law(
            subject, length / sigma, length / sigma, length, d * rank
        )

    def within(part: Part) -> Array:
        return final.residuals(part, members)[:, None, :]

    spread = math.sqrt(subject.sum(lambda part: part.xp.sum(within(part) ** 2)))
    if not length < 1e12 * spread:
        raise ValueError(
            "The rows do not vary within these clusters, so `sigma` cannot be "
            '"unknown". Pass a number.'
        )
    df_noise = d * (int(subject.clusters.sizes @ members) - len(clusters))
    tangent = length / spread
    between = between[:, None, :] / tangent
    courses = arcs(subject, origin, None, between, within, np.array([tangent]))
    return courses, Angle.of(tangent, d * rank, df_noise)


@public
def compare_jointly(
    x: Array,
    fit: KMeansResult,
    pairs: Literal["all"] | Sequence[tuple[int, int]] | tuple[str, int] = "all",
    *,
    sigma: float | Literal["unknown", "median"],
    condition: Literal["final", "path"] = "path",
    budget: float = 1.0,
    independent_init: bool = False,
) -> ComparisonResult:
    """Test at once whether any of several pairs of clusters differ in mean [1]_.

    Rows are independent and Gaussian, with *round* noise: equal in all columns, and
    uncorrelated. The null hypothesis is that no pair differs in mean. With
    ``sigma="unknown"`` it also has all rows of one of those clusters share a mean.

    Parameters
    ----------
    x, fit, budget, independent_init
        As for `compare_clusters`.
    pairs : "all", sequence of (int, int), ("farthest", m) or ("closest", m)
        The last two take the m pairs whose means are farthest apart or closest, and
        allow for that choice.
    sigma : float, "unknown" or "median"
        The noise's standard deviation. The statistic is a chi, or with ``"unknown"``
        an F.
    condition : {"path", "final"}
        As for `compare_clusters`; but the default is the published test.

    Returns
    -------
    ComparisonResult

    References
    ----------
    .. [1] Yun and He, arXiv:2405.16379.

    Examples
    --------
    >>> import numpy as np
    >>> import centroidal as ct
    >>> x = np.random.default_rng(0).normal(size=(100, 2))
    >>> fit = ct.kmeans(x, 4, rng=0)
    >>> test = ct.compare_jointly(x, fit, ("farthest", 2), sigma="unknown")
    >>> len(test.pairs), test.naive_pvalue < 1e-6, test.pvalue > 0.05
    (2, True, True)
    """
    request = check_request(x, fit, condition, budget, independent_init)
    every, rule = _check_pairs(request, pairs)
    unknown = isinstance(sigma, str) and sigma == "unknown"
    noise = Noise("unknown") if unknown else check_sigma(sigma, ', or "unknown"')
    subject = Subject(request)
    noise = noise.estimated(subject.rows)
    chosen = every if rule is None else rule.split(subject, every)[0]
    courses, law = _course(subject, chosen, noise.sigma)
    law = law.tempered(Rounding(subject, noise).power(chosen))
    within = None if rule is None else rule.keep_choice(subject, courses, law, every)
    (region,) = find_regions(subject, courses, [law], within=within)
    name = "unknown sigma" if unknown else noise.name
    return summarise(subject.rows, region, name, noise.sigma, chosen)
