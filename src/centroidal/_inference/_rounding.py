"""Allow for rounded data, and refuse those that are rounded too coarsely.

The tests assume that rows lie anywhere. On a grid they lie in lumps, and a boundary
between clusters settles in an empty lane, which looks just like a real gap. Where the
lumps hold m rows each, the lanes are m times as wide as chance would leave them: the
data carry the evidence of n / m rows. So the null density is raised to the power 1 / m.

This is a heuristic, and `bench/level.py` measures the level on each side of its limits.
"""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from .._arrays import Host
from .._blocks import Rows
from .._blocks._moving import Part
from ._noise import Noise
from ._subject import Subject

_LEAST_CROWDING = 1.1
_MOST_CROWDING = 16.0
"""Smaller lumps are ignored, and larger ones refused."""
_COARSE_STEP = 0.3
_COARSE_CROWDING = 3.0
"""So are lumps above this size, on a grid whose step is that share of the spread."""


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


def _lanes(along: Host, column: Host, step: float) -> tuple[float, float]:
    """Return the spacing of a rounded column's lanes, and the blur that others add.

    Both arrays are centred, and scaled so that their norms are their deviations.
    """
    slope = float(along @ column) / (float(column @ column) or math.inf)
    rest = along - slope * column
    return abs(slope) * step, math.sqrt(float(rest @ rest))


def _sparseness(spacing: float, blur: float) -> float:
    """Return how many times sparser than average rows can be, amid blurred lanes."""
    if spacing >= 10 * blur:
        return math.inf
    # The first term is for a boundary that crosses few lanes, and the second for one
    # that runs along a lane. Both were fitted to simulations.
    ratio = spacing / blur
    return 1 + 0.3 * ratio + 0.1 * ratio**3


class Rounding:
    """The rounding of a subject's data, judged from a sample of the rows."""

    def __init__(self, subject: Subject, noise: Noise) -> None:
        self._subject, self._noise = subject, noise
        sample, _ = sample_rows(subject.rows, 2**10, 2**20)
        self._steps = grid_steps(sample)

    @cached_property
    def _sample(self) -> tuple[Host, Host]:
        """A larger sample of the rows, and their labels."""
        rows, clusters = self._subject.rows, self._subject.clusters
        x, index = sample_rows(rows, 2**15, 2**21)
        return x, rows.gather(lambda site, few: clusters.labels(Part(site, few)), index)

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
        lanes, noise = np.abs(direction) * self._steps, self._given_noise(direction)
        # Lumps that neither a grid nor the given noise rules out are real clusters.
        if not (noise or lanes.any()):
            return 1.0
        x, labels = self._sample
        thinning, members = subject.rows.n / len(x), (labels == a) | (labels == b)
        if (count := int(members.sum())) < 2:
            return 1.0
        along = (x @ direction)[members]
        within = along - (subject.clusters.means @ direction)[labels[members]]
        spread, widest = math.sqrt(within @ within / count), float(lanes.max())
        scale = max(min(spread, max(noise, 64 * widest)), 2 * widest)
        crowding = 1 + _extra_neighbours(along, scale) * thinning

        def centred(values: Host) -> Host:
            return np.asarray((values - values.mean()) / math.sqrt(count))

        # Lanes that other columns blur still draw the boundary to their sparse middle.
        for column in np.argsort(-lanes)[:3][: np.count_nonzero(lanes)].tolist():
            spacing, blur = _lanes(
                centred(along), centred(x[members, column]), self._steps[column]
            )
            lump = 1 + count * thinning * spacing / (6 * spread + spacing or math.inf)
            crowding = max(crowding, min(_sparseness(spacing, blur), lump))
        coarse = widest > _COARSE_STEP * spread and crowding > _COARSE_CROWDING
        if coarse or crowding > _MOST_CROWDING:
            to_blame = widest * subject.rows.n > spread * crowding
            raise self._too_coarse(int(lanes.argmax()) if to_blame else None)
        return float(crowding)

    def _too_coarse(self, column: int | None) -> ValueError:
        cause = "the rows repeat, or lie in tight lumps"
        if column is not None:
            name, step = self._subject.columns[column], self._steps[column]
            cause = f"column {name!r} of `x` comes in steps of {step:.3g}"
        return ValueError(
            f"The p-value would not be valid, because {cause}, with empty lanes "
            "that look like gaps between clusters. If the values were rounded, pass "
            "them through `centroidal.dither` before any transform, such as a log or "
            "PCA; then fit and test again."
        )
