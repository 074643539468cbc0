"""Allow for rounded data, and refuse those that are rounded too coarsely.

The tests assume that rows lie anywhere. On a grid they lie in lumps, and a boundary
between clusters settles in an empty lane, which looks just like a real gap. Where the
lumps hold m rows each, the lanes are m times as wide as chance would leave them: the
data carry the evidence of n / m rows. So the null density is raised to the power 1 / m.

This is a heuristic, and `bench/level.py` measures the level on each side of its limits.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._arrays import Host
from .._blocks import Rows
from ._lattice import Lanes, hidden_lanes
from ._noise import Noise
from ._subject import Subject

_LEAST_CROWDING = 1.1
_MOST_CROWDING = 16.0
"""Smaller lumps are ignored, and larger ones refused."""
_COARSE_STEP = 0.3
_COARSE_CROWDING = 3.0
"""So are lumps above this size, on a grid whose step is that share of the spread."""
_SMALL_SAMPLE, _LARGE_SAMPLE = 2**10, 2**15
_SEARCHED_ROWS = 256
_PLAIN_CROWDING = 2.0
"""Unless the columns show larger lumps, that many rows are searched for hidden ones."""


def sample_rows(rows: Rows, most_rows: int, most_entries: int) -> tuple[Host, Host]:
    """Bring a fixed sample of the rows to the host in float64; say which they are."""
    count = min(most_rows, max(most_entries // rows.d, 64), rows.n)
    index = np.arange(count)
    if count < rows.n:  # Evenly spaced rows would miss repeats that lie side by side.
        index = np.sort(np.random.default_rng(0).choice(rows.n, count, replace=False))
    return rows.take(index).astype(np.float64, copy=False), index


def grid_steps(x: Host) -> Host:
    """Return each column's usual least gap between values; 0 if no value repeats."""
    n, ordered = len(x), np.sort(x, axis=0)
    gaps = np.diff(ordered, axis=0)
    # Arithmetic on rounded values can leave equal ones a few bits apart.
    size = np.maximum(np.abs(ordered[1:]), np.abs(ordered[:-1]))
    repeats = np.count_nonzero(gaps <= 2.0**-49 * size, axis=0)
    if not repeats.any():
        return np.zeros(x.shape[1])
    # Not the very least, which a stray value would decide.
    ranks = np.minimum(repeats + (n - 1 - repeats) // 5, n - 2)[None, :]
    (steps,) = np.take_along_axis(np.sort(gaps, axis=0), ranks, axis=0)
    # If few values repeat, the grid is much finer than the gaps in this sample.
    shares = np.minimum(20 * repeats / np.maximum(n - 1 - repeats, 1), 1)
    return np.where(repeats < n - 1, steps * shares, 0)


def _close_pairs(ordered: Host, radius: float) -> float:
    """Count the pairs of sorted values that are within `radius`."""
    ends = ordered.searchsorted(ordered + radius, side="right")
    return float(ends.sum() - len(ordered) * (len(ordered) + 1) / 2)


def _extra_neighbours(along: Host, scale: float) -> float:
    """Return how many more close neighbours a value has than its density explains.

    The density is measured within `scale`.
    """
    ordered, most = np.sort(along), 0.0
    expected = _close_pairs(ordered, scale)
    while expected > 0.25:
        scale, expected = scale / 4, expected / 4
        pairs = _close_pairs(ordered, scale)
        if pairs > 2 * expected + 3 * math.sqrt(expected) + 4:
            most = max(most, pairs - expected)
        if pairs <= max(most, 4):
            break
    return 2 * most / len(along)


def _lanes(along: Host, column: Host, step: float) -> Lanes:
    """Return a rounded column's lanes, with the blur that other columns add.

    Both arrays are centred, and scaled so that their norms are their deviations.
    """
    slope = float(along @ column) / (float(column @ column) or math.inf)
    rest = along - slope * column
    return Lanes(abs(slope) * step, math.sqrt(float(rest @ rest)))


def _sparseness(spacing: float, blur: float) -> float:
    """Return how many times sparser than average rows can be, amid blurred lanes."""
    if spacing >= 10 * blur:
        return math.inf
    # The first term is for a boundary that crosses few lanes, and the second for one
    # that runs along a lane. Both were fitted to simulations.
    ratio = spacing / blur
    return 1 + 0.3 * ratio + 0.1 * ratio**3


def _lane_crowding(lanes: Lanes, n: float, spread: float) -> float:
    """Lanes draw a boundary to their sparse middle, even if they are blurred."""
    lump = 1 + n * lanes.spacing / (6 * spread + lanes.spacing or math.inf)
    return min(_sparseness(*lanes), lump)


def _is_too_coarse(crowding: float, spacing: float, spread: float) -> bool:
    coarse = spacing > _COARSE_STEP * spread and crowding > _COARSE_CROWDING
    return coarse or crowding > _MOST_CROWDING


def _too_coarse(cause: str) -> ValueError:
    return ValueError(
        f"The p-value would not be valid, because {cause}, with empty lanes that look "
        "like gaps between clusters. If the values were rounded, pass them through "
        "`centroidal.dither` before any transform, such as a log or PCA; then fit and "
        "test again."
    )


class _Pair(NamedTuple):
    """A sample of the rows of two clusters."""

    x: Host
    along: Host
    """Their places across the boundary."""
    spread: float
    """The deviation of those within the clusters."""


class Rounding:
    """The rounding of a subject's data, judged from a sample of the rows."""

    def __init__(self, subject: Subject, noise: Noise) -> None:
        self._subject, self._noise = subject, noise
        self._samples: dict[int, tuple[Host, Host]] = {}
        self._steps = grid_steps(self._sample(_SMALL_SAMPLE)[0])

    def _sample(self, count: int) -> tuple[Host, Host]:
        """Return up to so many of the rows, and their labels."""
        rows = self._subject.rows
        if (count := min(count, rows.n)) not in self._samples:
            x, index = sample_rows(rows, count, 2**21)
            self._samples[count] = x, self._subject.labels_of(index)
        return self._samples[count]

    def _pair(self, a: int, b: int, direction: Host, count: int) -> _Pair:
        x, labels = self._sample(count)
        members = (labels == a) | (labels == b)
        along = (x @ direction)[members]
        within = along - (self._subject.clusters.means @ direction)[labels[members]]
        return _Pair(x[members], along, math.sqrt(within @ within / max(len(along), 1)))

    def power(self, pairs: Sequence[tuple[int, int]]) -> float:
        """Return the power for the null density of a test of these pairs."""
        crowding = max(self._crowding(a, b) for a, b in pairs)
        return 1 / crowding if crowding > _LEAST_CROWDING else 1.0

    def _given_noise(self, direction: Host) -> float:
        """Return the deviation of independent rows along a direction; 0 if unknown."""
        noise = self._noise
        if noise.row_cov is not None or noise.kind == "median":
            return 0.0
        if noise.spectrum is None:
            return noise.sigma or 0.0
        return math.hypot(*direction @ noise.spectrum.factor)

    def _crowding(self, a: int, b: int) -> float:
        """Return the size of the lumps across the boundary of two clusters."""
        subject = self._subject
        difference = subject.clusters.means[a] - subject.clusters.means[b]
        direction = difference / math.hypot(*difference)
        crowding = self._plain_crowding(a, b, direction)
        if crowding > _PLAIN_CROWDING or subject.rows.d == 1:
            return crowding
        return max(crowding, self._hidden_crowding(a, b, direction))

    def _plain_crowding(self, a: int, b: int, direction: Host) -> float:
        """Measure the lumps that the columns' steps or the given noise point to."""
        subject = self._subject
        lanes, noise = np.abs(direction) * self._steps, self._given_noise(direction)
        # Lumps that neither a grid nor the given noise rules out are real clusters.
        if not (noise or lanes.any()):
            return 1.0
        x, along, spread = self._pair(a, b, direction, _LARGE_SAMPLE)
        if (count := len(along)) < 2:
            return 1.0
        thinning = subject.rows.n / len(self._sample(_LARGE_SAMPLE)[0])
        widest = float(lanes.max())
        scale = max(min(spread, max(noise, 64 * widest)), 2 * widest)
        crowding = 1 + _extra_neighbours(along, scale) * thinning

        def centred(values: Host) -> Host:
            return np.asarray((values - values.mean()) / math.sqrt(count))

        for column in np.argsort(-lanes)[:3][: np.count_nonzero(lanes)].tolist():
            seen = _lanes(centred(along), centred(x[:, column]), self._steps[column])
            crowding = max(crowding, _lane_crowding(seen, count * thinning, spread))
        if _is_too_coarse(crowding, widest, spread):
            cause = "the rows repeat, or lie in tight lumps"
            if widest * subject.rows.n > spread * crowding:
                column = int(lanes.argmax())
                name, step = subject.columns[column], self._steps[column]
                cause = f"column {name!r} of `x` comes in steps of {step:.3g}"
            raise _too_coarse(cause)
        return float(crowding)

    def _hidden_crowding(self, a: int, b: int, direction: Host) -> float:
        """Measure the lumps of a grid that no column shows."""
        subject, most = self._subject, 1.0
        n = int(subject.clusters.sizes @ subject.clusters.members(a, b))
        enough = n * _SMALL_SAMPLE >= _SEARCHED_ROWS / 2 * subject.rows.n
        x, along, spread = self._pair(
            a, b, direction, _SMALL_SAMPLE if enough else _LARGE_SAMPLE
        )
        if len(along) < 2:
            return most
        few = slice(None, None, math.ceil(len(along) / _SEARCHED_ROWS))
        # Finer planes than this are diagonals of the columns' own grid.
        finest = 2 * math.hypot(*direction * self._steps)
        for lanes in hidden_lanes(x[few], along[few], n):
            if lanes.spacing < finest:
                continue
            crowding = _lane_crowding(lanes, n, spread)
            if _is_too_coarse(crowding, lanes.spacing, spread):
                raise _too_coarse(
                    f"a mix of the columns of `x` comes in steps of {lanes.spacing:.2g}"
                )
            most = max(most, crowding)
        return most
