"""What is known of a conditioning set, and the inference that follows."""

import math
from dataclasses import dataclass, replace

import numpy as np

from .._arrays import Host
from .._kernels._sets import clip, subtract, union
from ._laws import Chi, Law, Weight

_SETTLED = 1e-9
"""Bounds on a log p-value that agree this closely make it exact."""


def _log_sum(logs: Host) -> float:
    return float(np.logaddexp.reduce(logs, initial=-np.inf))


def _log_share(part: float, rest: float) -> float:
    return 0.0 if rest == -math.inf else -float(np.logaddexp(0, rest - part))


@dataclass(frozen=True)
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

    def intervals(self) -> Host:
        """Return the set of the statistic over which the p-value is computed."""
        return self.law.statistics(union(self.found, self._extreme(self.unknown)))

    def log_pvalue(self) -> tuple[float, bool]:
        """Return an upper bound on the log p-value, and whether it is exact."""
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

    def naive_pvalue(self) -> float:
        law = self.law.tempered(1)
        return math.exp(
            Region(law, np.array([law.domain]), self.unknown[:0]).log_pvalue()[0]
        )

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
