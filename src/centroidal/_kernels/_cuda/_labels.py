"""Exact labels: list the rows that may have moved, screen them, and settle doubts.

A row's *margin* is a lower bound on how much farther any other centre is than its
own. While the centres' drift has not used it up, the row is skipped (Hamerly, 2010).
"""

import math
from typing import NamedTuple

import numpy as np

from ..._arrays import Array
from ._centers import CudaCenters, Table, make_table
from ._compile import THREADS
from ._device import Device
from ._hardware import cuda, rounded_product, span
from ._screen import GROUP, LARGEST_DRIFT, Tiling, row_at, screen
from ._warp import WARP, lane, team_min, warp_count, warp_index

_ROWS_PER_THREAD = 8
_LISTED_PER_BLOCK = _ROWS_PER_THREAD * THREADS
_ROUND_DOWN = np.float32(1 - 2.0**-22)


class Proofs(NamedTuple):
    """A block's labels, and how safe each is."""

    labels: Array
    margins: Array
    centers: CudaCenters


class Found(NamedTuple):
    """The labels of the first ``counts[0]`` rows in a list, or of all rows."""

    listed: Array
    counts: Array
    fresh: Array


def list_stale(
    labels: Array,
    margins: Array,
    drifts: Array,
    sizes: Array,
    listed: Array,
    counts: Array,
) -> None:
    """Take the drifts from the margins, and list the rows that have none left."""
    found = cuda.shared.array(_LISTED_PER_BLOCK, np.uint32)
    tally = cuda.shared.array(2, np.int32)
    left = cuda.local.array(_ROWS_PER_THREAD, np.float32)
    thread, threads = cuda.threadIdx.x, cuda.blockDim.x
    largest, last = np.float32(sizes[LARGEST_DRIFT]), labels.size - 1
    rows = threads * _ROWS_PER_THREAD
    for first in span(cuda.blockIdx.x * rows, labels.size, cuda.gridDim.x * rows):
        if thread == 0:
            tally[0] = 0
        for r in range(_ROWS_PER_THREAD):
            row = np.uint32(min(first + r * threads + thread, last))
            drift = drifts[np.uint32(labels[row])] + largest
            left[r] = (margins[row] - drift) * _ROUND_DOWN
        cuda.syncthreads()
        for r in range(_ROWS_PER_THREAD):
            row = np.uint32(first + r * threads + thread)
            if row <= last:
                if left[r] > 0:
                    margins[row] = left[r]
                else:
                    found[cuda.atomic.add(tally, 0, 1)] = row
        cuda.syncthreads()
        count = tally[0]
        if thread == 0 and count:
            tally[1] = cuda.atomic.add(counts, 0, count)
        cuda.syncthreads()
        for index in span(thread, count, threads):
            listed[np.uint32(tally[1] + index)] = found[index]


def settle(
    x: Array,
    columns: Array,
    k: int,
    listed: Array,
    counts: Array,
    fresh: Array,
    doubtful: Array,
) -> None:
    """Label doubtful rows by direct distance to the centres that their masks name."""
    groups = np.uint32(columns.shape[2])
    for index in span(warp_index(), counts[1], warp_count()):
        place = doubtful[index]
        row, mask = row_at(listed, place), np.uint32(fresh[place])
        best, label = math.inf, -1
        for pair in span(lane(), cuda.popc(mask) * np.int64(groups), WARP):
            remaining, group = np.int64(mask), np.uint32(pair) % groups
            for _ in span(0, np.uint32(pair) // groups, 1):
                remaining &= remaining - 1
            position = np.uint32(cuda.ffs(remaining) - 1)
            center = np.int64(group) * GROUP + np.int64(position)
            if center < k:
                total = 0.0
                for column in span(0, x.shape[1], 1):
                    gap = np.float64(x[row, column]) - np.float64(
                        columns[column, position, group]
                    )
                    total += rounded_product((gap, gap))
                if total < best or (total == best and center < label):
                    best, label = total, center
        nearest = team_min(best, WARP)
        label = team_min(label if best == nearest else k, WARP)
        if lane() == 0:
            fresh[place] = label


def _label(
    device: Device,
    x: Array,
    centers: CudaCenters,
    table: Table,
    listed: Array,
    margins: Array,
) -> Found:
    (n, d), k = x.shape, len(centers.host)
    found = Found(listed, table.counts, device.empty(n, np.int32))
    doubtful = device.empty(n, np.uint32)
    inputs = x, table.offsets, table.factors, table.norms, table.sizes
    shape = d, *Tiling.of(k, d), device.capability
    device.launch(screen, n, *inputs, *found, doubtful, margins, *shape)
    device.launch(settle, min(n * WARP, 2**18), x, table.columns, k, *found, doubtful)
    return found


def label_all(device: Device, x: Array, centers: CudaCenters, margins: Array) -> Found:
    """Label every row, and fill `margins` unless it is empty."""
    table = make_table(device, centers, centers)
    return _label(device, x, centers, table, device.empty(0, np.uint32), margins)


def label_stale(
    device: Device, x: Array, centers: CudaCenters, proofs: Proofs
) -> Found:
    """Label the rows whose `proofs` do not hold for `centers`; update the margins."""
    table, listed = (
        make_table(device, centers, proofs.centers),
        device.empty(len(x), np.uint32),
    )
    rows = proofs.labels, proofs.margins, table.drifts, table.sizes
    device.launch(
        list_stale, -(-len(x) // _ROWS_PER_THREAD), *rows, listed, table.counts
    )
    return _label(device, x, centers, table, listed, proofs.margins)
