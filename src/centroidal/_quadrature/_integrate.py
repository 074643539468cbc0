"""`integrate`: an expectation with its standard error."""

import math
from dataclasses import dataclass
from typing import Any, Literal

from .._arrays import Array, as_matrix, as_weights
from .._blocks import Job, Rows
from .._checks import check_rng
from ._integrand import Integrand, check_integrand, evaluate
from ._moments import RunningMean

_FIRST_CHUNK = 32
"""Few rows, since the size of a value of `f` is not known yet."""
_CHUNK_ENTRIES = 2**20


@dataclass(frozen=True, eq=False)
class IntegrationResult:
    """An expectation. Its arrays are of the data's kind, shaped like one value of f.

    Attributes
    ----------
    estimate : array
    error : array
        The standard error of `estimate` as an estimate of the true expectation.
    rule_error : array
        The part of `error` that is measured against the mean over all rows.
    n_evaluations : int
        The number of rows at which `f` was evaluated.
    """

    estimate: Array
    error: Array
    rule_error: Array
    n_evaluations: int


def _points(rows: Rows, chunk: slice) -> tuple[Array, Array, Array]:
    """Return a chunk's rows of positive weight, their weights and their numbers."""
    backend, xp = rows.backend, rows.backend.xp
    with backend.scope():
        points = xp.astype(rows.source[chunk, :], rows.device_dtype, copy=False)
        numbers = xp.arange(chunk.start, chunk.stop, device=backend.device)
        if rows.weights is None:
            return points, xp.ones_like(numbers, dtype=xp.float64), numbers
        weights = rows.weights.scaled(backend, chunk)
        if xp.all(keep := weights > 0):
            return points, weights, numbers
        return points[keep], weights[keep], numbers[keep]


def _mean_over_all_rows(f: Integrand, rows: Rows, vectorized: bool) -> RunningMean:
    running = RunningMean(rows.backend.xp)
    start, size, shape = 0, _FIRST_CHUNK, None
    while start < rows.n:
        chunk = slice(start, min(start + size, rows.n))
        points, weights, numbers = _points(rows, chunk)
        start = chunk.stop
        if points.shape[0] == 0:
            continue

        def name_row(index: int, numbers: Array = numbers) -> str:
            with rows.backend.scope():
                return f"row {int(numbers[index])} of `x`"

        values = evaluate(f, points, vectorized, name_row)
        if shape not in (None, tuple(values.shape[1:])):
            raise ValueError(
                f"`f` returned values of shape {shape} and then of shape "
                f"{tuple(values.shape[1:])}. It must return one shape for every row."
            )
        shape = tuple(values.shape[1:])
        # Values that come one row at a time are each an object of their own.
        width = rows.d + math.prod(shape) + (0 if vectorized else 256)
        size = max(_CHUNK_ENTRIES // width, 1)
        with rows.backend.scope():
            running.add(weights, values)
    return running


def integrate(
    f: Integrand,
    x: Array,
    k: Literal["all"],
    *,
    weights: Array | None = None,
    vectorized: bool = True,
    rng: Any = None,
) -> IntegrationResult:
    """Estimate the expectation of `f` from a sample, with its standard error.

    Parameters
    ----------
    f : callable
        Takes an (m, d) array of the kind of `x`, and returns shape (m,) or
        (m, ...). It is called on a chunk of the rows at a time.
    x : array of shape (n, d) or (n,)
        Independent draws. For autocorrelated ones, such as a Markov chain's, the
        estimate holds but the error is too small.
    k : {"all"}
        The budget of evaluations. This version evaluates every row; to spend fewer,
        use `quadrature`.
    weights : array of shape (n,), optional
        Importance weights, which need not sum to 1. Rows of weight 0 are skipped.
    vectorized : bool
        If false, `f` takes one row, of shape (d,), at a time.
    rng : int or numpy.random.Generator, optional
        ``"all"`` draws no random numbers.

    Returns
    -------
    IntegrationResult
        With m rows of positive weight and weights w that sum to 1, the error is
        ``sqrt(m / (m - 1) * sum(w**2 * abs(f - estimate)**2))``. For equal weights
        that is the standard deviation over ``sqrt(m)``.

    Examples
    --------
    >>> import centroidal as ct
    >>> result = ct.integrate(lambda x: x[:, 0] ** 2, [1, 3], "all")
    >>> float(result.estimate), float(result.error)
    (5.0, 4.0)
    """
    check_integrand(f, vectorized)
    if not (isinstance(k, str) and k == "all"):
        raise ValueError(
            f'`k` is {k!r}, but this version takes no budget. Pass k="all", or use '
            'quadrature(x, k, method="centroid").integrate(f).'
        )
    check_rng(rng)
    x = as_matrix("x", x)
    rows = Rows(x, as_weights(weights, x), job=Job(1, 0))
    running = _mean_over_all_rows(f, rows, vectorized)

    xp, real = rows.backend.xp, rows.widest_dtype
    with rows.backend.scope():
        is_complex = xp.isdtype(running.mean.dtype, "complex floating")
        dtype = xp.result_type(real, xp.complex64) if is_complex else real
        error = xp.astype(running.standard_error(), real)
        estimate = xp.astype(running.mean, dtype)
        no_error = xp.zeros_like(error) + 0  # On NumPy, a scalar like the others.
    return IntegrationResult(estimate, error, no_error, running.count)
