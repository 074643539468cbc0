"""Time each plot at a million rows, from the call to a finished PNG."""

import io
import statistics
import time

import matplotlib.pyplot as plt
import numpy as np

import centroidal as ct
from centroidal import plot

rng = np.random.default_rng(0)
x = rng.normal(size=(1_000_000, 8)) + 12 * np.eye(8)[rng.integers(3, size=1_000_000)]
fit = ct.kmeans(x, 3, rng=0)
given = {
    plot.clusters: (x, fit),
    plot.nodes: (x, ct.quadrature(x, 256, rng=0)),
    plot.null_density: (ct.compare_clusters(x, fit, 0, 1),),
    plot.features: (ct.compare_features(x, fit, 0, 1),),
    plot.qq: (rng.random(len(x)),),
}
for draw, arguments in given.items():
    seconds = []
    for _ in range(6):
        start = time.perf_counter()
        draw(*arguments).figure.savefig(io.BytesIO(), format="png")
        seconds.append(time.perf_counter() - start)
        plt.close()
    first, later = seconds[0], statistics.median(seconds[1:])
    print(f"{draw.__name__:14}first {first:.2f} s, then {later:.2f} s")
