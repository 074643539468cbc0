"""Simulated studies of the selective tests: data, a fit, a test, and the truth."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

import centroidal as ct
from centroidal.datasets import penguins


class Outcome(NamedTuple):
    test: ct.ComparisonResult
    truth: float | None = None
    """What the test's confidence interval should cover."""


Study = Callable[[np.random.Generator], Outcome | None]
"""One run; None if it falls outside what the study counts."""

MIXING = np.array([[1, 0.9, 0.8], [0, 0.4, 0.3], [0, 0, 0.3]])
COV = MIXING.T @ MIXING
PATH = {"condition": "path"}
RANDOM = {"init": "random"}


def noise(n=30, d=2, mixing=None):
    mixing = np.eye(d) if mixing is None else np.array(mixing)
    return lambda rng: rng.normal(size=(n, len(mixing))) @ mixing


def standardised(x):
    return (x - x.mean(axis=0)) / x.std(axis=0)


def components(x, count):
    return principal(count)(standardised(x))


def triangle(n, d, apart):
    """Return the means of n rows, from three groups that are this far apart."""
    corners = apart * np.array([[-0.5, 0], [0.5, 0], [0, 0.75**0.5]])
    return np.pad(corners, ((0, 0), (0, d - 2)))[np.arange(n) % 3]


def clusters(x, fit, **options):
    return ct.compare_clusters(x, fit, 0, 1, **options)


def feature(x, fit, features=0, **options):
    return ct.compare_features(x, fit, 0, 1, features=features, **options)[0]


def null(data, fit=None, test=clusters, k=3, **options):
    """Draw `data`, fit it with the options in `fit`, and test it with the others."""

    def run(rng):
        x = data(rng)
        return Outcome(test(x, ct.kmeans(x, k, rng=rng, **fit or {}), **options))

    return run


def continued(rng):
    x = noise()(rng)
    fit = ct.kmeans(x, 3, init=ct.kmeans(x, 3, max_iter=1, rng=rng))
    return Outcome(clusters(x, fit, sigma=1))


def refilled(**options):
    def run(rng):
        x = noise()(rng)
        fit = ct.kmeans(x, 3, init=[[0, 0], [50, 0], [0, 50]])
        return Outcome(clusters(x, fit, independent_init=True, **options))

    return run


def dependent_rows(rng):
    row_cov = 0.6 ** np.abs(np.subtract.outer(*[np.arange(30)] * 2))
    x = np.linalg.cholesky(row_cov) @ noise(mixing=MIXING)(rng)
    return Outcome(clusters(x, ct.kmeans(x, 3, rng=rng), cov=COV, row_cov=row_cov))


def least_adjusted(x, fit, **options):
    """Return a result that has the least adjusted p-value of all pairs."""
    table = ct.compare_pairs(x, fit, **options)
    return replace(table[0], pvalue=table.adjusted_pvalue.min())


def wide_beside_tight(test):
    def run(rng):
        x = np.vstack([noise(40)(rng) * 3, noise(20)(rng) * 0.3 + [14, 0]])
        fit = ct.kmeans(x, 3, rng=rng)
        wide = np.setdiff1d(range(3), fit.labels[40:])
        if len(wide) != 2:
            return None
        if test is clusters:
            return Outcome(ct.compare_clusters(x, fit, *wide))
        return Outcome(ct.compare_features(x, fit, *wide, features=0)[0])

    return run


def beside_real_clusters(n, d, apart, mixing=None, **options):
    """Test the last column, which is noise."""
    means = triangle(n, d, apart)
    return null(
        lambda rng: means + noise(n, d, mixing)(rng),
        test=feature,
        features=d - 1,
        **options,
    )


def unequal_spread(few, deviation):
    """Test a column of noise, where `few` rows with this deviation lie beside 200."""

    def draw(rng):
        return np.vstack([noise(few)(rng) * deviation + [100, 0], noise(200)(rng)])

    return null(draw, test=feature, k=2, features=1)


def one_cluster_too_many(n, correlation, **options):
    """Test a column of noise, where two real groups are fitted with three clusters."""
    mixing = np.linalg.cholesky([[1, correlation], [correlation, 1]]).T
    means = np.outer(np.arange(n) % 2, [6, 0])
    return null(
        lambda rng: means + noise(n, 2, mixing)(rng),
        test=feature,
        features=1,
        **options,
    )


