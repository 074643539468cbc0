"""The primitives, on any array API library. These define what each one means.

A primitive takes one block on its device and returns a small summary on the host,
per-row state that stays on the device, or both. Call them inside the backend's scope.
"""

import math
from typing import Any, ClassVar, NamedTuple

import numpy as np

from .._arrays import Array, Host, to_host
from . import _assign, _exact, _seeds
from ._assign import Centers
from ._backend import Backend
from ._cuts import rows_for_threads
from ._exact import Totals
from ._intervals import IntervalPrimitives
from ._kernel_means import KernelMeanPrimitives
from ._types import Block, Frame


class Clusters(NamedTuple):
    """The clusters after a step."""

    totals: Any
    """Their exact totals, in the kernels' own form and place."""
    weights: Host
    """(k, parts): each one's weight, in exact parts."""
    moved: float
    """The weight of the rows that changed label."""
    means: Host
    """(k, d), rounded once to float64; NaN for an empty cluster. The next `advance`
    may overwrite these and `weights`."""


def _extent(backend: Backend, x: Array) -> Array:
    xp = backend.xp
    size = xp.abs(x)
    # Not every `max` passes a NaN on.
    largest = xp.where(xp.any(xp.isnan(x)), xp.inf, xp.max(size))
    return xp.stack([largest, xp.min(xp.where(size > 0, size, xp.inf))])


def _weighted(block: Block, values: Array) -> Array:
    return values if block.weights is None else values * block.weights


class PortableKernels(IntervalPrimitives, KernelMeanPrimitives):
    """The array API version of every primitive."""

    threaded: ClassVar[bool] = False
    """Whether blocks gain from running on several threads."""
    part_bits: ClassVar[int] = 52
    """The most bits that they allow in one part of an exact sum."""
    grows_seeds: ClassVar[bool] = False
    """Whether they have `grow`, which saves a device its waits for the host."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend

    def block_rows(self, n: int, d: int, k: int, threads: int) -> int:
        """Return the number of rows to put in a block."""
        if threads > 1:  # Then sums that round do so as in the tuned kernels' blocks.
            return rows_for_threads(n, d, k, threads)
        return max(min(4 * self.backend.chunk_entries, 2**22), k)

    def linger(self, counter: Host, value: int) -> None:
        """Wait a moment at most, without the GIL, for a counter to reach a value."""

    def extent(self, x: Array) -> tuple[float, float]:
        """Return the largest and the smallest nonzero size; infinity for a NaN."""
        extent = self.backend.compiled(_extent)
        found = [extent(*chunk) for chunk in self.backend.chunks(x.shape[1], x)]
        largest, smallest = to_host(self.backend.xp.stack(found, axis=1))
        return float(largest.max()), float(smallest.min())

    def prepare(self, frame: Frame, centers: Host) -> Any:
        """Put centres into the form that the other primitives take, for all blocks."""
        put = self.backend.put
        as_they_are = 1 <= frame.scale <= 2.0**68 and not frame.origin.any()
        scale = None if as_they_are else put(np.float64(frame.scale))
        values, grids = centers.astype(np.float64), (frame.sum_grid, frame.weight_grid)
        return Centers(put(values), put(frame.origin), scale, *map(put, grids))

    # Assign and accumulate

    def nearest(self, block: Block, centers: Any) -> Array:
        """Return int32 labels, by direct float64 distance; ties go to the lower.

        A row that is not finite gets the label -1.
        """
        return self.backend.compiled(_assign.nearest)(block.x, centers)

    def step(self, block: Block, centers: Any, cache: Any) -> tuple[Any, Any]:
        """Assign the rows; return the change in the totals since `cache`.

        With a `cache` of None, that is the totals themselves. The cache that was
        passed in is used up.
        """
        change, labels = self.backend.compiled(_assign.step)(*block, centers, cache)
        return Totals(*(np.require(to_host(a), None, "W") for a in change)), labels

    def merge(self, change: Any, other: Any) -> Any:
        """Add the changes from two blocks; both are used up."""
        return change.merge(other)

    def on_host(self, frame: Frame, change: Any) -> Totals:
        """Return a change in the portable form, to merge it with other devices'."""
        return Totals(*change)

    def advance(self, frame: Frame, totals: Any, change: Any) -> Clusters:
        """Add the change from all blocks to `totals`, which are None at first."""
        moved = math.fsum(change.weights[-1].tolist())
        totals = change if totals is None else totals.merge(change)
        with np.errstate(all="ignore"):
            means = _exact.means(totals)
        return Clusters(totals, totals.weights[:-1], moved, means)

    def labels(self, cache: Any) -> Array:
        """Return the labels of the last step; the next step may overwrite them."""
        return cache

    def distances(self, block: Block, centers: Any, labels: Array) -> Array:
        """Return each row's squared float64 distance to its own centre."""
        measure = self.backend.compiled(_assign.distances)
        return measure(block.x, centers.values, labels)

    def total(self, block: Block, values: Array) -> tuple[float, float]:
        """Return the weighted sum of non-negative values, as two parts to be added.

        The second part is small, and the order of addition matters only at its
        rounding, which is far below that of their sum.
        """
        xp = self.backend.xp
        values = _weighted(block, values)
        largest = float(xp.max(values))
        unit = float(_exact.summation_grid(largest, largest, values.shape[0])[0])
        whole = xp.trunc(values * (1 / unit)) * unit
        return float(xp.sum(whole)), float(xp.sum(values - whole))

    # Distance to new seeds

    def start_seeding(self, block: Block, frame: Frame, distances: Array) -> Any:
        """Return a seeding cache, from each row's squared distance to its seed."""
        return distances

    def seed_distances(self, block: Block, cache: Any) -> Array:
        return cache

    def potential(self, block: Block, cache: Any) -> float:
        """Return the weighted sum of the distances in `cache`."""
        return float(self.backend.xp.sum(_weighted(block, cache)))

    def try_seeds(self, block: Block, seeds: Any, cache: Any) -> tuple[Host, Any]:
        """Return how much each of `seeds` alone would lower the potential."""
        gains = self.backend.compiled(_seeds.gains)(*block, cache, seeds)
        return to_host(gains), cache

    def keep_seed(
        self, block: Block, seeds: Any, choice: int, cache: Any
    ) -> tuple[float, Any]:
        """Add one of the seeds that were just tried; return the new potential."""
        chosen = self.backend.take(seeds.values, np.array([choice]))
        add_seed = self.backend.compiled(_seeds.add_seed)
        cache = add_seed(block.x, cache, seeds._replace(values=chosen))
        return self.potential(block, cache), cache

    def draw(self, block: Block, quantiles: Host, cache: Any) -> Host:
        """Return the rows at `quantiles`, all below 1, of the running potential."""
        draw = self.backend.compiled(_seeds.draw)
        return to_host(draw(block.weights, cache, self.backend.put(quantiles)))

    def grow(self, block: Block, quantiles: Host, cache: Any) -> Host:
        """Do `SeedDistances.grow` on the only block, updating `cache` in place.

        Return each round's rows and then its winner, which is -1 once none is left.
        """
        raise NotImplementedError

    def farthest(self, block: Block, enough: float, cache: Any) -> tuple[float, int]:
        """Find the first row of positive weight at the greatest distance.

        Distances above `enough` count as equal to it.
        """
        xp = self.backend.xp
        distances = self.seed_distances(block, cache)
        distances = xp.where(distances > enough, enough, distances)
        if block.weights is not None:
            distances = xp.where(block.weights > 0, distances, 0.0)
        return float(xp.max(distances)), int(xp.argmax(distances))
