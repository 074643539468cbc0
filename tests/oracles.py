"""Right answers found without the package: plain, slow and easy to check."""

import json
from fractions import Fraction
from pathlib import Path

import numpy as np

DATA = Path(__file__).parent / "data"
INFERENCE = json.loads((DATA / "kmeans_inference.json").read_text())
DISC = json.loads((DATA / "disc_integral.json").read_text())
CASES = {case["id"]: case for case in INFERENCE["cases"]}


def load_cases(name):
    cases = json.loads((DATA / f"{name}.json").read_text())["cases"]
    return {case["id"]: case for case in cases}


def true_set(case):
    ends = np.array(case["truncation_set"], float)
    return np.where(np.isnan(ends), [-np.inf, np.inf], ends)


def in_disc(points):
    return points[..., 0] ** 2 + points[..., 1] ** 2 <= 4


def distances(x, centers):
    x, centers = np.asarray(x, np.float64), np.asarray(centers, np.float64)
    return sum((x[:, j, None] - centers[:, j]) ** 2 for j in range(x.shape[1]))


def nearest(x, centers):
    return distances(x, centers).argmin(axis=1)


def exact_means(x, labels, centers, weights=None):
    """Means in rational arithmetic, rounded; an empty cluster keeps its centre."""
    weights = np.ones(len(x)) if weights is None else weights
    rational = np.vectorize(lambda value: Fraction(float(value)), otypes=[object])
    means = np.array(centers, np.float64)
    for cluster in np.unique(labels[weights > 0]):
        w = rational(weights[labels == cluster])
        means[cluster] = w @ rational(x[labels == cluster]) / w.sum()
    return means.astype(x.dtype)


def lloyd_path(x, centers, max_iter, weights=None):
    """Return every assignment and the last centres, with no refills."""
    counts = slice(None) if weights is None else weights > 0
    path = [nearest(x, centers)]
    for _ in range(max_iter):
        centers = exact_means(x, path[-1], centers, weights)
        path.append(nearest(x, centers))
        if np.array_equal(path[-1][counts], path[-2][counts]):
            break
    return path, centers


def greedy_seeds(x, k, rng, weights):
    def draw(mass, count):
        running = np.cumsum(mass)
        return np.searchsorted(running, rng.random(count) * running[-1], side="right")

    rows = list(draw(weights, 1))
    while len(rows) < k:
        closest = distances(x, x[rows]).min(axis=1)
        candidates = draw(weights * closest, 2 + int(np.log(k)))
        after = weights @ np.minimum(closest[:, None], distances(x, x[candidates]))
        rows.append(candidates[np.argmax(after <= after.min() * (1 + 1e-12))])
    return rows
