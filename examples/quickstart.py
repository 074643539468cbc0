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

# One species, so that k-means has to invent its clusters. The test needs the
# noise's covariance, which we take from the birds of another species.
birds = penguins()
adelie = birds.data[birds.species == "Adelie"]
mean, spread = adelie.mean(axis=0), adelie.std(axis=0)
x = (birds.data[birds.species == "Chinstrap"] - mean) / spread
fit = ct.kmeans(x, 2, init="random", rng=0)
noise = np.corrcoef(adelie, rowvar=False)
test = ct.compare_clusters(x, fit, 0, 1, cov=noise, condition="path")
print(f"Chinstrap penguins, in clusters of {fit.sizes[0]} and {fit.sizes[1]}")
print(f"  naive p-value           {test.naive_pvalue:.2g}")
print(f"  selective p-value       {test.pvalue:.2g}")
