"""The other k-means libraries, each set up to do the same work at its best."""

import os
from functools import cache, partial

import numpy as np
from sklearn.cluster import KMeans
from threadpoolctl import threadpool_info


@cache
def faiss():
    # faiss ships an old OpenBLAS, which takes a new processor for an ancient one.
    # NumPy's is loaded already, and knows better.
    for library in threadpool_info():
        if library.get("architecture") in ("Haswell", "SkylakeX"):
            os.environ["OPENBLAS_CORETYPE"] = library["architecture"]
    import faiss

    return faiss


def blas_kernels():
    faiss()
    libraries = [info for info in threadpool_info() if "architecture" in info]
    return ", ".join(f"{i['version']} on {i['architecture']}" for i in libraries)


def sklearn_fit(x, k, weights, init, updates, seed=0):
    model = KMeans(k, init=init, n_init=1, max_iter=updates, tol=0, random_state=seed)
    return partial(model.fit, x, sample_weight=weights)


def faiss_fit(x, weights, start, updates):
    """Faiss computes in float32, and converts other data itself."""
    start = start.astype(np.float32)
    weights = None if weights is None else weights.astype(np.float32)
    everything = {"min_points_per_centroid": 1, "max_points_per_centroid": len(x)}

    def fit():
        model = faiss().Kmeans(x.shape[1], len(start), niter=updates, **everything)
        model.train(x, weights, start)
        return model

    return fit


def faiss_predict(x, centers):
    index = faiss().IndexFlatL2(x.shape[1])
    index.add(centers.astype(np.float32))
    return partial(index.search, x, 1)


def ott_fit(x, start, updates):
    import jax
    from ott.tools.k_means import k_means

    @jax.jit
    def fit(x, start):
        limits = {"min_iterations": updates, "max_iterations": updates}
        return k_means(x, len(start), init=lambda *_: start, n_init=1, tol=0, **limits)

    return lambda: jax.block_until_ready(fit(x, start))
