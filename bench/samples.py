"""Seeded data for the benchmarks."""

from typing import NamedTuple

import numpy as np


class Case(NamedTuple):
    n: int
    d: int
    k: int
    data: str = "gaussian"
    dtype: str = "float32"
    weighted: bool = False

    def __str__(self):
        notes = [self.data, self.dtype] + ["weighted"] * self.weighted
        return f"{self.n:,} x {self.d}, k = {self.k}, {', '.join(notes)}"

    def make(self):
        """Return rows, weights or None, and k distinct rows to start from."""
        rng = np.random.default_rng([self.n, self.d, self.k])
        x = np.ascontiguousarray(SOURCES[self.data](rng, self), self.dtype)
        weights = rng.exponential(size=self.n).astype(self.dtype)
        pool = np.unique(x[rng.permutation(self.n)[: 20 * self.k]], axis=0)
        start = pool[rng.choice(len(pool), self.k, replace=False)]
        return x, weights if self.weighted else None, start


def gaussian(rng, case):
    return rng.standard_normal((case.n, case.d), case.dtype)


def blobs(rng, case):
    means = rng.uniform(-10, 10, (case.k, case.d)).astype(case.dtype)
    return gaussian(rng, case) + means[rng.integers(case.k, size=case.n)]


def heavy_tails(rng, case):
    return gaussian(rng, case) / np.sqrt(rng.chisquare(2, (case.n, 1)) / 2)


def digits(rng, case):
    from sklearn.datasets import load_digits

    return load_digits().data[: case.n]


def photographs(rng, case):
    """Square patches of scikit-learn's two photographs; pixels, if d is 3."""
    from sklearn.datasets import load_sample_images

    side = round((case.d / 3) ** 0.5)
    images = np.concatenate(load_sample_images().images)
    patches = np.lib.stride_tricks.sliding_window_view(images, (side, side, 3))
    chosen = np.linspace(0, patches.shape[0] * patches.shape[1] - 1, case.n).astype(int)
    return patches[*np.divmod(chosen, patches.shape[1])].reshape(case.n, case.d)


SOURCES = {
    "gaussian": gaussian,
    "blobs": blobs,
    "heavy tails": heavy_tails,
    "digits": digits,
    "photographs": photographs,
}

HEADLINE = [
    Case(1_000_000, 2, 256),
    Case(1_000_000, 8, 64),
    Case(200_000, 50, 20),
    Case(100_000, 128, 1024),
    Case(20_000, 784, 10),
]
VARIED = [
    Case(10_000_000, 1, 16),
    Case(10_000_000, 4, 2, dtype="float64"),
    Case(250_000, 2, 4096, dtype="float64"),
    Case(2_000_000, 16, 8, weighted=True),
    Case(500_000, 10, 100, dtype="float64", weighted=True),
    Case(30_000, 256, 4096),
    Case(20_000, 1000, 2, dtype="float64"),
    Case(20_000, 1000, 200),
    Case(500_000, 32, 50, "blobs"),
    Case(100_000, 100, 500, "blobs", "float64"),
    Case(50_000, 300, 5, "blobs", weighted=True),
    Case(500_000, 5, 30, "heavy tails", "float64"),
    Case(100_000, 64, 256, "heavy tails"),
    Case(546_560, 3, 64, "photographs"),
    Case(100_000, 192, 256, "photographs"),
    Case(100_000, 5, 4096),
    Case(100_000, 12, 2048),
    Case(300_000, 20, 40, "heavy tails", weighted=True),
    Case(60_000, 400, 30, dtype="float64"),
    Case(3_000_000, 6, 12, "blobs"),
    Case(200_000, 27, 500, "photographs"),
    Case(10_000, 256, 20),
    Case(10_000, 20, 8, dtype="float64"),
    Case(5000, 512, 1000),
    Case(2000, 1000, 10),
    Case(3000, 400, 4),
    Case(1000, 1000, 50),
    Case(40_000, 96, 2000, "heavy tails", "float64"),
    Case(400_000, 3, 1500, "photographs"),
]
SMALL = [
    Case(150, 2, 3, dtype="float64"),
    Case(150, 10, 3, "blobs", "float64"),
    Case(500, 5, 8, dtype="float64", weighted=True),
    Case(1000, 20, 5),
    Case(1797, 64, 10, "digits", "float64"),
    Case(2000, 64, 10, dtype="float64"),
]
