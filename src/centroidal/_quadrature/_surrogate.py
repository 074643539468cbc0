"""An estimate and its error from one random row of each stratum.

A smooth surrogate s is fitted to the values, and its mean over all rows is known from
kernel means. What it misses in stratum j is measured at that stratum's row, against
the fit s_j that leaves this row out:

    estimate = sum over j of  W_j * (mean of s_j in stratum j  +  f_j - s_j(x_j)).

Since s_j does not depend on x_j, each term is unbiased however poor the fit, and the
left-out residuals e_j give the variance. So every evaluation serves both purposes.
Kernel ridge regression has s_j = s - e_j L_j, where L_j is the fit to the j-th unit
vector, so nothing is fitted twice.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from .._arrays import Host
from .._blocks._mapped import Batches
from .._blocks._strata import Strata
from .._kernels import PortableKernels
from .._results import stored
from ._autocorrelation import (
    MOST_BATCHES,
    Order,
    inflation,
    student_factor,
    variance_of_total,
    widening,
)
from ._discrepancy import LEAST_NUGGET
from ._pool import Pool, on_host

_MOST_FITTED = 1024
"""Further rows only measure the surrogate's error."""
_RIDGES = 10.0 ** np.arange(-9, 2)
"""Over the largest eigenvalue: from interpolation to a constant."""
_PROBES = 128
"""The most rows of the pool that stand for a stratum."""


class Estimate(NamedTuple):
    """Each field has shape (q,)."""

    mean: Host
    rule_variance: Host
    sample_variance: Host


class _Basis(NamedTuple):
    """Weighted ridge regression on a constant and `gamma`, in its eigenvectors."""

    points: Host
    weights: Host
    """They sum to 1, and give the constant."""
    offsets: Host
    """The weighted mean of `gamma` from each point to the others."""
    vectors: Host
    """(m, m - 1)."""
    gains: Host
    """(ridges, m - 1): one over the sum of an eigenvalue and a ridge."""

    @classmethod
    def of(cls, primitives: PortableKernels, points: Host, shares: Host) -> Self:
        weights = shares + 1e-3 * shares.mean()
        weights /= weights.sum()
        gamma = primitives.kernel_values(points, points)
        roots = np.sqrt(weights)[:, None]
        # Coefficients must sum to zero, as the constant is fitted freely.
        free = roots * np.linalg.qr(roots, mode="complete").Q[:, 1:]
        values, vectors = np.linalg.eigh(-free.T @ gamma @ free)
        ridges = _RIDGES * values.max(initial=0) + LEAST_NUGGET / 64 / len(points)
        gains = 1 / (np.maximum(values, 0) + ridges[:, None])
        return cls(points, weights, weights @ gamma, free @ vectors, gains)

    def features(self, primitives: PortableKernels, points: Host) -> Host:
        """Return the kernel functions that, with the constant, make up a fit."""
        features: Host = self.offsets - primitives.kernel_values(points, self.points)
        return features


