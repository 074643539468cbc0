"""Time every public call through every interface, as a ratio to the plain array's.

Each cell is the ratio, and in brackets the time added on small input, or on large
input the peak memory added, in copies of the data.
"""

import argparse
import gc
import time
import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import xarray as xr

import centroidal as ct
from centroidal import r
from centroidal._r_random import r_sample
from centroidal.sklearn import KMeans

K, UPDATES, NODES, SEED = 4, 10, 16, 1
SHAPES = {"small": (150, 4), "large": (200_000, 16)}
PATH = {"sigma": 1, "condition": "path"}


def containers(x):
    names = [f"c{i}" for i in range(x.shape[1])]
    frame = pd.DataFrame(x, columns=names, copy=True)
    return {
        "pandas": frame,
        "nullable": frame.astype("Float64"),
        "Polars": pl.DataFrame(dict(zip(names, x.T, strict=True))),
        "xarray": xr.DataArray(x, dims=["row", "name"], coords={"name": names}),
    }


def f(points):
    return points[..., 0] ** 2


def calls(x):
    """Return the public calls on `x`, whatever holds it."""
    cluster = partial(ct.kmeans, x, K, max_iter=UPDATES, rng=SEED)
    fit = cluster()
    return {
        "kmeans": cluster,
        "predict": partial(fit.predict, x),
        "lloyd_step": partial(ct.lloyd_step, x, fit.centers),
        "quadrature": partial(ct.quadrature, x, NODES, rng=SEED),
        "integrate": partial(ct.integrate, f, x, NODES, rng=SEED),
        "integrate, all": partial(ct.integrate, f, x, "all"),
        "integration_plan": partial(ct.integration_plan, x, NODES, rng=SEED),
        "compare_clusters": partial(ct.compare_clusters, x, fit, 0, 1, **PATH),
        "compare_pairs": partial(ct.compare_pairs, x, fit, **PATH),
        "compare_features": partial(
            ct.compare_features, x, fit, 0, 1, features=[0, 1], **PATH
        ),
        "compare_jointly": partial(ct.compare_jointly, x, fit, sigma=1),
        "dither": partial(ct.dither, x, SEED),
    }


def estimator_calls(x):
    def model():
        return KMeans(K, max_iter=UPDATES, random_state=SEED)

    fitted = model().fit(x)
    return {
        "kmeans": lambda: model().fit(x),
        "predict": partial(fitted.predict, x),
        "compare_clusters": partial(ct.compare_clusters, x, fitted, 0, 1, **PATH),
    }


def r_calls(x):
    """Return each function of `r`, beside the calls that reach the same answer."""
    first = r_sample(SEED, len(x), K)
    fit = partial(ct.kmeans, x, K, init=first, max_iter=UPDATES)
    rule = partial(ct.quadrature, x, K, method="centroid", init=first)
    return {
        "kmeans_estimation": (partial(r.kmeans_estimation, x, K, UPDATES, SEED), fit),
        "kmeans_inference": (
            partial(r.kmeans_inference, x, K, 1, 2, sig=1, iter_max=UPDATES, seed=SEED),
            lambda: ct.compare_clusters(x, fit(), 0, 1, **PATH),
        ),
        "integrate_kmeans": (
            partial(r.integrate_kmeans, f, x, K, SEED),
            lambda: rule().integrate(f, vectorized=False),
        ),
        "integrate_mc": (
            partial(r.integrate_mc, f, x),
            partial(ct.integrate, f, x, "all", vectorized=False, independent=True),
        ),
    }


def least_seconds(group, clock, patience):
    """Time the calls in turns, so that a busy spell slows all of them alike."""
    least, rounds, end = [np.inf] * len(group), 0, clock() + patience * len(group)
    while rounds < 3 or clock() < end:
        for index, call in enumerate(group):
            start = clock()
            call()
            least[index] = min(least[index], clock() - start)
        rounds += 1
    return least


def peak_bytes(call):
    gc.collect()
    tracemalloc.start()
    call()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak


def report(name, base, others, x, timer):
    """Print one row; an interface that lacks the call is None among the `others`."""
    present = [call for call in others if call is not None]
    plain, *times = timer([base, *present])
    if x.shape == SHAPES["small"]:
        extras = [f"{1e6 * (each - plain):+.0f} us" for each in times]
    else:
        own = peak_bytes(base)
        extras = [f"{(peak_bytes(call) - own) / x.nbytes:+.1f}" for call in present]
    found = (f"{t / plain:.2f} ({e})" for t, e in zip(times, extras, strict=True))
    cells = ["" if call is None else next(found) for call in others]
    print(f"| {name} | {1e3 * plain:.3g} | {' | '.join(cells)} |", flush=True)


def heading(*names):
    print(f"\n| {' | '.join(names)} |\n{'|---' * len(names)}|")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=SHAPES, help="by default, both")
    parser.add_argument("--only", default="", help="calls whose name has this text")
    parser.add_argument(
        "--cpu-time", action="store_true", help="on one thread; for a busy machine"
    )
    options = parser.parse_args()
    clock = time.process_time if options.cpu_time else time.perf_counter
    timer = partial(least_seconds, clock=clock, patience=0.2)
    for size in [options.size] if options.size else SHAPES:
        n, d = SHAPES[size]
        x = np.random.default_rng(0).normal(size=(n, d))
        with ct.config(
            kernels="cpu", threads=1 if options.cpu_time else None, progress=False
        ):
            held = containers(x)
            ways = {name: calls(each) for name, each in held.items()}
            ways["estimator"] = estimator_calls(x)
            ways["estimator, pandas"] = estimator_calls(held["pandas"])
            heading(f"{n} x {d}", "array, ms", *ways)
            for name, base in calls(x).items():
                if options.only in name:
                    report(name, base, [w.get(name) for w in ways.values()], x, timer)
            heading(f"{n} x {d}", "array, ms", "`r`", "`r`, pandas")
            on_frame = r_calls(held["pandas"])
            for name, (call, base) in r_calls(x).items():
                if options.only in name:
                    report(name, base, [call, on_frame[name][0]], x, timer)


if __name__ == "__main__":
    main()
