"""Replay the fit at any z on one course, and find the segment that has the same path.

Neighbouring segments differ in few steps, and paths that part often meet again. So
each assignment is remembered with the window of z in which it holds.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._arrays import Array, Host, to_host
from .._blocks._moving import MovingRows
from .._clustering import Seeding, first_centers
from .._kernels._polynomials import powers, require
from .._kernels._sets import around
from .._progress import advance
from ._replay import FARTHEST_TIE, replay
from ._subject import Subject

_MEMO_BYTES = 2**25
_RECALL_WORK = 3e3


class OutOfWork(Exception):
    """The budget ran out during a replay."""


class _Labelling(NamedTuple):
    labels: list[Array]
    means: Host
    empty: Host
    is_final: bool
    key: bytes
    """Tells labellings apart, by their totals."""


def step_work(moving: MovingRows, k: int) -> float:
    """Return the work of one assignment: about its nanoseconds on one core."""
    _, order, r = moving.shape
    return 5e4 + moving.n * k * (moving.d / 8 + 4 * order + order * r)


class Prober:
    """A `Tracer` on moved data, for z within `bounds`, that stops after `work`."""

    def __init__(
        self,
        subject: Subject,
        moving: MovingRows,
        at_rest: Callable[[Host], Host],
        flags: list[bool],
        bounds: tuple[float, float],
        work: float,
    ) -> None:
        self.rows, self.work, self.z = moving, work, 0.0
        self._subject, self._at_rest, self._flags = subject, at_rest, flags
        self._starts: dict[tuple[int, ...], Host] = {}
        self._bounds = self._window = bounds
        self._step_work = step_work(moving, subject.k)
        self._counts_moves = any(stage.tol > 0 for stage in subject.recipe.stages)
        self._memo: dict[bytes, list[tuple[float, float, _Labelling]]] = {}
        self._inertias: dict[bytes, Host] = {}
        self._memo_bytes = 0
        self._last: _Labelling | None = None

    def probe(self, z: float) -> tuple[float, float, bool]:
        """Return the segment around `z`, and whether it ends in the same clusters."""
        self.z, self._window = z, self._bounds
        centers, flags = replay(self._subject.recipe, self)
        same = flags == self._flags and self._assign(centers).is_final
        return *self._window, same

    def _assign(self, centers: Host) -> _Labelling:
        self.work -= _RECALL_WORK
        if self.work < 0:
            raise OutOfWork
        key, z = centers.tobytes(), self.z
        known = (
            entry for entry in self._memo.get(key, ()) if entry[0] <= z <= entry[1]
        )
        if (entry := next(known, None)) is None:
            if self._memo_bytes > _MEMO_BYTES:
                self._memo, self._inertias, self._memo_bytes = {}, {}, 0
            entry = self._locate(centers)
            self._memo.setdefault(key, []).append(entry)
            self._memo_bytes += 4 * self.rows.n + 3 * len(key) + 1000
        low, high, labelling = entry
        self._window = max(self._window[0], low), min(self._window[1], high)
        return labelling

    def _locate(self, centers: Host) -> tuple[float, float, _Labelling]:
        self.work -= self._step_work
        advance()
        moving, kernels, k = self.rows, self.rows.kernels, len(centers)
        window, labels, is_final = self._bounds, [], True
        sums = np.zeros((k, moving.d + 1))
        for part in moving.parts:
            own, window = kernels.locate(moving.against(part, centers), self.z, window)
            labels.append(own)
            sums += kernels.totals(moving.parts.x(part), own, k)
            is_final = is_final and not self._count_changes(
                own, self._subject.labels(part.rows)
            )
        totals = np.concatenate([sums[:, :-1], moving.totals(labels, k)], axis=1)
        means = totals[:, :-1] / np.maximum(totals[:, -1:], 1)
        empty = (totals[:, -1] == 0).nonzero()[0]
        return *window, _Labelling(labels, means, empty, is_final, totals.tobytes())

    def _count_changes(self, old: Array, new: Array) -> int:
        return int(self.rows.backend.xp.count_nonzero(old != new))

    def start(self, seeding: Seeding) -> Host:
        if seeding.rows not in self._starts:
            self._starts[seeding.rows] = (
                self.rows.take(seeding.rows)
                if seeding.centers is None
                else self._at_rest(first_centers(self._subject.rows, seeding))
            )
        return self._starts[seeding.rows]

    def step(self, centers: Host) -> float:
        old, new = self._last, self._assign(centers)
        self._last = new
        if old is not None and old.key == new.key:
            return 0.0
        if old is None or not self._counts_moves:
            return 1.0
        return sum(map(self._count_changes, old.labels, new.labels)) / self.rows.n

    def empty_clusters(self) -> Host:
        assert self._last is not None
        return self._last.empty

    def means(self) -> Host:
        assert self._last is not None
        return self._last.means

    def refill(self, _: Any, centers: Host, empty: Host, /) -> tuple[Host, list[int]]:
        centers, chosen, kernels = centers.copy(), [], self.rows.kernels
        for index, cluster in enumerate(empty):
            self.work -= 10 * self._step_work
            live = np.delete(centers, empty[index:], axis=0)
            labels = self._assign(live).labels
            row, farthest = self._farthest(live, labels)
            allowed, ceiling = [np.array([self._window])], farthest * (1 + FARTHEST_TIE)
            for part, own in zip(self.rows.parts, labels, strict=True):
                allowed = kernels.keep_within(
                    self.rows.against(part, live), own, ceiling, allowed
                )
            self._window = around(allowed[0], self.z)
            centers[cluster] = self.rows.take([row])[0]
            chosen.append(row)
        return centers, chosen

    def _farthest(self, centers: Host, labels: list[Array]) -> tuple[int, Host]:
        """Return the first row at the greatest distance, and that distance's terms."""
        backend, xp, greatest = self.rows.backend, self.rows.backend.xp, -math.inf
        for part, own in zip(self.rows.parts, labels, strict=True):
            terms = self.rows.kernels.own_squares(self.rows.against(part, centers), own)
            values = (terms @ backend.put(powers(np.array([self.z]), terms.shape[2])))[
                :, 0, 0
            ]
            if (enough := float(xp.max(values)) * (1 - FARTHEST_TIE / 2)) > greatest:
                first = int(xp.argmax(xp.minimum(values, enough)))
                greatest = float(values[first])
                found = part.rows.start + first, to_host(terms[first, ...])
        return found

    def inertia(self, centers: Host) -> Host:
        labelling = self._assign(centers)
        if (key := centers.tobytes() + labelling.key) not in self._inertias:
            self.work -= 3 * self._step_work
            self._inertias[key] = self.rows.inertia(centers, labelling.labels)
        return self._inertias[key]

    def require(self, terms: Host) -> None:
        self.work -= 20 * _RECALL_WORK
        self._window = around(require(np.array([self._window]), terms[:, 0]), self.z)
