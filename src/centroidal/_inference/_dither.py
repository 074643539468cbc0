"""`dither`: undo rounding."""

from typing import Any

import numpy as np

from .._arrays import Array, Host, as_array, as_matrix, check_finite, to_host
from .._blocks import Job, Rows
from .._checks import check_rng
from ._rounding import grid_steps, sample_rows

_SAMPLE_ROWS = 2**16


def _check_steps(step: Any, d: int) -> Host:
    steps = to_host(as_array("step", step)).astype(np.float64)
    if steps.shape not in ((), (d,)):
        raise ValueError(
            f"`step` has shape {steps.shape}. Pass one number, or one for each of the "
            f"{d} columns."
        )
    check_finite("step", np.atleast_1d(steps))
    if steps.min() < 0:
        raise ValueError(f"`step` has {steps.min()}. Pass steps of 0 or more.")
    return steps


def dither(x: Array, rng: Any = None, *, step: Any = None) -> Array:
    """Add uniform noise of up to half a rounding step either way to each value.

    Rounding leaves empty lanes between rows, which a selective test would take for
    gaps between clusters. Dither before any rotation, such as PCA; then fit and test
    the result. The noise's variance grows by ``step**2 / 12``.

    Parameters
    ----------
    x : array of shape (n, d) or (n,)
    rng : int or numpy.random.Generator, optional
        The source of the noise. Do not try several for a better p-value.
    step : float or array of shape (d,), optional
        Each column's rounding step. By default it is read from the gaps between the
        column's values, and is 0 if none of them repeats.

    Returns
    -------
    array
        A new floating array, of the shape and kind of `x`.

    Examples
    --------
    >>> import centroidal as ct
    >>> ct.dither([[1, 0.37], [1, 2.81], [2, 1.05], [3, 0.9]], rng=0).round(2)
    array([[1.14, 0.37],
           [0.54, 2.81],
           [2.31, 1.05],
           [3.11, 0.9 ]])
    """
    given = as_array("x", x)
    matrix, rng = as_matrix("x", given), check_rng(rng)
    steps = None if step is None else _check_steps(step, matrix.shape[1])
    rows = Rows(matrix, job=Job(1, 1))
    backend, xp = rows.backend, rows.backend.xp
    with backend.scope():
        if steps is None:
            steps = grid_steps(backend, sample_rows(rows, _SAMPLE_ROWS, 2**22)[0])
        chunks = [
            xp.astype(
                xp.astype(chunk, xp.float64)
                + backend.put((rng.random(chunk.shape) - 0.5) * steps),
                rows.device_dtype,
            )
            for (chunk,) in backend.chunks(rows.d, matrix)
        ]
        return xp.reshape(xp.concat(chunks), given.shape)
