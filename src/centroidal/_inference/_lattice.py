"""Find rounding that a rotation or PCA has hidden from the columns.

If rows lie on evenly spaced planes, their characteristic function has a peak as high as
that at 0, at the frequency of those planes. Only planes that run nearly along a
boundary can draw it into a lane, so the search stays near the boundary's normal.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from .._arrays import Host

_MOST_COLUMNS = 32
"""With more, or with under 4 rows a column, only the boundary's own normal is tried."""
_TILTS, _WIDEST_TILT = 32, 9.0
_LOWEST, _PERIOD = 2.5, 8.0
"""In deviations, where a peak is 1 wide: the least frequency, and the scan's span."""
_STARTS, _CLIMBS = 12, 6
_SHARP = 1e-8
"""A peak this near to 1 is of planes too thin to be real clusters."""
_FEWEST_SHARP, _FEWEST_THICK, _FEWEST_LUMPS = 3, 6, 30
"""Fewer planes are taken for real clusters, as are those with fewer lumps."""


class Lanes(NamedTuple):
    """Evenly spaced planes of rows, as they show across a boundary."""

    spacing: float
    blur: float
    """The deviation that their tilt and their thickness give each."""


@cache
def _tilts(count: int) -> Host:
    """Return frequencies along the boundary, in as wide a ball as they can cover."""
    if count <= 1:
        line = np.linspace(-_WIDEST_TILT, _WIDEST_TILT, 9)[:, None]
        return line if count else np.zeros((1, 0))
    turns = np.random.default_rng(0).normal(size=(_TILTS, count))
    radii = min(1.2 * _TILTS ** (1 / count), _WIDEST_TILT) * np.linspace(
        0, 1, _TILTS
    ) ** (1 / count)
    return np.asarray(turns * (radii / np.linalg.norm(turns, axis=1))[:, None])


def _whitened(x: Host, across: Host) -> Host:
    """Return coordinates of unit covariance, of which the first is `across`."""
    count, d = x.shape
    if d > min(_MOST_COLUMNS, count / 4):
        return across[:, None]
    x = x - x.mean(axis=0)
    x = x / np.maximum(np.abs(x).max(axis=0), np.finfo(np.float64).tiny)
    rest = x - np.outer(across, across @ x / count)
    values, vectors = np.linalg.eigh(rest.T @ rest / count)
    keep = values > 1e-12 * values[-1] + 1e-24
    keep[0] = False  # That of `across`, which is gone but for rounding.
    return np.column_stack([across, rest @ (vectors[:, keep] / np.sqrt(values[keep]))])


def _waves(phases: Host) -> Host:
    """Return exp(i phases), to the digits of float32, which is several times faster."""
    turns = phases / math.tau
    angles = (math.tau * (turns - np.rint(turns))).astype(np.float32)
    return np.asarray(np.cos(angles) + 1j * np.sin(angles))


def _scan(points: Host, n: int) -> Host:
    """Return the frequencies of the highest peaks on a grid."""
    from scipy.fft import fft

    tilts = _tilts(points.shape[1] - 1)
    # Finer lanes than this resolves hold about one of the n rows each. Those that are
    # very fine can run along the boundary only if they decide it, with no tilt.
    size = 1 << min(max(4 * n, 64).bit_length(), 18)
    found = []
    for some, bins in (tilts, min(size, 512)), (0 * tilts[:1], size):
        places = np.rint(points[:, 0] * (bins / _PERIOD)).astype(np.int64) % bins
        table = np.zeros((len(some), bins), np.complex64)
        index = (np.arange(len(some))[:, None] * bins + places).ravel()
        np.add.at(table.ravel(), index, _waves(-some @ points[:, 1:].T).ravel())
        heights = np.abs(fft(table)[:, : bins // 2])
        heights[:, : math.ceil(_LOWEST * _PERIOD / math.tau)] = 0
        heights[:, 1:-1] *= heights[:, 1:-1] >= np.maximum(
            heights[:, 2:], heights[:, :-2]
        )
        best = np.argpartition(-heights, _STARTS, axis=None)[:_STARTS]
        tilt, wave = np.divmod(best, bins // 2)
        found.append(np.column_stack([wave * (math.tau / _PERIOD), some[tilt]]))
    return np.concatenate(found)


def _climb(points: Host, frequencies: Host) -> tuple[Host, Host]:
    """Move each frequency to the top of its peak; return them, and their heights."""
    for _ in range(_CLIMBS):
        waves = _waves(frequencies @ points.T)
        sums = waves.sum(axis=1, keepdims=True)
        # Newton's step, since the log of a peak is a parabola of unit curvature.
        steps = -(waves @ points * sums.conj()).imag / (np.abs(sums) ** 2 + 1e-9)
        lengths = np.linalg.norm(steps, axis=1, keepdims=True)
        frequencies = frequencies + steps / np.maximum(lengths / 1.5, 1)
    return frequencies, np.abs(_waves(frequencies @ points.T).mean(axis=1))


def _is_beyond_chance(heights: Host, count: int, rank: int) -> Host:
    """Weigh a bound on the chance of such peaks against the size of the search."""
    losses = np.maximum(1 - heights**2, _SHARP)
    log_of_search = 10 + 2 * rank
    return np.asarray(-max(count - rank - 1, 0) / 2 * np.log(losses) > log_of_search)


def _are_planes(phases: Host, count: int, rank: int) -> bool:
    """Judge by the phases of the lumps that `count` rows form."""
    mean = np.exp(1j * phases).mean()
    places = (phases - np.angle(mean)) / math.tau
    planes = np.unique(np.rint(places[np.abs(places - np.rint(places)) < 0.2]))
    if not _is_beyond_chance(abs(mean), len(phases), rank):
        return False
    if abs(mean) > 1 - _SHARP:
        spread_out = len(phases) >= min(_FEWEST_LUMPS, count / 2)
        return len(planes) >= _FEWEST_SHARP and spread_out
    return len(planes) >= _FEWEST_THICK and len(phases) >= _FEWEST_LUMPS


def _gaps_to_earlier(x: Host) -> Host:
    """Return each row's distance to the nearest row before it, per column."""
    x = x - x.mean(axis=0)
    norms = np.vecdot(x, x)
    squares = norms + norms[:, None] - 2 * x @ x.T
    earlier = np.tri(len(x), k=-1, dtype=bool)
    least = squares.min(axis=1, where=earlier, initial=np.inf)
    return np.asarray(np.sqrt(np.maximum(least, 0) / x.shape[1]))


def hidden_lanes(x: Host, along: Host, n: int) -> list[Lanes]:
    """Search a sample of n rows, whose places across a boundary are `along`."""
    deviation = float(along.std())
    if not deviation > 0:
        return []
    points = _whitened(x, (along - along.mean()) / deviation)
    frequencies, heights = _climb(points, _scan(points, n))
    found = _is_beyond_chance(heights, *points.shape)
    found &= np.abs(frequencies[:, 0]) > _LOWEST
    if not found.any():
        return []
    lanes, gaps = [], _gaps_to_earlier(x)
    for frequency in frequencies[found]:
        height = abs(np.exp(1j * (points @ frequency)).mean())  # Now to all digits.
        unit = deviation / abs(frequency[0])
        thickness = unit * math.sqrt(-2 * math.log(min(height, 1)))
        # A few real clusters line up at some frequency too, so each counts as one row.
        distinct = points[gaps >= 2 * thickness]
        if _are_planes(distinct @ frequency, *points.shape):
            tilt = unit * math.hypot(*frequency[1:])
            lanes.append(Lanes(math.tau * unit, math.hypot(tilt, thickness)))
    return lanes
