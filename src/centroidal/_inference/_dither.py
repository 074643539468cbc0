"""`dither`: undo rounding."""

import math
from functools import partial
from typing import Any

import numpy as np

from .._arrays import Array, Host, as_array, as_data, as_matrix, check_finite, to_host
from .._blocks import Job, Rows, Site
from .._checks import check_rng
from .._frames import check_by_column, columns_of, labelled_like
from .._public import public
from ._rounding import grid_steps, sample_rows

_SAMPLE_ROWS = 2**16
_LEAST_REPEATS, _COMMON_SHARE = 4, 0.2
"""A grid's usual value repeats this often, and a common one that share as often."""
_LIKE_GAPS = 2.5
"""Neighbouring gaps of a grid are within this factor; in logs of counts, 1.7."""
_MISFIT, _MOST_MISFITS = 0.05, 0.1
"""A grid is uneven if that share of rows have gaps this far from whole steps."""
_BRIDGED_SHARE = 0.97
"""On an uneven grid, the share of the rows whose gaps the noise must bridge."""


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


def _quantile(values: Host, share: float, weights: Host) -> float:
    return float(np.quantile(values, share, weights=weights, method="inverted_cdf"))


def _common_step(column: Host) -> tuple[float, bool]:
    """Return a step that bridges the gaps of common values, and if those are uneven.

    Common values decide where the lanes are, even if a few others are finer. One that
    lies apart, such as a code for a missing value, is no part of the grid.
    """
    values, counts = np.unique_counts(column)
    usual = _quantile(counts, 0.5, counts)
    common = counts >= _COMMON_SHARE * usual
    if usual < _LEAST_REPEATS or common.sum() < 3:
        return 0.0, False
    gaps = np.diff(values[common])
    alike = np.abs(np.diff(np.log(gaps))) < math.log(_LIKE_GAPS)
    gaps[~(np.append(alike, False) | np.append(False, alike))] = np.inf
    nearest = np.minimum(np.append(gaps, np.inf), np.append(np.inf, gaps))
    nearest, counts = nearest[nearest < np.inf], counts[common][nearest < np.inf]
    if 2 * counts.sum() < len(column):
        return 0.0, False
    step = _quantile(nearest, 0.5, counts)
    spans = np.maximum(step / nearest, nearest / step)
    misfits = np.abs(spans - np.rint(spans)) > _MISFIT
    if np.average(misfits, weights=counts) <= _MOST_MISFITS:
        return step, False
    return _quantile(nearest, _BRIDGED_SHARE, counts), True


def _blur(steps: Host, uneven: Host, seed: int, site: Site) -> Array:
    """Add the site's own stretch of one stream of noise, whatever the blocks are."""
    xp, d, chunks = site.xp, site.x.shape[1], []
    rng = np.random.Generator(np.random.PCG64(seed).advance(site.rows.start * d))
    for (chunk,) in site.backend.chunks(d, site.x):
        draws = rng.random(chunk.shape) - 0.5
        # Flat noise would leave ripples on an uneven grid, so make it triangular.
        flat = draws[:, uneven]
        draws[:, uneven] = np.copysign(1 - np.sqrt(1 - 2 * np.abs(flat)), flat)
        noise = site.backend.put(draws * steps)
        chunks.append(xp.astype(xp.astype(chunk, xp.float64) + noise, chunk.dtype))
    return xp.concat(chunks)


@public
def dither(x: Array, rng: Any = None, *, step: Any = None) -> Array:
    """Add uniform noise of up to half a rounding step either way to each value.

    Rounding leaves empty lanes between rows, which a selective test would take for
    gaps between clusters. Dither before any transform, such as a log or PCA; then fit
    and test the result. The noise's variance grows by ``step**2 / 12``. A column whose
    gaps are found to be uneven, such as logs of counts, gets triangular noise of up to
    its widest common gap either way, with twice that variance.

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
        New floating values, of the shape and kind of `x`, and with its labels.

    Examples
    --------
    >>> import centroidal as ct
    >>> ct.dither([[1, 0.37], [1, 2.81], [2, 1.05], [3, 0.9]], rng=0).round(2)
    array([[0.54, 0.37],
           [0.64, 2.81],
           [1.51, 1.05],
           [2.59, 0.9 ]])
    """
    check_by_column("step", step, columns_of(x))
    given = as_data("x", x)
    matrix, rng = as_matrix("x", given), check_rng(rng)
    steps = None if step is None else _check_steps(step, matrix.shape[1])
    rows = Rows(matrix, job=Job(1, 1))
    uneven = np.zeros(rows.d, bool)
    if steps is None:
        sample, _ = sample_rows(rows, _SAMPLE_ROWS, 2**22)
        steps = grid_steps(sample)
        for column in np.flatnonzero(steps).tolist():
            common, uneven[column] = _common_step(sample[:, column])
            steps[column] = max(steps[column], common)
    blur = partial(_blur, steps, uneven, int(rng.integers(2**63)))
    values = rows.collect(blur, rows.device_dtype, rows.d)
    return labelled_like(x, values if given.ndim == 2 else values[:, 0])
