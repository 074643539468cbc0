"""How the rows move with the difference in one column, and its null law."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from .._arrays import (
    Array,
    Host,
    to_host,
)
from .._blocks import Column, RowState, Site
from .._blocks._moving import Part
from ._courses import Courses, arcs, check_squarable, far_end, lines
from ._laws import Law, Normal, SignedAngle
from ._noise import Noise
from ._subject import Subject

_MOST_BETWEEN = 4.0
"""Noise that is cut in two has less scatter between the halves than this many times
that within them: 1.75 times if it is Gaussian in one column, and less in more."""
_LEAST_EXCESS = 1.1
"""Pooling two spreads may understate the variance of a difference by this factor."""
_FEWEST_ROWS = 10
"""With fewer, a cluster's spread can look small by chance, and is never pooled."""


class Features(NamedTuple):
    """Some columns, and how the clustered rows go with each."""

    differences: Host
    deviations: Host
    """Those of their noise."""
    covariances: Host
    """(d, count): with the clustered columns, over `deviations`."""
    excess: Host
    """The factors by which `deviations` understate the variances of the differences."""


def given_features(
    subject: Subject, a: int, b: int, noise: Noise, columns: Host
) -> Features:
    differences = (subject.clusters.means[a] - subject.clusters.means[b])[columns]
    excess = np.ones(len(columns))
    if noise.spectrum is None:
        deviations = np.full(len(columns), noise.sigma)
        alone = np.arange(subject.rows.d)[:, None] == columns
        return Features(differences, deviations, alone * deviations, excess)
    factor = noise.spectrum.factor
    deviations = np.linalg.norm(factor[columns], axis=1)
    if len(wrong := columns[(deviations == 0) & (differences != 0)]):
        raise ValueError(
            f"`cov` gives column {subject.columns[wrong[0]]!r} no noise, but the "
            "clusters differ in it. Pass a `cov` in which it has a positive variance."
        )
    covariances = factor @ factor[columns].T / np.where(deviations > 0, deviations, 1)
    return Features(differences, deviations, covariances, excess)


class Residuals(NamedTuple):
    """Some columns less their means in the two clusters, and 0 in other rows."""

    read: Callable[[Part], Array]
    norms: Host


def _normal_square(t_square: Host, df: int) -> Host:
    """Return the square of a normal with the tail of this t (Hill, 1970)."""
    return np.asarray((df - 0.5) * np.log1p(t_square / df))


def _excess_variance(differences: Host, squares: Host, sizes: Host) -> Host:
    """Return by what factors Student's law is too narrow, where spreads may differ.

    They bring it to Welch's statistic with the smaller cluster's degrees of freedom,
    which holds its level at any ratio of spreads (Hsu's rule). `squares` holds the
    (2, count) sums of squares within clusters of these `sizes`.
    """
    fewest, df = sizes.min(), sizes.sum() - 2
    if fewest < 2:
        return np.ones(len(differences))
    pooled = squares.sum(axis=0) / df * np.sum(1 / sizes)
    separate = (1 / sizes / (sizes - 1)) @ squares
    doubtful = (separate > _LEAST_EXCESS * pooled) | (fewest < _FEWEST_ROWS)
    with np.errstate(all="ignore"):
        student = _normal_square(differences**2 / pooled, df)
        ratios = student / _normal_square(differences**2 / separate, fewest - 1)
    return np.where(doubtful & (ratios > 1) & (ratios < np.inf), ratios, 1)