def genes(apart, clustered=True):
    """Test a column of noise, after clustering principal components."""

    def run(rng):
        values = noise(60, 40)(rng) + triangle(60, 2, apart).repeat(5, axis=1) @ np.eye(
            10, 40
        )
        x = components(values if clustered else values[:, :-1], 3)
        return Outcome(feature(x, ct.kmeans(x, 3, rng=rng), values=values, features=39))

    return run


def rounded(n, steps, scales=None, then=np.asarray):
    """Round each column to a step, in its standard deviations; 0 for none."""
    steps = np.array(steps, float)
    grid = np.where(steps > 0, steps, 1)

    def draw(rng):
        x = rng.normal(size=(n, len(steps)))
        return then(np.where(steps > 0, (x / grid).round() * grid, x) * (scales or 1))

    return draw


def penguin_like(then=np.asarray):
    """Draw one Gaussian population with the penguins' covariance and rounding."""
    birds, steps = penguins().data, np.array([0.1, 0.1, 1, 25])
    mean, factor = birds.mean(axis=0), np.linalg.cholesky(np.cov(birds.T)).T
    return lambda rng: then(
        ((mean + rng.normal(size=birds.shape) @ factor) / steps).round() * steps
    )


def dithered(data):
    return lambda rng: ct.dither(data(rng), rng)


def mostly_rounded(rng):
    x = rng.normal(size=(300, 2))
    return np.where(rng.random((300, 1)) < 0.05, x.round(2), (2 * x).round() / 2)


def log_of_counts(rng):
    return np.log(np.maximum(rng.lognormal(2, 0.5, (500, 1)).round(), 1))


def covering(test, apart, mixing=None, **options):
    means = triangle(30, 3, apart)

    def run(rng):
        x = means + noise(30, 3, mixing)(rng)
        fit = ct.kmeans(x, 3, rng=rng)
        result = test(x, fit, **options)
        a, b = (fit.labels == cluster for cluster in (0, 1))
        true, seen = (y[a].mean(axis=0) - y[b].mean(axis=0) for y in (means, x))
        if test is feature:
            return Outcome(result, true[0])
        along = np.linalg.solve(options.get("cov", np.eye(3)), seen) / result.statistic
        return Outcome(result, true @ along)

    return run


def real(n, d, apart, fit=None, **options):
    return null(lambda rng: triangle(n, d, apart) + noise(n, d)(rng), fit, **options)


def jointly(pairs, sigma, k=3, **options):
    return null(
        noise(), test=ct.compare_jointly, k=k, pairs=pairs, sigma=sigma, **options
    )


def student(df, d=2):
    return lambda rng: rng.standard_t(df, (150, d))


def poisson(mean, d):
    return lambda rng: rng.poisson(mean, (150, d))


def rotated(x):
    return x @ np.array([[0.8, 0.6], [-0.6, 0.8]])


def principal(count):
    """Return the leading principal components, with the columns' scales kept."""

    def project(x):
        u, s, _ = np.linalg.svd(x - x.mean(axis=0), full_matrices=False)
        return (u * s)[:, :count]

    return project


