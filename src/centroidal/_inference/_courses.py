"""The lines and arcs along which the tests move the data."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from .._arrays import Array, Host
from .._blocks._moving import MovingRows, Part
from .._kernels import summation_grid
from ._laws import Chi
from ._subject import Subject

_FAR = 2.0**32
"""A line is followed for this many times the size of the data; beyond is infinity."""


class Slide(NamedTuple):
    """Two clusters that slide apart, while their common mean and all else stay."""

    a: int
    b: int
    speeds: Host
    """Those of the other rows, of a, and of b."""


class Courses(NamedTuple):
    """Ways to move the rows, all lines or all arcs; see `Tracks`."""

    shape: tuple[int, int, int]
    origin: Host
    """(d,): a point amid the moving rows, so that their places keep their digits."""
    basis: Host | None
    """(d, count r): each course's orthonormal coordinates; None for the columns."""
    speeds: Callable[[Part], Sequence[Array]]
    """Gives the speeds and any bends of some rows, to broadcast to (m, count, r)."""
    slide: Slide | None = None
    """Set if this is a single line on which two clusters slide."""

    def moving_rows(self, subject: Subject) -> MovingRows:
        (count, _, r), origin, basis, speeds, _ = self

        def make(part: Part) -> Array:
            xp = part.xp
            if basis is None:
                places = part.wide_x() - part.backend.put(origin)
            else:
                places = part.kernels.project(part.x, origin[None], None, basis)
            places = xp.reshape(places, (-1, count, r))
            return xp.stack(xp.broadcast_arrays(places, *speeds(part)), axis=2)

        return MovingRows(subject.rows, subject.parts, self.shape, make)

    def at_rest(self, centers: Host, which: slice = slice(None)) -> Host:
        """Return points that do not move, as moving centres on some of the courses."""
        count, _, r = self.shape
        places = centers - self.origin
        places = places if self.basis is None else places @ self.basis
        tracks = np.zeros((len(centers), *self.shape))
        tracks[:, :, 0] = places.reshape(-1, count, r)
        return np.hstack([centers, tracks[:, which].reshape(len(centers), -1)])


def far_end(subject: Subject) -> float:
    return _FAR * subject.rows.largest * math.sqrt(subject.rows.d)


def check_squarable(standard_errors: float) -> None:
    if not 1e-150 < standard_errors < 1e150:
        raise ValueError(
            f"The clusters' means are {standard_errors:.3g} standard errors apart, "
            "which float64 cannot square. Pass `sigma` or `cov` in the units of `x`."
        )


def ray_law(
    subject: Subject, statistic: float, chi: float, length: float, df: int
) -> Chi:
    """Return the law of a `length` of `chi` standard errors, to which z adds."""
    check_squarable(chi)
    domain = -length, far_end(subject)
    return Chi(
        statistic=statistic, observed=chi, domain=domain, df=df, unit=chi / length
    )


def summable(speeds: Host, n: int) -> Host:
    """Round speeds so that n of them add exactly, and equal ones have an equal mean."""
    largest = float(np.abs(speeds).max())
    unit = summation_grid(largest, largest, n)[0]
    return np.asarray(np.round(speeds / unit) * unit)


def lines(
    subject: Subject, a: int, b: int, directions: Host, row_speeds: Host | None
) -> Courses:
    """Change the difference of two means by z along each of (d, count) `directions`.

    A direction has length 1, or is 0 if the rows stay. With `row_speeds`, all rows
    move, as dependent rows do.
    """
    clusters, count, n = subject.clusters, directions.shape[1], subject.rows.n
    contrast = clusters.contrast(a, b)
    table = contrast / np.abs(contrast).sum()
    moves = np.abs(np.sign(directions)).max(axis=0)[:, None]
    by_label = summable(table, n)
    by_row = (
        None if row_speeds is None else subject.rows.beside(summable(row_speeds, n))
    )

    def speeds(part: Part) -> list[Array]:
        own = clusters.by_label(by_label, part) if by_row is None else part.read(by_row)
        return [own[:, None, None] * part.backend.put(moves)]

    slides = row_speeds is None and count == 1 and directions.any()
    slide = Slide(a, b, np.array([0, table[a], table[b]])) if slides else None
    return Courses(
        (count, 2, 1), subject.clusters.joint_mean(a, b), directions, speeds, slide
    )


def arcs(
    subject: Subject,
    origin: Host,
    basis: Host | None,
    between: Host,
    within: Callable[[Part], Array],
    tangents: Host,
) -> Courses:
    """Turn the rows' spread `within` clusters into that `between` them, and back.

    Both are (rows, count, r), in the coordinates of `basis`: `within` for given rows,
    and `between` by label. The latter is scaled to the norm of the former over all
    rows, and times `tangents` it is the spread that the data have.
    """
    clusters = subject.clusters

    def speeds(part: Part) -> list[Array]:
        tangent = part.backend.put(tangents[:, None])
        apart, spread = clusters.by_label(between, part), within(part)
        return [apart - spread * tangent, apart * tangent + spread]

    return Courses((len(tangents), 3, between.shape[2]), origin, basis, speeds)
