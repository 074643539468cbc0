"""Sets of real numbers on the host, as (m, 2) arrays of sorted, disjoint intervals."""

import numpy as np

from .._arrays import Host


def remove(allowed: Host, starts: Host, ends: Host) -> Host:
    """Remove open intervals, which may overlap, from a set."""
    # The sorted ends of the forbidden intervals leave room only where a start
    # comes after the end before it, whichever intervals those belong to.
    starts = np.sort(np.concatenate([starts, [-np.inf], allowed[:, 1]]))
    ends = np.sort(np.concatenate([ends, allowed[:, 0], [np.inf]]))
    room = starts[1:] > ends[:-1]
    return np.array([ends[:-1][room], starts[1:][room]]).T


def subtract(first: Host, second: Host) -> Host:
    return remove(first, second[:, 0], second[:, 1])


def intersect(first: Host, second: Host) -> Host:
    return remove(
        first, np.append(-np.inf, second[:, 1]), np.append(second[:, 0], np.inf)
    )


def clip(allowed: Host, low: float, high: float) -> Host:
    clipped: Host = np.minimum(np.maximum(allowed, low), high)
    inside: Host = clipped[clipped[:, 0] < clipped[:, 1]]
    return inside


def union(*sets: Host) -> Host:
    """Join intervals in any order, which may touch or overlap."""
    starts, ends = np.sort(np.concatenate(sets), axis=0).T
    apart = starts[1:] > ends[:-1]
    first = np.append(starts[:1], starts[1:][apart])
    last = np.append(ends[:-1][apart], ends[-1:])
    return np.array([first, last]).T


def around(allowed: Host, point: float) -> tuple[float, float]:
    """Return the interval that holds `point`, or else the point alone."""
    for low, high in allowed.tolist():
        if low <= point <= high:
            return low, high
    return point, point
