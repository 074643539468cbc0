"""Make a fit again from its recipe, while a tracer watches each choice."""

from typing import Any, Protocol

import numpy as np

from .._arrays import Host
from .._clustering import RESTART_TIE, Assigner, Recipe, Seeding, Stage, improves, lloyd
from .._kernels._polynomials import powers
from .._kernels._seeds import SEED_TIE

FARTHEST_TIE = 2 * SEED_TIE
"""A refill takes the first of the rows that are the farthest up to about this share."""


class Tracer(Assigner, Protocol):
    """Assigns moving rows at `z`, and narrows the values of z that give the same."""

    z: float

    def start(self, seeding: Seeding) -> Host:
        """Return the moving centres from which a run starts."""

    def refill(
        self, tracer: Any, centers: Host, empty: Host, /
    ) -> tuple[Host, list[int]]: ...

    def inertia(self, centers: Host) -> Host:
        """Return (courses, terms) polynomials, for the centres of the last step."""

    def require(self, terms: Host) -> None:
        """Keep the z at which (m, courses, terms) polynomials are not negative."""


def _run(tracer: Tracer, centers: Host, stage: Stage) -> tuple[Host, bool]:
    for step in lloyd(tracer, centers, *stage, refill=tracer.refill):
        centers, converged = step.centers, step.converged
    return centers, converged


def _best_run(tracer: Tracer, recipe: Recipe) -> tuple[Host, bool]:
    runs, inertias = [], []
    for seeding in recipe.seedings:
        runs.append(_run(tracer, tracer.start(seeding), recipe.stages[0]))
        if len(recipe.seedings) == 1:
            return runs[0]
        inertias.append(tracer.inertia(runs[-1][0]))
    terms = np.array(inertias)
    values = (terms[:, 0] @ powers(np.array([tracer.z]), terms.shape[2]))[:, 0].tolist()
    best = 0
    for index, value in enumerate(values):
        best = index if improves(value, values[best]) else best
    # Subtracted first, runs that end alike leave no rounding error.
    earlier = (terms[:best] - terms[best]) - RESTART_TIE * terms[:best]
    later = (terms[best + 1 :] - terms[best]) + RESTART_TIE * terms[best]
    tracer.require(np.concatenate([earlier, later]))
    return runs[best]


def replay(recipe: Recipe, tracer: Tracer) -> tuple[Host, list[bool]]:
    """Return the last moving centres, and whether each stage converged."""
    centers, converged = _best_run(tracer, recipe)
    flags = [converged]
    for stage in recipe.stages[1:]:
        centers, converged = _run(tracer, centers, stage)
        flags.append(converged)
    return centers, flags
