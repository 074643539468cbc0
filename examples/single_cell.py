"""Find which clusters of blood cells really differ, and in which genes.

The 700 cells come with scanpy, and are a sample of 10x Genomics' PBMC 68k data.
This needs scanpy and the ``plot`` extra, and writes single_cell.png.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import scanpy as sc

import centroidal as ct
from centroidal import plot

# The tests do not allow for choosing any of these after looking at their results.
K, COMPONENTS, SEED = 5, 10, 0
SHOWN = ["statistic", "naive_pvalue", "pvalue", "adjusted_pvalue"]


def principal_components(cells):
    names = [f"PC{i + 1}" for i in range(COMPONENTS)]
    scores = sc.pp.pca(cells.X, n_comps=COMPONENTS)
    return pd.DataFrame(scores, index=cells.obs_names, columns=names)


def show(title, frame):
    print(f"\n{title}\n{frame.to_string(float_format='{:.3g}'.format)}")


cells = sc.datasets.pbmc68k_reduced()
cell_types = cells.obs["bulk_labels"]
x = principal_components(cells)
fit = ct.kmeans(x, K, rng=SEED)
show("Cell types by cluster", pd.crosstab(cell_types, fit.labels, colnames=["cluster"]))

pairs = ct.compare_pairs(x, fit)
show("Which clusters differ?", pairs.to_pandas().set_index(["a", "b"])[SHOWN])

# A pair may be chosen by its labels, on which the tests condition.
a, b = sorted(np.argsort(fit.sizes)[-2:])
genes = ct.compare_features(x, fit, a, b, values=cells.to_df())
by_gene = genes.to_pandas().set_index("feature")[SHOWN]
show(
    f"Genes between the largest clusters, {a} and {b}", by_gene.nsmallest(12, "pvalue")
)
print(f"{np.sum(genes.adjusted_pvalue < 0.05)} of {len(genes)} at 5% false discoveries")

splits = {}
for cell_type, count in cell_types.value_counts().items():
    if count >= 50:
        own = principal_components(cells[cell_types == cell_type])
        splits[cell_type] = ct.compare_clusters(own, ct.kmeans(own, 2, rng=SEED), 0, 1)
pvalues = [(test.naive_pvalue, test.pvalue) for test in splits.values()]
show("Each cell type cut in two", pd.DataFrame(pvalues, list(splits), SHOWN[1:3]))

figure, axes = plt.subplots(1, 3, figsize=(13, 4), layout="constrained")
plot.clusters(x, fit, ax=axes[0]).set_title("Blood cells")
plot.features(genes, top=12, ax=axes[1]).set_title("Genes, in standard deviations")
split = splits["CD14+ Monocyte"]
plot.null_density(split, zoom=True, ax=axes[2])
axes[2].set_title(f"Monocytes cut in two: naive p = {split.naive_pvalue:.0e}")
figure.savefig("single_cell.png")
