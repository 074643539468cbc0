"""A screen for interval bounds: it finds the few rows that can narrow the set."""

from typing import Any

import numpy as np

from ..._arrays import Array, Host
from .._types import Block, Motion, Narrowed
from . import _simd as simd
from ._bounds import unsort
from ._centers import CpuCenters
from ._compile import inline, kernel
from ._labeller import Labeller
from ._simd import LANES, unsigned
from ._tiles import direct_distances
from ._tracks import CpuTracks, frozen

_MOST_AXES = 4
"""For more, a matrix product is faster."""


@inline
def _dips(a: float, b: float, c: float, allowed: Host) -> bool:
    """Tell whether ``a z**2 + 2 b z + c`` is negative at some `allowed` z."""
    for interval in range(allowed.shape[0]):
        low, high = allowed[interval, 0], allowed[interval, 1]
        if min((a * low + 2 * b) * low, (a * high + 2 * b) * high) + c < 0:
            return True
        if a > 0 and a * low < -b < a * high and b * b > a * c:
            return True
    return False


@kernel
def find_suspects(
    x: Host,
    start: int,
    labels: Host,
    speeds: Host,
    columns: Host,
    origin: Host,
    along: Host,
    motion: Motion,
    allowed: Host,
    distances: Host,
    out: Host,
) -> tuple[int, int]:
    """List rows from `start` on until `out` is full; return (count, next row).

    `along` is each centre's offset from `origin` along the direction. `allowed`
    has finite ends.
    """
    direction, center_speeds, resolution = motion
    count = 0
    for row in range(start, x.shape[0]):
        direct_distances(x, row, columns, distances)
        own = labels[row]
        offset = -along[own]
        for column in range(x.shape[1]):
            offset += (np.float64(x[row, column]) - origin[column]) * direction[column]
        for center in range(along.size):
            relative = speeds[row] - center_speeds[center]
            lag = center_speeds[own] - center_speeds[center]
            a = lag * (2 * relative - lag)
            b = relative * (along[own] - along[center]) + lag * offset
            c = distances[center] - distances[own]
            near_tie = c <= 3 * resolution * np.sqrt(distances[center])
            if center != own and (near_tie or _dips(a, b, c, allowed)):
                out[count] = row
                count += 1
                break
        if count == out.size:
            return count, row + 1
    return count, x.shape[0]


@kernel
def _tally(labels: Host, groups: Host, out: Host) -> None:
    for row in range(len(labels)):
        out[unsigned(labels[row]), unsigned(groups[row])] += 1


@kernel
def _project(x: Host, origins: Host, labels: Host, axes: Host, out: Host) -> None:
    """`labels` is empty if all are 0."""
    d = x.shape[1]
    for row in range(len(x)):
        own = labels[row] * d if labels.size else 0
        for axis in range(len(axes)):
            total = simd.full(0.0, LANES)
            for column in range(0, d, LANES):
                values = simd.load_first(x, row * d + column, d - column, LANES)
                origin = simd.load_first(origins, own + column, d - column, LANES)
                along = simd.load_first(axes, axis * d + column, d - column, LANES)
                total = simd.multiply_add(
                    simd.to_float64(values) - origin, along, total
                )
            out[row, axis] = simd.add_lanes(total)


class CpuIntervals(CpuTracks):
    """The part of `CpuKernels` that selective tests use."""

    keeps_margins = True

    def tally(self, labels: Array, groups: Array, k: int, n_groups: int) -> Host:
        out = np.zeros((k, n_groups), np.int64)
        _tally(labels, groups, out)
        return out

    def project(
        self, x: Array, origins: Host, labels: Array | None, basis: Host
    ) -> Array:
        if basis.shape[1] > _MOST_AXES:
            return super().project(x, origins, labels, basis)
        out = np.empty((len(x), basis.shape[1]))
        labels = np.empty(0, np.int32) if labels is None else labels
        _project(frozen(x), frozen(origins), labels, frozen(basis.T), out)
        return out

    def margins(
        self, block: Block, labels: Array, centers: CpuCenters, cache: Labeller | None
    ) -> Array:
        if cache is None:
            return super().margins(block, labels, centers, cache)
        by_row = np.empty(len(labels), np.float32)
        unsort(cache.proofs.margins, cache.proofs.order, by_row)
        return by_row * np.float64(1 / centers.layout.frame.scale)

    def narrow(
        self,
        block: Block,
        labels: Array,
        speeds: Array,
        centers: Any,
        motion: Motion,
        allowed: Host,
    ) -> Narrowed:
        layout, columns = centers.layout, centers.columns
        portable_centers = super().prepare(layout.frame, centers.values)
        along = (centers.values - layout.origin) @ motion.direction
        fixed = labels, speeds, columns, layout.origin, along, motion
        distances = np.empty(columns.shape[1])
        # Each batch of suspects narrows the set, which leaves fewer for the next.
        start, batch, tied = 0, 256, False
        while start < len(labels):
            rows = np.empty(batch, np.int32)
            finite = np.clip(allowed, -(2.0**1000), 2.0**1000)
            count, start = find_suspects(
                frozen(block.x), start, *fixed, finite, distances, rows
            )
            rows, batch = rows[:count], 2 * batch
            if count == 0:
                break
            suspects = Block(block.x[rows], None), labels[rows], speeds[rows]
            allowed, tie = super().narrow(*suspects, portable_centers, motion, allowed)
            tied |= tie
        return Narrowed(allowed, tied)
