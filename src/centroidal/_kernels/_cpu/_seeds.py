"""Seeding: a float32 screen finds the few rows that a new seed may bring nearer."""

from typing import NamedTuple

from ..._arrays import Host
from . import _simd as simd
from ._compile import inline, kernel
from ._simd import TILE
from ._tiles import (
    GROUP,
    Loader,
    distance_errors,
    group_distances,
    load_tile,
    row_distance,
)


class SeedCache(NamedTuple):
    distances: Host
    """Squared, in float64; padded with zeros to whole tiles, like `reaches`."""
    reaches: Host
    """Their roots, in float32 and in the tiles' units."""
    potentials: Host
    """The weighted sum of each tile's distances."""
    marks: Host
    """(seeds, tiles): a bit for each row that a seed on trial is nearer to."""


@inline
def _refresh(cache: SeedCache, weights: Host, scale: float, slot: int) -> None:
    first = slot * TILE
    distances = simd.load(cache.distances, first, TILE)
    simd.store(cache.reaches, first, simd.to_float32(simd.sqrt(distances) * scale))
    if weights.size:
        count = min(weights.size - first, TILE)
        distances = distances * simd.load_first(weights, first, count, TILE)
    cache.potentials[slot] = simd.add_lanes(distances)


@kernel
def start(weights: Host, scale: float, cache: SeedCache) -> None:
    for slot in range(cache.potentials.size):
        _refresh(cache, weights, scale, slot)


@inline
def _measure(
    x: Host, weights: Host, seeds: Host, cache: SeedCache, slot: int, gains: Host
) -> None:
    """Add up the gains in one tile's marked rows."""
    for seed in range(seeds.shape[0]):
        marked, gain = cache.marks[seed, slot], 0.0
        while marked:
            row = slot * TILE + simd.lowest_bit(marked)
            saved = max(cache.distances[row] - row_distance(x, row, seeds, seed), 0.0)
            gain += saved * weights[row] if weights.size else saved
            marked &= marked - 1
        gains[seed] += gain


@kernel
def try_seeds(
    x: Host,
    rows: Host,
    weights: Host,
    loader: Loader,
    seeds: Host,
    screened: Host,
    tile: Host,
    cache: SeedCache,
    gains: Host,
) -> None:
    """Add each seed's gain to `gains`; `screened` is `seeds` in the tiles' units."""
    marks = cache.marks
    for slot in range(cache.potentials.size):
        load_tile(x, rows, slot * TILE, loader, tile)
        relative, absolute = distance_errors(tile, x.shape[1])
        reach = simd.load(cache.reaches, slot * TILE, TILE)
        reach = (reach + absolute) * (1 + 2 * relative)
        reach, size = reach * reach, len(x) - slot * TILE
        for seed in range(0, screened.shape[0], GROUP):
            a, b, c, d = group_distances(tile, screened, seed)
            marks[seed, slot] = simd.bits(a <= reach, size)
            marks[seed + 1, slot] = simd.bits(b <= reach, size)
            marks[seed + 2, slot] = simd.bits(c <= reach, size)
            marks[seed + 3, slot] = simd.bits(d <= reach, size)
        _measure(x, weights, seeds, cache, slot, gains)


@kernel
def keep_seed(
    x: Host, weights: Host, scale: float, seeds: Host, seed: int, cache: SeedCache
) -> float:
    potential = 0.0
    for slot in range(cache.potentials.size):
        marked = cache.marks[seed, slot]
        if marked:
            while marked:
                row = slot * TILE + simd.lowest_bit(marked)
                distance = row_distance(x, row, seeds, seed)
                cache.distances[row] = min(cache.distances[row], distance)
                marked &= marked - 1
            _refresh(cache, weights, scale, slot)
        potential += cache.potentials[slot]
    return potential


@kernel
def draw(weights: Host, quantiles: Host, cache: SeedCache, n: int, out: Host) -> None:
    """Find the rows at sorted `quantiles` of the running potential."""
    potentials = cache.potentials
    total = 0.0
    for potential in potentials:
        total += potential
    slot, before = 0, 0.0
    for index in range(quantiles.size):
        target = quantiles[index] * total
        while slot + 1 < potentials.size and before + potentials[slot] <= target:
            before += potentials[slot]
            slot += 1
        running = before
        for row in range(slot * TILE, min((slot + 1) * TILE, n)):
            mass = cache.distances[row] * (weights[row] if weights.size else 1.0)
            if mass > 0:
                out[index] = row
                running += mass
                if running > target:
                    break
