"""The tuned twin of each portable primitive: buffers, and the choice of screens."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..._arrays import Array, Host
from .._exact import Totals
from .._portable import PortableKernels
from .._types import Block, Frame, Motion, Narrowed
from . import _coarse, _intervals, _screens, _seeds, _sums
from ._coarse import CoarseCenters, CoarseTiles, new_coarse_tiles
from ._screens import Verdicts
from ._seeds import SeedCache
from ._simd import LANES, TILE
from ._tiles import GROUP, NARROW, Loader, new_tile, padded

_LARGEST_BLOCK = 2**18
_ALL_ROWS = np.arange(_LARGEST_BLOCK, dtype=np.int32)
_NO_WEIGHTS = np.empty(0)
_NO_WEIGHTS.flags.writeable = False


class Layout:
    """A frame, in the form that the kernels take."""

    def __init__(self, frame: Frame) -> None:
        self.frame = frame
        self.origin = frame.origin.astype(np.float64)
        offset = np.zeros(padded(len(self.origin), LANES), frame.origin.dtype)
        offset[: len(self.origin)] = self.origin * -frame.scale
        self.loader = Loader(offset.dtype.type(frame.scale), offset)
        self.grids = (
            np.array([frame.sum_grid, 1 / frame.sum_grid]),
            np.array([frame.weight_grid, 1 / frame.weight_grid]),
        )


class CpuCenters:
    """Centres in each form that a kernel takes, made when first needed."""

    def __init__(self, layout: Layout, centers: Host) -> None:
        self.layout = layout
        self.values = centers.astype(np.float64, order="C")
        self.k, d = centers.shape
        self.fine = np.full((padded(self.k, GROUP), d), np.inf, np.float32)
        self.fine[: self.k] = (self.values - layout.origin) * layout.frame.scale

    @cached_property
    def coarse(self) -> CoarseCenters:
        return _coarse.round_centers(self.fine, self.k)

    @cached_property
    def columns(self) -> Host:
        columns = np.zeros((self.values.shape[1], padded(self.k, LANES)))
        columns[:, : self.k] = self.values.T
        return columns


@dataclass(slots=True)
class StepCache:
    n: int
    labels: Host
    margins: Host
    counted: Host
    """The cluster in whose totals each row is."""
    centers: Host
    """The centres to which `margins` refer."""
    coarse_helps: bool
    tiles: CoarseTiles | None = None


def _weights(block: Block) -> Host:
    return _NO_WEIGHTS if block.weights is None else block.weights


def _new_cache(x: Host, centers: CpuCenters, *, reused: bool) -> StepCache:
    n, d = x.shape
    size = padded(n, TILE) + TILE  # `record` uses the last tile as scratch.
    # Rounding a tile pays through many centres, or through many passes.
    helps = NARROW < d <= _coarse.WIDEST and n >= 1024
    helps = helps and (centers.k >= 32 or (reused and d >= 12))
    labels, margins = np.zeros(size, np.int32), np.zeros(size, np.float32)
    counted = np.full(size if reused else 0, -1, np.int32)
    return StepCache(n, labels, margins, counted, centers.values, helps)


def _screen(
    x: Host, rows: Host, centers: CpuCenters, cache: StepCache, out: Verdicts
) -> None:
    """Label `rows`, passing those in doubt to ever finer arithmetic."""
    n, d = x.shape
    loader, tile = centers.layout.loader, new_tile(d)
    if cache.coarse_helps and math.isfinite(centers.coarse.error):
        tiles, filled = cache.tiles, len(rows) == n and cache.tiles is not None
        if tiles is None or not filled:
            reused = cache.counted.size > 0 and centers.layout.frame.spare_memory
            keep = reused and len(rows) == n
            tiles = new_coarse_tiles(n if keep else TILE, d)
            cache.tiles = tiles if keep else cache.tiles
        count = _coarse.screen_int16(
            x, rows, loader, centers.coarse, tile, tiles, filled, out
        )
        if count > max(0.4 * len(rows), 256):
            cache.coarse_helps, cache.tiles = False, None
        rows = out.doubtful[:count]
    if count := _screens.screen_float32(x, rows, loader, centers.fine, tile, out):
        distances = np.empty(centers.columns.shape[1])
        _screens.decide_float64(
            x, out.doubtful[:count], centers.columns, centers.k, distances, out.labels
        )


def _share_worth_listing(d: int, k: int, cache: StepCache) -> float:
    """Return the share of rows in doubt above which it is faster to screen all."""
    arithmetic = k * (d / 64 + 0.1)
    if cache.tiles is None:
        return (arithmetic + d / 2) / (arithmetic + d / 2 + 6)
    return (arithmetic + d / 4) / (arithmetic + d + 8)


class CpuKernels(PortableKernels):
    """Numba kernels, for C-contiguous NumPy blocks."""

    threaded = True
    _layout: Layout | None = None

    def block_rows(self, n: int, d: int, k: int, threads: int) -> int:
        cycles = n * (k * (d / 32 + 0.1) + d + 10)
        # A block must outlast its hand-over to a thread, and not delay Ctrl-C.
        per_thread = max(math.ceil(cycles / threads / 2e8), 2 if cycles > 2e7 else 1)
        per_thread = max(per_thread, math.ceil(n / threads / _LARGEST_BLOCK))
        count = min(threads * per_thread, max(int(cycles / 4e5), 1))
        return min(padded(math.ceil(n / count), TILE), _LARGEST_BLOCK)

    def extent(self, x: Array) -> tuple[float, float]:
        return _sums.extent(x, np.empty(2 * LANES))

    def prepare(self, frame: Frame, centers: Host) -> CpuCenters:
        if self._layout is None or self._layout.frame is not frame:
            self._layout = Layout(frame)
        return CpuCenters(self._layout, centers)

    def nearest(self, block: Block, centers: CpuCenters) -> Array:
        n = len(block.x)
        cache = _new_cache(block.x, centers, reused=False)
        out = Verdicts(cache.labels, cache.margins, np.empty(n, np.int32))
        _screen(block.x, _ALL_ROWS[:n], centers, cache, out)
        return self.labels(cache)

    def step(
        self, block: Block, centers: CpuCenters, cache: StepCache | None
    ) -> tuple[Totals, StepCache]:
        (n, d), k = block.x.shape, centers.k
        first = cache is None
        cache = cache or _new_cache(block.x, centers, reused=True)
        out = Verdicts(cache.labels, cache.margins, np.empty(n, np.int32))
        rows = _ALL_ROWS[:n]
        if not first:
            most = int(n * _share_worth_listing(d, k, cache))
            scale, drifts = centers.layout.frame.scale, np.empty(k, np.float32)
            count = _screens.erode_margins(
                cache.centers, centers.values, scale, drifts, n, out, most
            )
            rows = rows if count > most else out.doubtful[:count]
            cache.centers = centers.values
        _screen(block.x, rows, centers, cache, out)

        grids = centers.layout.grids
        sums = np.zeros((k, grids[0].shape[1], padded(d, _sums.DOUBLES)))
        sizes = np.zeros((k + 1, grids[1].shape[1]))
        route = cache.counted, cache.labels, out.doubtful
        _sums.accumulate(block.x, _weights(block), *route, grids, sums, sizes)
        return Totals(sums[..., :d].swapaxes(0, 1), sizes[:k].T, sizes[k]), cache

    def labels(self, cache: StepCache) -> Array:
        return cache.labels[: cache.n]

    def means(self, totals: Totals) -> Host:
        out = np.zeros(totals.sums.shape[1:])
        sums = np.ascontiguousarray(totals.sums.swapaxes(0, 1))
        sizes = np.ascontiguousarray(totals.weights.T)
        _sums.means(sums, sizes, np.empty(out.shape[1]), out)
        return out

    def distances(self, block: Block, centers: CpuCenters, labels: Array) -> Array:
        out = np.empty(len(labels))
        _sums.distances(block.x, centers.values, labels, out)
        return out

    def start_seeding(self, block: Block, frame: Frame, distances: Array) -> SeedCache:
        size = padded(len(distances), TILE)
        cache = SeedCache(
            np.zeros(size),
            np.empty(size, np.float32),
            np.empty(size // TILE),
            np.empty((0, size // TILE), np.int64),
        )
        cache.distances[: len(distances)] = distances
        _seeds.start(_weights(block), frame.scale, cache)
        return cache

    def seed_distances(self, block: Block, cache: SeedCache) -> Array:
        return cache.distances[: len(block.x)]

    def potential(self, block: Block, cache: SeedCache) -> float:
        return float(cache.potentials.sum())

    def try_seeds(
        self, block: Block, seeds: CpuCenters, cache: SeedCache
    ) -> tuple[Host, SeedCache]:
        n, d = block.x.shape
        if len(cache.marks) < len(seeds.fine):
            marks = np.empty((len(seeds.fine), len(cache.potentials)), np.int64)
            cache = cache._replace(marks=marks)
        gains = np.zeros(seeds.k)
        data = block.x, _ALL_ROWS[:n], _weights(block), seeds.layout.loader
        _seeds.try_seeds(*data, seeds.values, seeds.fine, new_tile(d), cache, gains)
        return gains, cache

    def keep_seed(
        self, block: Block, seeds: CpuCenters, choice: int, cache: SeedCache
    ) -> tuple[float, SeedCache]:
        data = block.x, _weights(block), seeds.layout.frame.scale
        return _seeds.keep_seed(*data, seeds.values, choice, cache), cache

    def draw(self, block: Block, quantiles: Host, cache: SeedCache) -> Host:
        rows = np.zeros(len(quantiles), np.int64)
        _seeds.draw(_weights(block), quantiles, cache, len(block.x), rows)
        return rows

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
            count, start = _intervals.find_suspects(
                block.x, start, *fixed, finite, distances, rows
            )
            rows, batch = rows[:count], 2 * batch
            suspects = Block(block.x[rows], None), labels[rows], speeds[rows]
            allowed, tie = super().narrow(*suspects, portable_centers, motion, allowed)
            tied |= tie
        return Narrowed(allowed, tied)
