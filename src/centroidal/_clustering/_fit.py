"""`kmeans`: checks, restarts, and the result."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from .._arrays import Array, Host, as_matrix, as_weights
from .._blocks import Assignment, Job, Rows, RowState
from .._checks import check_integer, check_real, check_rng
from .._frames import Columns, check_by_row, columns_of
from .._progress import counted
from .._public import public
from ._lloyd import Step, lloyd
from ._recipe import Recipe, Seeding, Stage, signature
from ._result import KMeansResult
from ._seeding import check_enough_rows
from ._start import Start, check_init, first_centers

RESTART_TIE = 2.0**-40
"""A later run must lower the inertia by this share, so that rounding never decides."""


class Run(NamedTuple):
    """One finished run of Lloyd's loop."""

    assignment: Assignment
    last: Step
    seeding: Seeding
    refilled: bool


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
    passes += 30 if start.method == "k-means||" else 0
    seeds = k if start.method == "k-means++" else 0
    rows = Rows(x, as_weights(weights, x), job=Job(k, n_init * passes, n_init * seeds))
    # These two find it out themselves, and k-means++ takes a pass for each seed.
    if not (start.method == "random" or 0 < seeds <= 32):
        check_enough_rows(rows, k)
    return rows


def runs_of(
    rows: Rows,
    k: int,
    start: Start,
    max_iter: int,
    tol: float,
    rng: np.random.Generator,
) -> Iterator[Run]:
    """Yield one run, as it stands after each assignment."""
    seeding = start.draw(rows, k, rng)
    assignment, refilled = Assignment(rows), False
    steps = lloyd(assignment, first_centers(rows, seeding), max_iter, tol)
    for step in counted("iterations", steps):
        refilled |= bool(step.refills)
        yield Run(assignment, step, seeding, refilled)


def run_once(
    rows: Rows, k: int, start: Start, max_iter: int, rng: np.random.Generator
) -> Run:
    return deque(runs_of(rows, k, start, max_iter, 0.0, rng), maxlen=1)[0]


def improves(inertia: float, best: float) -> bool:
    """Tell whether a later run replaces the best so far."""
    return inertia < best * (1 - RESTART_TIE)


class _Outcome(NamedTuple):
    """What is kept of a run, so that its caches can be freed."""

    inertia: float
    labels: RowState[Array]
    sizes: Host
    last: Step

    @classmethod
    def of(cls, run: Run) -> "_Outcome":
        assignment = run.assignment
        inertia, labels = assignment.inertia(), assignment.last.labels_alone()
        return cls(inertia, labels, assignment.sizes(), run.last)

    def as_fit(self, rows: Rows, columns: Columns, recipe: Recipe) -> KMeansResult:
        size_dtype = rows.widest_dtype if rows.weighted else rows.index_dtype
        return KMeansResult(
            centers=rows.export(self.last.centers.copy(), rows.device_dtype),
            labels=rows.collect_labels(self.labels.get),
            sizes=rows.export(self.sizes, size_dtype),
            inertia=self.inertia,
            n_iter=self.last.n_iter,
            converged=self.last.converged,
            columns=columns,
            _recipe=recipe,
        )


@public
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
    callback: Callable[[KMeansResult], object] | None = None,
) -> KMeansResult:
    """Cluster the rows of `x` with Lloyd's algorithm, exactly.

    Labels are the nearest of the returned centres by direct float64 distance, with
    ties to the lower index. Centres are exact means, rounded to the data's floating
    type. So one seed gives the same fit on any backend and at any thread count.

    Parameters
    ----------
    x : array of shape (n, d) or (n,)
        Finite real numbers, as an array, a data frame or a list. The array may be
        sparse, in a file, in Dask's chunks or sharded by JAX. A 1-D array is one
        column. Integers are clustered in float64, and float16 in float32.
    k : int
        The number of clusters, at most the number of distinct rows. A cluster that
        empties is refilled from the farthest row, so there are always `k`.
    weights : array of shape (n,), optional
        Non-negative; they act as repeated rows. A row of weight 0 is labelled but
        has no effect.
    init : {"k-means++", "k-means||", "random"}, array or KMeansResult
        Greedy k-means++; its kin that needs only a handful of passes, but allows no
        test afterwards; k random rows of distinct value; k row numbers, as 1-D
        integers; (k, d) centres; or an earlier fit to continue.
    n_init : int
        The number of random starts. The fit of least inertia is returned.
    max_iter : int
        The most updates of the centres in one run.
    tol : float
        Stop when no more than this share of the total weight changes label.
    rng : int or numpy.random.Generator, optional
        The source of all random numbers, whatever the backend.
    callback : callable, optional
        Called after each update with the fit so far, which `init` can continue.
        Making that fit costs up to one more pass over the rows.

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
    check_by_row("weights", weights, x)
    x, columns = as_matrix("x", x), columns_of(x)
    k = check_k(k, x.shape[0])
    start = check_init(init, x, k, columns)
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
    if not (callback is None or callable(callback)):
        raise TypeError(f"`callback` is {callback!r}. Pass a function of a fit.")
    rows = load_rows(x, weights, k, start, max_iter, n_init)

    def recipe(
        seedings: list[Seeding], updates: int, n_steps: int, refilled: bool
    ) -> Recipe:
        stages, facts = (Stage(updates, tol),), (rows.weighted, refilled, data)
        own = Recipe(tuple(seedings), stages, n_steps, *facts)
        return start.earlier.continued(own) if start.earlier else own

    seedings: list[Seeding] = []
    best, n_steps, refilled, data = None, 0, False, signature(rows)
    for _ in counted("starts", range(n_init), n_init):
        for run in runs_of(rows, k, start, max_iter, tol, rng):
            if callback is not None and (done := run.last.n_iter) > 0:
                so_far = recipe([run.seeding], done, done + 1, run.refilled)
                callback(_Outcome.of(run).as_fit(rows, columns, so_far))
        outcome = _Outcome.of(run)
        best = (
            outcome if best is None or improves(outcome.inertia, best.inertia) else best
        )
        seedings.append(run.seeding)
        n_steps, refilled = n_steps + run.last.n_iter + 1, refilled or run.refilled
        del run, outcome
    assert best is not None
    return best.as_fit(rows, columns, recipe(seedings, max_iter, n_steps, refilled))
