"""Replay the fit at any z on one course, and find the segment that has the same path.

Neighbouring segments differ in few steps, and paths that part often meet again. So
each assignment is remembered with the window of z in which it holds.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._arrays import Array, Host
from .._blocks import RowState, Site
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
    labels: RowState[Array]
    means: Host
    empty: Host
    is_final: bool
    key: bytes
    """Tells labellings apart, by their totals."""


class _Located(NamedTuple):
    """What some rows show at one z."""

    low: float
    high: float
    totals: Host
    changes: int
    """From the fit's final labels."""

    def merge(self, other: "_Located") -> "_Located":
        return _Located(
            max(self.low, other.low),
            min(self.high, other.high),
            self.totals + other.totals,
            self.changes + other.changes,
        )


def _count_changes(site: Site, labels: Array, others: Array) -> int:
    xp = site.xp
    return int(xp.count_nonzero(labels != xp.astype(others, labels.dtype, copy=False)))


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
        self.recipe = subject.recipe
        self._subject, self._at_rest, self._flags = subject, at_rest, flags
        self._final = subject.clusters.column
        if moving.rows is not subject.rows:
            self._final = moving.rows.beside(subject.every_label)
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
        centers, flags = replay(self.recipe, self)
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
        tracker, final = self.rows.tracker, self._final
        z, bounds, k = self.z, self._bounds, len(centers)

        def locate(site: Site) -> tuple[Array, _Located]:
            window, labels, totals = bounds, [], 0.0
            for part in tracker.parts.of(site):
                own, window = site.kernels.locate(
                    tracker.against(part, centers), z, window
                )
                sums = site.kernels.totals(part.x, own, k)[:, :-1]
                totals = totals + np.concatenate(
                    [sums, tracker.totals(part, own, k)], 1
                )
                labels.append(own)
            joined = labels[0] if len(labels) == 1 else site.xp.concat(labels)
            changes = _count_changes(site, joined, final.read(site, site.rows))
            return joined, _Located(*window, np.asarray(totals), changes)

        labels = RowState(lambda site: locate(site)[0])

        def keep(site: Site) -> _Located:
            own, located = locate(site)
            labels.put(site, own)
            return located

        low, high, totals, changes = self.rows.rows.reduce(keep, _Located.merge)
        means = totals[:, :-1] / np.maximum(totals[:, -1:], 1)
        empty = (totals[:, -1] == 0).nonzero()[0]
        return (
            low,
            high,
            _Labelling(labels, means, empty, not changes, totals.tobytes()),
        )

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
        before, after = old.labels, new.labels
        changes = self.rows.rows.sum(
            lambda site: _count_changes(site, before.get(site), after.get(site))
        )
        return changes / self.rows.n

    def empty_clusters(self) -> Host:
        assert self._last is not None
        return self._last.empty

    def means(self) -> Host:
        assert self._last is not None
        return self._last.means

    def refill(self, _: Any, centers: Host, empty: Host, /) -> tuple[Host, list[int]]:
        centers, chosen = centers.copy(), []
        for index, cluster in enumerate(empty):
            self.work -= 10 * self._step_work
            live = np.delete(centers, empty[index:], axis=0)
            labels = self._assign(live).labels
            row = self._farthest(live, labels)
            ceiling = self.rows.own_square(row, live, labels) * (1 + FARTHEST_TIE)
            window = [np.array([self._window])]
            allowed = self.rows.keep_within(live, labels, ceiling, window)
            self._window = around(allowed[0], self.z)
            centers[cluster] = self.rows.take([row])[0]
            chosen.append(row)
        return centers, chosen

    def _farthest(self, centers: Host, labels: RowState[Array]) -> int:
        """Return the first row at the greatest distance."""
        tracker, z = self.rows.tracker, np.array([self.z])

        def search(enough: float, site: Site) -> tuple[float, int]:
            xp, values = site.xp, []
            for part in tracker.parts.of(site):
                own = part.pick(labels.get(site))
                terms = site.kernels.own_squares(tracker.against(part, centers), own)
                basis = site.backend.put(powers(z, terms.shape[2]))
                values.append((terms @ basis)[:, 0, 0])
            capped = xp.minimum(xp.concat(values), enough)
            return -float(xp.max(capped)), site.rows.start + int(xp.argmax(capped))

        least, _ = self.rows.rows.reduce(partial(search, math.inf), min)
        enough = -least * (1 - FARTHEST_TIE / 2)
        return self.rows.rows.reduce(partial(search, enough), min)[1]

    def inertia(self, centers: Host) -> Host:
        labelling = self._assign(centers)
        if (key := centers.tobytes() + labelling.key) not in self._inertias:
            self.work -= 3 * self._step_work
            self._inertias[key] = self.rows.inertia(centers, labelling.labels)
        return self._inertias[key]

    def require(self, terms: Host) -> None:
        self.work -= 20 * _RECALL_WORK
        self._window = around(require(np.array([self._window]), terms[:, 0]), self.z)
