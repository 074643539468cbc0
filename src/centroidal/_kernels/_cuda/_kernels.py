"""The CUDA twin of each portable primitive: a thin face on the kernels."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..._arrays import Array, Host
from .._backend import Backend
from .._exact import Totals
from .._portable import Clusters, PortableKernels
from .._seeds import SEED_TIE
from .._sets import remove
from .._types import Block, Frame, Motion, Narrowed
from . import _intervals, _kernel_means, _measures, _seeds, _sums
from ._centers import CudaCenters, Layout
from ._device import Device
from ._labels import Labeller
from ._seeds import Seeder
from ._warp import WARP, team_for

_LARGEST_BLOCK = 2**30
"""Rows are numbered in 32 bits; offsets into the data take 64."""
_ENTRIES_OF_COPIES = 2**19
_REDUCING_THREADS = 2**18


class Cache(NamedTuple):
    labeller: Labeller
    counted: Array
    """The cluster in whose totals each row is."""


class CudaKernels(PortableKernels):
    """Fused kernels, for CuPy and JAX blocks on an NVIDIA GPU."""

    grows_seeds = keeps_margins = True
    part_bits = _sums.PART_BITS
    _layout: Layout | None = None

    def __init__(self, backend: Backend, device: Device) -> None:
        super().__init__(backend)
        self.device = device

    def _data(self, block: Block) -> tuple[Array, Array]:
        return self.device.borrow(block.x), self._weights(block)

    def _weights(self, block: Block) -> Array:
        if block.weights is None:
            return self.device.empty(0, np.float64)
        return self.device.borrow(block.weights)

    def _by_warp(self, kernel: Any, size: int, *args: Array) -> Host:
        """Run a kernel that writes two numbers for each warp; return (2, warps)."""
        threads = self.device.threads_for(min(size // 8, _REDUCING_THREADS))
        out = self.device.empty((2, threads // WARP), np.float64)
        self.device.launch(kernel, threads, *args, out)
        return self.device.read(out)

    def block_rows(self, n: int, d: int, k: int, threads: int) -> int:
        return _LARGEST_BLOCK

    def extent(self, x: Array) -> tuple[float, float]:
        values = self.device.borrow(x).reshape(-1)
        largest, smallest = self._by_warp(_measures.extent, values.size, values)
        return float(largest.max()), float(smallest.min())

    def prepare(self, frame: Frame, centers: Host) -> CudaCenters:
        if self._layout is None or self._layout.frame is not frame:
            self._layout = Layout(self.device, frame)
        return CudaCenters(self._layout, centers, self.device.upload(centers))

    def nearest(self, block: Block, centers: CudaCenters) -> Array:
        device, x = self.device, self.device.borrow(block.x)
        return device.give(Labeller(device, x, centers, reused=False).labels)

    def step(
        self, block: Block, centers: CudaCenters, cache: Cache | None
    ) -> tuple[Any, Cache]:
        device, (x, weights) = self.device, self._data(block)
        (n, d), k, grids = x.shape, len(centers.host), centers.layout.grids
        is_first = cache is None
        if cache is None:
            labeller = Labeller(device, x, centers, reused=True)
            cache = Cache(labeller, device.empty(n, np.int32))
        else:
            cache.labeller.follow(x, centers)

        sum_parts, weight_parts = grids[0].shape[1], grids[1].shape[1]
        width = d * sum_parts + 2 * weight_parts
        copies = min(max(_ENTRIES_OF_COPIES // (k * width), 1), 16, -(-n // 64))
        change = device.zeros((copies, k, width), np.float64)
        inputs = x, weights, cache.labeller.labels, cache.counted, *grids
        own = _sums.own_table(k, width)
        table = change.reshape(copies, -1), k, *own
        threads = min(n, device.resident(6))
        depth = _sums.depth_for(n / threads)
        shape = d, _sums.team_for_moves(d), depth, weights.size > 0
        device.launch(_sums.accumulate, threads, *inputs, *table, int(is_first), *shape)
        return change, cache

    def merge(self, change: Any, other: Any) -> Any:
        total, copies = change[0].reshape(-1), other.reshape(len(other), -1)
        self.device.launch(_sums.add_copies, total.size, copies, total)
        return change

    def on_host(self, frame: Frame, change: Any) -> Totals:
        parts, table = len(frame.weight_grid), self.device.read(change).sum(axis=0)
        joined, left, sums = np.hsplit(table, [parts, 2 * parts])
        weights = np.vstack([joined - left, joined.sum(axis=0)])
        return Totals(sums.reshape(len(sums), -1, len(frame.origin)), weights)

    def advance(self, frame: Frame, totals: Any, change: Any) -> Clusters:
        device, parts, k = self.device, len(frame.weight_grid), change.shape[1]
        if totals is None:
            totals = device.zeros(change.shape[1:], np.float64)
        device.launch(_sums.add_change, totals.size, change, parts, totals)
        out = device.empty((k, 2 * parts + len(frame.origin)), np.float64)
        device.launch(_sums.report, out.size, totals, parts, out)
        joined, weights, means = np.hsplit(device.read(out), [parts, 2 * parts])
        return Clusters(totals, weights, math.fsum(joined.sum(axis=0)), means)

    def labels(self, cache: Cache) -> Array:
        return self.device.give(cache.labeller.labels)

    def distances(self, block: Block, centers: CudaCenters, labels: Array) -> Array:
        device, (n, d) = self.device, block.x.shape
        inputs = device.borrow(block.x), centers.values, device.borrow(labels)
        out, team = device.empty(n, np.float64), team_for(d)
        device.launch(_measures.distances, n * team, *inputs, out, team)
        return device.give(out)

    def total(self, block: Block, values: Array) -> tuple[float, float]:
        inputs = self.device.borrow(values), self._weights(block)
        sums, errors = self._by_warp(_measures.total, len(values), *inputs)
        terms = sums.tolist()
        high = math.fsum(terms)
        return high, math.fsum([*terms, -high, errors.sum()])

    def start_seeding(self, block: Block, frame: Frame, distances: Array) -> Seeder:
        device, n = self.device, len(distances)
        tile = _seeds.tile_rows(n)
        own = device.copy(device.borrow(distances)), device.zeros(n, np.uint8)
        cache = Seeder(*own, device.empty(-(-n // tile), np.float64), tile)
        self._keep(block, device.borrow(block.x), device.empty(0, np.float64), cache)
        return cache

    def seed_distances(self, block: Block, cache: Seeder) -> Array:
        return self.device.give(cache.distances)

    def _add_rows(self, values: Array) -> Array:
        device, out = self.device, self.device.empty(len(values), np.float64)
        device.launch(_seeds.add_rows, len(values) * device.threads, values, out)
        return out

    def _draw(
        self, block: Block, quantiles: Array, cache: Seeder, rows: Array
    ) -> Array:
        device, (x, weights) = self.device, self._data(block)
        values = device.empty((len(rows), x.shape[1]), x.dtype)
        inputs = x, weights, quantiles, cache.distances, cache.potentials, cache.tile
        device.launch(_seeds.draw, len(rows) * device.threads, *inputs, rows, values)
        return values

    def _try(self, block: Block, seeds: Array, cache: Seeder) -> Array:
        (count, d), tiles = seeds.shape, cache.potentials.size
        gains = self.device.empty((count, tiles), np.float64)
        inputs = *self._data(block), seeds, cache.distances, cache.marks, cache.tile
        shape = count, d, self.device.run_for(inputs[0]), _seeds.team_for_trial(d)
        self.device.launch(_seeds.try_seeds, tiles * WARP, *inputs, gains, *shape)
        return self._add_rows(gains)

    def _keep(
        self,
        block: Block,
        seeds: Array,
        gains: Array,
        cache: Seeder,
        winner: Array = None,
    ) -> None:
        winner = self.device.empty(1, np.int64) if winner is None else winner
        inputs = *self._data(block), seeds, gains, SEED_TIE, winner, *cache
        self.device.launch(_seeds.keep_seed, cache.potentials.size * WARP, *inputs)

    def potential(self, block: Block, cache: Seeder) -> float:
        return float(self.device.read(self._add_rows(cache.potentials[None, :]))[0])

    def try_seeds(
        self, block: Block, seeds: CudaCenters, cache: Seeder
    ) -> tuple[Host, Seeder]:
        return self.device.read(self._try(block, seeds.values, cache)), cache

    def keep_seed(
        self, block: Block, seeds: CudaCenters, choice: int, cache: Seeder
    ) -> tuple[float, Seeder]:
        gains = self.device.upload(np.eye(len(seeds.host))[choice])
        self._keep(block, seeds.values, gains, cache)
        return self.potential(block, cache), cache

    def draw(self, block: Block, quantiles: Host, cache: Seeder) -> Host:
        rows = self.device.empty(len(quantiles), np.int64)
        self._draw(block, self.device.upload(quantiles), cache, rows)
        return self.device.read(rows)

    def grow(self, block: Block, quantiles: Host, cache: Seeder) -> Host:
        device, uniforms = self.device, self.device.upload(quantiles)
        rounds = device.empty((len(quantiles), quantiles.shape[1] + 1), np.int64)
        for index, record in enumerate(rounds):
            seeds = self._draw(block, uniforms[index], cache, record[:-1])
            self._keep(block, seeds, self._try(block, seeds, cache), cache, record[-1:])
            # Ctrl-C cannot interrupt a wait for a long queue.
            if index % 64 == 63 and device.read(record)[-1] < 0:
                return device.read(rounds[:index])
        return device.read(rounds)

    def kernel_sums(self, rows: Array, weights: Array, points: Array) -> Array:
        device, (groups, m, _), p = self.device, rows.shape, len(points)
        out = device.zeros((groups, p), np.float64)
        length = min(max(groups * m * p // device.resident(16), 16), 256)
        inputs = [device.borrow(array) for array in (rows, weights, points)]
        tasks = groups * -(-m // length) * p
        device.launch(_kernel_means.kernel_sums, tasks, *inputs, length, out)
        return device.give(out)

    def tally(self, labels: Array, groups: Array, k: int, n_groups: int) -> Host:
        device, table = self.device, self.device.zeros(k * n_groups, np.int32)
        inputs = device.borrow(labels), device.borrow(groups), n_groups
        threads = min(len(labels) // 8, device.resident(8))
        device.launch(_intervals.tally, threads, *inputs, table)
        return device.read(table).reshape(k, n_groups).astype(np.int64)

    def margins(self, block: Block, labels: Array, centers: Any, cache: Any) -> Array:
        device, n = self.device, len(labels)
        if cache is None:
            labeller = Labeller(device, device.borrow(block.x), centers, reused=True)
        else:
            labeller = cache.labeller
        out, unit = device.empty(n, np.float64), 1 / centers.layout.frame.scale
        device.launch(_intervals.rescale, n // 4, labeller.margins, unit, out)
        return device.give(out)

    def narrow(
        self,
        block: Block,
        labels: Array,
        speeds: Array,
        centers: Any,
        motion: Motion,
        allowed: Host,
    ) -> Narrowed:
        device, values = self.device, centers.host.astype(np.float64)
        origin = centers.layout.frame.origin.astype(np.float64)
        along = np.sum((values - origin) * motion.direction, axis=1)
        fixed = origin, values.ravel(), motion.direction, along, motion.center_speeds
        rows = [device.borrow(array) for array in (block.x, labels, speeds)]
        options = float(motion.resolution), _intervals.batch_for(len(values))
        tied, count = False, math.inf
        # Gaps that have been removed are not listed again.
        while count > _intervals.MOST_GAPS and len(allowed):
            found = np.zeros(_intervals.FIRST_GAP + 2 * _intervals.MOST_GAPS)
            found[:2] = allowed[0, 0], allowed[-1, 1]
            inputs = device.upload_all(*fixed, allowed.ravel(), found)
            device.launch(_intervals.narrow, len(labels) // 8, *rows, *inputs, *options)
            found = device.read(inputs[-1])
            low, high, tie, count = found[: _intervals.FIRST_GAP]
            gaps = found[_intervals.FIRST_GAP :].reshape(-1, 2)[: int(count)]
            starts = np.append(gaps[:, 0], [-math.inf, high])
            allowed = remove(allowed, starts, np.append(gaps[:, 1], [low, math.inf]))
            tied |= bool(tie)
        return Narrowed(allowed, tied)
