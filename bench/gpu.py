"""Check CuPy and JAX against NumPy on a GPU, and time all three algorithms.

`--dry-run` does the same at a small size, on the CPU, with JAX and array-api-strict.
The exit status is 1 if any result differs, or if there is no GPU.
"""

import argparse
import os
import sys
import time
import traceback
from functools import partial
from importlib.util import find_spec

import array_api_compat as compat
import numpy as np
from samples import Case

import centroidal as ct
from centroidal._arrays import to_host

CASES = [
    Case(1_000_000, 2, 256),
    Case(1_000_000, 8, 64, "blobs", "float64", weighted=True),
    Case(200_000, 50, 20, dtype="float64"),
    Case(100_000, 128, 1024),
]
DRY_RUN_CASES = [Case(600, 3, 4), Case(500, 2, 3, "blobs", "float64", weighted=True)]
UPDATES = 10
IDENTICAL = {"labels", "centers", "predicted", "nodes"}


def clustering(x, weights, k):
    fit = ct.kmeans(x, k, weights=weights, max_iter=UPDATES, rng=0)
    arrays = {"labels": fit.labels, "centers": fit.centers, "predicted": fit.predict(x)}
    return arrays, {"inertia": fit.inertia}


def quadrature(x, weights, k):
    def f(points):
        return points[:, 0] ** 2

    options = {"method": "centroid", "init": "random", "max_iter": UPDATES, "rng": 0}
    rule = ct.quadrature(x, k, weights=weights, **options)
    mean = ct.integrate(f, x, "all", weights=weights)
    arrays = {"nodes": rule.nodes, "weights": rule.weights, "rule": rule.integrate(f)}
    return {**arrays, "mean": mean.estimate, "error": mean.error}, {}


def path_test(x, weights, k):
    fit = ct.kmeans(x, min(k, 5), init="random", max_iter=UPDATES, rng=0)
    test = ct.compare_clusters(x, fit, 0, 1, sigma="median", condition="path")
    return {"intervals": test.intervals}, {"log_pvalue": test.log_pvalue}


def timed(call):
    """Return a call's results, on the host, and its cold and warm seconds."""
    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        arrays, numbers = call()
        results = {name: to_host(array) for name, array in arrays.items()} | numbers
        seconds.append(time.perf_counter() - start)
    return arrays, results, seconds


def differences(x, arrays, results, expected):
    found = [
        f"{name} is on another device"
        for name, array in arrays.items()
        if compat.device(array) != compat.device(x)
    ]
    for name, value in results.items():
        same = np.array_equal if name in IDENTICAL else partial(np.allclose, atol=0)
        if np.shape(value) != np.shape(expected[name]) or not same(
            value, expected[name]
        ):
            found.append(f"{name} differs")
    return found


def find_backends(dry_run):
    """Return, by name, a function that puts a NumPy array on each backend."""
    backends = {}
    if find_spec("jax"):
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        import jax

        device = jax.devices("cpu" if dry_run else None)[0]
        if dry_run or device.platform == "gpu":
            backends[f"JAX on {device.device_kind}"] = partial(
                jax.device_put, device=device
            )
    if dry_run:
        import array_api_strict as strict

        device = strict.Device("device1")
        backends["array-api-strict"] = partial(strict.asarray, device=device)
    elif find_spec("cupy"):
        import cupy

        if cupy.cuda.is_available():
            name = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
            backends[f"CuPy on {name}"] = cupy.asarray
    return backends


def run_case(case, backends):
    """Print a line for each algorithm and backend; return whether all agree."""
    if any(name.startswith("JAX") for name in backends):
        import jax

        jax.config.update("jax_enable_x64", case.dtype == "float64")
    x, weights, _ = case.make()
    print(f"\n{case}")
    agree = True
    for algorithm in clustering, quadrature, path_test:
        _, expected, (_, baseline) = timed(partial(algorithm, x, weights, case.k))
        print(f"  {algorithm.__name__:11} {'NumPy':28} {baseline:7.3f} s")
        for name, put in backends.items():
            label = f"  {algorithm.__name__:11} {name:28}"
            try:
                data = put(x), None if weights is None else put(weights)
                arrays, results, (cold, warm) = timed(partial(algorithm, *data, case.k))
                faults = differences(data[0], arrays, results, expected)
                label += f" {warm:7.3f} s, {baseline / warm:.2f}x, cold {cold:.1f} s"
            except Exception:  # GPU time is scarce: go on, and report every fault.
                faults = [traceback.format_exc()]
            print(f"{label}: {'; '.join(faults) or 'agrees'}", flush=True)
            agree &= not faults
    return agree


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dry-run", action="store_true")
    dry_run = parser.parse_args().dry_run
    backends = find_backends(dry_run)
    if not backends:
        sys.exit("Neither CuPy nor JAX finds a GPU. To try the CPU, pass --dry-run.")
    agree = [run_case(case, backends) for case in (DRY_RUN_CASES if dry_run else CASES)]
    sys.exit(0 if all(agree) else "Some results differ from NumPy's.")


if __name__ == "__main__":
    main()