KNOWN = {
    "k-means++": null(noise(), sigma=1),
    "k-means++, path": null(noise(), sigma=1, **PATH),
    "k-means++, d = 10": null(noise(d=10), sigma=1),
    "Random start": null(noise(), RANDOM, sigma=1),
    "Random start, path, n = 150": null(noise(150), RANDOM, sigma=1, **PATH),
    "`cov`": null(noise(mixing=MIXING), cov=COV),
    "`n_init=3`": null(noise(), {"n_init": 3}, sigma=1),
    "`n_init=3`, path": null(noise(), {"n_init": 3}, sigma=1, **PATH),
    "`tol=0.1`": null(noise(20), {"tol": 0.1}, sigma=1),
    "`max_iter=1`": null(noise(20), {"max_iter": 1}, sigma=1),
    "Continued fit": continued,
    "Two refills": refilled(sigma=1),
    "Two refills, path": refilled(sigma=1, **PATH),
    "float32, 1000 from the origin": null(
        lambda rng: np.float32(noise()(rng) + 1000), sigma=1
    ),
    "`row_cov`, autoregressive": dependent_rows,
    "Feature, `cov`": null(noise(mixing=MIXING), test=feature, cov=COV),
    "Feature, `cov`, path": null(noise(mixing=MIXING), test=feature, cov=COV, **PATH),
    "Jointly, all pairs": jointly("all", 1),
    "Jointly, all pairs, final": jointly("all", 1, condition="final"),
    "Jointly, two farthest of k = 4": jointly(("farthest", 2), 1, k=4),
    "Jointly, unknown sigma": jointly("all", "unknown"),
    "Jointly, unknown sigma, closest pair, final": jointly(
        ("closest", 1), "unknown", condition="final"
    ),
    "Any of all pairs, Holm": null(noise(), test=least_adjusted, sigma=1),
}
DEFAULT = {
    "Round": null(noise()),
    "Round, n = 150, d = 10": null(noise(150, 10)),
    "Round, d = 5": null(noise(d=5)),
    "Correlated": null(noise(40, mixing=MIXING)),
    "Scales 1, 10 and 100": null(noise(40, mixing=np.diag([1, 10, 100]))),
    "Standardised": null(lambda rng: standardised(noise(40, mixing=MIXING)(rng))),
    "Standardised, PCA from 100 columns to 5": null(
        lambda rng: components(noise(60, 100)(rng), 5)
    ),
    "A wide cluster split, beside a tight one": wide_beside_tight(clusters),
    "`n_init=3`": null(noise(), {"n_init": 3}),
    "Two refills": refilled(),
    "float32, n = 2000, path": null(
        lambda rng: np.float32(noise(2000)(rng) + 100), **PATH
    ),
    "Walk cut short": null(noise(100), budget=0.002),
    "Feature, round": null(noise(), test=feature),
    "Feature, one column": null(noise(d=1), test=feature),
    "Feature, correlated": null(noise(40, mixing=MIXING), test=feature),
    "Feature, scales 1, 10 and 100": null(
        noise(40, mixing=np.diag([1, 10, 100])), test=feature
    ),
    "Feature, 30 rows and 100 columns": null(noise(30, 100), test=feature),
    "Feature, a wide cluster beside a tight one": wide_beside_tight(feature),
    "Feature, noise beside real clusters": beside_real_clusters(60, 3, 5),
    "Feature, correlated noise beside real clusters": beside_real_clusters(
        60, 3, 4, MIXING
    ),
    "Feature, noise beside distant clusters": beside_real_clusters(60, 3, 1000),
    "Feature, correlated noise, one cluster too many": one_cluster_too_many(60, 0.9),
    "Feature, 20 rows of deviation 2 beside 200 of 1": unequal_spread(20, 2),
    "Feature, 20 rows of deviation 1.4 beside 200 of 1": unequal_spread(20, 1.4),
    "Feature, 5 rows of deviation 2 beside 200 of 1": unequal_spread(5, 2),
    "Feature, 2 rows of deviation 3 beside 200 of 1": unequal_spread(2, 3),
    "Feature, walk cut short": null(noise(100), test=feature, budget=0.002),
    "`values`, after PCA of noise": genes(0),
    "`values`, after PCA of real clusters": genes(3),
    "`values`, unrelated to `x`": genes(0, clustered=False),
}
ROUNDED_DATA = {
    "30 x 1, step 0.1": rounded(30, [0.1]),
    "300 x 1, step 0.05": rounded(300, [0.05]),
    "150 x 2, step 0.1": rounded(150, [0.1] * 2),
    "150 x 2, step 0.25": rounded(150, [0.25] * 2),
    "150 x 2, step 0.5": rounded(150, [0.5] * 2),
    "1000 x 2, step 0.1": rounded(1000, [0.1] * 2),
    "1000 x 2, step 0.25": rounded(1000, [0.25] * 2),
    "300 x 2, step 0.2, rotated": rounded(300, [0.2] * 2, then=rotated),
    "300 x 2, one column in steps of 0.5": rounded(300, [0.5, 0]),
    "300 x 2, one column in steps of 0.5, rotated": rounded(
        300, [0.5, 0], then=rotated
    ),
    "300 x 2, scales 5 and 1, the first in steps of 0.1": rounded(
        300, [0.1, 0], (5, 1)
    ),
    "The same, rotated": rounded(300, [0.1, 0], (5, 1), then=rotated),
    "200 x 3, one column in steps of 1, PCA": rounded(
        200, [1, 0, 0], then=principal(3)
    ),
    "200 x 10, one column twice as wide in steps of 0.5, PCA to 5": rounded(
        200, [0.5] + [0] * 9, [2] + [1] * 9, then=principal(5)
    ),
    "300 x 4, step 0.5": rounded(300, [0.5] * 4),
    "150 x 10, step 1": rounded(150, [1] * 10),
    "Like the penguins": penguin_like(),
    "Like the penguins, standardised": penguin_like(standardised),
    "150 x 2, step 1, dithered": dithered(rounded(150, [1] * 2)),
    "300 x 2, step 0.5, dithered": dithered(rounded(300, [0.5] * 2)),
    "The same with 5% of the rows finer, dithered": dithered(mostly_rounded),
    "500 x 1, logs of whole numbers, dithered": dithered(log_of_counts),
}
NOT_GAUSSIAN = {
    "Student t, 10 df, d = 2": student(10),
    "Student t, 5 df, d = 2": student(5),
    "Student t, 3 df, d = 2": student(3),
    "Student t, 5 df, d = 10": student(5, 10),
    "Poisson, mean 10, d = 2, dithered": dithered(poisson(10, 2)),
    "Poisson, mean 1, d = 2, dithered": dithered(poisson(1, 2)),
    "Poisson, mean 10, d = 10": poisson(10, 10),
    "Poisson, mean 1, d = 10": poisson(1, 10),
}

