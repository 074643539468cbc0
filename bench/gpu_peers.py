"""Other k-means for the GPU, each doing a fixed number of updates from given centres.

Each takes CuPy arrays without a copy. It returns the labels of its last assignment,
so with one update these are the labels of the starting centres.
"""

from functools import partial
from importlib.util import find_spec

import cupy


def pytorch(x, start, updates, *, entries):
    """Run plain Lloyd in full float32, with `entries` distances at a time."""
    import torch

    torch.set_float32_matmul_precision("highest")
    x, centers = torch.from_dlpack(x), torch.from_dlpack(start)
    k = len(centers)
    for _ in range(updates):
        norms = centers.square().sum(dim=1)
        chunks = x.split(entries // k)
        scores = (torch.addmm(norms, chunk, centers.T, alpha=-2) for chunk in chunks)
        labels = torch.cat([part.argmin(dim=1) for part in scores])
        sums = torch.zeros_like(centers).index_add_(0, labels, x)
        sizes = torch.bincount(labels, minlength=k)[:, None]
        centers = torch.where(sizes > 0, sums / sizes, centers)
    return cupy.from_dlpack(labels)


def flash_kmeans(x, start, updates):
    import torch
    from flash_kmeans import batch_kmeans_Euclid

    x, start = torch.from_dlpack(x)[None], torch.from_dlpack(start)[None].clone()
    labels, *_ = batch_kmeans_Euclid(x, start.shape[1], updates, 0.0, start)
    return cupy.from_dlpack(labels[0])


def cuml(x, start, updates):
    from cuml.cluster import KMeans

    model = KMeans(n_clusters=len(start), init=start, n_init=1, max_iter=updates, tol=0)
    model.fit(x)
    if updates == 1:  # Its `labels_` are those of the updated centres.
        model.cluster_centers_ = start
        return model.predict(x)
    return model.labels_


def installed():
    peers = {}
    if find_spec("torch"):
        peers["PyTorch"] = partial(pytorch, entries=2**28)
    if find_spec("flash_kmeans"):
        peers["flash-kmeans"] = flash_kmeans
    if find_spec("cuml"):
        peers["cuML"] = cuml
    return peers
