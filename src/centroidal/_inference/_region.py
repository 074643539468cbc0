"""What is known of a conditioning set, and the inference that follows."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._arrays import Host
from .._kernels._sets import clip, subtract, union
from ._laws import Chi, Law, Weight

_SETTLED = 1e-9
"""Bounds on a log p-value that agree this closely make it exact."""
_BINS = 600
_UNSEEN = 1e-3
"""At most this share of a law lies beyond either end of its bins."""


def _log_sum(logs: Host) -> float:
    return float(np.logaddexp.reduce(logs, initial=-np.inf))


def _log_share(part: float, rest: float) -> float:
    return 0.0 if rest == -math.inf else -float(np.logaddexp(0, rest - part))


class NullDensity(NamedTuple):
    """The null law of a statistic, in the narrow bins between `edges`."""

    statistic_name: str
    edges: Host
    naive: Host
    selective: Host
    in_set: Host
    is_extreme: Host
    """Whether each bin is in the tail whose mass is the p-value."""


@dataclass(frozen=True, eq=False)
class Region:
    """Values of z that were `found` to give the same clusters, and `unknown` ones.

    Each result counts the unknown values in wherever they make it more cautious.
    """

    law: Law
    found: Host
    unknown: Host
    weight: Weight | None = None
    tied: bool = False

    def _extreme(self, intervals: Host) -> Host:
        return subtract(intervals, np.array([[self.law.milder, 0]]))

    def _milder(self, intervals: Host) -> Host:
        return clip(intervals, self.law.milder, 0)

    def _log_masses(self, law: Law, *sets: Host) -> list[float]:
        logs = law.log_masses(np.concatenate(sets), self.weight)
        ends = np.cumsum([len(intervals) for intervals in sets]).tolist()
        return [_log_sum(logs[i:j]) for i, j in zip([0, *ends], ends, strict=False)]

    def _counted(self) -> Host:
        return union(self.found, self._extreme(self.unknown))

    def intervals(self) -> Host:
        """Return the set of the statistic over which the p-value is computed."""
        return self.law.statistics(self._counted())

    @cached_property
    def log_pvalue(self) -> tuple[float, bool]:
        """An upper bound on the log p-value, and whether it is exact."""
        sides = self._extreme, self._milder
        sets = [side(known) for known in (self.found, self.unknown) for side in sides]
        extreme, milder, maybe_extreme, maybe_milder = self._log_masses(self.law, *sets)
        most = float(np.logaddexp(extreme, maybe_extreme))
        if most == -math.inf:  # Only a tie can put the data on the very end of the set.
            return 0.0, False
        upper = _log_share(most, milder)
        lower = _log_share(extreme, float(np.logaddexp(milder, maybe_milder)))
        settled = upper - lower <= _SETTLED * max(1, -upper)
        return upper, settled and not self.tied and self.law.power == 1

    def _unconditioned(self) -> "Region":
        law = self.law.tempered(1)
        return Region(law, np.array([law.domain]), self.unknown[:0])

    def naive_pvalue(self) -> float:
        return math.exp(self._unconditioned().log_pvalue[0])

    def confidence_limits(self, level: float) -> tuple[float, float]:
        """Invert the distribution function at the data, for the true mean."""
        assert isinstance(self.law, Chi)
        if self.law.standard_error == 0:
            return self.law.statistic, self.law.statistic
        odds = math.log((1 - level) / (1 + level))
        possible = union(self.found, self.unknown)
        shifts = (
            self._solve(self.law, possible, self.found, odds, -math.inf),
            self._solve(self.law, self.found, possible, -odds, math.inf),
        )
        low, high = sorted(shift * self.law.standard_error for shift in shifts)
        return low, high

    def _solve(
        self, law: Chi, above: Host, below: Host, odds: float, failing: float
    ) -> float:
        """Find the shift at which z has these log `odds` of being above 0."""
        from scipy.optimize import brentq

        above, below = clip(above, 0, math.inf), clip(below, -math.inf, 0)
        if len(above) == 0 or len(below) == 0:
            return failing

        def excess(distance: float) -> float:
            moved = replace(law, shift=law.observed + math.sinh(distance))
            upper, lower = self._log_masses(moved, above, below)
            return math.asinh(upper - lower - odds)

        # The odds rise with the shift, which lies far out if the data are near an end.
        for bound in 3, 10, 40:
            if excess(-bound) < 0 < excess(bound):
                return law.observed + math.sinh(brentq(excess, -bound, bound))
        return failing

    def null_density(self, *, zoom: bool) -> NullDensity:
        """Bin the null law, both whole and as the p-value conditions it.

        The bins span the statistic and both laws; with `zoom`, only the second.
        """
        law, naive = self.law, self._unconditioned()
        bulk = self._bulk()
        shown = [0.0, *bulk, *([] if zoom and bulk else naive._bulk())]
        low, high = law.statistics(np.array([[min(shown), max(shown)]]))[0]
        if not low < high:
            raise ValueError(
                "`test` is of a column with no noise, so its null law is one point. "
                "Pass the test of a column that varies."
            )
        margin = (high - low) / 12
        low, high = np.clip([low - margin, high + margin], *naive.intervals()[0])

        # No bin straddles an end of the set, or of the tail.
        counted, milder = self.intervals(), law.statistics(np.array([[law.milder, 0]]))
        cuts = np.clip(np.concatenate([counted, milder]), low, high)
        edges = np.union1d(np.linspace(low, high, _BINS + 1), cuts)
        in_set, is_mild = (
            np.searchsorted(intervals.ravel(), edges[:-1], side="right") % 2 == 1
            for intervals in (counted, milder)
        )
        densities = naive._density(edges, True), self._density(edges, in_set)
        return NullDensity(law.statistic_name, edges, *densities, in_set, ~is_mild)

    def _bulk(self) -> list[float]:
        """Return the z between which lies nearly all of the mass."""
        law = self.law
        counted, ends = clip(self._counted(), *law.extent), []
        for share in (_UNSEEN, 1 - _UNSEEN) if len(counted) else ():
            low, high = law.offsets(counted[0, 0]), law.offsets(counted[-1, 1])
            for _ in range(30):
                middle = (low + high) / 2
                below = clip(counted, -math.inf, law.points(middle))
                part, whole = self._log_masses(law, below, counted)
                too_low = part - whole < math.log(share)
                low, high = (middle, high) if too_low else (low, middle)
            ends.append(law.points(high))
        return ends

    def _density(self, edges: Host, kept: Host | bool) -> Host:
        points = self.law.points_of(edges)
        bins = np.sort(np.column_stack([points[:-1], points[1:]]))
        logs = np.where(kept, self.law.log_masses(bins, self.weight), -np.inf)
        total = _log_sum(logs)
        return np.exp(logs - (total if total > -math.inf else 0)) / np.diff(edges)
