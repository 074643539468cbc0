"""A scikit-learn estimator on `centroidal.kmeans`. It needs the extra ``sklearn``."""

from typing import Any, Self

import numpy as np
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
)
from sklearn.metrics import euclidean_distances
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from ._arrays import Host, as_array, as_matrix, as_weights, check_finite
from ._blocks import Assignment, Job, Rows
from ._checks import check_choice, check_integer
from ._clustering import kmeans
from ._config import config
from ._frames import Named, check_by_row, check_columns, columns_of, is_xarray
from ._public import public, renamed

__all__ = ["KMeans"]

_FLOATS = np.dtype(np.float64), np.dtype(np.float32)
_CHUNK_ENTRIES = 2**20
_in_its_own_words = renamed(
    x="X", k="n_clusters", weights="sample_weight", rng="random_state"
)


class KMeans(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator
):
    """Exact k-means, in the place of ``sklearn.cluster.KMeans``.

    A fitted estimator can be passed to the selective tests as their `fit`.

    Parameters
    ----------
    n_clusters : int
        At most the number of distinct rows.
    init : {"k-means++", "random"}, array of shape (n_clusters, d) or callable
        A callable takes ``(X, n_clusters, random_state)`` and returns centres.
    n_init : int or "auto"
        The number of starts. ``"auto"`` is 10 for ``"random"`` or a callable, and
        else 1. Given centres are tried once.
    max_iter : int
        The most updates of the centres in one run.
    tol : float
        Stop when no more than this share of the total weight changes label.
        scikit-learn's is a limit on how far the centres move.
    random_state : int, RandomState or Generator, optional
        An integer gives the fit of ``centroidal.kmeans(..., rng=random_state)``.
    verbose : int
        If not 0, show the progress of a fit at once, even in a pipe.
    copy_x, algorithm
        Accepted, and without effect.

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, d)
    labels_ : array of shape (n,)
    inertia_ : float
    n_iter_ : int
    n_features_in_ : int
    feature_names_in_ : array of shape (d,)
        Only if the data had names that are all strings.
    result_ : KMeansResult
        The fit as `centroidal.kmeans` returns it.

    Examples
    --------
    >>> from centroidal.sklearn import KMeans
    >>> model = KMeans(2, random_state=0).fit([[0, 0], [0, 2], [9, 0], [9, 2]])
    >>> model.inertia_, model.score([[0, 4]])
    (4.0, -9.0)
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 0.0,
        verbose: int = 0,
        random_state: Any = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _read(self, X: Any, *, reset: bool = False) -> Named:
        """Read `X`, with scikit-learn's slow checks only where they may have a say."""
        x, columns = X, columns_of(X)
        if columns is not None or isinstance(X, np.ma.MaskedArray):
            x = as_array("X", X)  # scikit-learn would parse text, and drop a mask.
        if not (
            type(x) is np.ndarray and x.ndim == 2 and x.size and x.dtype in _FLOATS
        ):
            # The engine checks the values as it reads them.
            x = check_array(
                x,
                accept_sparse="csr",
                dtype=list(_FLOATS),
                order="C",
                ensure_all_finite=False,
                estimator=self,
                input_name="X",
            )
        fit = None if reset else getattr(self, "result_", None)
        if fit is None or (columns, x.shape[1]) != (fit.columns, self.n_features_in_):
            if not reset:
                check_is_fitted(self, "cluster_centers_")
            known = x if is_xarray(X) else X  # It cannot count a data set's columns.
            validate_data(self, known, reset=reset, skip_check_array=True)
            check_columns("X", columns, "the fit", fit and fit.columns)
        return Named(x, columns)

    def _starts(self, x: Any, k: int) -> list[dict[str, Any]]:
        """Return the `init`, `n_init` and `rng` of each call of `kmeans`."""
        init, seed = self.init, self.random_state
        if isinstance(self.n_init, str):
            check_choice("n_init", self.n_init, ["auto"])
            is_random = callable(init) or (isinstance(init, str) and init == "random")
            count = 10 if is_random else 1
        else:
            count = check_integer("n_init", self.n_init, low=1)
        if callable(init):
            if isinstance(seed, np.random.Generator):
                seed = np.random.RandomState(seed.bit_generator)
            state = check_random_state(seed)
            return [{"init": init(x, k, random_state=state)} for _ in range(count)]
        if not isinstance(init, str):
            return [{"init": init}]
        if seed is None or isinstance(seed, np.random.RandomState):
            seed = check_random_state(seed).randint(2**31, size=4)
        return [{"init": init, "n_init": count, "rng": seed}]

    @_in_its_own_words
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of `X`; `y` is ignored."""
        data = self._read(X, reset=True)
        k, n = check_integer("n_clusters", self.n_clusters, low=1), data.values.shape[0]
        check_choice("algorithm", self.algorithm, ["lloyd", "elkan"])
        if k > n:
            raise ValueError(f"n_samples={n} should be >= n_clusters={k}.")
        weights = _row_weights(sample_weight, X, data.values)
        options = {"weights": weights, "max_iter": self.max_iter, "tol": self.tol}
        starts = self._starts(data.values, k)
        fits = (kmeans(data, k, **options, **start) for start in starts)
        with config(progress=True if self.verbose else None):
            self.result_ = fit = min(fits, key=lambda fit: fit.inertia)
        self.cluster_centers_, self.labels_ = fit.centers, fit.labels
        self.inertia_, self.n_iter_ = fit.inertia, fit.n_iter
        self._n_features_out = k
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Host:
        """Fit, and return `labels_`."""
        return np.asarray(self.fit(X, sample_weight=sample_weight).labels_)

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit, and return each row's distance to each centre."""
        return self.fit(X, sample_weight=sample_weight).transform(X)

    @_in_its_own_words
    @public
    def predict(self, X: Any) -> Host:
        """Label each row with its nearest centre; ties go to the lower index."""
        x, centers = self._read(X).values, np.asarray(self.cluster_centers_)
        rows = Rows(as_matrix("X", x), job=Job(len(centers), 1), centers=centers)
        return np.asarray(rows.nearest(centers))

    @public
    def transform(self, X: Any) -> Host:
        """Return each row's distance to each centre."""
        x, centers = self._read(X).values, self.cluster_centers_
        # Products of rows that lie far from the origin would lose their digits.
        origin = centers.mean(axis=0).astype(x.dtype)
        shifted = (centers - origin).astype(x.dtype)
        distances = np.empty((x.shape[0], len(centers)), x.dtype)
        size = _CHUNK_ENTRIES // sum(centers.shape) + 1
        for start in range(0, x.shape[0], size):
            rows = slice(start, start + size)
            chunk = as_array("X", x[rows])
            check_finite("X", chunk, start)
            near = np.subtract(chunk, origin, order="C")
            distances[rows] = euclidean_distances(near, shifted)
        return distances

    @_in_its_own_words
    @public
    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return minus the inertia of `X` about the fitted centres."""
        x, centers = self._read(X).values, np.asarray(self.cluster_centers_)
        weights = _row_weights(sample_weight, X, x)
        rows = Rows(as_matrix("X", x), weights, job=Job(len(centers), 2))
        assignment = Assignment(rows)
        assignment.step(centers)
        return -assignment.inertia()


def _row_weights(given: Any, X: Any, x: Any) -> Any:
    """Read `sample_weight`, which may be one number; `x` holds the values of `X`."""
    if given is None:
        return None
    check_by_row("sample_weight", given, X)
    weights = as_array("sample_weight", given)
    if weights.ndim == 0:
        weights = np.full(x.shape[0], weights)
    return as_weights(weights, as_matrix("X", x))
