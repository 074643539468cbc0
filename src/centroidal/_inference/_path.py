"""The conditioning set: where along a line every assignment of a fit is unchanged.

The two clusters slide apart along their difference in means, by a displacement z,
and all other rows stay. The fit is replayed once. Each centre is a mean of rows, so
it slides too, at the mean of their speeds.
"""

import math
from functools import partial

import numpy as np

from .._arrays import Array, Host, to_host
from .._blocks import Assignment, Rows
from .._clustering import KMeansResult, lloyd, signature
from .._kernels import Block, Motion, Narrowed, intersect


def not_the_data(cause: str) -> ValueError:
    return ValueError(
        f"`x` is not the data that `fit` was made from: {cause}. "
        "Pass the very array that was clustered, with its rows in the same order."
    )


def check_data(rows: Rows, fit: KMeansResult) -> Assignment:
    """Check in one pass that `fit` describes `rows`; return its last assignment."""
    found, expected = signature(rows, fit._recipe.rows), fit._recipe.data
    if expected is not None and found.dtype != expected.dtype:
        raise not_the_data(f"it is {found.dtype}, and that was {expected.dtype}")
    if found != expected:
        raise not_the_data("it has other values, or another order")
    assignment = Assignment(rows)
    assignment.step(to_host(fit.centers))
    if not math.isclose(assignment.inertia(), fit.inertia, rel_tol=1e-12):
        raise not_the_data("it gives another inertia")
    xp = rows.backend.xp
    same = rows.map(
        lambda _, ours, theirs: bool(xp.all(ours == xp.astype(theirs, ours.dtype))),
        assignment.labels(),
        rows.split(fit.labels),
    )
    if not all(same):
        raise not_the_data("it gives other labels")
    return assignment


def _resolution(rows: Rows, centers: Host, centers_are_rows: bool) -> float:
    """Return the difference in distance that floating point can hide."""
    size = 4 * math.hypot(*np.abs(centers).max(axis=0))
    finest = size * float(np.finfo(np.float64).eps)
    if not centers_are_rows:
        return finest
    # Ties between rows on a decimal grid are blurred by the data's own type. Allow
    # for that only as far as a sample of this size seldom comes so close by chance.
    by_chance = 0.003 * math.hypot(*np.ptp(centers.astype(np.float64), axis=0)) / rows.n
    return max(min(size * float(np.finfo(rows.dtype).eps), by_chance), finest)


def _center_speeds(
    rows: Rows, groups: list[Array], labels: list[Array], speeds: Host, k: int
) -> Host:
    """Average the rows' speeds by counts, so that equal means are exactly equal."""
    xp = rows.backend.xp

    def count(_: Block, group: Array, label: Array) -> Host:
        codes = xp.sort(len(speeds) * label + group, stable=False)
        edges = rows.backend.put(np.arange(len(speeds) * k + 1), codes.dtype)
        return np.diff(to_host(xp.searchsorted(codes, edges)))

    counts = np.sum(rows.map(count, groups, labels), axis=0).reshape(k, -1)
    shares = counts / counts.sum(axis=1, keepdims=True)
    return np.asarray((shares * speeds).sum(axis=1))


def path_set(
    rows: Rows, fit: KMeansResult, a: int, b: int, sizes: Host, difference: Host
) -> Narrowed:
    """Return the changes in the length of `difference` that keep every assignment."""
    backend, xp, recipe, k = rows.backend, rows.backend.xp, fit._recipe, len(sizes)
    length = math.hypot(*difference)
    # Rows of neither cluster, of a, and of b: their common mean stays in place.
    group_speeds = np.array([0, sizes[b], -sizes[a]]) / (sizes[a] + sizes[b])

    def group(labels: Array) -> Array:
        return xp.astype(labels == a, xp.int32) + 2 * xp.astype(labels == b, xp.int32)

    with backend.scope():
        groups = [group(labels) for labels in rows.split(fit.labels)]
        speeds = [xp.take(backend.put(group_speeds), part) for part in groups]
        first_labels = backend.take(fit.labels, np.array(recipe.rows))
        center_speeds = group_speeds[to_host(group(first_labels))]

    allowed, tied = np.array([[-length, math.inf]]), False
    assignment = Assignment(rows)
    for step in lloyd(assignment, rows.take(recipe.rows), recipe.n_updates):
        if step.refills:
            raise not_the_data("a replay of the fit empties a cluster")
        labels = assignment.labels()
        resolution = _resolution(rows, step.centers, step.n_iter == 0)
        narrow = partial(
            rows.kernels.narrow,
            centers=rows.prepare(step.centers),
            motion=Motion(difference / length, center_speeds, resolution),
            allowed=allowed,
        )
        for found in rows.map(narrow, labels, speeds):
            allowed, tied = intersect(allowed, found.allowed), tied or found.tied
        center_speeds = _center_speeds(rows, groups, labels, group_speeds, k)
    if not np.array_equal(step.centers, to_host(fit.centers)):
        raise not_the_data("a replay of the fit ends at other centres")
    return Narrowed(allowed, tied)
