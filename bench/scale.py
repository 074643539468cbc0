"""Time files and Dask beside arrays in memory, and k-means|| beside k-means++."""

import argparse
import multiprocessing
import pickle
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np

import centroidal as ct
from centroidal._blocks import _local

CAP = 2 * 10**9
UPDATES = 20


def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def in_turns(calls, rounds=3):
    """Return the least time of each call."""
    return np.min([[seconds(call) for call in calls] for _ in range(rounds)], axis=0)


def blobs(n, d, k, seed):
    """Overlapping groups, on which the fits use all of their updates."""
    means = np.random.default_rng(0).normal(0, 3 / d**0.5, (k, d)).astype(np.float32)
    rng = np.random.default_rng(seed)
    return rng.standard_normal((n, d), np.float32) + means[rng.integers(k, size=n)]


def three_jobs(x):
    """Return the time and an outcome of each job."""
    times, start = {}, time.perf_counter()

    def note(name, outcome):
        nonlocal start
        times[name], start = (time.perf_counter() - start, outcome), time.perf_counter()

    note("`quadrature`, 64 nodes", ct.quadrature(x, 64, rng=0).indices.sum())
    fit = ct.kmeans(x, 16, max_iter=UPDATES, rng=0)
    note("k-means++ and 20 updates, k = 16", fit.inertia)
    test = ct.compare_clusters(x, fit, 0, 1, sigma=1, condition="path")
    note("Path test of that fit", test.log_pvalue)
    return times


def run_on_file(path, mapped):
    if mapped:  # Linux counts all private, writable memory against this limit.
        resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))
    x = np.load(path, mmap_mode="r" if mapped else None)
    with ct.config(kernels="cpu"):
        three_jobs(np.array(x[:50_000]))
        x.max()  # Brings a mapped file into the cache.
        return three_jobs(x)


def file(options):
    n, step = int(options.gigabytes * 1e9 / 256), 2**20
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        path = Path(folder, "x.npy")
        x = np.lib.format.open_memmap(path, "w+", np.float32, (n, 64))
        for start in range(0, n, step):
            x[start : start + step] = blobs(min(step, n - start), 64, 24, start)
        x.flush()
        del x
        spawn = multiprocessing.get_context("spawn")
        with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool:
            mapped, held = pool.map(run_on_file, [path] * 2, [True, False])
    print(f"| {n:,} x 64 | In memory, s | Mapped and capped, s | Share of the speed |")
    print("|---" * 4 + "|")
    for name, (time_held, outcome) in held.items():
        time_mapped, same = mapped[name]
        np.testing.assert_allclose(same, outcome, rtol=1e-6)
        share = time_held / time_mapped
        print(f"| {name} | {time_held:.1f} | {time_mapped:.1f} | {share:.0%} |")


def stores(options):
    import h5py
    import zarr
    from scipy import sparse

    x = blobs(2_000_000, 64, 24, 0)
    x[np.abs(x) < 1.7] = 0
    with (
        tempfile.TemporaryDirectory(dir=options.folder) as folder,
        h5py.File(Path(folder, "x.h5"), "w") as file,
    ):
        sources = {
            "In memory": x,
            "h5py, contiguous": file.create_dataset("x", data=x),
            "Zarr, Zstandard": zarr.create_array(
                Path(folder, "x.zarr"), data=x, chunks=(2**15, 64)
            ),
            "Sparse, 10% filled": sparse.csr_array(x),
        }
        start = {"init": range(16), "max_iter": UPDATES}
        calls = [lambda s=s: ct.kmeans(s, 16, **start) for s in sources.values()]
        times = in_turns(calls, 2)
    print("| 2,000,000 x 64, k = 16 | Seconds | Share of the speed |\n|---|---|---|")
    for name, taken in zip(sources, times, strict=True):
        print(f"| {name} | {taken:.1f} | {times[0] / taken:.0%} |")


def bytes_received(dask_worker):
    return sum(transfer["total"] for transfer in dask_worker.transfer_incoming_log)


def traffic(client, scheduler, x, updates):
    """Return the bytes that one update sends, and the most tasks in the scheduler."""
    from distributed import SchedulerPlugin

    class Tally(SchedulerPlugin):
        sent = most = 0

        def transition(self, key, start, finish, *args, **details):
            if finish == "memory" and str(key).startswith("_run_lane"):
                task = scheduler.tasks[key]
                self.sent += task.nbytes + len(pickle.dumps(task.run_spec))
            self.most = max(self.most, len(scheduler.tasks))

    counts = []
    for count in 1, 1 + updates:
        scheduler.add_plugin(tally := Tally(), name="tally")
        before = sum(client.run(bytes_received).values())
        ct.kmeans(x, 64, init=range(64), max_iter=count)
        counts.append(tally.sent + sum(client.run(bytes_received).values()) - before)
        scheduler.remove_plugin("tally")
    return (counts[1] - counts[0]) / updates, tally.most


