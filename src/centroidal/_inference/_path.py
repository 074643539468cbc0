"""The values of z at which every choice of the fit stays as it was.

The fit is replayed once on the data themselves, for any number of courses. Each
centre is a mean of rows, so its track is the same mean of theirs.
"""

import math
from functools import cached_property
from typing import Any

import numpy as np

from .._arrays import Array, Host, to_host
from .._blocks import Assignment, Rows
from .._blocks._moving import MovingRows, near_rows
from .._clustering import Seeding, first_centers, refill
from .._kernels import Block, Motion
from .._kernels._polynomials import require
from .._kernels._types import TIE
from .._progress import advance
from ._courses import Courses, Slide
from ._replay import FARTHEST_TIE, replay
from ._subject import Subject, not_the_data

_FEW_ROWS = 1000
"""Up to this many rows, it does not pay to pick out those near a boundary."""


def _resolution(rows: Rows, centers: Host, centers_are_rows: bool) -> float:
    """Return the difference in distance that floating point can hide."""
    size = 4 * math.hypot(*np.abs(centers).max(axis=0))
    finest = size * float(np.finfo(np.float64).eps)
    if not centers_are_rows:
        return finest
    # Ties between rows on a decimal grid are blurred by the data's own type. Allow
    # for that only as far as a sample of this size seldom comes so close by chance.
    by_chance = 0.003 * math.hypot(*np.ptp(centers, axis=0)) / rows.n
    return max(min(size * float(np.finfo(rows.dtype).eps), by_chance), finest)


class Observer:
    """A `Tracer` at z = 0, where the data's own assignment gives the labels."""

    z = 0.0

    def __init__(
        self,
        subject: Subject,
        courses: Courses,
        moving: MovingRows,
        allowed: list[Host],
    ) -> None:
        self.rows, self.allowed = moving, allowed
        self.ties = np.zeros(len(allowed), np.int64)
        self._subject, self._courses, self._data = subject, courses, subject.rows
        self._assignment, self._at_rows = Assignment(self._data), False

    def follow_fit(self) -> list[bool]:
        """Keep the whole path; return whether each stage converged."""
        centers, flags = replay(self._subject.recipe, self)
        if not np.array_equal(self._base(centers), self._subject.centers):
            raise not_the_data("a replay of the fit ends at other centres")
        return flags

    def keep_fixed_point(self) -> None:
        """Keep the final labels nearest to their own means."""
        self._assignment.step(self._subject.centers)
        self._narrow(self._assignment, self.means())

    def _base(self, centers: Host) -> Host:
        return centers[:, : self._data.d].astype(self._data.dtype)

    def _labels(self, assignment: Assignment) -> list[Array]:
        return self._subject.parts.split(assignment.labels())

    def start(self, seeding: Seeding) -> Host:
        self._at_rows = True
        if seeding.centers is None:
            return self.rows.take(seeding.rows)
        return self._courses.at_rest(first_centers(self._data, seeding))

    def step(self, centers: Host) -> float:
        moved = self._assignment.step(self._base(centers))
        self._narrow(self._assignment, centers)
        advance()
        return moved

    def empty_clusters(self) -> Host:
        return self._assignment.empty_clusters()

    def means(self) -> Host:
        self._at_rows = False
        return self._with_tracks(self._assignment.means().astype(self._data.dtype))

    def _with_tracks(self, means: Host) -> Host:
        totals = self.rows.totals(self._labels(self._assignment), len(means))
        return np.hstack([means, totals[:, :-1] / totals[:, -1:]])

    def _margins(self, assignment: Assignment, prepared: Any) -> list[Array]:
        margins, labels = self._data.kernels.margins, assignment.labels()
        return self._data.map(
            lambda block, own, cache: margins(block, own, prepared, cache),
            labels,
            assignment.caches,
        )

    def _narrow(self, assignment: Assignment, centers: Host) -> None:
        data, backend = self._data, self._data.backend
        resolution = _resolution(data, centers[:, : data.d], self._at_rows)
        margins: list[Array] = []
        if data.n > _FEW_ROWS:
            prepared = data.prepare(self._base(centers))
            margins = self._subject.parts.split(self._margins(assignment, prepared))
        labels = self._labels(assignment)
        for index, part in enumerate(self._subject.parts):
            own, few = labels[index], None
            if margins:
                # The row and both centres move, which changes two distances.
                reach = 4 * (self.rows.reach(self.allowed) + resolution)
                near = near_rows(backend, margins[index], reach)
                few = None if near is None else to_host(near)
            if few is None or len(few):
                own = own if few is None else backend.take(own, few)
                tracks = self.rows.against(part, centers, few)
                self.allowed, ties = data.kernels.confine(
                    tracks, own, resolution, self.allowed
                )
                self.ties = np.maximum(self.ties, ties)

    def refill(self, _: Any, centers: Host, empty: Host, /) -> tuple[Host, list[int]]:
        _, chosen = refill(self._data, self._base(centers), empty)
        centers, kernels = centers.copy(), self._data.kernels
        for index, row in enumerate(chosen):
            live, assignment = (
                np.delete(centers, empty[index:], axis=0),
                Assignment(self._data),
            )
            assignment.step(self._base(live))
            self._narrow(assignment, live)
            labels = list(
                zip(self._subject.parts, self._labels(assignment), strict=True)
            )
            part, own = next(pair for pair in labels if row < pair[0].rows.stop)
            few = np.array([row - part.rows.start])
            farthest = (
                self.rows.against(part, live, few),
                self._data.backend.take(own, few),
            )
            ceiling = to_host(kernels.own_squares(*farthest))[0] * (1 + FARTHEST_TIE)
            for part, own in labels:
                tracks = self.rows.against(part, live)
                self.allowed = kernels.keep_within(tracks, own, ceiling, self.allowed)
            centers[empty[index]] = self.rows.take([row])[0]
        return centers, chosen

    def inertia(self, centers: Host) -> Host:
        return self.rows.inertia(centers, self._labels(self._assignment))

    def require(self, terms: Host) -> None:
        self.allowed = [require(s, terms[:, i]) for i, s in enumerate(self.allowed)]


