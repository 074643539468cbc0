"""`compare_features`: which columns separate two clusters?"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple

import numpy as np

from .._arrays import (
    Array,
    Host,
    as_companion,
    as_matrix,
    check_finite,
    check_same_columns,
    is_array,
    to_host,
)
from .._blocks import check_magnitude
from .._blocks._moving import TRACK_ENTRIES, Index, pick
from .._checks import check_choice, check_integer
from .._clustering import KMeansResult
from .._kernels import backend_of
from .._limits import LARGEST
from ._condition import condition as find_regions
from ._courses import Courses, arcs, check_squarable, far_end, lines
from ._laws import Law, Normal, SignedAngle
from ._noise import Noise, check_noise
from ._region import Region
from ._results import (
    ADJUSTMENTS,
    ComparisonResult,
    ComparisonTable,
    summarise,
    tabulate,
)
from ._rounding import Rounding
from ._subject import Request, Subject, check_request, column_names

_WIDEST_BATCH = 256


class _Features(NamedTuple):
    """Some columns, and how the clustered rows go with each."""

    differences: Host
    deviations: Host
    """Those of their noise."""
    covariances: Host
    """(d, count): with the clustered columns, over `deviations`."""


def _given(subject: Subject, a: int, b: int, noise: Noise, columns: Host) -> _Features:
    differences = (subject.means[a] - subject.means[b])[columns]
    if noise.spectrum is None:
        deviations = np.full(len(columns), noise.sigma)
        alone = np.arange(subject.rows.d)[:, None] == columns
        return _Features(differences, deviations, alone * deviations)
    factor = noise.spectrum.factor
    deviations = np.linalg.norm(factor[columns], axis=1)
    if len(wrong := columns[(deviations == 0) & (differences != 0)]):
        raise ValueError(
            f"`cov` gives column {wrong[0]} no noise, but the clusters differ in it. "
            "Pass a `cov` in which it has a positive variance."
        )
    covariances = factor @ factor[columns].T / np.where(deviations > 0, deviations, 1)
    return _Features(differences, deviations, covariances)


class _Residuals(NamedTuple):
    """Some columns less their means in the two clusters, and 0 in other rows."""

    read: Callable[[Index], Array]
    norms: Host


def _sampled(
    subject: Subject, a: int, b: int, values: Array, columns: Host
) -> tuple[_Features, _Residuals]:
    """Take the noise from the rows of the two clusters together."""
    backend, xp, members = subject.backend, subject.xp, subject.members(a, b)
    chosen, n_rows = backend.put(columns), subject.sizes @ members

    def read(index: Index) -> Array:
        return xp.astype(
            xp.take(pick(backend, values, index), chosen, axis=1), xp.float64
        )

    # Measured from one of its own values, a constant column is exactly 0.
    origin = read(
        np.array([int(xp.argmax(xp.astype(subject.fit.labels == a, xp.int8)))])
    )
    totals = np.sum(
        [
            subject.rows.kernels.totals(
                read(p.rows) - origin, subject.labels(p.rows), subject.k
            )
            for p in subject.parts
        ],
        axis=0,
    )
    means = totals[:, :-1] / totals[:, -1:]

    def residuals(index: Index) -> Array:
        gaps = read(index) - origin - subject.by_label(means, index)
        return gaps * subject.by_label(members[:, None], index)

    squares, products = 0.0, 0.0
    for part in subject.parts:
        gaps, x = residuals(part.rows), subject.parts.x(part)
        squares = squares + xp.sum(gaps * gaps, axis=0)
        products = products + subject.residuals(x, part.rows, members).T @ gaps
    differences = means[a] - means[b]
    between = differences / np.abs(subject.contrast(a, b)).sum()
    deviations = np.sqrt((to_host(squares) + between * differences) / (n_rows - 1))
    scatter = to_host(products) + np.outer(subject.means[a] - subject.means[b], between)
    covariances = scatter / (n_rows - 1) / np.where(deviations > 0, deviations, 1)
    features = _Features(differences, deviations, covariances)
    return features, _Residuals(residuals, np.sqrt(to_host(squares)))


def _directions(features: _Features) -> tuple[Host, Host]:
    """Return the unit vectors in which each difference grows, and the norms taken out."""
    lengths = np.linalg.norm(features.covariances, axis=0)
    signs = np.copysign(1, features.differences) / np.where(lengths > 0, lengths, 1)
    return features.covariances * signs, lengths


def _on_lines(
    subject: Subject, pair: tuple[int, int], noise: Noise, features: _Features
) -> tuple[Courses, list[Law]]:
    """Take the noise as known: each difference is normal."""
    spread, row_speeds = noise.contrast(subject, *pair)
    directions, lengths = _directions(features)
    laws: list[Law] = []
    table = np.array([features.differences, features.deviations * spread, lengths])
    for difference, error, length in table.T.tolist():
        observed = abs(difference) / error if error else 0.0
        check_squarable(max(observed, 1))
        # The rows move by `length * spread` for each standard error of the feature.
        unit = 1 / (length * spread or subject.rows.largest)
        end = max(far_end(subject), 2**10 * (observed + 1) / unit)
        law = Normal(
            statistic=difference,
            observed=observed,
            domain=(-end, end),
            unit=unit,
            error=error,
        )
        laws.append(law)
    return lines(subject, *pair, directions, row_speeds), laws


def _on_arcs(
    subject: Subject, pair: tuple[int, int], features: _Features, residuals: _Residuals
) -> tuple[Courses, list[Law]]:
    """Keep each column's sum of squares over the two clusters, as Student's test does."""
    contrast, n_rows = (
        subject.contrast(*pair),
        int(subject.sizes @ subject.members(*pair)),
    )
    spread = math.sqrt(np.abs(contrast).sum())
    differences, deviations, _ = features
    norms = np.maximum(residuals.norms, np.abs(differences) / spread / 1e12)
    tangents = np.abs(differences) / spread / np.where(norms > 0, norms, 1)
    directions, lengths = _directions(features)
    slopes = lengths / np.where(deviations > 0, deviations, 1)
    factors = subject.backend.put(np.copysign(slopes, differences))

    def within(_: Array, index: Index) -> Array:
        return (residuals.read(index) * factors)[:, :, None]

    between = np.outer(contrast / spread, norms * slopes)[:, :, None]
    origin, largest = (
        subject.joint_mean(*pair),
        deviations * spread * math.sqrt(n_rows - 1),
    )
    table = np.array([differences, tangents, largest]).T.tolist()
    laws: list[Law] = [SignedAngle.of_difference(*row, n_rows - 2) for row in table]
    return arcs(subject, origin, directions, between, within, tangents), laws


@dataclass
class _PlugIn:
    """Confidence limits under unknown noise, which take its estimate as known.

    An arc belongs to a difference of 0 alone. Other differences need the line, which
    is followed only if limits are asked for.
    """

    request: Request
    pair: tuple[int, int]
    values: Array
    columns: Host
    power: float
    n_tests: int
    differences: Host

    @cached_property
    def _regions(self) -> list[Region]:
        subject = Subject(self.request, len(self.columns))
        with subject.backend.scope():
            features, _ = _sampled(subject, *self.pair, self.values, self.columns)
            moved = np.abs(features.differences - self.differences)
            if not np.all(moved <= 1e-9 * features.deviations):
                raise ValueError(
                    "The tested columns have changed since. Test them again."
                )
            courses, laws = _on_lines(subject, self.pair, Noise("unknown"), features)
            laws = [law.tempered(self.power) for law in laws]
            return find_regions(subject, courses, laws, n_tests=self.n_tests)

    def limits(self, index: int, pvalue: float, level: float) -> tuple[float, float]:
        low, high = self._regions[index].confidence_limits(level)
        # Clusters cut from one population make the estimate too small; the arc is right.
        return (low, high) if pvalue < 1 - level else (min(low, 0.0), max(high, 0.0))


def _test_batch(
    subject: Subject,
    pair: tuple[int, int],
    noise: Noise,
    values: Array,
    columns: Host,
    power: float,
    n_tests: int,
) -> Iterator[ComparisonResult]:
    plug_in, name = None, noise.name
    if noise.kind == "unknown":
        features, residuals = _sampled(subject, *pair, values, columns)
        courses, laws = _on_arcs(subject, pair, features, residuals)
        given = subject.request, pair, values, columns, power, n_tests
        plug_in, name = _PlugIn(*given, features.differences), "sample cov"
    else:
        courses, laws = _on_lines(
            subject, pair, noise, _given(subject, *pair, noise, columns)
        )
    laws = [law.tempered(power) for law in laws]
    for index, region in enumerate(
        find_regions(subject, courses, laws, n_tests=n_tests)
    ):
        test = summarise(subject.rows, region, name, noise.sigma, [pair])
        if plug_in is not None:
            test = replace(test, _limits=partial(plug_in.limits, index, test.pvalue))
        yield test


def _check_values(values: Any, x: Array) -> Array:
    matrix = as_matrix("values", as_companion("values", values, x))
    if matrix.shape[0] != x.shape[0]:
        raise ValueError(
            f"`values` has {matrix.shape[0]} rows, but `x` has {x.shape[0]}. "
            "Pass one row for each row of `x`, in the same order."
        )
    backend, first = backend_of(x), 0
    with backend.scope():
        xp, matrix = backend.xp, matrix if is_array(values) else backend.put(matrix)
        for (chunk,) in backend.chunks(matrix.shape[1], matrix):
            wide = xp.astype(chunk, xp.float64, copy=False)
            if not xp.all(xp.abs(wide) <= LARGEST):
                check_finite("values", to_host(wide), first)
                check_magnitude("values", float(xp.max(xp.abs(wide))), 0, LARGEST)
            first += chunk.shape[0]
    return matrix


def _check_features(features: Any, names: Sequence[Any]) -> Host:
    if features is None:
        return np.arange(len(names))
    features = to_host(features).tolist() if is_array(features) else features
    many = hasattr(features, "__iter__") and not isinstance(features, str)
    places, columns = (
        {name: i for i, name in enumerate(names) if isinstance(name, str)},
        [],
    )
    for feature in features if many else [features]:
        if isinstance(feature, str) and feature not in places:
            raise ValueError(
                f"`features` names {feature!r}, which is no column. Pass column numbers, "
                "or names of the columns of a data frame."
            )
        number = places[feature] if isinstance(feature, str) else feature
        columns.append(check_integer("features", number, low=0, high=len(names) - 1))
    if not columns or len(set(columns)) < len(columns):
        raise ValueError(
            f"`features` is {features!r}. Pass one or more different columns."
        )
    return np.array(columns)


def compare_features(
    x: Array,
    fit: KMeansResult,
    a: int,
    b: int,
    *,
    features: Any = None,
    values: Array | None = None,
    sigma: float | Literal["median"] | None = None,
    cov: Array | None = None,
    row_cov: Any = None,
    condition: Literal["final", "path"] = "final",
    adjust: Literal["holm", "bh", "none"] = "bh",
    budget: float = 1.0,
    independent_init: bool = False,
) -> ComparisonTable:
    """Test each column for a difference in mean between two clusters [1]_.

    Rows are Gaussian, each with its own mean. For one column, the null hypothesis is
    that those means have the same average in `a` as in `b`; other columns may differ.
    The statistic is the column's mean in `a` less its mean in `b`, and the test is
    two-sided. By default the noise is estimated from the rows of `a` and `b`, which may
    be fewer than the columns, and the test is a selective form of Student's. Its
    result refers to `x` and `values`, to find confidence intervals when asked.

    Parameters
    ----------
    x, fit, a, b, sigma, cov, row_cov, condition, budget, independent_init
        As for `compare_clusters`.
    features : int, str or sequence of them, optional
        The columns to test, by number or by their names in a data frame; by default
        all. They must not have been chosen by looking at the clusters.
    values : array of shape (n, m), optional
        Columns to test instead of those of `x`, such as the genes of which `x` holds
        principal components. Their noise is always estimated.
    adjust : {"bh", "holm", "none"}
        Benjamini and Hochberg's adjustment for the false discovery rate, or Holm's
        for the chance of any false rejection.

    Returns
    -------
    ComparisonTable

    References
    ----------
    .. [1] Chen and Gao, arXiv:2311.16375.

    Examples
    --------
    >>> import numpy as np
    >>> import centroidal as ct
    >>> x = np.random.default_rng(0).normal(size=(100, 3))
    >>> x[:50, 0] += 8
    >>> table = ct.compare_features(x, ct.kmeans(x, 2, rng=0), 0, 1)
    >>> table.adjusted_pvalue < 0.05
    array([ True, False, False])
    """
    check_same_columns("cov", cov, x)
    request = check_request(x, fit, condition, budget, independent_init)
    pair = request.check_pair(a, b)
    check_choice("adjust", adjust, ADJUSTMENTS)
    if values is not None and not (sigma is None and cov is None and row_cov is None):
        raise ValueError(
            "`values` was given with a noise model, which describes only the columns of "
            "`x`. Leave out `sigma`, `cov` and `row_cov`."
        )
    noise = check_noise(sigma, cov, row_cov, request.x.shape)
    tested = request.x if values is None else _check_values(values, request.x)
    names = request.columns if values is None else column_names(values, tested.shape[1])
    columns = _check_features(features, names)

    subject, tests = Subject(request, len(columns)), list[ComparisonResult]()
    width = TRACK_ENTRIES // (3 * max(request.x.shape))
    width = min(max(width, 1), _WIDEST_BATCH)
    with subject.backend.scope():
        noise = noise.estimated(subject.rows)
        power = Rounding(subject, noise).power([pair])
        for batch in np.array_split(columns, math.ceil(len(columns) / width)):
            tests += _test_batch(
                subject, pair, noise, tested, batch, power, len(columns)
            )
    return tabulate(subject.rows, tests, adjust, tuple(names[i] for i in columns))
