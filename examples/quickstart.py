"""Both main jobs: an integral from a few nodes, and a test between two clusters."""

import numpy as np

import centroidal as ct
from centroidal.datasets import penguins


def disc(points):
    """Return 4 pi inside the disc of radius 2, and 0 outside."""
    return 4 * np.pi * (np.sum(points**2, axis=1) <= 4)


sample = np.random.default_rng(0).normal(scale=np.sqrt(2), size=(1_000_000, 2))
ours = ct.integrate(disc, sample, 256, rng=0)
plain = ct.integrate(disc, sample[:256], "all")
print("The disc integral, from 256 evaluations")
print(f"  true value              {4 * np.pi * (1 - 1 / np.e):.4f}")
print(f"  integrate               {ours.estimate:.4f} +- {ours.error:.4f}")
print(f"  Monte Carlo             {plain.estimate:.4f} +- {plain.error:.4f}")

# Default fit, default tests: nothing is assumed about the noise's size or shape.
birds = penguins()
x = (birds.data - birds.data.mean(axis=0)) / birds.data.std(axis=0)
fit = ct.kmeans(x, 3, rng=0)
test = ct.compare_clusters(x, fit, 0, 1)
table = ct.compare_features(x, fit, 0, 1, values=birds.data)  # In mm and g.
print(f"Penguins, in clusters of {fit.sizes[0]} and {fit.sizes[1]}")
print(f"  {'':20}{'difference':>10}{'naive p':>10}{'selective p':>13}")
print(f"  {'all columns':30}{test.naive_pvalue:10.2g}{test.pvalue:13.2g}")
for name, row in zip(birds.columns, table, strict=True):
    print(f"  {name:20}{row.statistic:10.1f}{row.naive_pvalue:10.2g}{row.pvalue:13.2g}")
