"""`integrate`: an expectation with its standard error."""

from typing import Any, Literal

from .._arrays import Array, detached
from .._blocks import Job
from .._checks import check_integer, check_rng
from .._kernels import backend_of
from .._progress import stage
from .._public import public
from ._autocorrelation import Order
from ._every_row import mean_over_rows
from ._integrand import Evaluator, Integrand, Mapper, evaluator
from ._plan import FEWEST_EVALUATIONS, make_plan, order_of
from ._result import IntegrationResult
from ._sample import Sample, name_row, read_sample


def _on_every_row(
    evaluate: Evaluator, sample: Sample, order: Order
) -> IntegrationResult:
    rows = sample.rows(Job(1, 0, inexact_sums=True, calls_user=True))
    draws = sample.draws

    def values_at(points: Array, numbers: Array) -> Array:
        def name(index: int) -> str:
            with backend_of(numbers).scope():
                return name_row(int(numbers[index]), draws)

        return detached(evaluate(points, name))

    # Values that come one row at a time are each an object of their own.
    overhead = 0 if evaluate.vectorized else 256
    with stage("evaluating f", rows.n):
        return mean_over_rows(rows, values_at, order, overhead)


@public
def integrate(
    f: Integrand,
    x: Array,
    k: int | Literal["all"],
    *,
    weights: Array | None = None,
    vectorized: bool = True,
    workers: int | Mapper | None = None,
    independent: bool = False,
    rng: Any = None,
) -> IntegrationResult:
    """Estimate the expectation of `f` from a sample, with its standard error.

    `f` is evaluated at one random row from each of `k` k-means clusters. A smooth fit
    to those values serves as a control variate, and its leave-one-out residuals give
    the error of not evaluating every row.

    Parameters
    ----------
    f : callable
        Takes an (m, d) array of rows of `x`, and returns shape (m,) or (m, ...), real
        or complex. A value that is not finite is an error that names its row.
    x : array of shape (n, d), (n,) or (chain, draw, d)
        Independent draws, or a Markov chain's in the order in which they were drawn.
    k : int or "all"
        The most rows at which `f` is evaluated; at least 2. The error is reliable
        from about 64 on, if the part of the sample that matters to `f` holds more than
        ``3 / k`` of the weight.
    weights : array of shape (n,) or (chain, draw), optional
        Importance weights, which need not sum to 1. Rows of weight 0 are skipped.
    vectorized : bool
        If false, `f` takes one row, of shape (d,), at a time.
    workers : int or map-like callable, optional
        With ``vectorized=False``, rows are evaluated as ``workers(f, rows)``, or in
        a ``multiprocessing.Pool`` of this many processes; -1 is one for each core.
    independent : bool
        Declare that the order of the rows means nothing. By default the error allows
        for autocorrelation, so it is too large for rows that were sorted or grouped.
    rng : int or numpy.random.Generator, optional
        ``"all"`` draws no random numbers.

    Returns
    -------
    IntegrationResult

    See Also
    --------
    integration_plan : The same in two steps, for `f` that runs elsewhere.
    quadrature : A more accurate rule, without an error bar.

    Notes
    -----
    If `f` has one value c at all k rows at which it is evaluated, it may still differ
    with probability about 3 / k. The error is then ``1.5 / k`` for booleans,
    infinite for any other c = 0, and ``1.5 * abs(c) / k`` otherwise. Uneven weights or
    clusters make the effective k smaller.

    Examples
    --------
    >>> import numpy as np
    >>> import centroidal as ct
    >>> x = np.random.default_rng(0).normal(size=(2000, 2))
    >>> result = ct.integrate(lambda p: np.cos(p[:, 0]), x, 64, rng=0)
    >>> print(f"{result.estimate:.2f} +- {result.error:.2f}")
    0.60 +- 0.01
    >>> result = ct.integrate(lambda p: p[:, 0] ** 2, [1, 3], "all")
    >>> float(result.estimate), float(result.error)
    (5.0, 4.0)
    """
    with evaluator(f, vectorized, workers) as evaluate:
        if isinstance(k, str) and k != "all":
            raise ValueError(f'`k` is {k!r}. Pass a number of evaluations, or "all".')
        sample, rng = read_sample(x, weights), check_rng(rng)
        order, n = order_of(sample, independent), sample.x.shape[0]
        if isinstance(k, str) or check_integer("k", k, low=FEWEST_EVALUATIONS) >= n:
            if workers not in (None, 1) and getattr(sample.x, "is_graph", False):
                raise ValueError(
                    "`workers` was given, but Dask's own workers evaluate `f` on every "
                    "row of a Dask array. Leave it out."
                )
            return _on_every_row(evaluate, sample, order)
        plan = make_plan(sample, int(k), order, rng)
        with stage("evaluating f", plan.points.shape[0]):
            values = evaluate(plan.points, plan._name_point)
        return plan.estimate(values)
