"""The tuned twin of each portable primitive: a thin face on the kernels."""

import math
import os
from typing import Any

import numpy as np

from ..._arrays import Array, Host
from .._exact import Totals
from .._portable import Clusters
from .._types import Block, Frame
from . import _seeds, _sums
from ._centers import CpuCenters, Layout
from ._intervals import CpuIntervals
from ._kernel_means import CpuKernelMeans
from ._labeller import LARGEST_BLOCK, Labeller
from ._linger import linger
from ._seeds import Seeder
from ._simd import LANES, TILE
from ._sums import Sums
from ._tiles import padded

_NO_WEIGHTS = np.empty(0)
_NO_WEIGHTS.flags.writeable = False


def _weights(block: Block) -> Host:
    return _NO_WEIGHTS if block.weights is None else block.weights


class CpuKernels(CpuIntervals, CpuKernelMeans):
    """Numba kernels, for C-contiguous NumPy blocks."""

    threaded = True
    _layout: Layout | None = None

    def block_rows(self, n: int, d: int, k: int, threads: int) -> int:
        cycles = n * (k * (d / 32 + 0.1) + d + 10)
        # A block must outlast its hand-over to a thread, and not delay Ctrl-C.
        per_thread = max(math.ceil(cycles / threads / 6e8), 2 if cycles > 2e7 else 1)
        per_thread = max(per_thread, math.ceil(n / threads / LARGEST_BLOCK))
        count = min(threads * per_thread, max(int(cycles / 1.2e6), 1))
        return min(padded(math.ceil(n / count), TILE), LARGEST_BLOCK)

    def linger(self, counter: Host, value: int) -> None:
        if hasattr(os, "sched_yield"):
            linger(counter, value)

    def extent(self, x: Array) -> tuple[float, float]:
        return _sums.extent(x, x.size)

    def prepare(self, frame: Frame, centers: Host) -> CpuCenters:
        if self._layout is None or self._layout.frame is not frame:
            self._layout = Layout(frame)
        return CpuCenters(self._layout, centers)

    def nearest(self, block: Block, centers: CpuCenters) -> Array:
        return Labeller(block.x, centers, reused=False).labels()

    def step(
        self, block: Block, centers: CpuCenters, cache: Labeller | None
    ) -> tuple[Sums, Labeller]:
        (n, d), k, layout = block.x.shape, centers.k, centers.layout
        if cache is None:
            cache = Labeller(block.x, centers, reused=True)
        else:
            cache.follow(block.x, centers)
        totals, departures = _sums.new_sums(n, k, d, layout.frame)
        labels, _, order, *_ = cache.proofs
        whole, loose = cache.screened
        route = order, cache.counted, labels, whole, loose, np.empty(n, np.int32)
        tables = *layout.grids, *totals, departures
        _sums.accumulate(block.x, _weights(block), *route, *tables)
        return totals, cache

    def merge(self, change: Sums, other: Sums) -> Sums:
        _sums.add(*change, *other)
        return change

    def on_host(self, frame: Frame, change: Sums) -> Totals:
        sums = change.sums[:, :, : len(frame.origin)]
        return Totals(np.where(change.touched[:, None, None], sums, 0), change.weights)

    def advance(self, frame: Frame, totals: Any, change: Sums) -> Clusters:
        moved = math.fsum(change.weights[-1].tolist())
        if totals is None:
            totals = change, np.full((len(change.weights), len(frame.origin)), np.nan)
        else:
            self.merge(totals[0], change)
        (sums, weights, _), means = totals
        _sums.means(sums, weights, change.touched, means)
        return Clusters(totals, weights[:-1], moved, means[:-1])

    def labels(self, cache: Labeller) -> Array:
        return cache.labels()

    def distances(self, block: Block, centers: CpuCenters, labels: Array) -> Array:
        out = np.empty(len(labels))
        _sums.distances(block.x, centers.values, labels, out)
        return out

    def total(self, block: Block, values: Array) -> tuple[float, float]:
        return _sums.total(values, _weights(block), np.empty(LANES))

    def start_seeding(self, block: Block, frame: Frame, distances: Array) -> Seeder:
        return Seeder(distances, _weights(block), frame)

    def seed_distances(self, block: Block, cache: Seeder) -> Array:
        return cache.state.distances[: len(block.x)]

    def potential(self, block: Block, cache: Seeder) -> float:
        return float(np.add.reduce(cache.state.potentials))

    def try_seeds(
        self, block: Block, seeds: CpuCenters, cache: Seeder
    ) -> tuple[Host, Seeder]:
        return cache.gains(block.x, _weights(block), seeds), cache

    def keep_seed(
        self, block: Block, seeds: CpuCenters, choice: int, cache: Seeder
    ) -> tuple[float, Seeder]:
        data = block.x, _weights(block), seeds.layout.frame.scale
        return _seeds.keep_seed(*data, seeds.values, choice, cache.state), cache

    def draw(self, block: Block, quantiles: Host, cache: Seeder) -> Host:
        rows = np.zeros(len(quantiles), np.int64)
        edges = np.empty(len(cache.state.potentials) + 1)
        _seeds.draw(_weights(block), quantiles, cache.state, len(block.x), edges, rows)
        return rows
