"""False rejections of the path test at 5%, on noise, with the true noise given."""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np

import centroidal as ct


class Null(NamedTuple):
    n: int
    scales: tuple
    steps: tuple | float = 0.0
    """The grid of each column, in its standard deviations; 0 for none."""
    dtype: str = "float64"
    offset: float = 0.0
    rotated: bool = False

    @property
    def rotation(self):
        square = np.random.default_rng(0).normal(size=(len(self.scales),) * 2)
        return np.linalg.qr(square).Q if self.rotated else np.eye(len(square))

    def draw(self, rng):
        x = rng.normal(size=(self.n, len(self.scales)))
        steps = np.broadcast_to(self.steps, x.shape[1])
        grid = np.where(steps > 0, steps, 1)
        x = np.where(steps > 0, (x / grid).round() * grid, x)
        return (x * self.scales @ self.rotation + self.offset).astype(self.dtype)

    @property
    def cov(self):
        variances = np.square(self.scales) * (1 + np.square(self.steps) / 12)
        return self.rotation.T * variances @ self.rotation


NULLS = [
    Null(150, (1, 1)),
    Null(150, (1,) * 10),
    Null(150, (1, 10, 100)),
    Null(5000, (1, 1), dtype="float32", offset=1000),
    *(Null(30, (1,), step) for step in (0.1, 0.25, 1)),
    *(Null(150, (1, 1), step) for step in (0.1, 0.25, 1)),
    *(Null(1000, (1, 1), step, "float32") for step in (0.05, 0.1, 0.25)),
    *(Null(150, (1,) * 10, step) for step in (0.25, 1)),
    *(Null(1000, (1, 1), (step, 0)) for step in (0.25, 0.5, 1, 2)),
    *(Null(300, (scale, 1), (0.1, 0)) for scale in (2, 5, 30)),
    Null(1000, (1,) * 4, 1),
    Null(1000, (1, 1, 0.3), (1, 1, 0)),
    Null(1000, (1, 1, 0.1), (0.5, 0.5, 0)),
    Null(300, (5, 1), (0.5, 0), rotated=True),
    Null(300, (30, 1), (0.1, 0), rotated=True),
]


def simulate(runs, null):
    rng, pvalues = np.random.default_rng(0), []
    for _ in range(runs):
        x = null.draw(rng)
        with ct.config(threads=1):
            try:
                fit = ct.kmeans(x, 3, init="random", max_iter=20, rng=rng)
                test = ct.compare_clusters(x, fit, 0, 1, cov=null.cov, condition="path")
                pvalues.append(test.pvalue)
            except ValueError as error:
                if "not be valid" not in str(error) and "distinct" not in str(error):
                    raise
    rejected = np.sum(np.array(pvalues) < 0.05)
    among = f"{rejected / len(pvalues):.1%}" if len(pvalues) >= 100 else "-"
    shares = f"{1 - len(pvalues) / runs:.0%} | {rejected / runs:.1%} | {among}"
    scales = null.scales if len(set(null.scales)) > 1 else "equal"
    data = (
        f"{null.n} x {len(null.scales)}, {null.dtype} | {scales} | {null.steps or '-'}"
    )
    return f"| {data}{', rotated' * null.rotated} | {shares} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=4000)
    runs = parser.parse_args().runs
    print("| data | scales | step | refused | rejected | of those tested |")
    print("|---" * 6 + "|")
    with ProcessPoolExecutor() as pool:
        print(*pool.map(partial(simulate, runs), NULLS), sep="\n")
