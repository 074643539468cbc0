"""`compare_features`: a test of each column between two clusters."""

import math
from collections.abc import Iterator, Sequence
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
    is_array,
    to_host,
)
from .._blocks import Column, Site, check_magnitude
from .._blocks._moving import TRACK_ENTRIES
from .._checks import check_choice
from .._clustering import KMeansResult
from .._frames import check_by_row, columns_of, find_column
from .._limits import LARGEST
from .._progress import counted
from .._public import public
from .._results import stored
from ._condition import condition as find_regions
from ._courses import Courses
from ._feature_courses import given_features, on_arcs, on_lines, sampled_features
from ._laws import Law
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
from ._subject import Request, Subject, check_request

_WIDEST_BATCH = 256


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
    @public
    def regions(self) -> list[list[Region]]:
        subject, regions = Subject(self.request, len(self.columns)), []
        tested = subject.rows.beside(self.values), self.columns
        for features in sampled_features(subject, *self.pair, *tested)[0]:
            moved = np.abs(features.differences - self.differences)
            if not np.all(moved <= 1e-9 * features.deviations):
                raise ValueError(
                    "The tested columns have changed since. Test them again."
                )
            courses, laws = on_lines(subject, self.pair, Noise("unknown"), features)
            laws = [law.tempered(self.power) for law in laws]
            regions.append(find_regions(subject, courses, laws, n_tests=self.n_tests))
        return regions


class _FeatureLimits(NamedTuple):
    """The limits of one of the columns of a `_PlugIn`."""

    plug_in: _PlugIn
    place: int
    pvalue: float

    def confidence_limits(self, level: float) -> tuple[float, float]:
        regions = [each[self.place] for each in self.plug_in.regions]
        ends = [end for region in regions for end in region.confidence_limits(level)]
        # Clusters cut from one population make the estimate too small.
        ends += [] if self.pvalue < 1 - level else [0.0]
        return min(ends), max(ends)


stored(_PlugIn, _FeatureLimits)


def _test_batch(
    subject: Subject,
    pair: tuple[int, int],
    noise: Noise,
    values: Column,
    columns: Host,
    power: float,
    n_tests: int,
) -> Iterator[ComparisonResult]:
    def run(courses: Courses, laws: list[Law], n_walks: int) -> list[Region]:
        laws = [law.tempered(power) for law in laws]
        return find_regions(subject, courses, laws, n_tests=n_walks)

    if noise.kind != "unknown":
        features = given_features(subject, *pair, noise, columns)
        for region in run(*on_lines(subject, pair, noise, features), n_tests):
            yield summarise(subject.rows, region, noise.name, noise.sigma, [pair])
        return
    readings, residuals = sampled_features(subject, *pair, values, columns)
    n_walks = n_tests * len(readings)
    given = subject.request, pair, values.values, columns, power, n_walks
    plug_in = _PlugIn(*given, readings[0].differences)
    regions = run(*on_arcs(subject, pair, readings, residuals), n_walks)
    has_lone_row = len(readings) > 1 and subject.clusters.sizes[list(pair)].min() == 1
    for index in range(len(columns)):
        own = regions[index :: len(columns)]
        log_pvalues, exact = zip(*(region.log_pvalue for region in own), strict=True)
        region = own[log_pvalues.index(max(log_pvalues))]
        test = summarise(subject.rows, region, "sample cov", None, [pair])
        test = replace(test, exact=all(exact) and region.law == own[0].law)
        if (has_lone_row or residuals.norms[index] == 0) and test.statistic != 0:
            # With no spread inside a cluster, nothing measures its noise.
            test = replace(test, pvalue=1.0, log_pvalue=0.0, exact=False)
        limits = _FeatureLimits(plug_in, index, test.pvalue)
        yield replace(test, _limits=limits)


def _check_values(values: Any, x: Array) -> Array:
    matrix = as_matrix("values", as_companion("values", values, x))
    if matrix.shape[0] != x.shape[0]:
        raise ValueError(
            f"`values` has {matrix.shape[0]} rows, but `x` has {x.shape[0]}. "
            "Pass one row for each row of `x`, in the same order."
        )
    return matrix


def _check_entries(column: Column, width: int, site: Site) -> None:
    xp = site.xp
    for first, chunk in column.chunks(site, slice(0, width)):
        wide = xp.astype(chunk, xp.float64, copy=False)
        if not xp.all(xp.abs(wide) <= LARGEST):
            check_finite("values", to_host(wide), first)
            check_magnitude("values", float(xp.max(xp.abs(wide))), 0, LARGEST)


def _check_features(features: Any, names: Sequence[Any]) -> Host:
    if features is None:
        return np.arange(len(names))
    features = to_host(features).tolist() if is_array(features) else features
    many = hasattr(features, "__iter__") and not isinstance(features, str)
    many = many and not (isinstance(features, tuple) and features in names)
    columns = [
        find_column("features", f, names) for f in (features if many else [features])
    ]
    if not columns or len(set(columns)) < len(columns):
        raise ValueError(
            f"`features` is {features!r}. Pass one or more different columns."
        )
    return np.array(columns)


@public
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
    be fewer than the columns, and the test is a selective form of Student's, widened
    as Welch's is where the smaller cluster may have the larger spread. Its result
    refers to `x` and `values`, to find confidence intervals when asked.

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
    >>> int(table.pvalue.argmin()), table[0].pvalue < 1e-10
    (0, True)
    """
    request = check_request(x, fit, condition, budget, independent_init)
    pair = request.check_pair(a, b)
    check_choice("adjust", adjust, ADJUSTMENTS)
    if values is not None and not (sigma is None and cov is None and row_cov is None):
        raise ValueError(
            "`values` was given with a noise model, which describes only the columns "
            "of `x`. Leave out `sigma`, `cov` and `row_cov`."
        )
    noise = check_noise(sigma, cov, row_cov, x, request)
    check_by_row("values", values, x)
    tested = request.x if values is None else _check_values(values, request.x)
    names = request.columns
    if values is not None:
        names = columns_of(values) or range(tested.shape[1])
    columns = _check_features(features, names)

    subject, tests = Subject(request, len(columns)), list[ComparisonResult]()
    n_readings = 2 if noise.kind == "unknown" else 1
    width = TRACK_ENTRIES // (3 * n_readings * max(request.x.shape))
    width = min(max(width, 1), _WIDEST_BATCH)
    column = subject.rows.beside(tested)
    if values is not None:
        subject.rows.map(partial(_check_entries, column, tested.shape[1]))
    noise = noise.estimated(subject.rows)
    power = Rounding(subject, noise).power([pair])
    batches = np.array_split(columns, math.ceil(len(columns) / width))
    for batch in counted("batches of features", batches, len(batches)):
        tests += _test_batch(subject, pair, noise, column, batch, power, len(columns))
    return tabulate(subject.rows, tests, adjust, tuple(names[i] for i in columns))
