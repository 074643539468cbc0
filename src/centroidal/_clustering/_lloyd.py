"""Lloyd's loop, as a generator that fits, quadrature and tests all consume."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

from .._arrays import Host
from ._seeding import refill


class Step(NamedTuple):
    """One assignment, which leaves no cluster empty."""

    centers: Host
    """(k, d), in the data's dtype."""
    n_iter: int
    """The updates so far."""
    converged: bool
    refills: list[int]
    """The rows to which emptied centres were moved."""


class Assigner(Protocol):
    """What the loop needs of an `Assignment`; a replay on moved data stands in."""

    @property
    def rows(self) -> Any:
        """Its `dtype` is that of the centres."""

    def step(self, centers: Host) -> float: ...
    def empty_clusters(self) -> Host: ...
    def means(self) -> Host: ...


def lloyd(
    assignment: Assigner,
    centers: Host,
    max_iter: int,
    tol: float = 0.0,
    refill: Callable[[Any, Host, Host], tuple[Host, list[int]]] = refill,
) -> Iterator[Step]:
    """Assign, then update and assign until no more than `tol` of the weight moves.

    While the generator is paused or done, `assignment` holds the last step's labels
    and totals.
    """
    rows = assignment.rows
    for n_iter in range(max_iter + 1):
        if n_iter > 0:
            centers = assignment.means().astype(rows.dtype)
        moved = assignment.step(centers)
        refills: list[int] = []
        # A refill can empty another cluster, but always lowers the inertia.
        while len(empty := assignment.empty_clusters()):
            centers, chosen = refill(assignment, centers, empty)
            refills += chosen
            assignment.step(centers)
        converged = n_iter > 0 and moved <= tol and not refills
        yield Step(centers, n_iter, converged, refills)
        if converged:
            return
