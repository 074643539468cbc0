"""The chance that k-means++ draws the same rows on moved data, and keeps the same ones.

A test conditions on the candidates that were drawn. So the null density is multiplied
by the product of their shares of the potential, and by 0 where another would win its
round. Potentials are sums over all rows, and vary gently; they are evaluated on a grid
that is refined wherever the product bends or the winner changes.
"""

from typing import NamedTuple

import numpy as np

from .._arrays import Host
from .._blocks._moving import MovingRows
from .._clustering import Seeding
from .._kernels._polynomials import expand, powers
from .._kernels._seeds import SEED_TIE
from .._kernels._sets import remove
from .._kernels._tracks import n_terms
from ._laws import Law, Weight

_TOLERANCE = 1e-4
"""The error of interpolation in the log of the chance."""
_SPLIT = 16
_ROUNDS = 7
"""A cell is split in `_SPLIT` at most this often."""
_MOST_CELLS = 32


class _Draws:
    """The draws of one run, on one course."""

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
        base, tracks = (
            self.centers[:, : moving.d],
            moving.tracker.center_tracks(self.centers),
        )
        terms = np.array(
            [
                expand(
                    np,
                    np.square(base[1:] - base[s]).sum(axis=1),
                    tracks[1:] - tracks[s],
                )
                for s in self.seeds[:-1]
            ]
        )
        self.to_seeds = terms.reshape(rounds, rounds, trials, -1)
        """By seed, round and trial: the terms of a candidate's squared distance."""

    def at(self, points: Host) -> tuple[Host, Host]:
        """Return the log of the chance, and whether the same candidates win."""
        moving, (rounds, _, trials, _) = self.moving, self.to_seeds.shape
        tracker, centers, winners = moving.tracker, self.centers, self.winners
        sums = moving.sum(
            lambda part: part.kernels.potentials(
                tracker.against(part, centers), winners, points
            )
        )
        before = sums[self.seeds[:-1], None]
        basis = powers(points, n_terms(moving.tracker.center_tracks(self.centers)))
        nearest = self.to_seeds[0] @ basis
        for seed in range(1, rounds):
            nearest[seed:] = np.minimum(
                nearest[seed:], self.to_seeds[seed, seed:] @ basis
            )
        logs = np.log(np.maximum(nearest / before, 2.0**-200)).sum(axis=(0, 1))
        gains = before - sums[1:].reshape(rounds, trials, -1)
        enough = gains.max(axis=1, keepdims=True) * (1 - SEED_TIE)
        return logs, ((gains >= enough).argmax(axis=1) == self.winners[:, None]).all(
            axis=0
        )


class Chance(NamedTuple):
    weight: Weight
    allowed: Host
    """The part of the set in which the same candidates win."""


def _cells_to_split(points: Host, logs: Host, wins: Host) -> Host:
    widths = np.diff(points)
    bends = np.abs(np.diff(np.diff(logs) / widths)) / (widths[1:] + widths[:-1])
    bends = np.maximum(np.append(bends, 0), np.append(0, bends))
    errors = np.where(wins[1:] != wins[:-1], np.inf, bends * widths**2 / 4 * wins[1:])
    worst = np.argsort(-errors, kind="stable")[:_MOST_CELLS]
    return worst[errors[worst] > _TOLERANCE]


def chance_of_draws(
    moving: MovingRows,
    seedings: tuple[Seeding, ...],
    law: Law,
    allowed: Host,
    *,
    were_drawn: bool = True,
) -> Chance:
    """Evaluate the chance over a set of z, on the one course of `moving`.

    If they `were_drawn` on the data, their winners hold at 0 whatever rounding says.
    """
    runs = [_Draws(moving, seeding) for seeding in seedings]
    # With more rows, the set is narrower and the potentials are smoother.
    count = min(max(2**15 // moving.n, 8), max(2**13 // moving.n, 64))
    low, high = law.offsets(allowed[0, 0]), law.offsets(allowed[-1, 1])
    new = np.append(0.0, np.linspace(low, high, count + 1))
    points, logs, wins = np.empty(0), np.empty(0), np.empty(0, bool)
    for _ in range(_ROUNDS + 1):
        new_logs, new_wins = zip(
            *(run.at(law.points(new)) for run in runs), strict=True
        )
        points, order = np.unique(np.append(points, new), return_index=True)
        logs = np.append(logs, np.sum(new_logs, axis=0))[order]
        wins = np.append(wins, np.all(new_wins, axis=0))[order]
        wins |= were_drawn & (points == 0)
        if len(cells := _cells_to_split(points, logs, wins)) == 0:
            break
        steps = np.diff(points)[cells, None] * np.arange(1, _SPLIT) / _SPLIT
        new = (points[cells, None] + steps).ravel()
    lost = ~(wins[1:] & wins[:-1])
    weight = Weight(points, logs)
    ends = np.concatenate([[-np.inf], law.points(points[1:-1]), [np.inf]])
    return Chance(weight, remove(allowed, ends[:-1][lost], ends[1:][lost]))
