"""`compare_features`: which columns separate two clusters?"""

import math
from collections.abc import Iterator, Sequence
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
from .._blocks._moving import TRACK_ENTRIES, Part
from .._checks import check_choice, check_integer
from .._clustering import KMeansResult
from .._kernels import backend_of
from .._limits import LARGEST
from ._condition import condition as find_regions
from ._courses import check_squarable, far_end, lines
from ._laws import Normal
from ._noise import Noise, check_noise
from ._region import Region
from ._results import ADJUSTMENTS, ComparisonTable, summarise, tabulate
from ._rounding import Rounding
from ._subject import Subject, check_request, column_names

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


def _sampled(
    subject: Subject, a: int, b: int, values: Array, columns: Host
) -> _Features:
    """Take the noise from the rows of the two clusters together."""
    backend, xp, members = subject.backend, subject.xp, subject.members(a, b)
    chosen, n_rows = backend.put(columns), subject.sizes @ members

    def read(rows: slice) -> Array:
        return xp.astype(xp.take(values[rows, :], chosen, axis=1), xp.float64)

    # Measured from one of its own values, a constant column is exactly 0.
    row = int(xp.argmax(xp.astype(subject.fit.labels == a, xp.int8)))
    origin = read(slice(row, row + 1))

    def chunks() -> Iterator[tuple[Part, Array]]:
        return ((part, read(part.rows) - origin) for part in subject.parts)

    weights = np.array([subject.contrast(a, b), members / n_rows]).T
    sums = sum(subject.by_label(weights, part.rows).T @ v for part, v in chunks())
    differences, means = to_host(sums)
    center, mean = backend.put(subject.joint_mean(a, b)), backend.put(means)
    squares, products = 0.0, 0.0
    for part, chunk in chunks():
        gaps = (chunk - mean) * subject.by_label(members[:, None], part.rows)
        x = xp.astype(subject.parts.x(part), xp.float64, copy=False) - center
        squares, products = squares + xp.sum(gaps * gaps, axis=0), products + x.T @ gaps
    deviations = np.sqrt(to_host(squares) / (n_rows - 1))
    covariances = (
        to_host(products) / (n_rows - 1) / np.where(deviations > 0, deviations, 1)
    )
    return _Features(differences, deviations, covariances)


def _regions(
    subject: Subject,
    pair: tuple[int, int],
    noise: Noise,
    features: _Features,
    power: float,
    n_tests: int,
) -> list[Region]:
    spread, row_speeds = noise.contrast(subject, *pair)
    differences, deviations, covariances = features
    lengths = np.linalg.norm(covariances, axis=0)
    directions = (
        covariances * np.copysign(1, differences) / np.where(lengths > 0, lengths, 1)
    )
    far, laws = far_end(subject), []
    for difference, deviation, length in np.array(
        [differences, deviations, lengths]
    ).T.tolist():
        error = deviation * spread
        observed = abs(difference) / error if error else 0.0
        check_squarable(max(observed, 1))
        # The rows move by `length * spread` for each standard error of the feature.
        unit = 1 / (length * spread or subject.rows.largest)
        end = max(far, 2**10 * (observed + 1) / unit)
        laws.append(
            Normal(
                statistic=difference,
                observed=observed,
                domain=(-end, end),
                power=power,
                unit=unit,
                error=error,
            )
        )
    courses = lines(subject, *pair, directions, row_speeds)
    return find_regions(subject, courses, laws, n_tests=n_tests)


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
    two-sided. By default the noise is the sample covariance of the rows of `a` and `b`
    together, which may have more columns than rows.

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

    subject, tests = Subject(request, len(columns)), []
    width = TRACK_ENTRIES // (2 * max(request.x.shape))
    width = min(max(width, 1), _WIDEST_BATCH)
    with subject.backend.scope():
        noise = noise.estimated(subject.rows)
        name = "sample cov" if noise.kind == "unknown" else noise.name
        power = Rounding(subject, noise).power([pair])
        for batch in np.array_split(columns, math.ceil(len(columns) / width)):
            if noise.kind == "unknown":
                measured = _sampled(subject, *pair, tested, batch)
            else:
                measured = _given(subject, *pair, noise, batch)
            for region in _regions(subject, pair, noise, measured, power, len(columns)):
                tests.append(summarise(subject.rows, region, name, noise.sigma, [pair]))
    return tabulate(subject.rows, tests, adjust, tuple(names[i] for i in columns))
