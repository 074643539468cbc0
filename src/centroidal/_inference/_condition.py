"""The conditioning engine: from courses and their null laws to a region for each."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from .._arrays import Host
from .._blocks._moving import MovingRows
from .._clustering import Seeding
from .._kernels._sets import around, clip, subtract, union
from .._kernels._types import TIE_BELOW
from .._progress import counted, stage
from ._courses import Courses
from ._draws import chances_of_draws
from ._laws import Law
from ._path import observer
from ._probe import Prober, step_work
from ._region import Region
from ._subject import Subject
from ._twins import pool
from ._walk import walk

_LEAST_WORK = 2.5e8
_REPLAYS = 24
"""A walk may do the work of this many replays of the fit, or `_LEAST_WORK` if more."""
_SHARERS = 16
_LEAST_SHARE = 1 / 8
"""More tests than `_SHARERS` share the work of that many walks, down to this each."""
_TWIN_SHARE = 1 / 2
"""The share of a walk's work that each twin of its start may do."""
_NEAR_TIE = 0.1
"""On lumpy data a path may go on above the data, for this share of its length below."""


def _work(subject: Subject, moving: MovingRows, n_tests: int) -> float:
    replays = _REPLAYS * subject.recipe.n_steps * step_work(moving, subject.k)
    share = min(_SHARERS / n_tests, 1)
    return subject.budget * max(_LEAST_WORK * share, replays * max(share, _LEAST_SHARE))


def _past_ties(law: Law, path: Host, outer: Host) -> Host:
    """In lumpy data, blurred ties end a path just above the data."""
    if law.power == 1:
        return path
    below = -around(path, 0.0)[0] * _NEAR_TIE * (1 - law.power)
    return union(path, clip(outer, 0, below))


def _twin_regions(
    twins: Sequence[Seeding], law: Law, prober: Prober, searched: Host
) -> Iterator[Region]:
    """Walk from each twin in turn; their paths soon meet, so they share a prober."""
    rows, work = prober.rows, prober.work * _TWIN_SHARE
    for twin in counted("other starts", twins, len(twins)):
        ((weight, todo),) = chances_of_draws(
            rows, lambda _: rows, (twin,), [law], [searched], were_drawn=False
        )
        if len(todo):
            prober.recipe, prober.work = prober.recipe._replace(seedings=(twin,)), work
            with stage("walking"):
                found, todo = walk(law, prober, todo[:0], todo, completes=False)
            yield Region(law, found, todo, weight)


def condition(
    subject: Subject,
    courses: Courses,
    laws: Sequence[Law],
    *,
    n_tests: int = 1,
    within: Host | None = None,
    twins: Sequence[Seeding] = (),
) -> list[Region]:
    """Find the region of each course, as one of `n_tests` that share a budget.

    `within` is a set to which something other than the fit confines z. `twins` of
    the fit's start are pooled with it, for one-sided laws with no confidence limits.
    """
    moving, recipe = courses.moving_rows(subject), subject.recipe
    walks = subject.condition == "final"
    outer = [np.array([law.domain]) if within is None else within for law in laws]
    tracer = observer(subject, courses, moving, outer)
    if walks and subject.fit.converged and recipe.stages[-1].tol < 1 / subject.rows.n:
        tracer.keep_fixed_point()
        outer = tracer.allowed
    with stage("replaying the fit", recipe.n_steps):
        flags = tracer.follow_fit()
    paths, ties = tracer.allowed, tracer.ties.tolist()
    del tracer

    def select(index: int) -> MovingRows:
        over = subject.compact if walks else (subject.rows, subject.parts)
        return moving.select(index, *over)

    def prober(index: int, todo: Host) -> Prober:
        at_rest = partial(courses.at_rest, which=slice(index, index + 1))
        single, bounds = select(index), (todo[0, 0], todo[-1, 1])
        work = _work(subject, single, n_tests)
        return Prober(subject, single, at_rest, flags, bounds, work)

    possibles = outer if walks else [*map(_past_ties, laws, paths, outer)]
    in_reach = [clip(s, *law.extent) for s, law in zip(possibles, laws, strict=True)]
    chances = []
    if recipe.seedings[0].candidates is not None:
        chances = chances_of_draws(moving, select, recipe.seedings, laws, in_reach)

    def region(index: int) -> Region:
        law, found, tie, weight = laws[index], paths[index], ties[index], None
        possible, searched = possibles[index], in_reach[index]
        if tie == TIE_BELOW:
            found = subtract(found, np.array([[law.milder, 0]]))
        if chances and len(searched):
            weight, searched = chances[index]
        if not (walks or tie) and np.array_equal(searched, found) and law.power == 1:
            return Region(law, found, found[:0], weight)
        if not (walks or chances) or len(in_reach[index]) == 0:
            return Region(law, found, subtract(possible, found), tied=tie > 0)

        beyond = subtract(possible, in_reach[index])
        if chances:
            found = subtract(found, subtract(possible, searched))
        # A tie that breaks against the data must not make them look extreme.
        todo = subtract(clip(searched, law.milder, 0) if tie else searched, found)
        unknown = subtract(subtract(union(searched, beyond), found), todo)
        if walks and len(todo):
            with stage("walking"):
                found, todo = walk(law, prober(index, todo), found, todo)
        own = Region(law, found, union(unknown, todo), weight, tie > 0)
        if not (twins and walks and law.power == 1) or tie:
            return own
        shared = prober(index, in_reach[index])
        others = [*_twin_regions(twins, law, shared, in_reach[index])]
        return pool([own, *others]) if others else own

    return [region(index) for index in counted("tests", range(len(laws)), len(laws))]
