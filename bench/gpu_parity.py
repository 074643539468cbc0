"""Check that every algorithm gives NumPy's results on each backend of a GPU."""

import time
import traceback
from functools import partial
from importlib.util import find_spec
from itertools import product

import array_api_compat as compat
import numpy as np
from samples import Case

import centroidal as ct
from centroidal._arrays import to_host

CASES = [
    Case(300_000, 2, 40),
    Case(200_000, 8, 30, "blobs", "float64", weighted=True),
    Case(200_000, 50, 20, dtype="float64"),
    Case(100_000, 128, 1024),
    Case(20_000, 300, 70, "heavy tails", weighted=True),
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
    """Return a call's arrays, all its results on the host, and its seconds."""
    start = time.perf_counter()
    arrays, numbers = call()
    results = {name: to_host(array) for name, array in arrays.items()} | numbers
    return arrays, results, time.perf_counter() - start


def differences(x, arrays, results, expected):
    found = [
        f"{name} is on another device"
        for name, array in arrays.items()
        if compat.device(array) != compat.device(x)
    ]
    for name, value in results.items():
        rtol = 1e-5 if np.asarray(value).dtype == np.float32 else 1e-8
        same = (
            np.array_equal
            if name in IDENTICAL
            else partial(np.allclose, atol=0, rtol=rtol)
        )
        if np.shape(value) != np.shape(expected[name]) or not same(
            value, expected[name]
        ):
            found.append(f"{name} differs")
    return found


def put_jax(array, device):
    import jax

    jax.config.update("jax_enable_x64", array.dtype == "float64")
    if isinstance(array, np.ndarray):
        return jax.device_put(array, device)
    return jax.numpy.array(jax.dlpack.from_dlpack(array))


def find_backends(dry_run):
    """Return, by name, a function that puts an array on each backend."""
    backends = {}
    if find_spec("jax"):
        import jax

        device = jax.devices("cpu" if dry_run else None)[0]
        if dry_run or device.platform == "gpu":
            backends["JAX"] = partial(put_jax, device=device)
    if dry_run:
        import array_api_strict as strict

        device = strict.Device("device1")
        backends["array-api-strict"] = partial(strict.asarray, device=device)
    elif find_spec("cupy"):
        import cupy

        if cupy.cuda.is_available():
            backends["CuPy"] = cupy.asarray
    return backends


def run_case(case, backends, say):
    """Give a line for each algorithm, backend and kernels; return whether all agree."""
    x, weights, _ = case.make()
    say(f"\n{case}")
    agree = True
    # The portable path compiles much, and runs the same code at any size.
    choices = ["cuda", "portable"] if case == CASES[0] else ["cuda"]
    for algorithm in clustering, quadrature, path_test:
        _, expected, _ = timed(partial(algorithm, x, weights, case.k))
        for (name, put), kernels in product(backends.items(), choices):
            label = f"  {algorithm.__name__:11} {name:16} {kernels:8}"
            try:
                data = put(x), None if weights is None else put(weights)
                with ct.config(kernels=kernels):
                    arrays, results, seconds = timed(partial(algorithm, *data, case.k))
                faults = differences(data[0], arrays, results, expected)
                label += f" {seconds:5.1f} s, with compilation"
            except Exception:  # GPU time is scarce: go on, and report every fault.
                faults = [traceback.format_exc()]
            say(f"{label}: {'; '.join(faults) or 'agrees'}")
            agree &= not faults
    return agree
