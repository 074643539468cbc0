"""Refuse data that are rounded too coarsely for the test to hold its level.

The test assumes that rows lie anywhere. On a coarse grid, a boundary between
clusters settles in an empty lane, which looks just like a real gap. That happens
when whole rows repeat, or when one rounded column decides the clusters almost alone.
`bench/level.py` measures the level on each side of the limits below.
"""

import math

import numpy as np

from .._arrays import Array, Host, Namespace, to_host
from .._blocks import Rows

_MOST_REPEATS = 1.0
"""How many other rows the average row may equal."""
_LEAST_BLUR = 0.25
"""The spread that other columns must add across a lane, in steps of the grid."""
_SAMPLE_ROWS = 4096


def _chance_of_a_tie(xp: Namespace, values: Array) -> float:
    """Return the share of pairs of 1-D `values` that are equal."""
    ordered, n = xp.sort(values, stable=False), values.shape[0]
    counts = xp.searchsorted(ordered, ordered, side="right")
    counts = counts - xp.searchsorted(ordered, ordered)
    return float(xp.sum(xp.astype(counts, xp.float64)) - n) / float(n * (n - 1))


def _typical_step(xp: Namespace, values: Array) -> float:
    """Return the median gap between different values; 0 if there is only one."""
    ordered = xp.sort(values, stable=False)
    gaps = xp.sort(ordered[1:] - ordered[:-1], stable=False)
    return float(gaps[gaps.shape[0] - 1 - int(xp.count_nonzero(gaps)) // 2])


def _too_coarse(cause: str) -> ValueError:
    return ValueError(
        f"The p-value would not be valid, because {cause}. If the values were rounded, "
        "add uniform noise of up to half a step either way, then fit and test again."
    )


def check_rounding(rows: Rows, difference: Host) -> None:
    """Check the data, for clusters whose means differ by `difference`."""
    backend, xp = rows.backend, rows.backend.xp
    with backend.scope(), np.errstate(invalid="ignore"):  # Constant columns give NaN.
        origin = backend.put(rows.frame.origin, xp.float64)

        def project(x: Array, direction: Host) -> Array:
            centred = xp.astype(x, xp.float64) - origin
            return xp.sum(centred * backend.put(direction), axis=1)

        # No two different rows of a grid agree along this direction.
        generic = np.sin(np.arange(1.0, rows.d + 1))
        keys = [project(x, generic) for (x,) in backend.chunks(rows.d, rows.source)]
        repeats = (rows.n - 1) * _chance_of_a_tie(xp, xp.concat(keys))
        if repeats > _MOST_REPEATS:
            raise _too_coarse(f"the average row of `x` equals {repeats:.1f} others")

        stride = -(-rows.n // min(_SAMPLE_ROWS, max(2**22 // rows.d, 64)))
        sample = xp.astype(rows.source[::stride, :], xp.float64)
        along = project(sample, difference / math.hypot(*difference))
        sample, along = sample - xp.mean(sample, axis=0), along - xp.mean(along)
        spreads = to_host(xp.sqrt(xp.mean(sample * sample, axis=0)))
        products = to_host(xp.abs(along @ sample)) / along.shape[0]
        correlations = products / spreads / math.sqrt(float(xp.mean(along * along)))
        for column in np.argsort(-correlations)[:3].tolist():
            values, rho = sample[:, column], min(correlations[column], 1)
            if (rows.n - 1) * _chance_of_a_tie(xp, values) <= _MOST_REPEATS:
                continue
            step = _typical_step(xp, values) / spreads[column]
            if math.sqrt(1 - rho**2) < _LEAST_BLUR * step * rho:
                raise _too_coarse(
                    f"column {column} of `x` takes few values, and all but decides "
                    "the two clusters"
                )
