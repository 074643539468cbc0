"""What shows only in a whole process: imports, threads, memory, and the scripts."""

import doctest
import importlib
import os
import pkgutil
import platform
import subprocess
import sys
import textwrap
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import centroidal as ct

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
            ct.kmeans(x, 20, init="random", tol=0.5)
        print("numba" in sys.modules)
        ct.kmeans(x, 20, init="random", tol=0.5)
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
    tests = str(ROOT / "tests" / "test_properties.py")
    options = "-p", "no:cacheprovider", "-k", "boundary or same_fit"
    assert "2 passed" in python(
        "-m", "pytest", tests, *options, **env, NUMBA_CACHE_DIR=str(tmp_path)
    )


@pytest.mark.parametrize(
    ("n", "d", "k", "dtype"),
    [
        (250_000, 2, 6000, "float64"),
        (600_000, 100, 3, "uint8"),
        (4_000_000, 1, 3, "float32"),
    ],
)
def test_memory_stays_within_the_stated_bound(kernels, rng, n, d, k, dtype):
    x, weights = (255 * rng.random((n, d), np.float32)).astype(dtype), rng.random(n)
    tracemalloc.start()
    try:
        ct.kmeans(
            x, k, weights=weights, init="random", max_iter=0 if k > 9 else 1, rng=0
        )
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 256e6 + 32 * n + x.nbytes


def test_quick_start(tmp_path):
    lines = python(str(ROOT / "examples" / "quickstart.py"), cwd=tmp_path).splitlines()
    true, from_nodes = (float(line.split()[-1]) for line in lines[1:3])
    estimate, _, error = lines[3].split()[-3:]
    assert true == 7.9435
    assert abs(from_nodes - true) < 0.3
    assert abs(float(estimate) - true) < 3 * float(error)
    naive, selective = (float(line.split()[-1]) for line in lines[-2:])
    assert naive < 1e-6 < selective


def test_gpu_script_dry_run():
    printed = python(str(ROOT / "bench" / "gpu.py"), "--dry-run")
    assert printed.count("agrees") == 2 * 3 * 2  # Cases, algorithms and backends.


def test_docstrings_and_docs():
    modules = [info.name for info in pkgutil.walk_packages(ct.__path__, "centroidal.")]
    results = [doctest.testmod(importlib.import_module(name)) for name in modules]
    parser, runner = doctest.DocTestParser(), doctest.DocTestRunner()
    for page in ROOT / "README.md", *(ROOT / "docs").glob("*.md"):
        text = page.read_text(encoding="utf-8").replace("```", "")
        results.append(runner.run(parser.get_doctest(text, {}, page.name, None, 0)))
    assert sum(result.attempted for result in results) > 20
    assert sum(result.failed for result in results) == 0
