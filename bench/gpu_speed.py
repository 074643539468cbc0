"""Time whole calls on a GPU, beside the installed peers and the card's peaks."""

import statistics
import time
from functools import partial
from typing import NamedTuple

import cupy
import gpu_peers
from samples import Case

import centroidal as ct

UPDATES = 20
HEADLINE = [
    Case(100_000_000, 2, 256),
    Case(10_000_000, 8, 1024),
    Case(10_000_000, 32, 64),
    Case(1_000_000, 128, 1000),
]
VARIED = [
    Case(30_000_000, 3, 20, "blobs"),
    Case(5_000_000, 20, 300, "heavy tails"),
    Case(4_000_000, 50, 100, "blobs"),
    Case(5_000_000, 16, 200, dtype="float64"),
    Case(500_000, 768, 500),
    Case(1_000_000, 300, 10),
    Case(10_000_000, 4, 32, "far groups"),
    Case(100_000, 10, 30),
]
PATH_TEST = Case(10_000_000, 10, 10)


class Peaks(NamedTuple):
    bytes: float
    """Read plus written in a second, by a large copy."""
    operations: float
    """In a second, by a large float32 matrix product."""


def make(case):
    """Draw a case on the device, as `samples` does on the host."""
    rng = cupy.random.default_rng(case.n + case.d + case.k)
    x = rng.standard_normal((case.n, case.d), dtype=case.dtype)
    if case.data == "blobs":
        means = rng.uniform(-10, 10, (case.k, case.d)).astype(case.dtype)
        x += means[rng.integers(0, case.k, case.n)]
    elif case.data == "far groups":  # This leaves every row doubtful.
        x += 2000 * rng.integers(0, 2, (case.n, 1)).astype(case.dtype)
    elif case.data == "heavy tails":
        x /= cupy.sqrt(rng.chisquare(2, (case.n, 1)) / 2).astype(case.dtype)
    return x, x[: case.k].copy()


def once(call):
    cupy.cuda.runtime.deviceSynchronize()
    start = time.perf_counter()
    call()
    cupy.cuda.runtime.deviceSynchronize()
    return time.perf_counter() - start


def seconds(call):
    """Return the median of three warm runs; or one run, if it takes long."""
    first = once(call)
    return first if first > 1 else statistics.median(once(call) for _ in range(3))


def measure_peaks():
    square = cupy.random.default_rng(0).standard_normal((8192, 8192), dtype="float32")
    large = cupy.tile(square, 4)
    copy = seconds(partial(cupy.copyto, cupy.empty_like(large), large))
    product = seconds(lambda: square @ square)
    return Peaks(2 * large.nbytes / copy, 2 * 8192**3 / product)


def wrong_labels(x, centers, labels):
    """Return the share of wrong labels, in a sample, by direct float64 distance."""
    stride = len(x) // 50_000
    rows, centers = x[::stride].astype(float), centers.astype(float)
    squares = sum((rows[:, j, None] - centers[:, j]) ** 2 for j in range(x.shape[1]))
    return float(cupy.mean(squares.argmin(axis=1) != labels[::stride]))


def time_lloyd(case, peaks, put_jax):
    x, start = make(case)
    call = partial(ct.kmeans, x, case.k, init=start, max_iter=UPDATES)
    fit = call()
    if wrong_labels(x, fit.centers, fit.labels):
        raise AssertionError(f"Wrong labels for {case}.")
    ours = seconds(call) / fit.n_iter
    floor = max(x.nbytes / peaks.bytes, 2 * x.size * case.k / peaks.operations)
    cells = [case, f"{1e3 * ours:.2f}", f"{1e3 * floor:.2f}"]
    if put_jax:
        arrays = put_jax(x), put_jax(start)
        call = partial(ct.kmeans, arrays[0], case.k, init=arrays[1], max_iter=UPDATES)
        call()
        cells.append(f"{1e3 * seconds(call) / fit.n_iter:.2f}")
    for peer in gpu_peers.installed().values():
        try:
            wrong = wrong_labels(x, start, peer(x, start, 1))
            theirs = seconds(partial(peer, x, start, fit.n_iter)) / fit.n_iter
            cells.append(f"{theirs / ours:.1f}x ({wrong:.3%})")
        except Exception as error:  # A peer may refuse a shape.
            cells.append(type(error).__name__)
    ct.kmeans(x, case.k, max_iter=0, rng=0)
    seeding = once(partial(ct.kmeans, x, case.k, max_iter=0, rng=0))
    seeding -= seconds(partial(ct.kmeans, x, case.k, init=start, max_iter=0))
    return [*cells, f"{1e3 * seeding:.0f} ms, {seeding / ours:.0f} updates"]


def time_path_test(case):
    x, _ = make(case)
    fit_call = partial(ct.kmeans, x, case.k, init="random", max_iter=UPDATES, rng=0)
    test_call = partial(
        ct.compare_clusters, x, fit_call(), 0, 1, sigma=1, condition="path"
    )
    test_call()
    fit, test = seconds(fit_call), seconds(test_call)
    return f"Path test, {case}: {1e3 * test:.1f} ms, {test / fit:.1f}x its fit"


def run(say, put_jax):
    peaks = measure_peaks()
    name = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
    say(
        f"\n{name}: {peaks.bytes / 1e12:.2f} TB/s, "
        f"{peaks.operations / 1e12:.1f} TFLOP/s"
    )
    say("Times are ms an update. Peers: their time over ours (their wrong labels).\n")
    if "PyTorch" not in gpu_peers.installed():
        say("Install PyTorch for the baseline.\n")
    header = ["case", "CuPy", "plain floor", *["JAX"] * bool(put_jax)]
    header += [*gpu_peers.installed(), "k-means++"]
    say(f"| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for case in HEADLINE + VARIED:
        say(f"| {' | '.join(map(str, time_lloyd(case, peaks, put_jax)))} |")
    say(f"\n{time_path_test(PATH_TEST)}")
