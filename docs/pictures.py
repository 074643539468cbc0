"""Draw overview.png and plots.png, beside this file."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import centroidal as ct
from centroidal import plot
from centroidal.datasets import penguins

HERE = Path(__file__).parent


def draw_rule(ax):
    x = np.random.default_rng(0).normal(size=(20_000, 2))
    x[:, 1] = x[:, 1] / 2 + x[:, 0] ** 2 / 3
    plot.nodes(x, ct.quadrature(x, 64, rng=0), ax=ax)


def cut_noise(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(60, 2))
    fit = ct.kmeans(x, 3, rng=rng)
    return x, fit, ct.compare_clusters(x, fit, 0, 1, sigma=1)


def overview():
    figure, axes = plt.subplots(1, 3, figsize=(12, 3.3), layout="constrained")
    x, fit, test = cut_noise(0)
    draw_rule(axes[0])
    plot.clusters(x, fit, ax=axes[1])
    plot.null_density(test, ax=axes[2])
    axes[0].set(title="64 nodes stand in for 20,000 rows", xlabel="", ylabel="")
    axes[1].set(title="k-means cuts even pure noise", xlabel="", ylabel="")
    axes[2].set(title="The test of 0 against 1 allows for that")
    figure.savefig(HERE / "overview.png")


def gallery():
    places = [["clusters", "nodes"], ["null_density", "zoom"], ["features", "qq"]]
    figure, axes = plt.subplot_mosaic(places, figsize=(10, 10), layout="constrained")
    birds = penguins()
    x = pd.DataFrame(birds.data, columns=birds.columns)
    x = (x - x.mean()) / x.std()
    fit = ct.kmeans(x, 3, rng=0)
    tests = [cut_noise(seed)[2] for seed in range(500)]
    plot.clusters(x, fit, ax=axes["clusters"])
    plot.features(ct.compare_features(x, fit, 0, 1), ax=axes["features"])
    draw_rule(axes["nodes"])
    plot.null_density(tests[0], ax=axes["null_density"])
    plot.null_density(tests[0], zoom=True, ax=axes["zoom"])
    plot.qq(tests, ax=axes["qq"])
    for name, ax in axes.items():
        ax.set_title("zoom=True" if name == "zoom" else name, family="monospace")
    figure.savefig(HERE / "plots.png")


if __name__ == "__main__":
    overview()
    gallery()
