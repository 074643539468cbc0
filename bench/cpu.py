"""Time centroidal beside its CPU peers, taking turns; run it by `nox -s bench`."""

import argparse
import platform
import time
from functools import partial
from statistics import fmean, geometric_mean, median
from typing import NamedTuple

import limits
import numpy as np
import peers
from samples import HEADLINE, SMALL, VARIED, Case
from scipy.spatial.distance import cdist

import centroidal as ct

UPDATES = 20


class Row(NamedTuple):
    case: Case
    ours: float
    theirs: dict
    note: str = ""

    @property
    def ratio(self):
        return min(self.theirs.values()) / self.ours


def race(case, ours, theirs, note=""):
    """Return median times over three turns, or one turn for a slow contestant."""
    calls = {"ours": ours, **theirs}
    times = {name: [] for name in calls}
    for _ in range(3):
        for name, call in calls.items():
            if sum(times[name]) > 8:
                continue
            time.sleep(0.15)  # The last contestant's idle threads stop spinning.
            laps = []
            while sum(laps) < 0.1:
                start = time.perf_counter()
                call()
                laps.append(time.perf_counter() - start)
            times[name].append(median(laps))
    seconds = {name: median(turns) for name, turns in times.items()}
    return Row(case, seconds.pop("ours"), seconds, note)


def check_labels(x, centers, labels):
    for rows in np.array_split(np.arange(len(x)), len(x) * len(centers) // 2**22 + 1):
        nearest = cdist(x[rows], centers, "sqeuclidean").argmin(axis=1)
        np.testing.assert_array_equal(labels[rows], nearest)


def checked_fit(case, x, weights, start):
    """Return our call and its result; peers get as many updates as it made."""
    ours = partial(ct.kmeans, x, case.k, weights=weights, init=start, max_iter=UPDATES)
    fit = ours()
    check_labels(np.asarray(x), np.asarray(fit.centers), np.asarray(fit.labels))
    return ours, fit


def share_of_peak(case, passes, seconds):
    """Compare with the least time for plain passes, by arithmetic or by memory."""
    entries = passes * case.n * case.d
    arithmetic = 2 * entries * case.k / PEAKS["flop/s"]
    memory = entries * np.dtype(case.dtype).itemsize / PEAKS["byte/s"]
    limit = "arithmetic" if arithmetic > memory else "memory"
    return f"{max(arithmetic, memory) / seconds:.0%} of {limit} peak"


def lloyd(case):
    x, weights, start = case.make()
    ours, fit = checked_fit(case, x, weights, start)
    theirs = {
        "scikit-learn": peers.sklearn_fit(x, case.k, weights, start, fit.n_iter),
        "faiss": peers.faiss_fit(x, weights, start, fit.n_iter),
    }
    row = race(case, ours, theirs)
    return row._replace(note=share_of_peak(case, fit.n_iter + 1, row.ours))


def seeded(case):
    x, weights, _ = case.make()
    ours = partial(ct.kmeans, x, case.k, weights=weights, max_iter=UPDATES)
    theirs = partial(peers.sklearn_fit, x, case.k, weights, "k-means++", UPDATES)
    fit = ours(rng=0)
    check_labels(x, fit.centers, fit.labels)
    # Seeds differ in their number of updates, so quick fits take many.
    start = time.perf_counter()
    theirs()()
    seeds = range(int(np.clip(1 / (time.perf_counter() - start), 1, 300)))
    inertia = {}

    def our_fits():
        inertia["ours"] = fmean(ours(rng=seed).inertia for seed in seeds)

    def their_fits():
        inertia["theirs"] = fmean(theirs(seed)().inertia_ for seed in seeds)

    row = race(case, our_fits, {"scikit-learn": their_fits})
    note = f"inertia x {inertia['ours'] / inertia['theirs']:.3f}, seeds: {len(seeds)}"
    each = {name: seconds / len(seeds) for name, seconds in row.theirs.items()}
    return Row(case, row.ours / len(seeds), each, note)


def predict(case):
    x, _, start = case.make()
    fit = ct.kmeans(x, case.k, init=start, max_iter=2)
    check_labels(x, fit.centers, fit.predict(x))
    model = peers.sklearn_fit(x, case.k, None, start, 2)()
    theirs = {
        "scikit-learn": partial(model.predict, x),
        "faiss": peers.faiss_predict(x, fit.centers),
    }
    return race(case, partial(fit.predict, x), theirs)


def portable(case):
    x, weights, start = case.make()
    with ct.config(kernels="portable"):
        ours, fit = checked_fit(case, x, weights, start)
        theirs = peers.sklearn_fit(x, case.k, weights, start, fit.n_iter)
        return race(case, ours, {"scikit-learn": theirs})


def jax(case):
    import jax.numpy as jnp

    x, _, start = (None if a is None else jnp.asarray(a) for a in case.make())
    ours, fit = checked_fit(case, x, None, start)
    theirs = peers.ott_fit(x, start, fit.n_iter)
    theirs()
    return race(case, lambda: ours().labels.block_until_ready(), {"ott-jax": theirs})


def measure_peaks():
    square, tall = np.ones((3000, 3000), np.float32), np.ones((2**17, 1024), np.float32)
    row = race(None, lambda: square @ square, {"read": lambda: tall @ tall[0]})
    return {
        "flop/s": 2 * 3000**3 / row.ours,
        "byte/s": tall.nbytes / row.theirs["read"],
    }


def report(title, rows):
    names = list(rows[0].theirs)
    print(f"\n### {title}\n")
    print(f"| case | ratio | ours, ms | {' | '.join(names)} | |")
    print("|---" * (4 + len(names)) + "|")
    for row in sorted(rows, key=lambda row: row.ratio):
        times = [
            f"{float(f'{1e3 * t:.3g}'):g}" for t in (row.ours, *row.theirs.values())
        ]
        print(f"| {row.case} | {row.ratio:.2f} | {' | '.join(times)} | {row.note} |")
    mean = geometric_mean(row.ratio for row in rows)
    print(f"\nGeometric mean of the ratios: {mean:.2f}", flush=True)


JOBS = {
    "lloyd": ("20 Lloyd updates", lloyd, HEADLINE, VARIED),
    "seeded": ("k-means++ and 20 updates", seeded, HEADLINE, VARIED),
    "predict": ("predict", predict, HEADLINE, VARIED),
    "small": ("Small fits: k-means++ and 20 updates, warm", seeded, SMALL, []),
    "portable": ("20 updates on the portable path", portable, HEADLINE, []),
    "jax": ("20 updates on JAX arrays", jax, HEADLINE, []),
}
PEAKS = {}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"{', '.join(JOBS)}, limits or all")
    parser.add_argument("--full", action="store_true", help="go beyond five shapes")
    args = parser.parse_args()
    names = [*JOBS, "limits"] if args.jobs == ["all"] else args.jobs or ["lloyd"]

    PEAKS.update(measure_peaks())
    print(f"{platform.machine()}; OpenBLAS {peers.blas_kernels()}")
    print(
        f"Peaks: {PEAKS['flop/s'] / 1e9:.0f} GFLOP/s, {PEAKS['byte/s'] / 1e9:.0f} GB/s"
    )
    with ct.config(kernels="cpu"):
        ct.kmeans([0, 1], 1)  # From here on, the tuned kernels count as loaded.
    for name in names:
        if name == "limits":
            limits.report()
            continue
        title, job, cases, more = JOBS[name]
        report(title, [job(case) for case in cases + more * args.full])


if __name__ == "__main__":
    main()
