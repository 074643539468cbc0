"""Blocks that this process reads, and its own threads work on."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, Protocol, TypeVar

import numpy as np

from .._arrays import Array, to_host
from .._kernels import Backend, PortableKernels, backend_of
from .._sources import Source
from ._reading import ReadAhead, rows_to_read
from ._select import kernels_like
from ._site import Merge, Plan, Site, Task, UsersTask, run_in_turn
from ._threads import reduce_tasks

T = TypeVar("T")


class Blocks(Protocol):
    """A way to reach every block."""

    slices: list[slice]
    threads: int
    spare_bytes: int
    """The memory for caches that is known only to the place where the blocks are."""
    on_one_device: bool
    """Whether summaries may stay on the device of the kernels that made them."""

    def reduce(
        self, task: Task[T], merge: Merge[T], which: Sequence[int] | None = None
    ) -> T:
        """Merge the task's results on some blocks, in an order that repeats."""

    def collect(self, task: Task[Array], dtype: Any, shape: tuple[int, ...]) -> Array:
        """Join results of that `shape` for each row into one array for the caller."""


def piece_sites(plan: Plan, source: Source) -> Iterator[Site]:
    """Cut pieces that lie in memory into blocks, with kernels for each device."""
    kernels_on = cache(lambda backend: kernels_like(plan.kernels, backend, plan.n))
    for piece in source.pieces:
        dense = not hasattr(piece.array, "toarray")
        kernels = kernels_on(backend_of(piece.array if dense else source.like))
        for rows in plan.cut(piece.start, piece.stop):
            yield Site(plan, kernels, rows, source.read)


class LocalBlocks:
    spare_bytes = 0

    def __init__(self, x: Array | Source, sites: list[Site], threads: int) -> None:
        self._x, self.sites, self.threads = x, sites, threads
        self.slices = [site.rows for site in sites]
        self.on_one_device = all(site.kernels is sites[0].kernels for site in sites)

    @classmethod
    def of(
        cls, x: Array | Source, plan: Plan, kernels: PortableKernels, threads: int
    ) -> "LocalBlocks":
        read: Callable[[slice], Array]
        if not isinstance(x, Source):
            slices = list(plan.cut(0, plan.n))
            read = (lambda rows: x[rows, :]) if len(slices) > 1 else lambda _: x
        elif x.in_memory:
            return cls(x, list(piece_sites(plan, x)), threads)
        else:
            stride = rows_to_read(x, plan.block_rows)
            strides = plan.cut(0, plan.n, stride)
            slices = [rows for s in strides for rows in plan.cut(s.start, s.stop)]
            read = ReadAhead(x, stride, threads)
        return cls(x, [Site(plan, kernels, rows, read) for rows in slices], threads)

    def _lanes(self, sites: list[Site]) -> tuple[list[list[Site]], int]:
        """Return runs of sites that may go on side by side, and how many at once."""
        if self.on_one_device:
            return [[site] for site in sites], self.threads
        by_device: dict[Backend, list[Site]] = {}
        for site in sites:
            by_device.setdefault(site.backend, []).append(site)
        return list(by_device.values()), len(by_device)

    def reduce(
        self, task: Task[T], merge: Merge[T], which: Sequence[int] | None = None
    ) -> T:
        sites = self.sites if which is None else [self.sites[i] for i in which]
        if len(sites) == 1:
            return sites[0].run(task)
        if isinstance(task, UsersTask):
            return run_in_turn(sites, task, merge)
        lanes, threads = self._lanes(sites)

        def run(lane: int) -> T:
            return run_in_turn(lanes[lane], task, merge)

        return reduce_tasks(run, merge, len(lanes), threads, sites[0].kernels.linger)

    def collect(self, task: Task[Array], dtype: Any, shape: tuple[int, ...]) -> Array:
        x = self._x
        backend = backend_of(x)
        if backend.xp is np:
            joined = np.empty((x.shape[0], *shape), dtype)

            def fill(site: Site) -> None:
                joined[site.rows] = to_host(task(site))

            self.reduce(fill, lambda *_: None)
            return joined
        xp = backend.xp
        parts = self.reduce(lambda site: [xp.astype(task(site), dtype)], list.__add__)
        with backend.scope():
            return x.join(parts) if isinstance(x, Source) else xp.concat(parts)
