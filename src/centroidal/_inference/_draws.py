"""The chance that k-means++ draws the same rows on moved data, and keeps the same ones.

A test conditions on the candidates that were drawn. So the null density is multiplied
by the product of their shares of the potential, and by 0 where another would win its
round. Potentials are sums over all rows, and vary gently; they are evaluated on a grid
that is refined wherever the product bends or the winner changes.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from .._arrays import Host
from .._blocks._moving import MovingRows
from .._clustering import Seeding
from .._kernels._polynomials import expand
from .._kernels._seeds import SEED_TIE
from .._kernels._sets import remove
from .._kernels._tracks import powers_by_course
from ._laws import Law, Weight

_TOLERANCE = 1e-4
"""The error of interpolation in the log of the chance."""
_SPLIT = 16
_ROUNDS = 7
"""A cell is split in `_SPLIT` at most this often."""
_MOST_CELLS = 32
_MOST_TERMS = 2**22
"""Courses are evaluated together, unless their candidates need more numbers."""
_MANY_ROWS, _SLIGHT = 2**12, 0.01
"""A grid starts as one cell, if so many rows move by this share of their distances."""


class _Draws:
    """The draws of one run, on each course."""

    def __init__(self, moving: MovingRows, seeding: Seeding) -> None:
        candidates = seeding.candidates
        assert candidates is not None
        self.moving = moving
        self.winners = (candidates == np.array(seeding.rows[1:])[:, None]).argmax(
            axis=1
        )
        self.centers = moving.take(np.append(seeding.rows[0], candidates))
        rounds, trials = candidates.shape
        self.seeds = np.append(0, 1 + np.arange(rounds) * trials + self.winners)
        base = self.centers[:, : moving.d]
        tracks = moving.tracker.center_tracks(self.centers)
        seeds = self.seeds[:-1]
        squares = np.array([np.square(base[1:] - base[s]).sum(axis=1) for s in seeds])
        terms = np.array(
            [
                expand(np, squares[i], tracks[1:] - tracks[s])
                for i, s in enumerate(seeds)
            ]
        )
        self.distance = float(np.sqrt(np.median(squares)))
        self.to_seeds = terms.swapaxes(1, 2)
        """By seed, course and candidate: the terms of their squared distance."""

    def at(self, points: Host) -> tuple[Host, Host]:
        """At (count, p) points: the log of the chance, and if the same ones win."""
        tracker, centers, winners = self.moving.tracker, self.centers, self.winners
        sums = self.moving.sum(
            lambda part: part.kernels.potentials(
                tracker.against(part, centers), winners, points
            )
        )
        shape = len(points), len(winners), -1, points.shape[1]
        before = sums[:, self.seeds[:-1], None]
        basis = powers_by_course(points, self.to_seeds.shape[-1])
        nearest = (self.to_seeds[0] @ basis).reshape(shape)
        for seed in range(1, len(winners)):
            later = self.to_seeds[seed, :, seed * nearest.shape[2] :] @ basis
            nearest[:, seed:] = np.minimum(
                nearest[:, seed:], later.reshape(nearest[:, seed:].shape)
            )
        logs = np.log(np.maximum(nearest / before, 2.0**-200)).sum(axis=(1, 2))
        gains = before - sums[:, 1:].reshape(shape)
        enough = gains.max(axis=2, keepdims=True) * (1 - SEED_TIE)
        return logs, ((gains >= enough).argmax(axis=2) == winners[:, None]).all(axis=1)


def _evaluate(runs: Sequence[_Draws], points: Host) -> tuple[Host, Host]:
    logs, wins = zip(*(run.at(points) for run in runs), strict=True)
    return np.sum(logs, axis=0), np.all(wins, axis=0)


class Chance(NamedTuple):
    weight: Weight
    allowed: Host
    """The part of the set in which the same candidates win."""


def _cells_to_split(points: Host, logs: Host, wins: Host) -> Host:
    if len(points) < 2:
        return np.empty(0, np.int64)
    widths = np.diff(points)
    bends = np.abs(np.diff(np.diff(logs) / widths)) / (widths[1:] + widths[:-1])
    bends = np.maximum(np.append(bends, 0), np.append(0, bends))
    errors = np.where(wins[1:] != wins[:-1], np.inf, bends * widths**2 / 4 * wins[1:])
    worst = np.argsort(-errors, kind="stable")[:_MOST_CELLS]
    return worst[errors[worst] > _TOLERANCE]


def _first_grid(draws: _Draws, laws: Sequence[Law], sets: Sequence[Host]) -> Host:
    """Return (count, p) offsets that span each set, after 0."""
    moving = draws.moving
    ends = np.array([(s[0, 0], s[-1, 1]) if len(s) else (0, 0) for s in sets], float)
    # With more rows, the set is narrower and the potentials are smoother.
    cells = min(max(2**15 // moving.n, 8), max(2**13 // moving.n, 64))
    farthest = np.max(np.abs(ends).max(axis=1) * moving.paces)
    if moving.n > _MANY_ROWS and farthest < _SLIGHT * draws.distance:
        cells = 1
    low, high = np.array([law.offsets(e) for law, e in zip(laws, ends, strict=True)]).T
    return np.column_stack([np.zeros(len(laws)), np.linspace(low, high, cells + 1).T])


def chances_of_draws(
    moving: MovingRows,
    select: Callable[[int], MovingRows],
    seedings: tuple[Seeding, ...],
    laws: Sequence[Law],
    sets: Sequence[Host],
    *,
    were_drawn: bool = True,
) -> list[Chance]:
    """Evaluate the chance over a set of z for each course, which `select` gives alone.

    If they `were_drawn` on the data, their winners hold at 0 whatever rounding says.
    """
    candidates = seedings[0].candidates
    assert candidates is not None
    terms = len(laws) * candidates.size * (5 * len(candidates) + 2**15 // moving.n + 10)
    if len(laws) > 1 and terms * len(seedings) > _MOST_TERMS:
        return [
            chances_of_draws(select(i), select, seedings, [laws[i]], [sets[i]])[0]
            for i in range(len(laws))
        ]
    together = [_Draws(moving, seeding) for seeding in seedings]
    grid = _first_grid(together[0], laws, sets)
    first = np.array([law.points(row) for law, row in zip(laws, grid, strict=True)])
    first_logs, first_wins = _evaluate(together, first)
    first_wins |= were_drawn & (grid == 0)

    def refine(index: int) -> Chance:
        law, runs = laws[index], together if len(laws) == 1 else []
        points, logs, wins = grid[index], first_logs[index], first_wins[index]
        for rounds in range(_ROUNDS + 1):
            points, order = np.unique(points, return_index=True)
            logs, wins = logs[order], wins[order]
            if rounds == _ROUNDS or not len(
                cells := _cells_to_split(points, logs, wins)
            ):
                break
            if not runs:
                single = select(index)
                runs = [_Draws(single, seeding) for seeding in seedings]
            steps = np.diff(points)[cells, None] * np.arange(1, _SPLIT) / _SPLIT
            new = (points[cells, None] + steps).ravel()
            new_logs, new_wins = _evaluate(runs, law.points(new)[None])
            points, logs = np.append(points, new), np.append(logs, new_logs)
            wins = np.append(wins, new_wins)
        weight = Weight(points, logs)
        if wins.all():
            return Chance(weight, sets[index])
        lost = ~(wins[1:] & wins[:-1])
        ends = np.concatenate([[-np.inf], law.points(points[1:-1]), [np.inf]])
        return Chance(weight, remove(sets[index], ends[:-1][lost], ends[1:][lost]))

    return [refine(index) for index in range(len(laws))]
