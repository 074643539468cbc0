"""What shows only in a whole process: imports, threads, memory, and the scripts."""

import os
import platform
import shutil
import subprocess
import sys
import textwrap
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import centroidal as ct
from centroidal._blocks._threads import run_tasks

ROOT = Path(__file__).parent.parent


def python(*args, cwd=None, **env):
    done = subprocess.run(
        [sys.executable, *args],
        env=os.environ | env,
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def script(code, **env):
    header = "import os, sys, numpy as np, centroidal as ct\n"
    header += "rng = np.random.default_rng(0)\n"
    return python("-c", header + textwrap.dedent(code), **env).split()


def assert_within_memory(x, call):
    tracemalloc.start()
    try:
        call()
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 256e6 + 32 * len(x) + x.nbytes


def test_heavy_imports_wait_until_there_is_work_for_them():
    printed = script("""
        import centroidal.r
        print(*[name in sys.modules for name in ("numba", "jax", "cupy", "scipy")])
        x = rng.normal(size=(150, 2))
        fit = ct.kmeans(x, 3, init="random", rng=0)
        ct.compare_clusters(x, fit, 0, 1, sigma=1, condition="path")
        print("numba" in sys.modules)
        for _ in range(200):
            ct.kmeans(x, 3)
        print("numba" in sys.modules)
    """)
    assert printed == ["False"] * 5 + ["True"]


def test_a_large_job_takes_the_tuned_kernels_unless_told_otherwise():
    printed = script("""
        x = rng.normal(size=(500_000, 2))
        with ct.config(kernels="portable"), ct.config(threads=1):
            ct.kmeans(x, 40, max_iter=0)
        print("numba" in sys.modules)
        ct.kmeans(x, 40, max_iter=0)
        print("numba" in sys.modules)
    """)
    assert printed == ["False", "True"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_fork_after_a_fit():
    printed = script("""
        import multiprocessing
        x = rng.normal(size=(200_000, 4))
        def fit(_):
            with ct.config(kernels="cpu", threads=2):
                return ct.kmeans(x, 10, max_iter=5, rng=0).inertia
        print(fit(0))
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(*pool.map(fit, range(2)))
    """)
    assert printed == printed[:1] * 3


def test_a_read_only_install(tmp_path):
    # A file in a directory's place stops root too, as permissions would not.
    shutil.copytree(
        Path(ct.__file__).parent,
        tmp_path / "centroidal",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    blocked = tmp_path / "centroidal" / "_kernels" / "_cpu" / "__pycache__"
    blocked.touch()
    places = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    code = """
        with ct.config(kernels="cpu"):
            print(ct.__file__, *ct.lloyd_step([0, 2, 9], [[0], [8]])[0].flat)
    """
    file, *centers = script(code, PYTHONPATH=str(tmp_path), **places)
    assert (Path(file).parents[1], centers) == (tmp_path, ["1.0", "9.0"])
    assert not list(tmp_path.rglob("*.nbi"))


def test_ctrl_c_drops_the_waiting_blocks_and_leaves_the_threads_usable():
    started = []

    def task(index):
        started.append(index)
        if threading.current_thread() is threading.main_thread():
            raise KeyboardInterrupt
        time.sleep(0.01)

    with pytest.raises(KeyboardInterrupt):
        run_tasks(task, 10_000, threads=2)
    done = []
    run_tasks(done.append, 100, threads=2)
    time.sleep(0.5)
    assert sorted(done) == list(range(100))
    assert len(started) < 25


def test_a_fit_that_outlives_the_main_thread():
    printed = script("""
        import threading
        def fit():
            threading.main_thread().join()
            print(ct.kmeans(x, 10, max_iter=5, rng=0).inertia)
        x = rng.normal(size=(1_000_000, 4))
        print(ct.kmeans(x, 10, max_iter=5, rng=0).inertia)
        threading.Thread(target=fit).start()
    """)
    assert printed == printed[:1] * 2


def test_concurrent_callers(rng):
    x = rng.normal(size=(50_000, 16))

    def fit(seed):
        with ct.config(kernels="cpu", threads=3):
            return ct.kmeans(x, 10, max_iter=10, rng=seed).centers

    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_equal(list(pool.map(fit, range(8))), [*map(fit, range(8))])


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 processors")
@pytest.mark.parametrize(
    ("cpu", "features"), [("haswell", "+avx,+avx2,+fma"), ("x86-64", "")]
)
def test_narrower_vectors(tmp_path, cpu, features):
    env = {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features}
    tests = [
        str(ROOT / "tests" / f"test_{name}.py") for name in ("properties", "screens")
    ]
    chosen = "boundary or same_fit or caches or rivals or boxes"
    options = "-p", "no:cacheprovider", "-k", chosen
    assert "6 passed" in python(
        "-m", "pytest", *tests, *options, **env, NUMBA_CACHE_DIR=str(tmp_path)
    )
    # Two variants under one name could corrupt the cache.
    assert len(list(tmp_path.rglob("*.nbc"))) == len(list(tmp_path.rglob("*.nbi"))) > 0


@pytest.mark.parametrize(
    ("n", "d", "k", "dtype"),
    [
        (250_000, 2, 6000, "float64"),
        (600_000, 100, 3, "uint8"),
        (4_000_000, 1, 3, "float32"),
        (30, 500_000, 2, "float32"),
    ],
)
def test_memory_stays_within_the_stated_bound(kernels, rng, n, d, k, dtype):
    x, weights = (255 * rng.random((n, d), np.float32)).astype(dtype), rng.random(n)
    options = {"init": "random", "max_iter": 0 if k > 9 else 1, "rng": 0}
    assert_within_memory(x, lambda: ct.kmeans(x, k, weights=weights, **options))


def test_memory_of_a_refill(rng):
    x = rng.random((12_000_000, 10), np.float32)
    start = [*x[:3], np.full(10, 99)]
    assert_within_memory(x, lambda: ct.kmeans(x, 4, init=start, max_iter=1))


def test_memory_of_weighted_restarts(rng):
    x, weights = rng.random(25_000_000, np.float32), rng.random(25_000_000)
    options = {"weights": weights, "n_init": 2, "max_iter": 2, "rng": 0}
    assert_within_memory(x, lambda: ct.kmeans(x, 32, **options))


def test_memory_of_the_test(rng):
    x = rng.standard_normal((30_000_000, 2), np.float32)
    fit = ct.kmeans(x, 2, init="random", max_iter=0, rng=0)
    options = {"sigma": "median", "condition": "path"}
    assert_within_memory(x, lambda: ct.compare_clusters(x, fit, 0, 1, **options))


def test_memory_of_a_wide_integrand(rng):
    x, row = rng.random((3000, 1)), np.ones(20_000)
    assert_within_memory(x, lambda: ct.integrate(lambda p: p * row, x, "all"))


@pytest.mark.parametrize("call", [ct.quadrature, ct.integration_plan])
def test_memory_of_quadrature(rng, call):
    x = rng.integers(256, size=(1_500_000, 30), dtype=np.uint8)
    assert_within_memory(x, lambda: call(x, 32, rng=0))


def test_workers_may_be_a_number_of_processes():
    printed = script("""
        x = [[1, 2], [3, 6]]
        print(ct.integrate(sum, x, 2, vectorized=False, workers=2).estimate)
    """)
    assert printed == ["6.0"]


def test_quick_start(tmp_path):
    lines = python(str(ROOT / "examples" / "quickstart.py"), cwd=tmp_path).splitlines()
    true = float(lines[1].split()[-1])
    ours, plain = (list(map(float, line.split()[-3::2])) for line in lines[2:4])
    assert true == 7.9435
    assert abs(ours[0] - true) < 2 * ours[1] < plain[1]
    assert abs(plain[0] - true) < 3 * plain[1]
    selective = {line.split()[0]: float(line.split()[-1]) for line in lines[-5:]}
    assert selective["all"] < 1e-6
    assert selective["body_mass_g"] < 0.05 < selective["bill_length_mm"]


def test_gpu_script_dry_run():
    printed = python(str(ROOT / "bench" / "gpu.py"), "--dry-run")
    assert printed.count("agrees") == 2 * 3 * 2  # Cases, algorithms and backends.
