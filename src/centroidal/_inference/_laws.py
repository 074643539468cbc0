"""The laws of the statistics along their courses, and their masses, in logs throughout.

A difference of two distribution functions fails far in the tail and on narrow
intervals. So each density is integrated directly, relative to its highest point in
each interval. Its log is concave, which bounds how far from that point there is any
mass that counts.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from .._arrays import Host

_DROP = 45.0
"""Mass is ignored where the log density has fallen by this much."""
_TAIL = 20.0
"""This many standard errors out, a null law has no mass that could change a p-value."""


@cache
def _gauss_legendre() -> tuple[Host, Host]:
    from scipy.special import roots_legendre

    nodes, weights = roots_legendre(64)
    return (nodes + 1) / 2, weights / 2


class Weight(NamedTuple):
    """A factor in the density, whose log is linear between rising offsets."""

    offsets: Host
    logs: Host


@dataclass(frozen=True, kw_only=True)
class Law(ABC):
    """The law of z, which is 0 at the data, and above 0 where the statistic is larger.

    Each law has a natural coordinate. It is held as an *offset* from its observed
    value wherever that keeps more digits.
    """

    statistic_name: ClassVar[str]
    statistic: float
    observed: float
    domain: tuple[float, float]
    """The values of z; an end that stands for infinity is finite but far."""
    power: float = 1.0
    """The density is raised to this power, which is below 1 for lumpy data."""

    def tempered(self, power: float) -> Self:
        return replace(self, power=power)

    @property
    def milder(self) -> float:
        """The statistic is less extreme than observed between this z and 0."""
        return self.domain[0]

    @property
    def extent(self) -> tuple[float, float]:
        """The values of z outside which the null law has no mass that counts."""
        return self.domain

    @property
    @abstractmethod
    def mode(self) -> float: ...

    @property
    @abstractmethod
    def curvature(self) -> float:
        """A lower bound on minus the second derivative of the log density."""

    @abstractmethod
    def offsets(self, z: Any) -> Any: ...

    @abstractmethod
    def points(self, offsets: Any) -> Any:
        """Invert `offsets`."""

    @abstractmethod
    def statistics(self, intervals: Host) -> Host:
        """Turn a set of z into one of the statistic."""

    @abstractmethod
    def points_of(self, statistics: Host) -> Any:
        """Return the z of each finite value of the statistic."""

    @abstractmethod
    def _slope(self, at: Any) -> Any: ...

    @abstractmethod
    def _log_density(self, at: Any) -> Any: ...

    @abstractmethod
    def _log_ratio(self, at: Any, steps: Any) -> Any:
        """Return the log of the density at ``at + steps`` over that at `at`."""

    @abstractmethod
    def _is_near(self, offsets: Any) -> Any:
        """Tell where `_log_ratio` is more accurate than `_log_density`."""

    def log_masses(self, intervals: Host, weight: Weight | None = None) -> Host:
        """Return the log mass of each interval of z, over the density at z = 0."""
        low, high = self.offsets(intervals).T
        nodes, weights = _gauss_legendre()
        with np.errstate(all="ignore"):
            peak = np.clip(self.mode, self.observed + low, self.observed + high)
            offset = np.clip(self.mode - self.observed, low, high)
            is_near = self._is_near(offset)
            by_offset = is_near | (peak != self.mode)
            left = np.where(by_offset, low - offset, self.observed + low - peak)
            slope = self.power * np.abs(self._slope(peak))
            bend = math.sqrt(2 * _DROP * self.power * self.curvature)
            reach = 2 * _DROP / (slope + np.hypot(slope, bend))
            widths = np.array(
                [np.maximum(left, -reach), np.minimum(high - offset, reach)]
            )
            steps = widths[..., None] * nodes
            logs = self.power * self._log_ratio(peak[:, None], steps)
            heights = self.power * np.where(
                is_near,
                self._log_ratio(self.observed, offset),
                self._log_density(peak) - self._log_density(self.observed),
            )
            if weight is not None:
                logs += np.interp(offset[:, None] + steps, *weight)
                top = logs.max(axis=(0, 2), initial=-np.inf)
                logs, heights = logs - top[:, None], heights + top
            masses = np.log((np.abs(widths) * (np.exp(logs) @ weights)).sum(axis=0))
            # An interval that rounding has pushed off the support has no mass.
            return np.asarray(np.fmax(masses + heights, -np.inf))

    def rough_mass(self, low: float, high: float) -> tuple[float, float]:
        """Return about the log mass of an interval, and a z amid most of that mass."""
        first, last = self.offsets(low), self.offsets(high)
        offset = min(max(self.mode - self.observed, first), last)
        inset = (last - first) / 2**20
        at = self.observed + min(max(offset, first + inset), last - inset)
        steepness = self.power * (abs(self._slope(at)) + math.sqrt(self.curvature))
        width = (last - first) / (1 + steepness * (last - first))
        height = self._log_density(at) - self._log_density(self.observed)
        target = self.points(min(max(offset, first + width / 2), last - width / 2))
        return float(np.fmax(self.power * height + np.log(width), -np.inf)), float(
            target
        )


@dataclass(frozen=True, kw_only=True)
class Chi(Law):
    """In standard errors, a length of density x**(df - 1) exp(-(x - shift)**2 / 2)."""

    statistic_name = "distance between means"
    df: int
    unit: float
    """The standard errors in a unit of z."""
    shift: float = 0.0

    @property
    def extent(self) -> tuple[float, float]:
        top = max(self.mode - self.observed, 0) + _TAIL / math.sqrt(self.power)
        return self.domain[0], min(top / self.unit, self.domain[1])

    @property
    def mode(self) -> float:
        if self.df == 1:
            return self.shift
        root = math.hypot(self.shift, 2 * math.sqrt(self.df - 1))
        if self.shift < 0:
            return 2 * (self.df - 1) / (root - self.shift)
        return (self.shift + root) / 2

    @property
    def curvature(self) -> float:
        return 1.0

    @property
    def standard_error(self) -> float:
        """In the units of the statistic, and with its sign."""
        return self.statistic / self.observed

    def offsets(self, z: Any) -> Any:
        return z * self.unit

    def points(self, offsets: Any) -> Any:
        return offsets / self.unit

    def statistics(self, intervals: Host) -> Host:
        values = self.statistic * (1 - intervals / self.domain[0])
        return np.where(intervals < self.domain[1], values, np.inf)

    def points_of(self, statistics: Host) -> Any:
        return self.points((statistics - self.statistic) / self.standard_error)

    def _slope(self, at: Any) -> Any:
        return self.shift - at + (np.divide(self.df - 1, at) if self.df > 1 else 0)

    def _log_density(self, at: Any) -> Any:
        growth = (self.df - 1) * np.log(at) if self.df > 1 else 0
        return growth + at * (self.shift - at / 2)

    def _log_ratio(self, at: Any, steps: Any) -> Any:
        growth = (self.df - 1) * np.log1p(np.fmax(steps / at, -1)) if self.df > 1 else 0
        return growth + steps * (self.shift - at - steps / 2)

    def _is_near(self, offsets: Any) -> Any:
        return (np.abs(offsets) < self.observed / 2) | (self.df == 1)


@dataclass(frozen=True, kw_only=True)
class Normal(Chi):
    """A signed difference, tested on both sides; z runs away from 0."""

    statistic_name = "difference of means"
    df: int = 1
    error: float

    @property
    def milder(self) -> float:
        return max(-2 * self.observed / self.unit, self.domain[0])

    @property
    def extent(self) -> tuple[float, float]:
        top = super().extent[1]
        return max(self.milder - top, self.domain[0]), top

    @property
    def standard_error(self) -> float:
        return math.copysign(self.error, self.statistic)

    def statistics(self, intervals: Host) -> Host:
        endless = np.abs(intervals) >= self.domain[1]
        offsets = np.where(
            endless, np.copysign(np.inf, intervals), intervals * self.unit
        )
        return np.sort(self.statistic + offsets * self.standard_error, None).reshape(
            -1, 2
        )


@dataclass(frozen=True, kw_only=True)
class Angle(Law):
    """An angle whose squared sine is Beta(df / 2, df_noise / 2); reported as an F."""

    statistic_name = "F statistic"
    df: int
    df_noise: int

    @classmethod
    def of(cls, tangent: float, df: int, df_noise: int) -> "Angle":
        angle = math.atan(tangent)
        return cls(
            statistic=tangent**2 * df_noise / df,
            observed=angle,
            domain=(-math.tan(angle / 2), math.tan(math.atan2(1, tangent) / 2)),
            df=df,
            df_noise=df_noise,
        )

    @property
    def mode(self) -> float:
        return math.atan2(math.sqrt(self.df - 1), math.sqrt(self.df_noise - 1))

    @property
    def curvature(self) -> float:
        return (math.sqrt(self.df - 1) + math.sqrt(self.df_noise - 1)) ** 2

    def offsets(self, z: Any) -> Any:
        return 2 * np.arctan(z)

    def points(self, offsets: Any) -> Any:
        return np.tan(offsets / 2)

    def statistics(self, intervals: Host) -> Host:
        values = np.tan(self.observed + self.offsets(intervals)) ** 2
        values = np.where(
            intervals > self.domain[0], values * self.df_noise / self.df, 0
        )
        # At the very end all rows of a cluster may meet, and rounding decides.
        values = np.where(intervals < self.domain[1] * (1 - 2.0**-20), values, np.inf)
        return np.asarray(values[values[:, 0] < np.inf])

    def points_of(self, statistics: Host) -> Any:
        tangents = np.sqrt(statistics * self.df / self.df_noise)
        return self.points(np.arctan(tangents) - self.observed)

    def _combine(self, of_sine: Any, of_cosine: Any) -> Any:
        first = (self.df - 1) * of_sine if self.df > 1 else 0
        return first + ((self.df_noise - 1) * of_cosine if self.df_noise > 1 else 0)

    def _slope(self, at: Any) -> Any:
        tangent = np.tan(at)
        return self._combine(1 / tangent, -tangent) + 0 * at

    def _log_density(self, at: Any) -> Any:
        return self._combine(np.log(np.sin(at)), np.log(np.cos(at)))

    def _log_ratio(self, at: Any, steps: Any) -> Any:
        tangent, sine, sag = np.tan(at), np.sin(steps), 2 * np.sin(steps / 2) ** 2
        changes = sine / tangent - sag, -sine * tangent - sag
        return self._combine(*(np.log1p(np.fmax(c, -1)) for c in changes)) + 0 * steps

    def _is_near(self, offsets: Any) -> Any:
        return np.abs(offsets) < min(self.observed, math.pi / 2 - self.observed) / 2


@dataclass(frozen=True, kw_only=True)
class SignedAngle(Angle):
    """Student's t as an angle, on both sides of 0; reported as a difference."""

    statistic_name = "difference of means"
    largest: float
    """The difference at a right angle, with the sign of the statistic."""

    @classmethod
    def of_difference(
        cls, df_noise: int, difference: float, tangent: float, largest: float
    ) -> Self:
        law = Angle.of(tangent, 1, df_noise)
        return cls(
            statistic=difference,
            observed=law.observed,
            domain=(-1 / law.domain[1], law.domain[1]),
            df=1,
            df_noise=df_noise,
            largest=math.copysign(largest, difference),
        )

    @property
    def milder(self) -> float:
        return -math.tan(self.observed)

    def statistics(self, intervals: Host) -> Host:
        values = self.largest * np.sin(self.observed + self.offsets(intervals))
        return np.sort(values, None).reshape(-1, 2)

    def points_of(self, statistics: Host) -> Any:
        return self.points(np.arcsin(statistics / self.largest) - self.observed)
