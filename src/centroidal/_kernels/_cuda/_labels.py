"""Exact labels: list the rows that may have moved, screen them, and settle doubts.

A row's *margin* is a lower bound on how much farther any other centre is than its
own. While the centres' drift has not used it up, the row is skipped (Hamerly, 2010).
"""

import math

import numpy as np

from ..._arrays import Array
from ._centers import CudaCenters, Table, fill_table
from ._compile import THREADS
from ._device import Device
from ._hardware import cuda, rounded_product, span
from ._screen import COARSE, GROUP, LARGEST_DRIFT, screen, tilings
from ._warp import (
    WARP,
    int64,
    lane,
    team_min,
    uint32,
    warp_count,
    warp_index,
)

_ROWS_PER_THREAD = 8
_LISTED_PER_BLOCK = _ROWS_PER_THREAD * THREADS
_ROUND_DOWN = np.float32(1 - 2.0**-22)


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
            row = uint32(min(first + r * threads + thread, last))
            drift = drifts[uint32(labels[row])] + largest
            left[r] = (margins[row] - drift) * _ROUND_DOWN
        cuda.syncthreads()
        for r in range(_ROWS_PER_THREAD):
            row = uint32(first + r * threads + thread)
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
            listed[uint32(tally[1] + index)] = found[index]


def settle(
    x: Array, columns: Array, k: int, doubtful: Array, counts: Array, labels: Array
) -> None:
    """Label doubtful rows by direct distance to the centres that their masks name."""
    groups = uint32(columns.shape[2])
    for index in span(warp_index(), counts[0], warp_count()):
        row = doubtful[index]
        mask = uint32(labels[row])
        best, label = math.inf, -1
        for pair in span(lane(), cuda.popc(mask) * int64(groups), WARP):
            remaining, group = int64(mask), uint32(pair) % groups
            for _ in span(0, uint32(pair) // groups, 1):
                remaining &= remaining - 1
            position = uint32(cuda.ffs(remaining) - 1)
            center = int64(group) * GROUP + int64(position)
            if center < k:
                total = 0.0
                for column in span(0, x.shape[1], 1):
                    gap = np.float64(x[row, column]) - columns[column, position, group]
                    total += rounded_product((gap, gap))
                if total < best or (total == best and center < label):
                    best, label = total, center
        nearest = team_min(best, WARP)
        label = team_min(label if best == nearest else k, WARP)
        if lane() == 0:
            labels[row] = label


class Labeller:
    """A block's labels, and the margins that let them follow the centres."""

    def __init__(
        self, device: Device, x: Array, centers: CudaCenters, *, reused: bool
    ) -> None:
        self._device, self._centers = device, centers
        self.labels = device.empty(len(x), np.int32)
        self.margins = device.empty(len(x) if reused else 0, np.float32)
        """In the frame's scale."""
        self._label(x, fill_table(device, centers, centers), device.empty(0, np.uint32))

    def follow(self, x: Array, centers: CudaCenters) -> None:
        device = self._device
        table = fill_table(device, centers, self._centers)
        self._centers, listed = centers, device.empty(len(x), np.uint32)
        rows = self.labels, self.margins, table.drifts, table.sizes, listed
        device.launch(list_stale, -(-len(x) // _ROWS_PER_THREAD), *rows, table.counts)
        self._label(x, table, listed)

    def _label(self, x: Array, table: Table, listed: Array) -> None:
        device = self._device
        counts = table.counts
        n, d = x.shape
        k = len(table.drifts)
        inputs = x, table.offsets, table.norms, table.lengths, table.sizes
        for tiling in tilings(k, d):
            factors = table.coarse if tiling.width == COARSE else table.fine
            doubtful = device.empty(n, np.uint32)
            rows = listed, doubtful, counts, self.labels, self.margins
            shape = d, min(device.run_for(x), tiling.width), *tiling, device.capability
            device.launch(screen, n, *inputs, factors.reshape(-1), *rows, *shape)
            listed, counts = doubtful, counts[1:]
        doubts = listed, counts, self.labels
        device.launch(settle, min(n * WARP, 2**18), x, table.columns, k, *doubts)
