"""Portable interval bounds: how far the data can slide before a label changes.

With g the speed of a row relative to a centre, and h the row's offset from that
centre along the direction, their squared distance after a displacement z is
``distance + 2 z g h + z**2 g**2``. So a row keeps its label while, for every other
centre, a quadratic in z stays non-negative.
"""

import math
from typing import Any, ClassVar, NamedTuple

import numpy as np

from .._arrays import Array, Host, to_host
from ._assign import Centers
from ._backend import Backend
from ._sets import remove
from ._tracks import TrackPrimitives, add_by_label, squares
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


def _tally(backend: Backend, labels: Array, groups: Array, table: Array) -> Array:
    xp = backend.xp
    codes = xp.arange(table.shape[1], dtype=groups.dtype, device=backend.device)
    return add_by_label(
        backend, xp.astype(groups[:, None] == codes, xp.float64), labels, table
    )


def _margins(backend: Backend, x: Array, labels: Array, centers: Array) -> Array:
    xp = backend.xp
    clusters = xp.arange(centers.shape[0], dtype=labels.dtype, device=backend.device)

    def margin(rows: Array, own: Array) -> Array:
        distances = xp.sqrt(squares(backend, rows, centers))
        is_own = own[:, None] == clusters
        nearest = xp.sum(xp.where(is_own, distances, 0.0), axis=1)
        second = xp.min(xp.where(is_own, xp.inf, distances), axis=1)
        return second * (1 - 2.0**-30) - nearest

    return backend.map_chunks(margin, x.shape[1] + centers.shape[0], x, labels)


class IntervalPrimitives(TrackPrimitives):
    """The part of `PortableKernels` that selective tests use."""

    keeps_margins: ClassVar[bool] = False
    """Whether `margins` costs much less than a pass over the rows."""

    def tally(self, labels: Array, groups: Array, k: int, n_groups: int) -> Host:
        """Count the rows by int32 label and group, in a (k, n_groups) table."""
        backend = self.backend
        add, table = backend.compiled(_tally), backend.put(np.zeros((k, n_groups)))
        for chunk in backend.chunks(
            backend.transfer_width(k) + n_groups, labels, groups
        ):
            table = add(*chunk, table)
        return to_host(table).astype(np.int64)

    def project(
        self, x: Array, origins: Host, labels: Array | None, basis: Host
    ) -> Array:
        """Return ``(x - origins[labels]) @ basis`` in float64; None labels all as 0."""
        xp, put = self.backend.xp, self.backend.put
        own = put(origins) if labels is None else xp.take(put(origins), labels, axis=0)
        return (xp.astype(x, xp.float64, copy=False) - own) @ put(basis)

    def margins(self, block: Block, labels: Array, centers: Any, cache: Any) -> Array:
        """Bound from below how much farther each row's second centre is than its own.

        `cache` is that of the step to these `centers`, or None.
        """
        return self.backend.compiled(_margins)(block.x, labels, centers.values)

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