class SlideObserver(Observer):
    """The `Observer` of a `Slide`, whose assignments need no tracks of rows."""

    @cached_property
    def _slide(self) -> Slide:
        assert self._courses.slide is not None
        return self._courses.slide

    @cached_property
    def _groups(self) -> list[Array]:
        table = np.zeros(self._subject.k, np.int32)
        table[[self._slide.a, self._slide.b]] = 1, 2
        return [self._subject.by_label(table, rows) for rows in self._data.slices]

    def _with_tracks(self, means: Host) -> Host:
        """Average the speeds by counts, so that equal means are exactly equal."""
        tally, speeds, labels = (
            self._data.kernels.tally,
            self._slide.speeds,
            self._assignment.labels(),
        )
        tables = self._data.map(
            lambda block, own, groups: tally(
                block, own, groups, len(means), len(speeds)
            ),
            labels,
            self._groups,
        )
        counts = np.sum(tables, axis=0)
        centers = self._courses.at_rest(means)
        centers[:, -1] = (counts / counts.sum(axis=1, keepdims=True) * speeds).sum(
            axis=1
        )
        return centers

    def start(self, seeding: Seeding) -> Host:
        centers = super().start(seeding)
        if seeding.centers is None:  # The same speeds as `_with_tracks` would give.
            centers[:, -1] = self._slide.speeds[np.sign(centers[:, -1]).astype(int)]
        return centers

    def _narrow(self, assignment: Assignment, centers: Host) -> None:
        data, backend, kernels = self._data, self._data.backend, self._data.kernels
        assert self._courses.basis is not None
        resolution = _resolution(data, centers[:, : data.d], self._at_rows)
        motion = Motion(self._courses.basis[:, 0], centers[:, -1].copy(), resolution)
        prepared, table = (
            data.prepare(self._base(centers)),
            backend.put(self._slide.speeds),
        )

        def narrow(block: Block, labels: Array, groups: Array, cache: Any) -> None:
            (allowed,) = self.allowed
            if kernels.keeps_margins and data.n > _FEW_ROWS:
                reach = 4 * (np.abs(allowed).max(initial=0) + resolution)
                margins = kernels.margins(block, labels, prepared, cache)
                if (few := near_rows(backend, margins, reach)) is not None:
                    block = Block(backend.take(block.x, few), None)
                    labels, groups = (
                        backend.take(labels, few),
                        backend.take(groups, few),
                    )
            speeds = backend.xp.take(table, groups)
            allowed, tied = kernels.narrow(
                block, labels, speeds, prepared, motion, allowed
            )
            self.allowed, self.ties = [allowed], np.maximum(self.ties, TIE * tied)

        states = zip(assignment.labels(), self._groups, assignment.caches, strict=True)
        for index, state in enumerate(states):
            data.on_block(index, narrow, *state)


def observer(
    subject: Subject, courses: Courses, moving: MovingRows, allowed: list[Host]
) -> Observer:
    kind = Observer if courses.slide is None else SlideObserver
    return kind(subject, courses, moving, allowed)
