"""Walk a course segment by segment, first where that can change the p-value most.

Whatever order is taken, and wherever the walk ends, the p-value of the `Region` is at
least the exact one. So the choices made here affect power alone.
"""

import heapq
import math
from contextlib import suppress
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from .._arrays import Host
from .._kernels._sets import union
from ._laws import Law
from ._probe import OutOfWork, Prober

_NEGLIGIBLE = -30.0
"""The log share of the mass below which a gap cannot change the p-value."""
_SPARE_SHARE = 0.25
"""Once the p-value is settled, this share of the work left completes the set."""
_SLIVER = 2.0**-42
"""Ends that are this close, relative to the course's size, differ by rounding."""
_MOST_FAILURES = 16
"""After so many probes at which rounding decides, such a gap is left unexplored."""

_BESIDE, _APART, _EXTREME = range(3)
"""Gaps on the milder side that touch the set, those that do not, and all others."""


class _Gap(NamedTuple):
    """An interval yet to be explored; gaps sort by falling mass."""

    rank: float
    low: float
    high: float
    target: float
    inside: tuple[bool | None, bool | None]
    """Whether the segment at each end is in the set; None at an end of the search."""


class _Walk:
    def __init__(self, law: Law, prober: Prober, found: Host, todo: Host) -> None:
        self.law, self.prober, self.found = law, prober, found.tolist()
        self.heaps: list[list[_Gap]] = [[], [], []]
        self.abandoned: list[_Gap] = []
        self.failures = 0
        self.masses = [-math.inf, -math.inf]
        """The rough log mass found on the milder and on the extreme side."""
        self.scale = min(-law.extent[0], law.extent[1])
        for low, high in self.found:
            self._count(low, high)
        ends = set(found.flat)
        for low, high in todo.tolist():
            for start, end in self._by_side(low, high):
                self._add(start, end, (start in ends or None, end in ends or None))

    def _sliver(self, z: float) -> float:
        return _SLIVER * max(self.scale, abs(z))

    def _by_side(self, low: float, high: float) -> list[tuple[float, float]]:
        cuts = [low, *(z for z in (self.law.milder, 0.0) if low < z < high), high]
        return list(pairwise(cuts))

    def _is_extreme(self, low: float, high: float) -> bool:
        return not self.law.milder < (low + high) / 2 < 0

    def _count(self, low: float, high: float) -> None:
        for start, end in self._by_side(low, high):
            side = self._is_extreme(start, end)
            mass = self.law.rough_mass(start, end)[0]
            self.masses[side] = float(np.logaddexp(self.masses[side], mass))

    def _add(
        self, low: float, high: float, inside: tuple[bool | None, bool | None]
    ) -> None:
        if high - low <= self._sliver(low):
            if low < high and any(inside):
                self.found.append([low, high])
            return
        mass, target = self.law.rough_mass(low, high)
        heap = (
            _EXTREME
            if self._is_extreme(low, high)
            else _BESIDE
            if any(inside)
            else _APART
        )
        middle = (low + high) / 2
        # Bisect for the end of the set, if the mass lies by a segment outside it.
        if not low < target < high or (
            heap == _BESIDE and inside[target > middle] is False
        ):
            target = middle
        heapq.heappush(self.heaps[heap], _Gap(-mass, low, high, target, inside))

    def _explore(self, heap: list[_Gap]) -> None:
        low, high, same = self.prober.probe(heap[0].target)
        gap = heapq.heappop(heap)
        self.failures += not low < gap.target < high
        if self.failures > _MOST_FAILURES and not low < gap.target < high:
            self.abandoned.append(gap)
            return
        low = max(min(low, gap.target - self._sliver(gap.target)), gap.low)
        high = min(max(high, gap.target + self._sliver(gap.target)), gap.high)
        if same:
            self.found.append([low, high])
            self._count(low, high)
        self._add(gap.low, low, (gap.inside[0], same))
        self._add(high, gap.high, (same, gap.inside[1]))

    def _promise(self, index: int) -> float:
        """Return the log share by which a heap's first gap may move the p-value."""
        if not self.heaps[index]:
            return -math.inf
        share = -self.heaps[index][0].rank - self.masses[index == _EXTREME]
        # Much mass away from the set seldom belongs to it.
        return min((math.inf, -3.0, 0.0)[index], share)

    def settle_pvalue(self) -> None:
        while self._promise(best := max(range(3), key=self._promise)) > _NEGLIGIBLE:
            self._explore(self.heaps[best])

    def complete(self) -> None:
        """Explore outward from the data, which is what confidence limits need."""
        nearest: list[_Gap] = []
        self.heaps.append(nearest)
        while any(self.heaps):
            for heap in self.heaps[:-1]:
                while heap:
                    gap = heap.pop()
                    distance = min(abs(gap.low), abs(gap.high))
                    target = (gap.low + gap.high) / 2
                    heapq.heappush(nearest, gap._replace(rank=distance, target=target))
            self._explore(nearest)


def walk(
    law: Law, prober: Prober, found: Host, todo: Host, *, completes: bool = True
) -> tuple[Host, Host]:
    """Explore `todo`; return all that is in the set, and what is left unexplored.

    Unless it `completes` the set, the walk ends once the p-value is settled.
    """
    with np.errstate(all="ignore"):
        state = _Walk(law, prober, found, todo)
        with suppress(OutOfWork):
            state.settle_pvalue()
            if completes:
                prober.work *= _SPARE_SHARE
                state.complete()
    left = [[gap.low, gap.high] for gap in chain(state.abandoned, *state.heaps)]
    return union(np.reshape(state.found, (-1, 2))), union(np.reshape(left, (-1, 2)))
