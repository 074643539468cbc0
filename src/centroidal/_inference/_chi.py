"""Tail probabilities of a truncated chi distribution, in logs throughout.

A difference of two distribution functions fails far in the tail and on narrow
intervals. So the density is integrated directly, relative to its highest point in
each interval. Its log is concave, with curvature below -1, which bounds how far
from that point there is any mass that counts.
"""

import math
from functools import cache

import numpy as np

from .._arrays import Host

_DROP = 45.0
"""Mass is ignored where the log density has fallen by this much."""


@cache
def _gauss_legendre() -> tuple[Host, Host]:
    from scipy.special import roots_legendre

    nodes, weights = roots_legendre(64)
    return (nodes + 1) / 2, weights / 2


def _log_density_ratio(start: float, offsets: Host, df: int) -> Host:
    """Return the log of the density at ``start + offsets`` over that at `start`."""
    ratio = -offsets * (start + offsets / 2)
    return ratio if df == 1 else ratio + (df - 1) * np.log1p(offsets / start)


def _log_mass(statistic: float, low: float, high: float, df: int) -> float:
    """Return the log mass on ``statistic + [low, high]``, over the density there."""
    mode = math.sqrt(df - 1)
    peak = min(max(mode, statistic + low), statistic + high)
    if statistic + low < mode < statistic + high:
        offset, left = mode - statistic, statistic + low - mode
    else:
        offset = low if mode <= statistic + low else high
        left = low - offset
    slope = abs(peak - (df - 1) / peak) if df > 1 else peak
    reach = 2 * _DROP / (slope + math.hypot(slope, math.sqrt(2 * _DROP)))
    nodes, weights = _gauss_legendre()
    mass = 0.0
    for width in max(left, -reach), min(high - offset, reach):
        heights = np.exp(_log_density_ratio(peak, width * nodes, df))
        mass += abs(width) * float(weights @ heights)
    height = -offset * (statistic + offset / 2)
    if df > 1:
        is_near = abs(offset) < statistic / 2
        growth = (
            math.log1p(offset / statistic) if is_near else math.log(peak / statistic)
        )
        height += (df - 1) * growth
    return math.log(mass) + height


def log_tail(statistic: float, offsets: Host, df: int) -> float:
    """Return log P(chi >= statistic), given that chi - statistic is in `offsets`.

    `offsets` is an (m, 2) array of disjoint intervals, none below ``-statistic``.
    """

    def log_mass(intervals: Host) -> float:
        masses = [_log_mass(statistic, a, b, df) for a, b in intervals if a < b]
        return float(np.logaddexp.reduce([-math.inf, *masses]))

    above, below = log_mass(np.maximum(offsets, 0)), log_mass(np.minimum(offsets, 0))
    return 0.0 if below == -math.inf else -float(np.logaddexp(0, below - above))
