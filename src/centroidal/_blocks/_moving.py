"""Rows that move along lines or arcs, without a moved copy of them being made.

Call everything here inside the backend's scope. *Moving centres* are a float64 array
with a row for each centre: its d coordinates at z = 0, then its tracks, flattened.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from .._arrays import Array, Host, to_host
from .._kernels import Backend, Tracks
from ._rows import Rows

Index: TypeAlias = slice | Host
"""Consecutive rows, or a few row numbers."""

TRACK_ENTRIES = 2**22
"""Tracks are kept up to this size, plus one number for each row."""
_SQUARE_ENTRIES = 2**22


def pick(backend: Backend, array: Array, index: Index) -> Array:
    return array[index, ...] if isinstance(index, slice) else backend.take(array, index)


def near_rows(backend: Backend, margins: Array, reach: float) -> Array | None:
    """List the rows whose margin is within `reach`; None if that is many of them."""
    return backend.find(margins <= reach, margins.shape[0] // 4)


class Part(NamedTuple):
    block: int
    within: slice
    """The part's rows in its block."""
    rows: slice
    """The same in all of the data."""


class Parts:
    """Rows, cut so small that a part's distances to k centres can be held.

    Recent distances are kept, since the motions of one call meet the same centres.
    """

    def __init__(self, rows: Rows, k: int) -> None:
        self.rows = rows
        size = 4 * rows.backend.chunk_rows(rows.d + k)
        self.parts = [
            Part(index, slice(i - block.start, j - block.start), slice(i, j))
            for index, block in enumerate(rows.slices)
            for i in range(block.start, block.stop, size)
            for j in [min(i + size, block.stop)]
        ]
        self._squares: dict[tuple[int, bytes], Array] = {}
        self._entries = 0

    def __iter__(self) -> Iterator[Part]:
        return iter(self.parts)

    def x(self, part: Part) -> Array:
        return self.rows.on_block(part.block, lambda block: block.x[part.within, :])

    def split(self, by_block: Sequence[Array]) -> list[Array]:
        return [by_block[part.block][part.within] for part in self.parts]

    def squares(self, part: Part, centers: Host) -> Array:
        key = part.rows.start, centers.tobytes()
        if (found := self._squares.get(key)) is None:
            if self._entries > _SQUARE_ENTRIES:
                self._squares, self._entries = {}, 0
            found = self._squares[key] = self.rows.kernels.squares(
                self.x(part), centers
            )
            self._entries += math.prod(found.shape) + centers.size + 32
        return found


class MovingRows:
    """Rows with their tracks, of `shape` (count, 2 or 3, r); see `Tracks`.

    `make` takes some rows and their index, and returns their tracks.
    """

    dtype = np.float64

    def __init__(
        self,
        parts: Parts,
        shape: tuple[int, int, int],
        make: Callable[[Array, Index], Array],
    ) -> None:
        self.parts, self.shape, self._make = parts, shape, make
        self.n, self.d = parts.rows.n, parts.rows.d
        self.backend, self.kernels = parts.rows.backend, parts.rows.kernels
        self.is_kept = self.n * math.prod(shape) <= TRACK_ENTRIES + self.n
        self._kept: dict[int, Array] = {}

    def tracks(self, part: Part) -> Array:
        if (found := self._kept.get(part.rows.start)) is None:
            found = self._make(self.parts.x(part), part.rows)
            if self.is_kept:
                self._kept[part.rows.start] = found
        return found

    def select(self, course: int, parts: Parts) -> "MovingRows":
        """Return one course, over `parts` of rows that are as far apart as these."""
        if self.shape[0] == 1 and parts is self.parts:
            return self
        backend = self.backend
        pieces = [self.tracks(part)[:, course : course + 1, ...] for part in self.parts]
        tracks, shape = backend.xp.concat(pieces), (1, *self.shape[1:])
        single = MovingRows(parts, shape, lambda _, index: pick(backend, tracks, index))
        single.paces = self.paces[course : course + 1]
        return single

    def take(self, rows: Sequence[int] | Host) -> Host:
        """Return a few rows as moving centres."""
        index = np.asarray(rows)
        x = self.backend.take(self.parts.rows.source, index)
        tracks = to_host(self._make(x, index)).reshape(len(index), -1)
        return np.hstack([to_host(x), tracks], dtype=np.float64)

    def center_tracks(self, centers: Host) -> Host:
        return centers[:, self.d :].reshape(-1, *self.shape)

    def against(self, part: Part, centers: Host, few: Host | None = None) -> Tracks:
        """Set the rows of a part, or a `few` of them, against moving centres."""
        base, moving = centers[:, : self.d], self.center_tracks(centers)
        if few is None:
            return Tracks(
                self.parts.squares(part, base), self.tracks(part), moving, self.paces
            )
        x = self.backend.take(self.parts.x(part), few)
        if self.is_kept:
            tracks = self.backend.take(self.tracks(part), few)
        else:
            tracks = self._make(x, few + part.rows.start)
        return Tracks(self.kernels.squares(x, base), tracks, moving, self.paces)

    def totals(self, labels: Sequence[Array], k: int) -> Host:
        """Sum the flattened tracks by label; a last column counts the rows."""
        xp, width = self.backend.xp, math.prod(self.shape)
        found = [
            self.kernels.totals(xp.reshape(self.tracks(part), (-1, width)), own, k)
            for part, own in zip(self.parts, labels, strict=True)
        ]
        return sum(found[1:], start=found[0])

    def inertia(self, centers: Host, labels: Sequence[Array]) -> Host:
        """Return the inertia on each course, as (count, terms) polynomials."""
        found = [
            self.kernels.inertia(self.against(part, centers), own)
            for part, own in zip(self.parts, labels, strict=True)
        ]
        return sum(found[1:], start=found[0])

    @cached_property
    def paces(self) -> Host:
        """For each course, no row or centre moves by more than this times z."""
        xp, order = self.backend.xp, self.shape[1]
        # On an arc, the speed and the bend each add up to twice their norm.
        sizes = [
            to_host(xp.max(xp.abs(self.tracks(part)), axis=0)) for part in self.parts
        ]
        norms = np.linalg.norm(np.max(sizes, axis=0)[:, 1:], axis=2)
        return np.asarray((order - 1) * norms.sum(axis=1))

    def reach(self, allowed: Sequence[Host]) -> float:
        """Bound how far any row moves, for z in each course's set."""
        ends = [max(-s[0, 0], s[-1, 1]) if len(s) else 0.0 for s in allowed]
        return float(np.max(ends * self.paces))
