"""Allow for rounded data, and refuse those that are rounded too coarsely.

The tests assume that rows lie anywhere. On a grid they lie in lumps, and a boundary
between clusters settles in an empty lane, which looks just like a real gap. Where the
lumps hold m rows each, the lanes are m times as wide as chance would leave them: the
data carry the evidence of n / m rows. So the null density is raised to the power 1 / m.

This is a heuristic, and `bench/level.py` measures the level on each side of its limits.
"""

import math
from collections.abc import Sequence

import numpy as np

from .._arrays import Array, Host, Namespace, to_host
from .._blocks import Rows
from .._kernels import Backend
from ._noise import Noise
from ._subject import Subject

_MOST_CROWDING = 12.0
"""Larger lumps are refused."""
_COARSE_STEP = 0.2
_COARSE_CROWDING = 2.0
"""So are lumps above this size, on a grid whose step is that share of the spread."""
_NEIGHBOURS = 4
"""A cluster's boundaries with up to this many of the nearest others are checked."""


def sample_rows(rows: Rows, most_rows: int, most_entries: int) -> tuple[Array, slice]:
    """Return evenly spaced rows in float64, and which they are."""
    count = min(most_rows, max(most_entries // rows.d, 64))
    index, xp = slice(None, None, -(-rows.n // count)), rows.backend.xp
    return xp.astype(rows.source[index, :], xp.float64, copy=False), index


def grid_steps(backend: Backend, x: Array) -> Host:
    """Return each column's usual least gap between values; 0 if no value repeats."""
    xp, n = backend.xp, x.shape[0]
    if n == 1:
        return np.zeros(x.shape[1])
    ordered = xp.sort(x, axis=0, stable=False)
    gaps = ordered[1:, :] - ordered[:-1, :]
    # Arithmetic on rounded values can leave equal ones a few bits apart.
    size = xp.maximum(xp.abs(ordered[1:, :]), xp.abs(ordered[:-1, :]))
    repeats = to_host(xp.count_nonzero(gaps <= 2.0**-49 * size, axis=0))
    if not repeats.any():
        return np.zeros(x.shape[1])
    # Not the very least, which a stray value would decide.
    ranks = backend.put(np.minimum(repeats + (n - 1 - repeats) // 5, n - 2)[None, :])
    steps = xp.take_along_axis(xp.sort(gaps, axis=0, stable=False), ranks, axis=0)
    return np.where((repeats > 0) & (repeats < n - 1), to_host(steps)[0], 0)


def _close_pairs(xp: Namespace, ordered: Array, count: int, radius: float) -> float:
    """Count the pairs within `radius`, of the first `count` sorted values."""
    ends = xp.searchsorted(ordered, ordered + radius, side="right")
    total = float(xp.sum(xp.where(ordered < xp.inf, xp.astype(ends, xp.float64), 0.0)))
    return total - count * (count + 1) / 2


def _extra_neighbours(xp: Namespace, along: Array, count: int, scale: float) -> float:
    """Return how many more close neighbours a value has than its density explains.

    The density is measured within `scale`; values that are left out are infinite.
    """
    ordered, most = xp.sort(along, stable=False), 0.0
    expected = _close_pairs(xp, ordered, count, scale)
    while expected > 0.25:
        scale, expected = scale / 4, expected / 4
        pairs = _close_pairs(xp, ordered, count, scale)
        if pairs > 2 * expected + 3 * math.sqrt(expected) + 4:
            most = max(most, pairs - expected)
        if pairs <= max(most, 4):
            break
    return 2 * most / count


class Rounding:
    """The rounding of a subject's data, judged from a sample of the rows."""

    def __init__(self, subject: Subject, noise: Noise) -> None:
        self._subject, self._noise = subject, noise
        self._steps = grid_steps(
            subject.backend, sample_rows(subject.rows, 2**10, 2**20)[0]
        )
        self._known: dict[tuple[int, int], float] = {}

    def power(self, pairs: Sequence[tuple[int, int]]) -> float:
        """Return the power for the null density of a test of these pairs."""
        means, boundaries = self._subject.means, list(pairs)
        # The set ends where a row crosses any boundary of a cluster that moves.
        for a in (
            {cluster for pair in pairs for cluster in pair} if self._steps.any() else ()
        ):
            nearest = np.argsort(np.square(means - means[a]).sum(axis=1), kind="stable")
            boundaries += [(a, b) for b in nearest[1 : _NEIGHBOURS + 1].tolist()]
        for a, b in boundaries:
            if (pair := (min(a, b), max(a, b))) not in self._known:
                self._known[pair] = self._crowding(*pair)
        return 1 / max(self._known[min(pair), max(pair)] for pair in boundaries)

    def _given_noise(self, direction: Host) -> float:
        if self._noise.spectrum is not None:
            return math.hypot(*direction @ self._noise.spectrum.factor)
        return (
            self._noise.sigma
            if self._noise.kind == "sigma" and self._noise.sigma
            else 0.0
        )

    def _crowding(self, a: int, b: int) -> float:
        """Return the size of the lumps across the boundary of two clusters."""
        subject, xp = self._subject, self._subject.xp
        difference = subject.means[a] - subject.means[b]
        direction = difference / math.hypot(*difference)
        lanes = np.abs(direction) * self._steps
        noise = 0.0 if self._noise.row_cov else self._given_noise(direction)
        # Lumps that neither a grid nor the given noise rules out are real clusters.
        if not (noise or lanes.any()):
            return 1.0
        x, index = sample_rows(subject.rows, 2**15, 2**21)
        along = x @ subject.backend.put(direction)
        members = subject.by_label(subject.members(a, b) > 0, index)
        if (count := int(xp.count_nonzero(members))) < 2:
            return 1.0
        within = along - subject.by_label(subject.means @ direction, index)
        spread = math.sqrt(
            float(xp.sum(xp.where(members, within * within, 0.0))) / count
        )
        scale = max(min(spread, noise), 2 * lanes.max(), min(spread, 64 * lanes.max()))
        extra = _extra_neighbours(xp, xp.where(members, along, xp.inf), count, scale)
        crowding = 1 + extra * index.step
        coarse = lanes.max() > _COARSE_STEP * spread and crowding > _COARSE_CROWDING
        if coarse or crowding > _MOST_CROWDING:
            raise self._too_coarse(lanes, spread, crowding)
        return float(crowding)

    def _too_coarse(self, lanes: Host, spread: float, crowding: float) -> ValueError:
        column = int(lanes.argmax())
        if lanes[column] * self._subject.rows.n > spread * crowding:
            cause = (
                f"column {self._subject.columns[column]!r} of `x` comes in steps of "
                f"{self._steps[column]:.3g}, so that the rows"
            )
        else:
            cause = "the rows"
        return ValueError(
            f"The p-value would not be valid, because {cause} repeat, or lie in lumps of "
            f"about {crowding:.0f} with empty lanes between. If the values were rounded, "
            "pass them through `centroidal.dither` before any rotation, such as PCA; "
            "then fit and test again."
        )
