"""`kmeans`: checks, restarts, and the result."""

from typing import Any, NamedTuple

import numpy as np

from .._arrays import Array, Host, as_matrix, as_weights
from .._blocks import Assignment, Job, Rows
from .._checks import check_integer, check_real, check_rng
from ._lloyd import Step, lloyd
from ._result import KMeansResult, Recipe, signature
from ._seeding import check_enough_rows
from ._start import Start, check_init

_TIE = 2.0**-40
"""A later run must lower the inertia by this share, so that rounding never decides."""


class Run(NamedTuple):
    """One finished run of Lloyd's loop."""

    assignment: Assignment
    last: Step
    recipe: Recipe


def check_k(k: Any, n: int) -> int:
    count = check_integer("k", k, low=1)
    if count > n:
        raise ValueError(
            f"`k` is {count}, but `x` has only {n} rows. Pass k of at most the "
            "number of distinct rows."
        )
    return count


def load_rows(
    x: Array, weights: Any, k: int, start: Start, max_iter: int, n_init: int = 1
) -> Rows:
    """Check the values of data that is to be clustered."""
    # Larger samples tend to need more updates.
    passes = min(max_iter, 10 + x.shape[0] ** 0.5 / 2) + 2
    seeds = k if start.is_random and start.recipe.init == "k-means++" else 0
    rows = Rows(x, as_weights(weights, x), job=Job(k, n_init * passes, n_init * seeds))
    check_enough_rows(rows, k)
    return rows


def run_once(
    rows: Rows,
    k: int,
    start: Start,
    max_iter: int,
    tol: float,
    rng: np.random.Generator,
) -> Run:
    recipe, centers = start.draw(rows, k, rng)
    if recipe.data and recipe.data != signature(rows, recipe.rows):
        recipe = Recipe("centers")  # A fit of other data passes on only its centres.
    assignment, refilled = Assignment(rows), recipe.refilled
    for step in lloyd(assignment, centers, max_iter, tol):
        refilled |= bool(step.refills)
    recipe = recipe._replace(
        n_updates=recipe.n_updates + step.n_iter,
        weighted=recipe.weighted or rows.weights is not None,
        refilled=refilled,
        data=signature(rows, recipe.rows)
        if recipe.init in ("random", "rows")
        else None,
    )
    return Run(assignment, step, recipe)


class _Outcome(NamedTuple):
    """What is kept of a run, so that its caches are freed before the next."""

    inertia: float
    labels: list[Array]
    sizes: Host
    last: Step
    recipe: Recipe


def _outcome(run: Run) -> _Outcome:
    assignment = run.assignment
    totals = assignment.inertia(), assignment.labels(), assignment.sizes()
    return _Outcome(*totals, run.last, run.recipe)


def kmeans(
    x: Array,
    k: int,
    *,
    weights: Array | None = None,
    init: Any = "k-means++",
    n_init: int = 1,
    max_iter: int = 300,
    tol: float = 0.0,
    rng: Any = None,
) -> KMeansResult:
    """Cluster the rows of `x` with Lloyd's algorithm, exactly.

    Labels are the nearest of the returned centres by direct float64 distance, with
    ties to the lower index. Centres are exact means, rounded to the data's floating
    type. So one seed gives the same fit on any backend and at any thread count.

    Parameters
    ----------
    x : array of shape (n, d) or (n,)
        Finite real numbers, as a NumPy, JAX or CuPy array or a list. A 1-D array is
        one column. Integers are clustered in float64, and float16 in float32.
    k : int
        The number of clusters, at most the number of distinct rows. A cluster that
        empties is refilled from the farthest row, so there are always `k`.
    weights : array of shape (n,), optional
        Non-negative; they act as repeated rows. A row of weight 0 is labelled but
        has no effect.
    init : {"k-means++", "random"}, array or KMeansResult
        Greedy k-means++; k random rows of distinct value; k row numbers, as 1-D
        integers; (k, d) centres; or an earlier fit to continue.
    n_init : int
        The number of random starts. The fit of least inertia is returned.
    max_iter : int
        The most updates of the centres in one run.
    tol : float
        Stop when no more than this share of the total weight changes label.
    rng : int or numpy.random.Generator, optional
        The source of all random numbers, whatever the backend.

    Returns
    -------
    KMeansResult

    Examples
    --------
    >>> import centroidal as ct
    >>> fit = ct.kmeans([[0, 0], [0, 2], [9, 0], [9, 2]], 2, init=[0, 2])
    >>> fit.centers
    array([[0., 1.],
           [9., 1.]])
    >>> fit.labels, fit.inertia
    (array([0, 0, 1, 1]), 4.0)
    >>> fit.predict([[8, 5]])
    array([1])
    """
    x = as_matrix("x", x)
    k = check_k(k, x.shape[0])
    start = check_init(init, x, k)
    n_init = check_integer("n_init", n_init, low=1)
    if n_init > 1 and not start.is_random:
        raise ValueError(
            f"`n_init` is {n_init}, but every run would have the same given start. "
            'Pass n_init=1, or init="k-means++" or init="random".'
        )
    max_iter = check_integer("max_iter", max_iter, low=0)
    share = "a share of the total weight, at least 0 and below 1"
    tol = check_real("tol", tol, lambda value: 0 <= value < 1, share)
    rng = check_rng(rng)
    rows = load_rows(x, weights, k, start, max_iter, n_init)

    best = _outcome(run_once(rows, k, start, max_iter, tol, rng))
    for _ in range(n_init - 1):
        other = _outcome(run_once(rows, k, start, max_iter, tol, rng))
        best = other if other.inertia < best.inertia * (1 - _TIE) else best
        del other
    size_dtype = rows.index_dtype if rows.weights is None else rows.widest_dtype
    return KMeansResult(
        centers=rows.export(best.last.centers, rows.device_dtype),
        labels=rows.join_labels(best.labels),
        sizes=rows.export(best.sizes, size_dtype),
        inertia=best.inertia,
        n_iter=best.last.n_iter,
        converged=best.last.converged,
        _recipe=best.recipe._replace(n_init=max(n_init, best.recipe.n_init)),
    )
