"""`integration_plan`: the points to evaluate, and the estimate from their values."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .._arrays import Array, Host, as_matrix, detached, is_array, to_host
from .._blocks import Job, Rows
from .._checks import check_flag, check_integer, check_rng
from .._frames import Columns, check_by_point
from .._kernels import backend_of
from .._public import public
from .._results import Result, Summary, by_column, stored
from ._autocorrelation import Order
from ._every_row import mean_over_rows
from ._integrand import as_values, check_finite_values
from ._methods import exact, stratify
from ._pool import KERNEL_PASS, Pool, few_distinct_rows
from ._result import IntegrationResult, error_of_equal_values, export_result
from ._sample import Sample, name_row, read_sample
from ._serial import serial_blas
from ._surrogate import Surrogate

FEWEST_EVALUATIONS = 2
_CHUNK_ENTRIES = 2**19


class _EveryRow(NamedTuple):
    """The plan for a sample whose distinct rows can all be evaluated."""

    labels: Array
    weights: Array | None
    order: Order

    def result(self, points: Array, values: Array) -> IntegrationResult:
        table = to_host(values)

        def values_at(labels: Array, _: Array) -> Array:
            backend, xp = backend_of(labels), backend_of(labels).xp
            with backend.scope():
                places = xp.astype(labels[:, 0], xp.int32)
                return xp.take(backend.put(table), places, axis=0)

        # The labels stand in for the rows.
        labels = as_matrix("labels", self.labels)
        rows = Rows(labels, self.weights, job=Job(1, 0, inexact_sums=True))
        result = mean_over_rows(rows, values_at, self.order, 0, points.shape[0])
        return replace(result, n_evaluations=points.shape[0])


stored(_EveryRow)


def _from_surrogate(surrogate: Surrogate, values: Host) -> tuple[Host, Host, Host]:
    """Return the estimate, error and rule error of (k, q) values."""
    if values.dtype.kind == "c":
        real, imaginary = (_of_reals(surrogate, v) for v in (values.real, values.imag))
        estimate = real[0] + 1j * imaginary[0]
        error, rule_error = np.hypot(real[1:], imaginary[1:])
    else:
        estimate, error, rule_error = _of_reals(surrogate, values)
    equal, count = np.all(values == values[0], axis=0), surrogate.effective_count
    bound = error_of_equal_values(estimate, values.dtype.kind == "b", count)
    return estimate, np.where(equal, bound, error), np.where(equal, bound, rule_error)


def _of_reals(surrogate: Surrogate, values: Host) -> Host:
    """Return the estimate, error and rule error, as (3, q)."""
    results = np.empty((3, values.shape[1]))
    width = max(_CHUNK_ENTRIES // max(len(values), len(surrogate.batches)), 1)
    for start in range(0, values.shape[1], width):
        some = values[:, start : start + width].astype(np.float64)
        # So that neither a large offset nor tiny values cost accuracy.
        origin = some[surrogate.strata.shares.argmax()]
        unit = np.maximum(np.abs(some - origin).max(axis=0), 2.0**-1000)
        mean, rule, sample = surrogate.estimate((some - origin) / unit)
        errors = np.sqrt([rule + sample, rule]) * unit
        results[:, start : start + width] = origin + mean * unit, *errors
    return results


@dataclass(frozen=True, eq=False, repr=False)
class IntegrationPlan(Result, static=["columns", "_estimator", "_draws"]):
    """Rows at which to evaluate a function. It can be pickled, and used many times.

    Attributes
    ----------
    points : array of shape (m, d)
        At most k rows of the sample, as an array of its kind.
    indices : array of shape (m,)
        Their row numbers, with chains laid end to end.
    columns : tuple or None
        The names of the sample's columns, if they had any.
    """

    points: Array
    indices: Array
    columns: Columns
    _estimator: Surrogate | _EveryRow
    _draws: int | None

    def _summary(self) -> Summary:
        table = [("row", self.indices), *by_column(self.points, self.columns)]
        return Summary(f"{self.points.shape[0]} points to evaluate", {}, table)

    @public
    def estimate(self, values: Any) -> IntegrationResult:
        """Turn the function's values at `points` into its expectation.

        Parameters
        ----------
        values : array of shape (m,) or (m, ...)
            In the order of `points`. A list of the m values will do.

        Returns
        -------
        IntegrationResult
        """
        check_by_point("values", values, to_host(self.indices).tolist())
        values = detached(as_values(backend_of(self.points), values))
        m = self.points.shape[0]
        if tuple(values.shape[:1]) != (m,):
            raise ValueError(
                f"`values` has shape {tuple(values.shape)}; expected ({m},) or "
                f"({m}, ...). Pass one value for each row of `points`, in order."
            )
        check_finite_values(values, self.points, self._name_point)
        if isinstance(self._estimator, _EveryRow):
            return self._estimator.result(self.points, values)
        found = _from_surrogate(self._estimator, to_host(values).reshape(m, -1))
        estimate, error, rule_error = (a.reshape(values.shape[1:]) for a in found)
        return export_result(self.points, estimate, error, rule_error, m)

    def _name_point(self, point: int) -> str:
        return name_row(int(self.indices[point]), self._draws)


def order_of(sample: Sample, independent: Any) -> Order:
    check_flag("independent", independent)
    if independent:
        return "independent"
    return "unknown" if sample.draws is None else "chains"


def make_plan(
    sample: Sample, k: int, order: Order, rng: np.random.Generator
) -> IntegrationPlan:
    job = Job(min(k, sample.x.shape[0]), KERNEL_PASS + 1, inexact_sums=True)
    rows = sample.rows(job)
    estimator: Surrogate | _EveryRow
    if (indices := few_distinct_rows(rows, k)) is not None:
        weights = sample.weights
        if is_array(weights):  # The caller may change them before the values come.
            weights = backend_of(weights).xp.asarray(weights, copy=True)
        estimator = _EveryRow(exact(rows, indices).labels, weights, order)
    else:
        with serial_blas():
            pool = Pool(rows, k, rng)
            fit = pool.cluster(k, "k-means++", None, rng)
            _, strata = stratify(pool, fit, rng)
            estimator = Surrogate.of(pool, fit.labels, strata, order)
        indices = strata.drawn
    points = rows.export(rows.take(indices), rows.device_dtype)
    numbers = rows.export(indices, rows.index_dtype)
    return IntegrationPlan(points, numbers, sample.columns, estimator, sample.draws)


@public
def integration_plan(
    x: Array,
    k: int,
    *,
    weights: Array | None = None,
    independent: bool = False,
    rng: Any = None,
) -> IntegrationPlan:
    """Choose the rows for `integrate`, for a function that is evaluated elsewhere.

    With the same arguments, ``plan.estimate(f(plan.points))`` is ``integrate(f, ...)``.

    Parameters
    ----------
    x, weights, independent, rng
        As for `integrate`.
    k : int
        The budget of evaluations, at least 2.

    Returns
    -------
    IntegrationPlan

    Examples
    --------
    >>> import numpy as np
    >>> import centroidal as ct
    >>> x = np.random.default_rng(0).normal(size=(2000, 2))
    >>> plan = ct.integration_plan(x, 64, rng=0)
    >>> values = [np.cos(row[0]) for row in plan.points]  # Or from a batch queue.
    >>> result = plan.estimate(values)
    >>> print(f"{result.estimate:.2f} +- {result.error:.2f}")
    0.60 +- 0.01
    """
    k = check_integer("k", k, low=FEWEST_EVALUATIONS)
    sample = read_sample(x, weights)
    return make_plan(sample, k, order_of(sample, independent), check_rng(rng))
