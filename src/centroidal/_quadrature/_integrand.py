"""Call the user's function, and check what it returns."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

import array_api_compat as compat
import numpy as np

from .._arrays import Array, detached, is_array, namespace, to_host
from .._checks import check_flag, check_integer
from .._frames import unlabelled
from .._kernels import Backend, backend_of
from .._progress import advance

Integrand: TypeAlias = Callable[[Array], Any]
Mapper: TypeAlias = Callable[[Integrand, list[Array]], Iterable[Any]]


def as_values(backend: Backend, result: Any) -> Array:
    """Bring what `f` returned to the data's backend, unless JAX is tracing it."""
    if is_array(result) and backend_of(result).is_traced(result):
        return result
    if compat.is_torch_array(result) and compat.is_torch_namespace(backend.xp):
        return result.to(backend.device, copy=True)  # With its gradient.
    if isinstance(result, list | tuple) and result and all(map(is_array, result)):
        return _stack([as_values(backend, item) for item in result])
    if np.ma.is_masked(result):
        result = np.ma.filled(result * 1.0, np.nan)
    if not is_array(result) or isinstance(result, np.ndarray | np.generic):
        try:
            given, result = result, np.asarray(result)
        except ValueError as error:
            raise ValueError(
                "`f` returned a ragged list. It must return one shape for every row."
            ) from error
        if result.dtype == object:  # Such as a frame's nullable columns.
            result = np.asarray(unlabelled("values", given))
        if result.dtype.kind not in "biufc":
            raise TypeError(f"`f` returned {result!r}. It must return numbers.")
        result = np.asarray(result, order="C")  # Else the layout would order the sums.
    # A copy, since `f` may reuse its buffer.
    return backend.xp.asarray(backend.adopt(detached(result)), copy=True)


def _stack(values: list[Array]) -> Array:
    if len(shapes := {tuple(value.shape) for value in values}) > 1:
        raise ValueError(
            f"`f` returned values of shapes {sorted(shapes)}. "
            "It must return the same shape for every row."
        )
    return namespace(values[0]).stack(values)


def check_finite_values(
    values: Array, points: Array, name_row: Callable[[int], str]
) -> None:
    backend = backend_of(values)
    xp = backend.xp
    inexact = xp.isdtype(values.dtype, ("real floating", "complex floating"))
    if inexact and not backend.is_traced(values) and not xp.all(xp.isfinite(values)):
        row = int(xp.nonzero(~xp.isfinite(values))[0][0])
        kind = "NaN" if xp.any(xp.isnan(values[row, ...])) else "infinity"
        raise ValueError(
            f"`f` returned {kind} at {name_row(row)}, {to_host(points[row, :])}. "
            "Make `f` finite there."
        )


def _on_rows(backend: Backend, f: Integrand, points: Array) -> Array:
    values, m = as_values(backend, f(points)), points.shape[0]
    if m == 1 and values.ndim == 0:  # SciPy's densities drop the axis of one row.
        values = values[None]
    if tuple(values.shape[:1]) != (m,):
        raise ValueError(
            f"`f` returned shape {tuple(values.shape)} for points of shape "
            f"{tuple(points.shape)}; expected ({m},) or ({m}, ...). Return one value "
            "for each row, or pass vectorized=False if `f` takes a single row."
        )
    advance(m)
    return values


@dataclass(frozen=True)
class Evaluator:
    """The user's function, and how to call it."""

    f: Integrand
    vectorized: bool
    mapper: Mapper = map

    def __call__(self, points: Array, name_row: Callable[[int], str]) -> Array:
        """Return the finite (m, ...) values of `f` at (m, d) `points`.

        `f` runs under the user's own settings, on a copy that it is free to change.
        """
        backend, m = backend_of(points), points.shape[0]
        xp = backend.xp
        copy = xp.asarray(points, copy=True)
        if not self.vectorized:
            results = self.mapper(self.f, [copy[row, :] for row in range(m)])
            rows = []
            for result in results:
                rows.append(as_values(backend, result))
                advance()
            if len(rows) != m:
                raise ValueError(
                    f"`workers` returned {len(rows)} values for {m} rows. Pass a "
                    "callable that acts like the built-in `map`."
                )
            values = _stack(rows)
        elif m == points.shape[1] > 1:
            # On a square array, a function of one row would return the right shape too.
            parts = copy[:1, :], copy[1:, :]
            first, rest = (_on_rows(backend, self.f, part) for part in parts)
            values = namespace(rest).concat([first, rest])
        else:
            values = _on_rows(backend, self.f, copy)
        check_finite_values(values, points, name_row)
        return values


@contextmanager
def evaluator(f: Any, vectorized: Any, workers: Any) -> Iterator[Evaluator]:
    """Check how `f` is to be called, and keep any processes for it alive."""
    check_flag("vectorized", vectorized)
    if not callable(f):
        raise TypeError(f"`f` is a {type(f).__name__}. Pass a function of the rows.")
    if workers is None:
        workers = 1
    if not callable(workers) and check_integer("workers", workers, low=-1) == 0:
        raise ValueError("`workers` is 0. Pass a number of processes, -1 or a map.")
    if workers == 1:
        yield Evaluator(f, vectorized)
    elif vectorized:
        raise ValueError(
            "`workers` maps `f` over single rows. Pass vectorized=False with it."
        )
    elif callable(workers):
        yield Evaluator(f, vectorized, workers)
    else:
        from multiprocessing import Pool

        with Pool(None if workers == -1 else workers) as pool:

            def in_batches(f: Integrand, rows: list[Array]) -> Iterable[Any]:
                # Unlike `map`, this hands over results as they come.
                return pool.imap(f, rows, chunksize=len(rows) // 256 + 1)

            yield Evaluator(f, vectorized, in_batches)


def weighted_sum(xp: Any, weights: Array, values: Array) -> Array:
    """Sum (m, ...) `values` in the wider of the two precisions."""
    if not xp.isdtype(values.dtype, "complex floating"):
        values = xp.astype(values, weights.dtype, copy=False)
    # Not a matrix product, which a GPU may compute in fewer bits.
    return xp.sum(
        xp.reshape(weights, (-1,) + (1,) * (values.ndim - 1)) * values, axis=0
    )