def cluster(options):
    import dask.array as da
    import dask_ml.cluster
    from distributed import Client, LocalCluster, wait

    def spread(n):
        parts = [
            da.from_delayed(
                client.submit(blobs, n // 16, 16, 96, i), (n // 16, 16), "f4"
            )
            for i in range(16)
        ]
        wait(x := da.concatenate(parts).persist())
        return x

    workers = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with (
        LocalCluster(host="127.0.0.1", **workers) as local,
        Client(local) as client,
        ct.config(kernels="cpu", threads=2),
    ):
        print("| Rows in a chunk | Updates | Bytes an update | Most tasks |")
        print("|---" * 4 + "|")
        for n, updates in (200_000, 5), (200_000, 50), (20_000_000, 5):
            sent, tasks = traffic(client, local.scheduler, spread(n), updates)
            print(f"| {n // 16:,} | {updates} | {sent:,.0f} | {tasks} |")

        x = spread(20_000_000)
        held = np.concatenate([blobs(len(x) // 16, 16, 96, i) for i in range(16)])
        start = {"init": held[:64], "max_iter": UPDATES}
        ours, expected = ct.kmeans(x, 64, **start), ct.kmeans(held, 64, **start)
        np.testing.assert_array_equal(ours.labels, expected.labels)
        calls = {
            "In memory": lambda: ct.kmeans(held, 64, **start),
            "Dask": lambda: ct.kmeans(x, 64, **start),
            "Dask, labels computed": lambda: wait(
                ct.kmeans(x, 64, **start).labels.persist()
            ),
        }
        times = dict(zip(calls, in_turns(calls.values()), strict=True))
        peer = dask_ml.cluster.KMeans(64, tol=0, **start)
        times["dask-ml"] = seconds(lambda: peer.fit(x))
        lopsided = x.map_blocks(np.copy).persist(workers=min(client.nthreads()))
        wait(lopsided)
        times["Dask, all chunks on one worker at first"] = seconds(
            lambda: ct.kmeans(lopsided, 64, **start)
        )
    print("\n| 20,000,000 x 16, k = 64 | Seconds | Share of the speed |\n|---|---|---|")
    for name, taken in times.items():
        print(f"| {name} | {taken:.1f} | {times['In memory'] / taken:.1%} |")


def seeding(options):
    from sklearn.datasets import load_digits, load_sample_image

    rng, passes = np.random.default_rng(0), []
    sizes = rng.choice(200, 30_000, p=rng.dirichlet(np.full(200, 0.5)))
    cases = {
        "Gaussian, 30,000 x 8": (rng.normal(size=(30_000, 8)), 200),
        "200 uneven blobs, 30,000 x 8": (
            rng.normal(rng.normal(0, 9, (200, 8))[sizes]),
            200,
        ),
        "Student t, 2 df, 30,000 x 4": (rng.standard_t(2, (30_000, 4)), 100),
        "Digits": (load_digits().data, 10),
        "Photograph": (load_sample_image("china.jpg").reshape(-1, 3)[::9], 64),
    }
    reduce = _local.LocalBlocks.reduce

    def counted(blocks, *args):
        passes.append(blocks.slices[-1].stop)
        return reduce(blocks, *args)

    print("| Data | k | Inertia over k-means++'s | Rounds | Those of k-means++ |")
    print("|---" * 5 + "|")
    for name, (x, k) in cases.items():
        inertias, counts = [], []
        for init in "k-means||", "k-means++":
            fits = [ct.kmeans(x, k, init=init, rng=seed) for seed in range(20)]
            inertias.append(np.mean([fit.inertia for fit in fits]))
            passes.clear()
            with mock.patch.object(_local.LocalBlocks, "reduce", counted):
                ct.kmeans(x, k, init=init, max_iter=0, rng=0)
            counts.append(passes.count(len(x)))
        ratio = inertias[0] / inertias[1]
        print(f"| {name} | {k} | {ratio:.3f} | {counts[0]} | {counts[1]} |")


def main():
    parts = {part.__name__: part for part in (file, stores, cluster, seeding)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; default all")
    parser.add_argument("--gigabytes", type=float, default=10, help="size of the file")
    parser.add_argument("--folder", help="where to write files")
    options = parser.parse_args()
    for name in options.parts or parts:
        parts[name](options)
        print(flush=True)


if __name__ == "__main__":
    main()
