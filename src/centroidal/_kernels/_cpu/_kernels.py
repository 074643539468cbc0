"""The tuned twin of each portable primitive: a thin face on the kernels."""

import math
from typing import Any

import numpy as np

from ..._arrays import Array, Host
from .._cuts import rows_for_threads
from .._exact import Totals
from .._portable import Clusters
from .._types import Block, Frame
from . import _seeds, _sums
from ._baton import BATON, linger
from ._centers import CpuCenters, Layout
from ._intervals import CpuIntervals
from ._kernel_means import CpuKernelMeans
from ._labeller import Labeller
from ._seeds import Seeder
from ._simd import LANES
from ._sums import Sums

_NO_WEIGHTS = np.empty(0)
_NO_WEIGHTS.flags.writeable = False
_NO_MEANS, _NO_SUMS = np.empty((0, 0)), np.empty((0, 0, 0))


def _weights(block: Block) -> Host:
    return _NO_WEIGHTS if block.weights is None else block.weights


class CpuKernels(CpuIntervals, CpuKernelMeans):
    """Numba kernels, for C-contiguous NumPy blocks."""

    threaded = True
    _layout: Layout | None = None

    def block_rows(self, n: int, d: int, k: int, threads: int) -> int:
        return rows_for_threads(n, d, k, threads)

    def linger(self, counter: Host, value: int) -> None:
        linger(counter, value, BATON)

    def extent(self, x: Array) -> tuple[float, float]:
        return _sums.extent(x, x.size, BATON)

    def prepare(self, frame: Frame, centers: Host) -> CpuCenters:
        if self._layout is None or self._layout.frame is not frame:
            self._layout = Layout(frame)
        return CpuCenters(self._layout, centers)

    def nearest(self, block: Block, centers: CpuCenters) -> Array:
        labeller = Labeller(block.x, centers, reused=False)
        labeller.follow(block.x, centers)
        return labeller.labels()

    def step(
        self, block: Block, centers: CpuCenters, cache: Labeller | None
    ) -> tuple[Sums, Labeller]:
        x, layout = block.x, centers.layout
        cache = cache or Labeller(x, centers, reused=True)
        whole, loose = cache.follow(x, centers)
        (n, d), proofs = x.shape, cache.proofs
        change = _sums.new_sums(n, d, centers.k, layout.frame)
        route = proofs.order, cache.counted, proofs.labels, whole, loose
        tables = np.empty(n, np.int32), *layout.grids, *change
        _sums.accumulate(x, _weights(block), *route, *tables, BATON)
        return change, cache

    def merge(self, change: Sums, other: Sums) -> Sums:
        _sums.add(*change, *other, _NO_MEANS)
        return change

    def on_host(self, frame: Frame, change: Sums) -> Totals:
        sums, weights, touched = change
        sums = np.where(touched[:, None, None], sums[:, :, : len(frame.origin)], 0)
        return Totals(sums, weights[: len(sums) + 1])

    def advance(self, frame: Frame, totals: Any, change: Sums) -> Clusters:
        k, d = len(change.sums), len(frame.origin)
        moved = math.fsum(change.weights[k].tolist())
        if totals is None:
            totals = change, np.full((k + 1, d), np.nan)
            change = Sums(_NO_SUMS, np.zeros(change.weights.shape), change.touched)
        (sums, weights, touched), means = totals
        _sums.add(sums, weights, touched, *change, means)
        return Clusters(totals, weights[:k], moved, means[:k])

    def labels(self, cache: Labeller) -> Array:
        return cache.labels()

    def distances(self, block: Block, centers: CpuCenters, labels: Array) -> Array:
        out = np.empty(len(labels))
        _sums.distances(block.x, centers.values, labels, out, BATON)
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
        return _seeds.keep_seed(*data, seeds.values, choice, cache.state, BATON), cache

    def draw(self, block: Block, quantiles: Host, cache: Seeder) -> Host:
        rows = np.zeros(len(quantiles), np.int64)
        edges = np.empty(len(cache.state.potentials) + 1)
        _seeds.draw(_weights(block), quantiles, cache.state, len(block.x), edges, rows)
        return rows