GROUPS: dict[str, dict[str, Study]] = {
    "known": KNOWN,
    "default": DEFAULT,
    "rounded": {name: null(data) for name, data in ROUNDED_DATA.items()},
    "rounded-path": {
        name: null(data, RANDOM, **PATH) for name, data in ROUNDED_DATA.items()
    },
    "rounded-feature": {
        name: null(data, test=feature) for name, data in ROUNDED_DATA.items()
    },
    "tails": {name: null(data) for name, data in NOT_GAUSSIAN.items()},
    "tails-feature": {
        name: null(data, test=feature) for name, data in NOT_GAUSSIAN.items()
    },
    "coverage": {
        "Distance, no clusters": covering(clusters, 0, sigma=1),
        "Distance, means 4 apart, `cov`": covering(clusters, 4, MIXING, cov=COV),
        "Distance, means 4 apart, path": covering(clusters, 4, sigma=1, **PATH),
        "Feature, no clusters": covering(feature, 0, sigma=1),
        "Feature, means 4 apart, `cov`": covering(feature, 4, MIXING, cov=COV),
        "Feature, means 4 apart, path": covering(feature, 4, sigma=1, **PATH),
    },
    "coverage-default": {
        "Feature, means 4 apart": covering(feature, 4),
        "Feature, means 1 apart, correlated": covering(feature, 1, MIXING),
    },
    "power": {
        "d = 2, 4 apart, `sigma`": real(150, 2, 4, sigma=1),
        "d = 2, 4 apart, `sigma`, random start, path": real(
            150, 2, 4, RANDOM, sigma=1, **PATH
        ),
        "d = 2, 4 apart, defaults": real(150, 2, 4),
        "d = 2, 6 apart, defaults": real(150, 2, 6),
        "d = 10, 5 apart, `sigma`": real(150, 10, 5, sigma=1),
        "d = 10, 5 apart, `sigma`, random start, path": real(
            150, 10, 5, RANDOM, sigma=1, **PATH
        ),
        "d = 10, 5 apart, defaults": real(150, 10, 5),
        "d = 10, 8 apart, defaults": real(150, 10, 8),
        "d = 10, 5 apart, feature, `sigma`": real(150, 10, 5, test=feature, sigma=1),
        "d = 10, 5 apart, feature, defaults": real(150, 10, 5, test=feature),
    },
}
