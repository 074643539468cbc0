"""Call the user's function, and check what it returns."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from .._arrays import Array, is_array, to_host
from .._checks import check_flag
from .._kernels import Backend, backend_of

Integrand: TypeAlias = Callable[[Array], Any]


def check_integrand(f: Any, vectorized: Any) -> None:
    check_flag("vectorized", vectorized)
    if not callable(f):
        raise TypeError(f"`f` is a {type(f).__name__}. Pass a function of the rows.")


def _as_values(backend: Backend, result: Any) -> Array:
    if isinstance(result, list | tuple) and result and all(map(is_array, result)):
        return _stack(backend, [_as_values(backend, item) for item in result])
    if np.ma.is_masked(result):
        result = np.ma.filled(result * 1.0, np.nan)
    if not is_array(result) or isinstance(result, np.ndarray | np.generic):
        try:
            result = np.asarray(result)
        except ValueError as error:
            raise ValueError(
                "`f` returned a ragged list. It must return one shape for every row."
            ) from error
        if result.dtype.kind not in "biufc":
            raise TypeError(f"`f` returned {result!r}. It must return numbers.")
    # A copy, since `f` may reuse its buffer.
    return backend.xp.asarray(backend.adopt(result), copy=True)


def _stack(backend: Backend, values: list[Array]) -> Array:
    if len(shapes := {tuple(value.shape) for value in values}) > 1:
        raise ValueError(
            f"`f` returned values of shapes {sorted(shapes)}. "
            "It must return the same shape for every row."
        )
    return backend.xp.stack(values)


def _on_rows(backend: Backend, f: Integrand, points: Array) -> Array:
    values, m = _as_values(backend, f(points)), points.shape[0]
    if tuple(values.shape[:1]) != (m,):
        raise ValueError(
            f"`f` returned shape {tuple(values.shape)} for points of shape "
            f"{tuple(points.shape)}; expected ({m},) or ({m}, ...). Return one value "
            "for each row, or pass vectorized=False if `f` takes a single row."
        )
    return values


def evaluate(
    f: Integrand, points: Array, vectorized: bool, name_row: Callable[[int], str]
) -> Array:
    """Return the finite (m, ...) values of `f` at (m, d) `points`.

    `f` runs under the user's own settings, on a copy that it is free to change.
    """
    backend, m = backend_of(points), points.shape[0]
    xp = backend.xp
    copy = xp.asarray(points, copy=True)
    if not vectorized:
        rows = [_as_values(backend, f(copy[row, :])) for row in range(m)]
        values = _stack(backend, rows)
    elif m == points.shape[1] > 1:
        # On a square array, a function of one row would return the right shape too.
        parts = copy[:1, :], copy[1:, :]
        values = xp.concat([_on_rows(backend, f, part) for part in parts])
    else:
        values = _on_rows(backend, f, copy)
    inexact = xp.isdtype(values.dtype, ("real floating", "complex floating"))
    if inexact and not backend.is_traced(values) and not xp.all(xp.isfinite(values)):
        row = int(xp.nonzero(~xp.isfinite(values))[0][0])
        kind = "NaN" if xp.any(xp.isnan(values[row, ...])) else "infinity"
        raise ValueError(
            f"`f` returned {kind} at {name_row(row)}, {to_host(points[row, :])}. "
            "Make `f` finite there."
        )
    return values


def weighted_sum(xp: Any, weights: Array, values: Array) -> Array:
    """Sum (m, ...) `values` in the wider of the two precisions."""
    if not xp.isdtype(values.dtype, "complex floating"):
        values = xp.astype(values, weights.dtype, copy=False)
    # Not a matrix product, which a GPU may compute in fewer bits.
    return xp.sum(
        xp.reshape(weights, (-1,) + (1,) * (values.ndim - 1)) * values, axis=0
    )
