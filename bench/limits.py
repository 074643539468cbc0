"""Waiting times, growth and memory of the CPU path, each in a new process."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from statistics import median

SETUP = """
import time, numpy as np
def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start
def sample(n, d):
    return np.random.default_rng(0).standard_normal((n, d), np.float32)
import_seconds = seconds(lambda: __import__("centroidal"))
import centroidal as ct
"""
FIRST_FIT = (
    "x = sample({}); print(seconds(lambda: ct.kmeans(x, {}, max_iter=5, rng=0)))"
)
GROWTH = """
def per_fit(x):
    fit = lambda: ct.kmeans(x, 64, init=range(64), max_iter=20)
    return min(seconds(fit) for _ in range(5))
print(per_fit(sample(10_000_000, 8)) / per_fit(sample(1_000_000, 8)))
"""
MEMORY = """
import tracemalloc
x = sample(250_000, 2)
ct.kmeans(x, 600, max_iter=3)
tracemalloc.start()
ct.kmeans(x, 6000, max_iter=20)
print(tracemalloc.get_traced_memory()[1] / 1e6)
"""
INTERRUPTED = """
x = sample(1_000_000, 256)
ct.kmeans(x[:100_000], 64, max_iter=3)
print(flush=True)
try:
    ct.kmeans(x, 4096, init="random")
except KeyboardInterrupt:
    print(flush=True)
"""


def measure(code):
    return float(subprocess.check_output([sys.executable, "-c", SETUP + code]))


def seconds_to_stop():
    command = [sys.executable, "-c", SETUP + INTERRUPTED]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        time.sleep(2)
        start = time.perf_counter()
        process.send_signal(signal.SIGINT)
        process.stdout.readline()
        return time.perf_counter() - start


def report():
    with tempfile.TemporaryDirectory() as empty:
        os.environ["NUMBA_CACHE_DIR"] = empty
        large = FIRST_FIT.format("200_000, 50", 100)
        figures = {
            "import, beyond NumPy, s": median(
                measure("print(import_seconds)") for _ in range(5)
            ),
            "first fit of 150 x 2, s": measure(FIRST_FIT.format("150, 2", 3)),
            "first fit of 200,000 x 50 on a machine, s": measure(large),
            "the same in each later process, s": measure(large),
            "time for 1e7 x 8 over time for 1e6 x 8": measure(GROWTH),
            "memory for 250,000 x 2, k = 6000, MB": measure(MEMORY),
            "from Ctrl-C to KeyboardInterrupt, s": seconds_to_stop(),
        }
        del os.environ["NUMBA_CACHE_DIR"]
    print("\n### Waiting, growth and memory\n\n| what | measured |\n|---|---|")
    for name, figure in figures.items():
        print(f"| {name} | {figure:.3g} |")


if __name__ == "__main__":
    report()