def _cardinal_moments(
    primitives: PortableKernels, basis: _Basis, pool: Host, members: list[Host]
) -> Host:
    """Return the means of L_j and of its square in stratum j, as (2, ridges, m)."""
    moments = np.empty((2, len(basis.gains), len(basis.points)))
    for j, rows in enumerate(members):
        points = pool[rows[:: -(-len(rows) // _PROBES)]]
        coefficients = basis.vectors @ (basis.gains * basis.vectors[j]).T
        values = basis.weights[j] + basis.features(primitives, points) @ coefficients
        moments[:, :, j] = values.mean(axis=0), np.mean(values**2, axis=0)
    return moments


def _slowest(batches: Batches) -> float:
    """Return the longest autocorrelation time among the coordinates."""
    errors = np.sqrt(batches.variances)
    return float(inflation(batches.coordinates, errors, "unknown").max())


@dataclass(frozen=True, eq=False)
class Surrogate:
    """All that the estimate needs to know about the sample; it is on the host."""

    strata: Strata
    basis: _Basis
    others: Host
    """The drawn points that are not in the basis."""
    cardinal: Host
    """From `_cardinal_moments`."""
    unseen: Host
    """The share of each stratum whose value differs from its drawn row's."""
    means: Host
    """Of the features, over all rows."""
    batches: Host
    """Each batch's share in the errors of those means."""
    slowest: float
    """Stands in for the autocorrelation time of the residuals, which is unknown."""
    order: Order

    @classmethod
    def of(cls, pool: Pool, labels: Host, strata: Strata, order: Order) -> Self:
        """`labels` are the strata of the pool's rows."""
        k, values = len(strata.drawn), pool.rows.take(strata.drawn)
        points, m = pool.embed(values), min(k, _MOST_FITTED)
        primitives = on_host(pool.points, m).kernels
        basis = _Basis.of(primitives, points[:m], strata.shares[:m])

        sizes = np.bincount(labels, minlength=k)
        members = np.split(np.argsort(labels, kind="stable"), np.cumsum(sizes)[:-1])
        same = np.bincount(labels, np.all(pool.values == values[labels], axis=1), k)
        # Unless the pool is the sample, it may have missed a row that differs.
        unseen = 1 - same / (sizes + (not pool.is_whole))

        batches = pool.sample.batches(basis.points, MOST_BATCHES)
        gamma = batches.kernel.sum(axis=0)
        return cls(
            strata=strata,
            basis=basis,
            others=points[m:],
            cardinal=_cardinal_moments(primitives, basis, pool.points, members[:m]),
            unseen=unseen,
            means=basis.offsets - gamma,
            batches=batches.weights[:, None] * gamma - batches.kernel,
            slowest=_slowest(batches),
            order=order,
        )

    @property
    def _leverage(self) -> Host:
        # If the drawn row is repeated throughout its stratum, only the rest can be off.
        exposed = self.unseen * np.minimum(2 * self.unseen, 1)
        return np.asarray(self.strata.shares**2 * exposed)

    @property
    def effective_count(self) -> float:
        """The number of equal strata in which a missed event would weigh as much."""
        shares = self.strata.shares
        return 1 / max(math.sqrt(shares @ self._leverage), 1 / len(shares))

    def _at_others(self, coefficients: Host) -> Host:
        """Evaluate the kernel part of fits at the points outside the basis."""
        if not len(self.others):
            return np.empty((0, coefficients.shape[1]))
        rows = on_host(self.others, len(coefficients))
        chunks = rows.backend.chunks(len(coefficients), self.others)
        parts = [self.basis.features(rows.kernels, *c) @ coefficients for c in chunks]
        return np.concatenate(parts)

    def _fit(self, gains: Host, values: Host) -> tuple[Host, Host]:
        """Return the coefficients of fits, and the residuals of the fits s_j."""
        basis, m = self.basis, len(self.basis.points)
        coefficients = basis.vectors @ (gains * (basis.vectors.T @ values[:m]))
        left_out = coefficients / (basis.vectors**2 @ gains)
        fitted = basis.weights @ values[:m] + self._at_others(coefficients)
        return coefficients, np.concatenate([left_out, values[m:] - fitted])

    def estimate(self, values: Host) -> Estimate:
        """Estimate the means of (k, q) real values, each with its own best ridge."""
        basis, m, shares = self.basis, len(self.basis.points), self.strata.shares
        leverage = self._leverage
        scores = [leverage @ self._fit(g[:, None], values)[1] ** 2 for g in basis.gains]
        ridges = np.argmin(scores, axis=0)
        coefficients, residuals = self._fit(basis.gains[ridges].T, values)
        own, own_square = self.cardinal[:, ridges].mT

        mean = basis.weights @ values[:m] + self.means @ coefficients
        mean += shares @ residuals - shares[:m] @ (own * residuals[:m])
        terms = leverage[:, None] * residuals**2
        # At the edge of the sample, fits extrapolate, and miss the rest of a stratum by
        # more than its drawn row. L_j grows there too; in the interior it is below 1.
        terms[:m] *= np.maximum(2 * own_square, 1)
        # With skewed residuals, a low estimate comes with a low variance. Halving the
        # degrees of freedom allows for that.
        rule = terms.sum(axis=0) * widening(terms, 2)
        # An indicator's hits in light strata say nothing of misses in heavy ones.
        low, high = values.min(axis=0), values.max(axis=0)
        step = np.all((values == low) | (values == high), axis=0) * (high - low)
        rule = np.maximum(rule, step**2 * (shares @ leverage) / 2)
        if self.order != "independent":
            return Estimate(mean, rule, self._along_rows(coefficients, residuals))
        # As in the jackknife: a heavy row draws the mean towards itself.
        squares = self.strata.squares
        squares = squares / np.maximum(1 - np.sqrt(squares), 2.0**-30) ** 2
        factor = student_factor(2 / squares.sum() + 1)
        return Estimate(mean, rule, factor * (squares @ (values - mean) ** 2))

    def _along_rows(self, coefficients: Host, residuals: Host) -> Host:
        """Return the variance of the mean over all rows, as those of s and f - s."""
        sums = self.batches @ coefficients
        smooth = variance_of_total(sums, np.sum(sums**2, axis=0), "chains")
        rough = self.slowest * (self.strata.squares @ residuals**2)
        # A ridge leaves part of what it fits in the residuals, so the two correlate.
        variance: Host = smooth + rough + np.sqrt(smooth * rough)
        return variance


stored(Surrogate, Strata, _Basis)
