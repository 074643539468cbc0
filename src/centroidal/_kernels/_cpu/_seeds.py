"""Seeding: a screen finds the few rows that a new seed may bring nearer."""

from typing import Any, NamedTuple

import numpy as np

from ..._arrays import Host
from .._types import Frame
from . import _simd as simd
from ._baton import BATON, drop, pick_up
from ._cascade import ALL_ROWS, can_keep, new_tiles, screen_bits
from ._centers import CpuCenters
from ._compile import hot_kernel, inline
from ._screen import ceiling, errors, open_tile, prefetch_tile, scores
from ._simd import TILE, unsigned
from ._tiles import GROUP, Loader, Tiles, padded, prefetch_row, row_distance

_SHORT_ROW = 128


class SeedState(NamedTuple):
    distances: Host
    """Squared, in float64; padded with zeros to whole tiles, like `reaches`."""
    reaches: Host
    """Their roots, in float32 and in the tiles' units."""
    potentials: Host
    """The weighted sum of each tile's distances."""
    marks: Host
    """(seeds, tiles): a bit for each row that a seed on trial may be nearer to."""


@inline
def _refresh(cache: SeedState, weights: Host, scale: float, slot: int) -> None:
    first = slot * TILE
    distances = simd.load(cache.distances, first, TILE)
    simd.store(cache.reaches, first, simd.to_float32(simd.sqrt(distances) * scale))
    if weights.size:
        count = min(weights.size - first, TILE)
        distances = distances * simd.load_first(weights, first, count, TILE)
    cache.potentials[slot] = simd.add_lanes(distances)


@hot_kernel
def _start(weights: Host, scale: float, cache: SeedState) -> None:
    for slot in range(cache.potentials.size):
        _refresh(cache, weights, scale, slot)


@inline
def _prefetch_marked(x: Host, cache: SeedState, slot: int, marked: int) -> None:
    """Start fetching short rows, which are measured a few tiles later."""
    while marked and x.shape[1] <= _SHORT_ROW:
        row, marked = slot * TILE + simd.lowest_bit(marked), simd.higher_bits(marked)
        prefetch_row(x, row)
        simd.prefetch(cache.distances, row)


@inline
def _measure(
    x: Host, weights: Host, seeds: Host, cache: SeedState, slot: int, gains: Host
) -> None:
    """Add up the gains in one tile's marked rows."""
    for seed in range(seeds.shape[0]):
        marked, gain = cache.marks[seed, slot], 0.0
        while marked:
            row = slot * TILE + simd.lowest_bit(marked)
            saved = max(cache.distances[row] - row_distance(x, row, seeds, seed), 0.0)
            gain += saved * weights[row] if weights.size else saved
            marked = simd.higher_bits(marked)
        gains[seed] += gain


@hot_kernel
def _try_seeds(
    x: Host,
    screened: Any,
    loader: Loader,
    tiles: Tiles,
    rows: Host,
    weights: Host,
    seeds: Host,
    cache: SeedState,
    gains: Host,
    baton: Host,
) -> None:
    """Add each seed's gain to `gains`; `screened` is `seeds` as a screen takes them."""
    drop(baton)
    marks, (n, d) = cache.marks, x.shape
    lag = 2 if d <= _SHORT_ROW else 0
    for slot in range(cache.potentials.size):
        first = slot * TILE
        at = open_tile(x, screened, loader, tiles, rows, first, True)
        if tiles.filled:
            prefetch_tile(tiles, first + TILE)
        error = errors(screened, tiles.packed, at, d)
        limit = ceiling(screened, error, simd.load(cache.reaches, first, TILE))
        for seed in range(0, len(seeds), GROUP):
            group = (
                unsigned(seed),
                unsigned(seed + 1),
                unsigned(seed + 2),
                unsigned(seed + 3),
            )
            p, q, r, s = scores(screened, tiles.packed, at, error, group)
            marks[group[0], slot] = simd.bits(p <= limit, n - first)
            marks[group[1], slot] = simd.bits(q <= limit, n - first)
            marks[group[2], slot] = simd.bits(r <= limit, n - first)
            marks[group[3], slot] = simd.bits(s <= limit, n - first)
        marked = 0
        for seed in range(len(seeds)):
            marked |= marks[seed, slot]
        _prefetch_marked(x, cache, slot, marked)
        if slot >= lag:
            _measure(x, weights, seeds, cache, slot - lag, gains)
    for slot in range(max(cache.potentials.size - lag, 0), cache.potentials.size):
        _measure(x, weights, seeds, cache, slot, gains)
    pick_up(baton)


