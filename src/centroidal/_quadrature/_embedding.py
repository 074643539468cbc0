"""The coordinates in which rows are compared: free of units, with tame tails."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from .._arrays import Array, Host
from .._kernels import Backend, backend_of
from .._kernels._kernel_means import GRID

_LENGTH = 16
"""The kernel's length, over the root of the number of columns. At this length it acts
like a cubic spline that gives low moments priority, whatever the spacing of nodes."""
_THINNEST = 0.03
"""The variance added along each principal axis, by stretching it. Without it, a
contrast between correlated columns would be integrated no better than at random."""
_WIDEST_STRETCHED = 512
_RADIUS_WEIGHT = 0.4
"""The spread of the extra coordinate, over that of all the others together."""
_FARTHEST = 1e12
"""In spreads; clipping there keeps squares finite."""


def _center_and_spread(pool: Host) -> tuple[Host, Host]:
    """Return each column's mean and standard deviation, with outliers pulled in."""
    median = np.median(pool, axis=0)
    sizes = np.abs(pool - median)
    usual, largest = np.quantile(sizes, [0.9, 1], axis=0)
    limit = np.where(usual > 0, 3 * usual, largest)
    pulled = np.clip(pool - median, -limit, limit) / np.where(limit > 0, limit, 1)
    return median + limit * pulled.mean(axis=0), limit * pulled.std(axis=0)


def _stretch(z: Host, rounding: float) -> Host | None:
    """Return the symmetric map that widens thin directions of the standardised `z`.

    Directions that hold nothing but `rounding` noise are left alone.
    """
    m, d = z.shape
    if not 1 < d <= min(_WIDEST_STRETCHED, m // 2):
        return None
    z = z / np.maximum(np.linalg.norm(z, axis=1, keepdims=True) / _reach(d), 1)
    variances, axes = np.linalg.eigh(np.cov(z, rowvar=False))
    real = variances > max(rounding**2, 1e-13 * d)
    factors = np.sqrt(1 + _THINNEST / np.where(real, variances, np.inf))
    matrix: Host = axes * factors @ axes.T
    return matrix


def _reach(d: int) -> float:
    """Return the radius beyond which distances from the centre grow as logarithms."""
    return math.sqrt(d) + 4


@dataclass(frozen=True, eq=False)
class Embedding:
    """A smooth map from rows to points that the kernel means accept.

    Columns that vary are standardised, thin directions are widened, and far rows are
    pulled in. One more coordinate holds the distance from the centre: with many
    columns, a rule that ignores it picks rows that are too central, and is biased.
    """

    columns: Host
    center: Host
    spread: Host
    stretch: Host | None
    radius_mean: float = 0.0
    radius_scale: float = 0.0

    @classmethod
    def fit(cls, pool: Host) -> Self:
        """Fit the map to rows in the data's dtype, which are not all the same."""
        eps, pool = float(np.finfo(pool.dtype).eps), pool.astype(np.float64)
        center, spread = _center_and_spread(pool)
        (columns,) = spread.nonzero()
        plain = cls(columns, center[columns], spread[columns], None)
        host = backend_of(pool)
        z = plain.standardize(host, pool)
        rounding = 8 * eps * (1 + float(np.max(np.abs(plain.center) / plain.spread)))
        stretched = replace(plain, stretch=_stretch(z, rounding))
        radii = np.sqrt(1 + stretched._pull_in(host, z)[2] ** 2)
        # Radii that are nearly all equal, as on a sphere, must not be magnified.
        scale = _RADIUS_WEIGHT * math.sqrt(len(columns) - 1) / max(radii.std(), 0.4)
        return replace(
            stretched, radius_mean=float(radii.mean()), radius_scale=float(scale)
        )

    @property
    def _length(self) -> float:
        return _LENGTH * math.sqrt(len(self.columns))

    @property
    def _softness(self) -> float:
        return math.sqrt(len(self.columns))

    def standardize(self, backend: Backend, x: Array) -> Array:
        xp = backend.xp
        if len(self.columns) < x.shape[1]:
            x = xp.take(x, backend.put(self.columns), axis=1)
        z = (x - backend.put(self.center)) / backend.put(self.spread)
        return xp.clip(z, -_FARTHEST, _FARTHEST)

    def _pull_in(self, backend: Backend, z: Array) -> tuple[Array, Array, Array]:
        """Return the stretched rows, their radii, and the radii that they will get."""
        xp, reach = backend.xp, _reach(len(self.columns))
        if self.stretch is not None:
            z = z @ backend.put(self.stretch)
        radii = xp.sqrt(xp.vecdot(z, z))[:, None] + 2.0**-100
        excess = xp.maximum(radii - reach, 0.0) / self._softness
        pulled = xp.minimum(radii, reach) + self._softness * xp.log1p(excess)
        return z, radii, xp.minimum(pulled, 2.5 * self._length)

    def place(self, backend: Backend, z: Array) -> Array:
        """Map standardised rows to points."""
        xp, steps = backend.xp, 1 / (self._length * GRID)
        z, radii, pulled = self._pull_in(backend, z)
        extra = (xp.sqrt(1 + pulled * pulled) - self.radius_mean) * self.radius_scale
        extra = xp.clip(extra * steps, -1 / GRID, 1 / GRID)
        return xp.round(xp.concat([z * (pulled / radii * steps), extra], axis=1)) * GRID

    def __call__(self, backend: Backend, x: Array) -> Array:
        with np.errstate(over="ignore"):
            return self.place(backend, self.standardize(backend, x))

    def pull_back(self, z: Host, gradient: Host) -> Host:
        """Turn a gradient at ``place(z)`` into one at `z`."""
        z, radii, pulled = self._pull_in(backend_of(z), z)
        directions, excess = z / radii, np.maximum(radii - _reach(z.shape[1]), 0)
        along = np.vecdot(directions, gradient[:, :-1])[:, None]
        across = (gradient[:, :-1] - along * directions) * (pulled / radii)
        along += gradient[:, -1:] * self.radius_scale * pulled / np.hypot(1, pulled)
        total = across + along / (1 + excess / self._softness) * directions
        result: Host = total if self.stretch is None else total @ self.stretch
        return result / self._length
