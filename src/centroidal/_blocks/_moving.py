"""Rows that move along lines or arcs, without a moved copy of them being made.

*Moving centres* are a float64 array with a row for each centre: its d coordinates at
z = 0, then its tracks, flattened.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, reduce
from operator import add
from typing import TypeVar

import numpy as np

from .._arrays import Array, Host, to_host
from .._kernels import Backend, Tracks
from .._kernels._sets import intersect
from ._rows import Rows
from ._site import Column, Kept, RowState, Site

T = TypeVar("T")

TRACK_ENTRIES = 2**22
"""Tracks are kept up to this size, plus a few numbers for each row."""
_SQUARE_ENTRIES = 2**22


def near_rows(backend: Backend, margins: Array, reach: float) -> Array | None:
    """List the rows whose margin is within `reach`; None if that is many of them."""
    return backend.find(margins <= reach, margins.shape[0] // 4)


class Part:
    """Some rows of a block: consecutive ones, or a few by their numbers in it."""

    def __init__(self, site: Site, within: slice | Host) -> None:
        self.site, self.within = site, within
        self.backend, self.xp, self.kernels = site.backend, site.xp, site.kernels

    def pick(self, array: Array) -> Array:
        """Return the part's rows of an array that has all of the block's."""
        if isinstance(self.within, slice):
            return array[self.within, ...]
        return self.backend.take(array, self.within)

    @property
    def x(self) -> Array:
        return self.pick(self.site.x)

    def wide_x(self) -> Array:
        return self.xp.astype(self.x, self.xp.float64, copy=False)

    def read(self, column: Column | Kept) -> Array:
        site, within = self.site, self.within
        if not isinstance(within, slice):
            return self.pick(column.read(site, site.rows))
        first = site.rows.start
        return column.read(site, slice(first + within.start, first + within.stop))

    def only(self, few: Host) -> "Part":
        assert isinstance(self.within, slice)
        return Part(self.site, few + self.within.start)


class Parts:
    """Cuts blocks so small that a part's distances to k centres can be held.

    Recent distances are kept, since the motions of one call meet the same centres.
    """

    def __init__(self, rows: Rows, k: int) -> None:
        self._size = 4 * rows.kernels.backend.chunk_rows(rows.d + k)
        self._n, self._recent = rows.n, RowState(lambda _: dict[bytes, list[Array]]())

    def of(self, site: Site) -> Iterator[Part]:
        return (Part(site, within) for within in site.plan.cut(0, site.n, self._size))

    def sum(self, rows: Rows, task: Callable[[Part], T]) -> T:
        return rows.sum(lambda site: reduce(add, map(task, self.of(site))))

    def squares(self, part: Part, centers: Host) -> Array:
        most = _SQUARE_ENTRIES // (self._n * len(centers) + centers.size + 32)
        if most == 0 or not isinstance(part.within, slice):
            return part.kernels.squares(part.x, centers)
        recent, key = self._recent.get(part.site), centers.tobytes()
        if (found := recent.get(key)) is None:
            if len(recent) >= most:
                recent.clear()
            found = [p.kernels.squares(p.x, centers) for p in self.of(part.site)]
            recent[key] = found
        return found[part.within.start // self._size]


class Tracker:
    """What tasks need of `MovingRows`; `make` gives the tracks of a part."""

    def __init__(
        self,
        rows: Rows,
        parts: Parts,
        shape: tuple[int, int, int],
        make: Callable[[Part], Array],
    ) -> None:
        self.parts, self.shape, self._make, self._d = parts, shape, make, rows.d
        self.paces: Host | None = None
        room = 1 + rows.frame.spare_bytes // 32  # The kernels may take the rest.
        self._is_kept = rows.n * (math.prod(shape) - room) <= TRACK_ENTRIES
        self._kept = RowState(lambda site: site.xp.concat([*map(make, parts.of(site))]))

    def tracks(self, part: Part) -> Array:
        return (
            part.pick(self._kept.get(part.site)) if self._is_kept else self._make(part)
        )

    def center_tracks(self, centers: Host) -> Host:
        return centers[:, self._d :].reshape(-1, *self.shape)

    def against(self, part: Part, centers: Host) -> Tracks:
        """Set the rows of a part against moving centres."""
        squares = self.parts.squares(part, centers[:, : self._d])
        moving = self.center_tracks(centers)
        return Tracks(squares, self.tracks(part), moving, self.paces)

    def totals(self, part: Part, labels: Array, k: int) -> Host:
        """Sum the flattened tracks by label; a last column counts the rows."""
        flat = part.xp.reshape(self.tracks(part), (-1, math.prod(self.shape)))
        return part.kernels.totals(flat, labels, k)


class MovingRows:
    """Rows with their tracks, of `shape` (count, 2 or 3, r); see `Tracks`."""

    dtype = np.float64

    def __init__(
        self,
        rows: Rows,
        parts: Parts,
        shape: tuple[int, int, int],
        make: Callable[[Part], Array],
    ) -> None:
        self.rows, self.shape, self.n, self.d = rows, shape, rows.n, rows.d
        self.tracker = Tracker(rows, parts, shape, make)

    @property
    def paces(self) -> Host:
        """For each course, no row or centre moves by more than this times z."""
        if self.tracker.paces is None:
            self.tracker.paces = self._measure()
        return self.tracker.paces

    def _measure(self) -> Host:
        tracker = self.tracker

        def largest(site: Site) -> Host:
            xp, parts = site.xp, tracker.parts.of(site)
            sizes = [to_host(xp.max(xp.abs(tracker.tracks(p)), axis=0)) for p in parts]
            return np.asarray(np.max(sizes, axis=0))

        sizes = self.rows.reduce(largest, lambda a, b: np.maximum(a, b))
        norms = np.linalg.norm(sizes[:, 1:], axis=2)
        # On an arc, the speed and the bend each add up to twice their norm.
        return np.asarray((self.shape[1] - 1) * norms.sum(axis=1))

    def sum(self, task: Callable[[Part], T]) -> T:
        return self.tracker.parts.sum(self.rows, task)

    def select(self, course: int, rows: Rows, parts: Parts) -> "MovingRows":
        """Return one course, over `rows` that are as far apart as these."""
        tracker, paces, which = self.tracker, self.paces, slice(course, course + 1)
        if self.shape[0] == 1 and rows is self.rows:
            return self
        if rows is self.rows:

            def make(part: Part) -> Array:
                return tracker.tracks(part)[:, which, ...]

        else:
            column = rows.beside(self._every_track[:, which])

            def make(part: Part) -> Array:
                return part.read(column)

        single = MovingRows(rows, parts, (1, *self.shape[1:]), make)
        single.tracker.paces = paces[which]
        return single

    @cached_property
    def _every_track(self) -> Host:
        return self.take(np.arange(self.n), coordinates=False).reshape(-1, *self.shape)

    def take(self, rows: Sequence[int] | Host, *, coordinates: bool = True) -> Host:
        """Return a few rows as moving centres."""
        tracker = self.tracker

        def flatten(site: Site, few: Host) -> Array:
            part = Part(site, few)
            tracks = site.xp.reshape(tracker.tracks(part), (len(few), -1))
            return (
                site.xp.concat([part.wide_x(), tracks], axis=1)
                if coordinates
                else tracks
            )

        return self.rows.gather(flatten, rows)

    def totals(self, labels: Callable[[Part], Array], k: int) -> Host:
        tracker = self.tracker
        return self.sum(lambda part: tracker.totals(part, labels(part), k))

    def inertia(self, centers: Host, labels: RowState[Array]) -> Host:
        """Return the inertia on each course, as (count, terms) polynomials."""
        tracker = self.tracker
        return self.sum(
            lambda part: part.kernels.inertia(
                tracker.against(part, centers), part.pick(labels.get(part.site))
            )
        )

    def keep_within(
        self, centers: Host, labels: RowState[Array], ceiling: Host, allowed: list[Host]
    ) -> list[Host]:
        """Keep the z at which no row is farther from its centre than `ceiling`."""
        tracker = self.tracker

        def narrow(site: Site) -> list[Host]:
            kept, own = allowed, labels.get(site)
            for part in tracker.parts.of(site):
                tracks = tracker.against(part, centers)
                kept = site.kernels.keep_within(tracks, part.pick(own), ceiling, kept)
            return kept

        return self.rows.reduce(narrow, lambda a, b: [*map(intersect, a, b)])

    def own_square(self, row: int, centers: Host, labels: RowState[Array]) -> Host:
        """Return the (count, terms) squared distance from a row to its centre."""
        tracker = self.tracker

        def measure(site: Site, few: Host) -> Array:
            part = Part(site, few)
            own = part.pick(labels.get(site))
            return site.kernels.own_squares(tracker.against(part, centers), own)

        return np.asarray(self.rows.gather(measure, [row])[0])
