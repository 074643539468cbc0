"""Statistics of a row's shape, which the choice of nodes must leave unbiased.

With many columns, the discrepancy is lowest for untypical rows, such as those with one
large entry. Each column's distribution is then a little off, all in the same way, and
a sum over the columns, such as a log-likelihood, adds those errors up.
"""

import numpy as np

from .._arrays import Host

_REDUNDANT = 0.01
"""Combinations of the statistics with less variance than this are not magnified."""


def _ranks(column: Host) -> Host:
    """Return mid-ranks, scaled to lie strictly between -1 and 1."""
    _, inverse, counts = np.unique(column, return_inverse=True, return_counts=True)
    ranks: Host = ((2 * np.cumsum(counts) - counts) / len(column) - 1)[inverse]
    return ranks


def shapes(z: Host) -> Host:
    """Return uncorrelated statistics of standardised rows, of mean 0 and variance 1.

    They are sums over the columns of powers of the ranks, and the largest entry.
    """
    sums = np.zeros((9, len(z)))
    for column in z.T:
        u, skew = _ranks(column), column.mean() - np.median(column)
        tail = -np.log1p(-np.abs(u))
        even = np.stack([u * u, (u * u) ** 2, tail * tail])
        sums[:3] += even
        # Skewed columns are off the most, and towards a side that their skew gives.
        sums[3:6] += abs(skew) * even
        sums[6:] += skew * np.stack([u, u * u * u, np.copysign(tail, u)])
    table = np.vstack([sums, _ranks(np.abs(z).max(axis=1))]).T
    table -= table.mean(axis=0)
    table /= np.maximum(table.std(axis=0), 1e-9)
    variances, axes = np.linalg.eigh(table.T @ table / len(z))
    result: Host = table @ (axes / np.sqrt(variances + _REDUNDANT))
    return result
