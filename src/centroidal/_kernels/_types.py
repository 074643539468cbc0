"""What the primitives take and return."""

from typing import NamedTuple

from .._arrays import Array, Host


class Block(NamedTuple):
    """Consecutive rows of the data, on their device."""

    x: Array
    """(m, d), float32 or float64."""
    weights: Array | None
    """(m,), float64, each 0 or from 2**-128 to 1."""


class Frame(NamedTuple):
    """What the kernels know about the data as a whole."""

    n_rows: int
    origin: Host
    """(d,) in the data's dtype: a point amid the rows. It affects speed alone."""
    scale: float
    """A power of two that keeps ``(x - origin) * scale`` safe to square in float32."""
    sum_grid: Host
    """The units in which weighted rows are summed exactly."""
    weight_grid: Host
    """The units in which weights are summed exactly."""
    spare_bytes: float
    """The bytes for each row that a cache may spend on a copy of the data."""


class Motion(NamedTuple):
    """Rows and centres that slide along one line, each at its own speed.

    After a displacement z, row i is at ``x[i] + z * speeds[i] * direction``.
    """

    direction: Host
    """(d,), of length 1."""
    center_speeds: Host
    """(k,)."""
    resolution: float
    """Distances that differ by no more than this count as tied."""


class Narrowed(NamedTuple):
    """The displacements at which every row keeps its label."""

    allowed: Host
    """(m, 2): sorted, disjoint intervals."""
    tied: bool
    """Whether a row is tied between two centres at z = 0. Its tie was then left
    out of `allowed` for z > 0, which can only raise a p-value."""


class Tracks(NamedTuple):
    """How some rows and the centres move along each of `count` courses.

    A *track* is a (2 or 3, r) array, in r orthonormal coordinates of the space in
    which the points move. It holds the point's place h there, its speed p, and for
    an arc its bend q. At z the point has moved by ``z p`` on a line, and by
    ``2 z (p - z q) / (1 + z**2)`` on an arc, where z is the tangent of half the angle.
    """

    squares: Array
    """(m, k): squared distances from the rows to the centres, at z = 0."""
    rows: Array
    """(m, count, 2 or 3, r)."""
    centers: Host
    """(k, count, 2 or 3, r)."""
    paces: Host | None = None
    """(count,): no point moves by more than this times z. It affects speed alone."""


NO_TIE, TIE, TIE_BELOW = 0, 1, 2
"""A comparison that is tied at z = 0 is a `TIE_BELOW` if it fails just below that."""
