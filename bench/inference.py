"""Time the selective tests, as ratios to scikit-learn's fit and to our own."""

import statistics
import time
from functools import partial
from itertools import product

import numpy as np
from sklearn.cluster import KMeans

import centroidal as ct

K, UPDATES, SEEDS = 5, 20, range(3)
NOISES = {"sigma": {"sigma": 1}, "unknown noise": {}}


def seconds(call, repeats=5):
    """Return the least time of a few calls, after one that loads and compiles."""
    call()
    times = []
    while len(times) < repeats and sum(times) < 1:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def sample(n, d, apart=0.0):
    """Return noise around K means that are this far from each other."""
    x = np.random.default_rng(0).normal(size=(n, d))
    x[np.arange(n), np.arange(n) % K] += apart / np.sqrt(2)
    return x


def report(name, limit, pairs):
    """Print the median over seeds of the ratio of two calls' times."""
    times = [(seconds(ours), seconds(base)) for ours, base in pairs]
    ratios = [ours / base for ours, base in times]
    ours = statistics.median(time for time, _ in times)
    spread = f"{min(ratios):.1f} to {max(ratios):.1f}"
    cells = f"{1e3 * ours:.0f} | {statistics.median(ratios):.1f} | {spread}"
    print(f"| {name} | {cells} | {limit} |", flush=True)


def fit_and_test(x, options, **test):
    return ct.compare_clusters(x, ct.kmeans(x, K, **options), 0, 1, **test)


def short_fit(init, seed):
    return {"init": init, "max_iter": UPDATES, "rng": seed}


def main():
    print(
        "| what, over what | ms | ratio | over seeds | at most |\n" + "|---" * 5 + "|"
    )
    noise = sample(10_000, 50)
    for init, (name, given) in product(["random", "k-means++"], NOISES.items()):
        short, name = [short_fit(init, seed) for seed in SEEDS], f"{init}, {name}"
        peer = KMeans(K, init=init, n_init=1, max_iter=UPDATES, tol=0, random_state=0)
        ours = partial(fit_and_test, noise, condition="path", **given)
        pairs = [
            (partial(ours, options), partial(peer.fit, noise)) for options in short
        ]
        report(f"Fit and path test, {name}, over scikit-learn's fit", 3, pairs)
        fits = [ct.kmeans(noise, K, **options) for options in short]
        for condition, limit, count in ("path", 10, 3), ("final", 25, 1):
            pairs = [
                [
                    partial(test, noise, fit, 0, 1, condition=condition, **given)
                    for test in (ct.compare_features, ct.compare_clusters)
                ]
                for fit in fits[:count]
            ]
            report(f"50 features, {condition}, {name}, over one test", limit, pairs)

    for apart in 0, 5, 10:
        x = sample(10_000, 50, apart)
        pairs = [
            (
                partial(fit_and_test, x, {"rng": seed}),
                partial(KMeans(K, random_state=seed).fit, x),
            )
            for seed in SEEDS
        ]
        report(
            f"Default fit and test, means {apart} apart, over scikit-learn's",
            100,
            pairs,
        )

    large = sample(1_000_000, 20)
    refits = [partial(ct.kmeans, large, K, **short_fit("random", s)) for s in SEEDS]
    for name, given in NOISES.items():
        test = partial(ct.compare_clusters, a=0, b=1, condition="path", **given)
        pairs = [(partial(test, large, refit()), refit) for refit in refits]
        report(f"Path test at 1e6 x 20, {name}, over our fit", 5, pairs)


if __name__ == "__main__":
    with ct.config(kernels="cpu"):
        main()
