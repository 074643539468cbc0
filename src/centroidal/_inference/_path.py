"""The values of z at which every choice of the fit stays as it was.

The fit is replayed once on the data themselves, for any number of courses. Each
centre is a mean of rows, so its track is the same mean of theirs.
"""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, TypeAlias

import numpy as np

from .._arrays import Array, Host, to_host
from .._blocks import Assigned, Assignment, Rows, RowState, Site
from .._blocks._moving import MovingRows, Part, near_rows
from .._clustering import Seeding, first_centers, refill
from .._kernels import Block, Motion
from .._kernels._polynomials import require
from .._kernels._sets import intersect
from .._kernels._types import TIE
from .._progress import advance
from ._courses import Courses, Slide
from ._replay import FARTHEST_TIE, replay
from ._subject import Subject, not_the_data

_FEW_ROWS = 1000
"""Up to this many rows, it does not pay to pick out those near a boundary."""


_Found: TypeAlias = tuple[list[Host], Host]
"""For each course, the set that is still allowed, and the worst tie."""


def _both(ours: _Found, theirs: _Found) -> _Found:
    return [*map(intersect, ours[0], theirs[0])], np.maximum(ours[1], theirs[1])


def _reach(allowed: list[Host], paces: Host, resolution: float) -> float:
    """Bound the margin that a row can lose, for z in each course's set."""
    ends = [max(-s[0, 0], s[-1, 1]) if len(s) else 0.0 for s in allowed]
    # The row and both centres move, which changes two distances.
    return 4 * (float(np.max(ends * paces)) + resolution)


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
        self.ties, self._is_narrow = np.zeros(len(allowed), np.int64), False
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
        self._narrow(self._assignment.last, self.means())

    def _base(self, centers: Host) -> Host:
        return centers[:, : self._data.d].astype(self._data.dtype)

    def start(self, seeding: Seeding) -> Host:
        self._at_rows = True
        if seeding.centers is None:
            return self.rows.take(seeding.rows)
        return self._courses.at_rest(first_centers(self._data, seeding))

    def step(self, centers: Host) -> float:
        moved = self._assignment.step(self._base(centers))
        self._narrow(self._assignment.last, centers)
        advance()
        return moved

    def empty_clusters(self) -> Host:
        return self._assignment.empty_clusters()

    def means(self) -> Host:
        self._at_rows = False
        return self._with_tracks(self._assignment.means().astype(self._data.dtype))

    def _with_tracks(self, means: Host) -> Host:
        labels = self._assignment.last.labels
        totals = self.rows.totals(lambda p: p.pick(labels.get(p.site)), len(means))
        return np.hstack([means, totals[:, :-1] / totals[:, -1:]])

    def _apply(self, narrow: Callable[[list[Host], Site], _Found]) -> None:
        data = self._data
        if not self._is_narrow and len(data.slices) > 1:
            # One block's limits let all others skip most of their rows.
            ((self.allowed, _),) = data.map(partial(narrow, self.allowed), [0])
        self.allowed, ties = data.reduce(partial(narrow, self.allowed), _both)
        self.ties, self._is_narrow = np.maximum(self.ties, ties), True

    def _narrow(self, step: Assigned, centers: Host) -> None:
        tracker, paces = self.rows.tracker, self.rows.paces
        resolution = _resolution(self._data, centers[:, : self._data.d], self._at_rows)

        def narrow(allowed: list[Host], site: Site) -> _Found:
            ties = np.zeros(len(allowed), np.int64)
            margins = step.margins(site) if site.plan.n > _FEW_ROWS else None
            for part in tracker.parts.of(site):
                if margins is not None:
                    reach = _reach(allowed, paces, resolution)
                    few = near_rows(site.backend, part.pick(margins), reach)
                    if few is not None and few.shape[0] == 0:
                        continue
                    part = part if few is None else part.only(to_host(few))
                own = part.pick(step.labels.get(site))
                allowed, found = site.kernels.confine(
                    tracker.against(part, centers), own, resolution, allowed
                )
                ties = np.maximum(ties, found)
            return allowed, ties

        self._apply(narrow)

    def refill(self, _: Any, centers: Host, empty: Host, /) -> tuple[Host, list[int]]:
        _, chosen = refill(self._assignment, self._base(centers), empty)
        centers = centers.copy()
        for index, row in enumerate(chosen):
            live = np.delete(centers, empty[index:], axis=0)
            step = Assigned.to(self._data.prepare(self._base(live)))
            self._narrow(step, live)
            ceiling = self.rows.own_square(row, live, step.labels) * (1 + FARTHEST_TIE)
            self.allowed = self.rows.keep_within(
                live, step.labels, ceiling, self.allowed
            )
            centers[empty[index]] = self.rows.take([row])[0]
        return centers, chosen

    def inertia(self, centers: Host) -> Host:
        return self.rows.inertia(centers, self._assignment.last.labels)

    def require(self, terms: Host) -> None:
        self.allowed = [require(s, terms[:, i]) for i, s in enumerate(self.allowed)]


class SlideObserver(Observer):
    """The `Observer` of a `Slide`, whose assignments need no tracks of rows."""

    @cached_property
    def _slide(self) -> Slide:
        assert self._courses.slide is not None
        return self._courses.slide

    @cached_property
    def _groups(self) -> RowState[Array]:
        table, clusters = np.zeros(self._subject.k, np.int32), self._subject.clusters
        table[[self._slide.a, self._slide.b]] = 1, 2
        return RowState(lambda s: clusters.by_label(table, Part(s, slice(0, s.n))))

    def _with_tracks(self, means: Host) -> Host:
        """Average the speeds by counts, so that equal means are exactly equal."""
        speeds, groups = self._slide.speeds, self._groups
        labels, shape = self._assignment.last.labels, (len(means), len(speeds))
        counts = self._data.sum(
            lambda site: site.kernels.tally(labels.get(site), groups.get(site), *shape)
        )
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

    def _narrow(self, step: Assigned, centers: Host) -> None:
        assert self._courses.basis is not None
        resolution = _resolution(self._data, centers[:, : self._data.d], self._at_rows)
        motion = Motion(self._courses.basis[:, 0], centers[:, -1].copy(), resolution)
        table, all_groups = self._slide.speeds, self._groups

        def narrow(sets: list[Host], site: Site) -> _Found:
            reach, (start,) = _reach(sets, np.ones(1), resolution), sets
            backend, kernels = site.backend, site.kernels
            arrays = [site.x, step.labels.get(site), all_groups.get(site)]
            if kernels.keeps_margins and site.plan.n > _FEW_ROWS:
                few = near_rows(backend, step.margins(site), reach)
                arrays = (
                    arrays if few is None else [backend.take(a, few) for a in arrays]
                )
            x, labels, groups = arrays
            speeds = site.xp.take(backend.put(table), groups)
            allowed, tied = kernels.narrow(
                Block(x, None), labels, speeds, step.centers.at(site), motion, start
            )
            return [allowed], np.array([TIE * tied])

        self._apply(narrow)


def observer(
    subject: Subject, courses: Courses, moving: MovingRows, allowed: list[Host]
) -> Observer:
    kind = Observer if courses.slide is None else SlideObserver
    return kind(subject, courses, moving, allowed)
