"""Portable interval bounds: how far the data can slide before a label changes.

With g the speed of a row relative to a centre, and h the row's offset from that
centre along the direction, their squared distance after a displacement z is
``distance + 2 z g h + z**2 g**2``. So a row keeps its label while, for every other
centre, a quadratic in z stays non-negative.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from .._arrays import Array, Host
from ._assign import Centers
from ._backend import Backend
from ._types import Block, Motion, Narrowed


class Limits(NamedTuple):
    low: Array
    high: Array
    tied: Array
    is_gap: Array
    """(k, m): whether a comparison also forbids a bounded stretch within them."""
    gap_starts: Array
    gap_ends: Array


def limits(
    backend: Backend,
    x: Array,
    labels: Array,
    speeds: Array,
    centers: Centers,
    direction: Array,
    center_speeds: Array,
    resolution: Array,
    window: Array,
) -> Limits:
    """Narrow `window`, a (low, high) pair, to where the rows keep their labels."""
    xp = backend.xp
    x = xp.astype(x, xp.float64, copy=False)
    origin = xp.astype(centers.origin, xp.float64)
    clusters = xp.arange(center_speeds.shape[0], device=backend.device)
    is_own = xp.astype(clusters, labels.dtype)[:, None] == labels
    distance = backend.squared_distances(x, centers.values)
    own_distance = xp.sum(xp.where(is_own, distance, 0.0), axis=0)
    along = xp.sum((centers.values - origin) * direction, axis=1)
    own_along, own_speed = xp.take(along, labels), xp.take(center_speeds, labels)

    # a z**2 + 2 b z + c, written so that equal speeds give exact zeros.
    relative = speeds - center_speeds[:, None]
    lag = own_speed - center_speeds[:, None]
    a = lag * (relative + (speeds - own_speed))
    b = relative * (own_along - along[:, None])
    # A matrix product would round a row differently in another chunk.
    b = b + lag * (xp.sum((x - origin) * direction, axis=1) - own_along)
    c = distance - own_distance
    tied = (c <= 2 * resolution * xp.sqrt(distance)) & ((a != 0) | (b != 0))
    c = xp.where(tied, 0.0, c)

    discriminant = b * b - a * c
    crosses = (discriminant > 0) | (a < 0)
    root = xp.sqrt(xp.where(discriminant > 0, discriminant, 0.0))
    q = -(b + xp.where(b < 0, -root, root))
    near = xp.where(q == 0, 0.0, c / q)
    far = xp.where(a == 0, q * xp.inf, q / a)
    first, last = xp.minimum(near, far), xp.maximum(near, far)

    # The quadratic is negative outside its roots if a < 0, else between them.
    outside, between = crosses & (a < 0), crosses & (a >= 0)
    between = between & ~(tied & (last > 0))
    lows = xp.where(between & (first == -xp.inf), last, -xp.inf)
    highs = xp.where(between & (last == xp.inf), first, xp.inf)
    low = xp.maximum(window[0], xp.max(xp.where(outside, first, lows)))
    highs = xp.where(outside & ~(tied & (last <= 0)), last, highs)
    high = xp.minimum(window[1], xp.min(highs))
    is_gap = between & (last > low) & (first < high)
    return Limits(low, high, xp.any(tied), is_gap, first, last)


def remove(allowed: Host, starts: Host, ends: Host) -> Host:
    """Remove open intervals from a sorted (m, 2) set of closed ones."""
    # The sorted ends of the forbidden intervals leave room only where a start
    # comes after the end before it, whichever intervals those belong to.
    starts = np.sort(np.concatenate([starts, [-np.inf], allowed[:, 1]]))
    ends = np.sort(np.concatenate([ends, allowed[:, 0], [np.inf]]))
    room = starts[1:] > ends[:-1]
    return np.stack([ends[:-1][room], starts[1:][room]], axis=1)


def intersect(first: Host, second: Host) -> Host:
    """Intersect two sorted (m, 2) sets of intervals."""
    gap_starts = np.concatenate([[-np.inf], second[:, 1]])
    return remove(first, gap_starts, np.concatenate([second[:, 0], [np.inf]]))


class IntervalPrimitives:
    """The part of `PortableKernels` that selective tests use."""

    backend: Backend

    def narrow(
        self,
        block: Block,
        labels: Array,
        speeds: Array,
        centers: Any,
        motion: Motion,
        allowed: Host,
    ) -> Narrowed:
        """Keep the `allowed` displacements at which every row keeps its label."""
        backend = self.backend
        find_limits = backend.compiled(limits)
        moving = [backend.put(np.asarray(part)) for part in motion]
        width = 8 * len(motion.center_speeds) + block.x.shape[1]
        tied = False
        for chunk in backend.chunks(width, block.x, labels, speeds):
            if len(allowed) == 0:
                break
            window = backend.put(np.array([allowed[0, 0], allowed[-1, 1]]))
            found = find_limits(*chunk, centers, *moving, window)
            starts, ends = backend.compress_to_host(
                found.is_gap, found.gap_starts, found.gap_ends
            )
            allowed = remove(
                allowed,
                np.append(starts, [-math.inf, float(found.high)]),
                np.append(ends, [float(found.low), math.inf]),
            )
            tied |= bool(found.tied)
        return Narrowed(allowed, tied)
