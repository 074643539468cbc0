"""The data and the fit under test, checked against each other."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from .._arrays import Array, Host, as_data, as_matrix, check_same_place, to_host
from .._blocks import Assignment, Job, Kept, Rows, Site
from .._blocks._moving import Part, Parts
from .._checks import check_choice, check_flag, check_integer, check_real
from .._clustering import KMeansResult, Recipe, as_fit, signature
from .._frames import check_columns, columns_of
from .._results import stored
from .._sources import Piece, Source
from ._partition import Partition


def not_the_data(cause: str) -> ValueError:
    return ValueError(
        f"`x` is not the data that `fit` was made from: {cause}. "
        "Pass the very array that was clustered, with its rows in the same order."
    )


class Request(NamedTuple):
    """The arguments that all tests share, checked without reading the data."""

    x: Array
    fit: KMeansResult
    recipe: Recipe
    condition: str
    budget: float
    columns: Sequence[Any]

    @property
    def k(self) -> int:
        return int(self.fit.centers.shape[0])

    def check_pair(
        self, a: Any, b: Any, names: tuple[str, str] = ("a", "b")
    ) -> tuple[int, int]:
        first = check_integer(names[0], a, low=0, high=self.k - 1)
        second = check_integer(names[1], b, low=0, high=self.k - 1)
        if first == second:
            raise ValueError(
                f"`{names[0]}` and `{names[1]}` are both {first}. "
                "Pass two different clusters."
            )
        return first, second

    def check_pairs(self, pairs: Any, others: str = "") -> list[tuple[int, int]]:
        """Read ``"all"``, or a list of different pairs."""
        if isinstance(pairs, str) and pairs == "all":
            return [(a, b) for a in range(self.k) for b in range(a + 1, self.k)]
        try:
            given = [] if isinstance(pairs, str) else [(a, b) for a, b in pairs]
        except (TypeError, ValueError):
            given = []
        if not given:
            raise ValueError(
                f'`pairs` is {pairs!r}. Pass "all", or a list such as '
                f"[(0, 1), (0, 2)]{others}."
            )
        checked = [
            self.check_pair(*pair, (f"pairs[{i}][0]", f"pairs[{i}][1]"))
            for i, pair in enumerate(given)
        ]
        if len(set(map(frozenset, checked))) < len(checked):
            raise ValueError(f"`pairs` is {pairs!r}. Pass each pair only once.")
        return checked


stored(Request, Source, Piece)


def check_request(
    x: Any, fit: Any, condition: Any, budget: Any, independent_init: Any
) -> Request:
    fit = as_fit(fit)
    if (recipe := fit._recipe) is None:
        raise ValueError(
            "`fit` was rebuilt by JAX, which keeps no record of how it was made. "
            "Pass the fit that `kmeans` returned."
        )
    check_columns("x", columns := columns_of(x), "the fit", fit.columns)
    x, (k, d) = as_matrix("x", x), fit.centers.shape
    check_same_place("fit.centers", fit.centers, x)
    if tuple(x.shape) != (expected := (fit.labels.shape[0], d)):
        raise not_the_data(f"it has shape {tuple(x.shape)}, not {expected}")
    if k == 1:
        raise ValueError("`fit` has only one cluster. Refit with k of at least 2.")
    check_choice("condition", condition, ["final", "path"])
    budget = check_real("budget", budget, lambda b: b >= 0, "a number of at least 0")
    check_flag("independent_init", independent_init)
    invalid = "The p-value would not be valid, because `fit`"
    if recipe.weighted:
        raise ValueError(f"{invalid} was made with `weights`. Refit without them.")
    if not recipe.seedings[0].replayable:
        raise ValueError(
            f'{invalid} started from init="k-means||", whose choices the tests cannot '
            'allow for. Refit with init="random", which is as quick, or "k-means++".'
        )
    if recipe.seedings[0].centers is not None and not independent_init:
        raise ValueError(
            f"{invalid} started from given centres, or from a fit of other or "
            "reordered data, and those may depend on `x`. Refit with the default "
            "`init`; or, if they owe nothing to `x`, pass independent_init=True."
        )
    return Request(
        x, fit, recipe, condition, budget, columns or fit.columns or range(d)
    )


class Subject:
    """A request whose data have been read. `n_tests` affects speed alone."""

    def __init__(self, request: Request, n_tests: int = 1) -> None:
        self.request = request
        x, self.fit, self.recipe, self.condition, self.budget, self.columns = request
        self.k = request.k
        replays = 10 if self.condition == "path" else 40
        self._job = Job(self.k, replays * self.recipe.n_steps * n_tests)
        self.rows = Rows(x, job=self._job)
        self.centers = to_host(self.fit.centers)
        self.clusters = self._check_data()
        self.parts = Parts(self.rows, self.k)

    def _check_data(self) -> Partition:
        rows = self.rows
        found, expected = signature(rows), self.recipe.data
        if found.dtype != expected.dtype:
            raise not_the_data(f"it is {found.dtype}, and that was {expected.dtype}")
        if found != expected:
            raise not_the_data("it has other values, or another order")
        assignment = Assignment(rows)
        assignment.step(self.centers)
        if not math.isclose(assignment.inertia(), self.fit.inertia, rel_tol=1e-12):
            raise not_the_data("it gives another inertia")
        labels = assignment.last.labels_alone()
        given = as_data("labels", self.fit.labels)
        if getattr(given, "is_graph", False):
            # Lazy labels are only these again, and may refer to a cluster that is gone.
            return Partition(Kept(labels), assignment.means(), assignment.sizes())
        column = rows.beside(given)

        def changes(site: Site) -> int:
            theirs = site.xp.astype(column.read(site, site.rows), site.xp.int32)
            return int(site.xp.count_nonzero(labels.get(site) != theirs))

        if rows.sum(changes):
            raise not_the_data("it gives other labels")
        return Partition(column, assignment.means(), assignment.sizes())

    def labels_of(self, rows: Host) -> Host:
        """Bring the final labels of some rows to the host."""
        clusters = self.clusters
        return self.rows.gather(
            lambda site, few: clusters.labels(Part(site, few)), rows
        )

    @property
    def every_label(self) -> Host:
        return self.labels_of(np.arange(self.rows.n))

    def sum(self, task: Callable[[Part], Array]) -> Host:
        """Add up an array that a task makes of each part of the rows."""
        return self.parts.sum(self.rows, lambda part: to_host(task(part)))

    @cached_property
    def compact(self) -> tuple[Rows, Parts]:
        """Rows that are as far apart as those of the data, in at most n columns."""
        rows = self.rows
        if (
            rows.d <= 2 * rows.n
            or rows.n > 2000
            or self.recipe.seedings[0].centers is not None
        ):
            return rows, self.parts
        gram, every_row = np.zeros((rows.n, rows.n)), np.arange(rows.n)
        for some in rows.plan.cut(0, rows.d, 2**23 // rows.n):
            columns = rows.gather(partial(_columns, some), every_row).astype(np.float64)
            columns -= columns.mean(axis=0)
            gram += columns @ columns.T
        values, vectors = np.linalg.eigh(gram)
        # A row far from all others would leave their distances too few digits.
        if values[-1] > 2.0**20 * values[rows.n // 2]:
            return rows, self.parts
        compact = Rows(vectors * np.sqrt(np.abs(values)), job=self._job)
        return compact, Parts(compact, self.k)


def _columns(some: slice, site: Site, few: Host) -> Array:
    return site.backend.take(site.x[:, some], few)
