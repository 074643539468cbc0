"""Read the `init` argument."""

from typing import Any, NamedTuple

import numpy as np

from .._arrays import (
    Array,
    Host,
    as_array,
    check_finite,
    check_same_place,
    has_device,
    to_host,
)
from .._blocks import Rows, check_magnitude, float_dtype
from .._checks import check_choice
from .._frames import Columns, check_columns, columns_of
from .._kernels import backend_of
from .._limits import LARGEST
from ._oversampling import kmeans_parallel
from ._recipe import Recipe, Seeding
from ._result import KMeansResult
from ._seeding import kmeans_plus_plus, random_rows


class Start(NamedTuple):
    """A checked `init`."""

    method: str | Seeding
    earlier: Recipe | None = None
    """The recipe of a fit that is to be continued."""

    @property
    def is_random(self) -> bool:
        return isinstance(self.method, str)

    def draw(self, rows: Rows, k: int, rng: np.random.Generator) -> Seeding:
        if isinstance(self.method, Seeding):
            return self.method
        if self.method == "random":
            return Seeding(tuple(random_rows(rows, k, rng.random).tolist()))
        if self.method == "k-means||":
            return kmeans_parallel(rows, k, rng)
        return kmeans_plus_plus(rows, k, rng)


def first_centers(rows: Rows, seeding: Seeding) -> Host:
    if seeding.centers is None:
        return rows.take(seeding.rows)
    return seeding.centers.astype(rows.dtype)


def check_init(init: Any, x: Array, k: int, columns: Columns = None) -> Start:
    if isinstance(init, str) or init is None:
        check_choice("init", init, ["k-means++", "k-means||", "random"])
        return Start(str(init))
    if isinstance(init, KMeansResult):
        earlier, centers, names = init._recipe, init.centers, init.columns
    else:
        array = as_array("init", init)
        if array.ndim == 1 and backend_of(array).xp.isdtype(array.dtype, "integral"):
            return Start(Seeding(_check_rows(to_host(array), x.shape[0], k)))
        earlier, centers, names = None, init, columns_of(init)
    check_columns("init", names, "`x`", columns)
    values = read_centers("init", check_centers("init", centers, x, k), x)
    return Start(Seeding(centers=values), earlier)


def _check_rows(rows: Host, n: int, k: int) -> tuple[int, ...]:
    if len(rows) != k:
        raise ValueError(
            f"`init` has {len(rows)} row numbers, but `k` is {k}. Pass one for each "
            "cluster, or pass centres as a (k, d) array."
        )
    outside = rows[(rows < 0) | (rows >= n)]
    if len(outside):
        raise ValueError(
            f"`init` names row {outside[0]}. Pass row numbers from 0 to {n - 1}, "
            "or pass centres as a (k, d) array."
        )
    values, counts = np.unique(rows, return_counts=True)
    if len(values) < k:
        raise ValueError(
            f"`init` names row {values[counts > 1][0]} more than once. "
            "Pass k different row numbers."
        )
    return tuple(rows.tolist())


def check_centers(name: str, value: Any, x: Array, k: int | None = None) -> Array:
    """Check the kind and shape of centres, without reading their values."""
    given, d = as_array(name, value), x.shape[1]
    if has_device(value):
        check_same_place(name, given, x)
    centers = given[:, None] if given.ndim == 1 and d == 1 else given
    shape = tuple(centers.shape)
    if shape[1:] != (d,) or shape[0] == 0 or k not in (None, shape[0]):
        raise ValueError(
            f"`{name}` has shape {tuple(given.shape)}; expected (k, d) = "
            f"({k or 'k'}, {d}). Pass one centre in each row."
        )
    return centers


def read_centers(name: str, centers: Array, x: Array) -> Host:
    """Copy centres to the host in float64, and check that they fit the data's type."""
    values = to_host(centers).astype(np.float64)
    check_finite(name, values)
    limit = min(float(np.finfo(float_dtype(backend_of(x), x)).max), LARGEST)
    check_magnitude(name, float(np.abs(values).max()), 0, limit)
    return values
