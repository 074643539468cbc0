"""Every job that reads rows, so that a source can be compared with a plain array."""

import numpy as np

import centroidal as ct
from centroidal._arrays import to_host

RNG = np.random.default_rng(7)
X = RNG.normal(size=(400, 3)) + 4 * np.eye(3)[RNG.integers(3, size=400)]
WEIGHTS = RNG.integers(0, 4, 400).astype(float)
GENES = X @ RNG.normal(size=(3, 4)) + RNG.normal(size=(400, 4))


def f(points):
    return points[:, :2] ** 2


def fit_fields(fit):
    return fit.labels, fit.centers, fit.sizes, fit.inertia, fit.n_iter


def rule_fields(rule):
    return rule.labels, rule.nodes, rule.weights


def estimate_fields(result):
    return result.estimate, result.error, result.n_evaluations


def compared(x, test, *args, init="k-means++", **options):
    fit = ct.kmeans(x, 3, init=init, max_iter=3, rng=1)
    result = test(x, fit, *args, **options)
    return result.statistic, result.log_pvalue


def refilled(x):
    start = [[0.0, 0, 0], [4, 0, 0], [90, 90, 90]]
    options = {"sigma": 1, "condition": "path", "independent_init": True}
    return compared(x, ct.compare_clusters, 0, 1, init=start, **options)


PATH = {"condition": "path"}
JOBS = {
    "kmeans": lambda put: fit_fields(ct.kmeans(put(X), 4, n_init=2, max_iter=5, rng=0)),
    "weights": lambda put: fit_fields(
        ct.kmeans(put(X), 3, weights=put(WEIGHTS), init="k-means||", rng=0)
    ),
    "one column": lambda put: fit_fields(
        ct.kmeans(put(X[:, 0].astype("f4")), 2, init="random", max_iter=3, rng=0)
    ),
    "predict": lambda put: [ct.kmeans(put(X), 3, init=[0, 1, 2]).predict(put(X[::-1]))],
    "step": lambda put: ct.lloyd_step(put(X), X[:3].tolist()),
    "dither": lambda put: [ct.dither(put(X.round().astype(int)), rng=0)],
    "rule": lambda put: rule_fields(ct.quadrature(put(X), 8, rng=0)),
    "strata": lambda put: rule_fields(
        ct.quadrature(put(X), 8, weights=WEIGHTS.tolist(), method="stratified", rng=0)
    ),
    "integrate": lambda put: estimate_fields(ct.integrate(f, put(X), 16, rng=0)),
    "every row": lambda put: estimate_fields(
        ct.integrate(f, put(X), "all", weights=put(WEIGHTS))
    ),
    "few values": lambda put: estimate_fields(ct.integrate(f, put(X > 1), 16, rng=0)),
    "walk": lambda put: compared(put(X), ct.compare_clusters, 0, 1, budget=0.01),
    "refill": lambda put: refilled(put(X)),
    "dependent rows": lambda put: compared(
        put(X), ct.compare_clusters, 0, 1, sigma=1, row_cov=WEIGHTS + 1, **PATH
    ),
    "features": lambda put: compared(put(X), ct.compare_features, 0, 1, **PATH),
    "values": lambda put: compared(
        put(X), ct.compare_features, 0, 1, values=put(GENES), features=[3, 1], **PATH
    ),
    "jointly": lambda put: compared(
        put(X), ct.compare_jointly, ("farthest", 2), sigma="median", init="random"
    ),
}


def assert_same(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        ours = ours if np.isscalar(ours) else to_host(ours)
        np.testing.assert_allclose(ours, theirs, rtol=1e-8, strict=True)