def sampled_features(
    subject: Subject, a: int, b: int, values: Column, columns: Host
) -> tuple[list[Features], Residuals]:
    """Take the noise from the rows of the two clusters, in each of two ways.

    The gap between them may have been cut from noise, or be real. Each reading is too
    bold where the other is right, so a test must pass under both.
    """
    clusters, parts, k = subject.clusters, subject.parts, subject.k
    members = clusters.members(a, b)
    n_rows, chosen = clusters.sizes @ members, RowState(partial(values.pick, columns))

    def first_of_a(site: Site) -> tuple[bool, int, Host]:
        xp = site.xp
        is_a = clusters.column.read(site, site.rows) == a
        row = int(xp.argmax(xp.astype(is_a, xp.int8)))
        return not is_a[row], site.rows.start, to_host(chosen.get(site)[row, :]).copy()

    # Measured from one of its own values, a constant column is exactly 0.
    origin = subject.rows.reduce(first_of_a, min)[2]

    def read(part: Part) -> Array:
        return part.pick(chosen.get(part.site)) - part.backend.put(origin)

    totals = parts.sum(
        subject.rows, lambda p: p.kernels.totals(read(p), clusters.labels(p), k)
    )
    means = totals[:, :-1] / totals[:, -1:]

    def residuals(part: Part) -> Array:
        gaps = read(part) - clusters.by_label(means, part)
        return gaps * clusters.by_label(members[:, None], part)

    sides = np.column_stack([clusters.members(a), clusters.members(b)])

    def moments(part: Part) -> Array:
        xp, gaps, x = part.xp, residuals(part), clusters.residuals(part, members)
        squares = clusters.by_label(sides, part).T @ (gaps * gaps)
        within = xp.broadcast_to(xp.sum(x * x), (1, gaps.shape[1]))
        return xp.concat([squares, within, x.T @ gaps])

    sums = subject.sum(moments)
    squares, within, products = sums[0] + sums[1], sums[2, 0], sums[3:]
    differences = means[a] - means[b]
    apart = subject.clusters.means[a] - subject.clusters.means[b]
    size = 1 / np.abs(subject.clusters.contrast(a, b)).sum()
    deviations = np.sqrt((squares + size * differences**2) / (n_rows - 1))
    # The gap between the clusters counts as noise only as far as k-means could have
    # cut it from noise. A real one would tie every column to the way in which it runs.
    cut = min(size, _MOST_BETWEEN * float(within) / (apart @ apart))

    def reading(share: float, excess: Host) -> Features:
        scatter = squares + share * differences**2
        slopes = products + share * np.outer(apart, differences)
        slopes = slopes / np.where(scatter > 0, scatter, 1)
        return Features(differences, deviations, slopes * deviations, excess)

    first = reading(cut, np.ones(len(columns)))
    # Parts of one population differ in spread too, but real clusters' noise may.
    second = reading(0, _excess_variance(differences, sums[:2], clusters.sizes[[a, b]]))
    same = np.allclose(first.covariances, second.covariances, rtol=1e-12, atol=0)
    return [first] if same else [first, second], Residuals(residuals, np.sqrt(squares))


def _directions(features: Features) -> tuple[Host, Host]:
    """Return the unit vectors in which the differences grow, and their old norms."""
    lengths = np.linalg.norm(features.covariances, axis=0)
    signs = np.copysign(1, features.differences) / np.where(lengths > 0, lengths, 1)
    return features.covariances * signs, lengths


def on_lines(
    subject: Subject, pair: tuple[int, int], noise: Noise, features: Features
) -> tuple[Courses, list[Law]]:
    """Take the noise as known: each difference is normal."""
    spread, row_speeds = noise.contrast(subject, *pair)
    directions, lengths = _directions(features)
    laws: list[Law] = []
    spreads = spread * np.sqrt(features.excess)
    errors, paces = features.deviations * spreads, lengths * spreads
    table = np.array([features.differences, errors, paces])
    for difference, error, pace in table.T.tolist():
        observed = abs(difference) / error if error else 0.0
        check_squarable(max(observed, 1))
        # The rows move by `pace` for each standard error of the feature.
        unit = 1 / (pace or subject.rows.largest)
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


def on_arcs(
    subject: Subject,
    pair: tuple[int, int],
    readings: Sequence[Features],
    residuals: Residuals,
) -> tuple[Courses, list[Law]]:
    """Keep each column's sum of squares over the two clusters: Student's test.

    The courses of all columns come once for each reading.
    """
    contrast = subject.clusters.contrast(*pair)
    n_rows = int(subject.clusters.sizes @ subject.clusters.members(*pair))
    if n_rows < 3:
        raise ValueError(
            f"Clusters {pair[0]} and {pair[1]} have one row each, too few to estimate "
            "the noise. Give it as `cov=` or `sigma=`."
        )
    spread = math.sqrt(np.abs(contrast).sum())
    features = Features(*map(np.hstack, zip(*readings, strict=True)))
    (differences, deviations, _, excess), repeats = features, len(readings)
    norms = np.maximum(
        np.tile(residuals.norms, repeats), np.abs(differences) / spread / 1e12
    )
    tangents = np.abs(differences) / spread / np.where(norms > 0, norms, 1)
    directions, lengths = _directions(features)
    slopes = lengths / np.where(deviations > 0, deviations, 1)
    factors = np.copysign(slopes, differences).reshape(repeats, -1)

    def within(part: Part) -> Array:
        spreads = residuals.read(part)[:, None, :] * part.backend.put(factors)
        return part.xp.reshape(spreads, (-1, len(slopes), 1))

    between = np.outer(contrast / spread, norms * slopes)[:, :, None]
    origin = subject.clusters.joint_mean(*pair)
    largest = deviations * spread * math.sqrt(n_rows - 1)
    table = np.array([differences, tangents, largest]).T.tolist()
    # The null density is a cosine to the power df - 1, so fewer degrees widen it.
    dfs = np.maximum(0.5 + (n_rows - 2.5) / excess, 1).astype(int).tolist()
    laws: list[Law] = [
        SignedAngle.of_difference(df, *row) for df, row in zip(dfs, table, strict=True)
    ]
    return arcs(subject, origin, directions, between, within, tangents), laws
