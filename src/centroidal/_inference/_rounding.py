"""Refuse data that are rounded too coarsely for the test to hold its level.

The test assumes that rows lie anywhere. On a coarse grid, a boundary between
clusters settles in an empty lane, which looks just like a real gap. Two signs of
lanes are checked, on a sample of the rows. They are heuristics, and `bench/level.py`
measures the level on each side of their limits.
"""

import math

import numpy as np

from .._arrays import Array, Host, Namespace, to_host
from .._blocks import Rows

_LEAST_BLUR = 0.25
"""The spread that other columns must add across a lane, in steps of the grid."""
_SAMPLE_ENTRIES = 2**21


def _too_coarse(cause: str) -> ValueError:
    return ValueError(
        f"The p-value would not be valid, because {cause}. If the values were rounded, "
        "add uniform noise of up to half a step either way, before any scaling or "
        "rotation; then fit and test again."
    )


def _close_pairs(xp: Namespace, ordered: Array, radius: float) -> float:
    """Count the pairs of finite, sorted values that are within `radius`."""
    ends = xp.searchsorted(ordered, ordered + radius, side="right")
    ends = xp.astype(ends, xp.float64)
    later = ends - xp.cumulative_sum(xp.ones_like(ends))
    return float(xp.sum(xp.where(ordered < xp.inf, later, 0.0)))


def _is_lumpy(
    xp: Namespace, along: Array, scale: float, slack: float, stride: int
) -> bool:
    """Tell whether values crowd far more at some short range than they do at `scale`.

    It takes `slack` times the crowding, and one extra neighbour for each row.
    """
    ordered, count = xp.sort(along, stable=False), int(xp.count_nonzero(along < xp.inf))
    expected, least = _close_pairs(xp, ordered, scale), count / stride / 2
    for _ in range(16):
        scale, expected = scale / 4, expected / 4
        pairs = _close_pairs(xp, ordered, scale)
        if pairs <= least:
            break
        by_chance = 5 * math.sqrt(expected) + 10
        if pairs > slack * expected and pairs - expected > max(least, by_chance):
            return True
    return False


def _deciding_column(xp: Namespace, x: Array, along: Array, stride: int) -> int | None:
    """Find a column of few values that all but equals `along`; both are centred."""
    count = x.shape[0]
    spreads = to_host(xp.sqrt(xp.mean(x * x, axis=0)))
    products = to_host(xp.abs(along @ x)) / count
    with np.errstate(invalid="ignore", divide="ignore"):  # Constant columns give NaN.
        correlations = products / spreads / math.sqrt(float(xp.mean(along * along)))
    for column in np.argsort(-correlations)[:3].tolist():
        ordered, rho = xp.sort(x[:, column], stable=False), min(correlations[column], 1)
        if not rho > 0 or _close_pairs(xp, ordered, 0) <= max(count / stride / 2, 10):
            continue
        gaps = xp.sort(ordered[1:] - ordered[:-1], stable=False)
        step = float(gaps[count - 2 - int(xp.count_nonzero(gaps)) // 2])
        if math.sqrt(1 - rho**2) < _LEAST_BLUR * rho * step / spreads[column]:
            return int(column)
    return None


def check_rounding(
    rows: Rows,
    labels: Array,
    pair: tuple[int, int],
    means: Host,
    noise: float,
    *,
    noise_is_given: bool,
) -> None:
    """Check two clusters, along whose difference the noise has the given deviation."""
    backend, xp = rows.backend, rows.backend.xp
    difference = means[pair[0]] - means[pair[1]]
    length = math.hypot(*difference)
    stride = -(-rows.n // max(_SAMPLE_ENTRIES // (rows.d + 8), 64))
    with backend.scope():
        x = xp.astype(rows.source[::stride, :], xp.float64) - backend.put(
            means[pair[1]]
        )
        along = xp.sum(x * backend.put(difference / length), axis=1)
        in_a, in_b = (labels[::stride] == cluster for cluster in pair)
        within = xp.where(in_a, along - length, xp.where(in_b, along, 0.0))
        count = max(int(xp.count_nonzero(in_a | in_b)), 1)
        spread = math.sqrt(float(xp.sum(within * within)) / count)
        # Real clusters inflate an estimate of the noise, and then look like lumps.
        slack = 2 if noise_is_given else 20
        members = xp.where(in_a | in_b, along, xp.inf)
        if _is_lumpy(xp, members, min(spread or noise, noise), slack, stride):
            raise _too_coarse(
                "the rows of the two clusters repeat, or lie in lumps much tighter "
                "than the noise"
            )
        centred = x - xp.mean(x, axis=0), along - xp.mean(along)
        column = _deciding_column(xp, *centred, stride)
    if column is not None:
        raise _too_coarse(
            f"column {column} of `x` takes few values, and all but decides the two "
            "clusters"
        )