@hot_kernel
def keep_seed(
    x: Host,
    weights: Host,
    scale: float,
    seeds: Host,
    seed: int,
    cache: SeedState,
    baton: Host,
) -> float:
    drop(baton)
    potential = 0.0
    for slot in range(cache.potentials.size):
        ahead = min(slot + 4, cache.potentials.size - 1)
        _prefetch_marked(x, cache, ahead, cache.marks[seed, ahead])
        marked = cache.marks[seed, slot]
        if marked:
            while marked:
                row = slot * TILE + simd.lowest_bit(marked)
                distance = row_distance(x, row, seeds, seed)
                cache.distances[row] = min(cache.distances[row], distance)
                marked = simd.higher_bits(marked)
            _refresh(cache, weights, scale, slot)
        potential += cache.potentials[slot]
    pick_up(baton)
    return potential


@hot_kernel
def draw(
    weights: Host, quantiles: Host, cache: SeedState, n: int, edges: Host, out: Host
) -> None:
    """Find the rows at `quantiles` of the running potential."""
    count = cache.potentials.size
    edges[0] = 0.0
    for slot in range(count):
        edges[slot + 1] = edges[slot] + cache.potentials[slot]
    for index in range(quantiles.size):
        target = quantiles[index] * edges[count]
        slot, beyond = 0, count
        while beyond - slot > 1:
            middle = (slot + beyond) // 2
            slot, beyond = (
                (middle, beyond) if edges[middle] <= target else (slot, middle)
            )
        running = edges[slot]
        for row in range(slot * TILE, min((slot + 1) * TILE, n)):
            mass = cache.distances[row] * (weights[row] if weights.size else 1.0)
            if mass > 0:
                out[index] = row
                running += mass
                if running > target:
                    break


class Seeder:
    """The seeding cache of one block."""

    def __init__(self, distances: Host, weights: Host, frame: Frame) -> None:
        size = padded(len(distances), TILE)
        self.state = SeedState(
            np.zeros(size),
            np.empty(size, np.float32),
            np.empty(size // TILE),
            np.empty((0, size // TILE), np.int64),
        )
        self.state.distances[: len(distances)] = distances
        _start(weights, frame.scale, self.state)
        self._frame = frame
        self._tiles: Tiles | None = None

    def gains(self, x: Host, weights: Host, seeds: CpuCenters) -> Host:
        """Return each seed's gain, and mark the rows that it may bring nearer."""
        (n, d), count = x.shape, len(seeds.fine.values)
        if len(self.state.marks) < count:
            marks = np.empty((count, len(self.state.potentials)), np.int64)
            self.state = SeedState(*self.state[:-1], marks)
        # The same in every round: seeds are rows, which can always be rounded.
        screened = seeds.screened(screen_bits(n, d, GROUP, reused=True))
        assert screened is not None
        tiles = self._tiles
        if tiles is None:
            keep = can_keep(screened, self._frame)
            tiles = new_tiles(screened, d, n if keep else 0)
            # Mere room to work in is let go: it would outweigh a wide, short block.
            self._tiles = Tiles(*tiles[:-1], filled=True) if keep else None
        gains = np.zeros(seeds.k)
        data = seeds.layout.loader, tiles, ALL_ROWS[:n], weights, seeds.values
        _try_seeds(x, screened, *data, self.state, gains, BATON)
        return gains
