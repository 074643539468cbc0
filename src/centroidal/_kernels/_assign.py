"""Portable assignment: nearest centres, their distances, and exact totals."""

from typing import NamedTuple

from .._arrays import Array
from ._backend import Backend
from ._exact import Totals, cut, split

# Past this width, float32 rounding is too coarse for the bound in `nearest`.
_WIDEST_FLOAT32_SCREEN = 2**16


class Centers(NamedTuple):
    """Centres and their frame, on the device."""

    values: Array
    """(k, d), float64."""
    origin: Array
    scale: Array
    sum_grid: Array
    weight_grid: Array


def nearest(backend: Backend, x: Array, centers: Centers) -> Array:
    """Label each row with its nearest centre by direct float64 distance.

    A matrix product screens the centres. Rows that have a second centre within the
    product's rounding bound are measured again, directly.
    """
    xp = backend.xp
    k, d = centers.values.shape
    narrow = backend.exact_float32_products and d <= _WIDEST_FLOAT32_SCREEN
    dtype = x.dtype if narrow else xp.float64
    scale = xp.astype(centers.scale, dtype)
    offset = xp.astype(centers.origin, dtype) * scale
    shifted = (centers.values - xp.astype(centers.origin, xp.float64)) * centers.scale
    squares = xp.astype(xp.vecdot(shifted, shifted), dtype)
    factors = xp.astype(-2 * shifted, dtype)
    shortest, longest = xp.sqrt(xp.min(squares)), xp.sqrt(xp.max(squares))
    rounding = 1.5 * (d + 8) * float(xp.finfo(dtype).eps)

    def screen(rows: Array) -> Array:
        y = xp.astype(rows, dtype, copy=False) * scale - offset
        scores = factors @ y.T + squares[:, None]
        square = xp.vecdot(y, y)
        length = xp.sqrt(square)
        # A centre beyond `reach` cannot come near the best, even by rounding.
        reach = xp.minimum(longest, 4 * length + 2 * shortest)
        slack = rounding * reach * (reach + 2 * length)
        slack = slack + (d + 4) * 2.0**-51 * square + 2.0**-100
        return backend.only_row(scores <= xp.min(scores, axis=0) + slack)

    def measure(rows: Array) -> Array:
        doubtful = xp.astype(xp.take(x, rows, axis=0), xp.float64)
        return backend.first_minimum(
            backend.squared_distances(doubtful, centers.values)
        )

    labels = backend.map_chunks(screen, k + d, x)
    return backend.amend(labels, labels < 0, measure, 2 * (k + d))


def accumulate(
    backend: Backend,
    x: Array,
    weights: Array | None,
    old: Array,
    new: Array,
    centers: Centers,
) -> Totals:
    """Return the exact change in the totals as labels go from `old` to `new`."""
    xp = backend.xp
    k, d = centers.values.shape
    sum_grid, weight_grid = centers.sum_grid, centers.weight_grid

    def add_rows(totals: Totals, rows: Array, live: Array) -> Totals:
        values = xp.astype(xp.take(x, rows, axis=0), xp.float64)
        if weights is None:
            weight, parts = live, cut(xp, values * live[:, None], sum_grid)
        else:
            weight = xp.take(weights, rows) * live
            halves = (values,) if x.dtype == xp.float32 else split(values)
            products = [a[:, None] * b for a in split(weight) for b in halves]
            parts = sum(cut(xp, product, sum_grid) for product in products)
        weight_parts = cut(xp, weight, weight_grid)
        route = xp.take(old, rows), xp.take(new, rows)
        sums, cluster_weights = backend.transfer(
            (totals.sums, totals.weights[..., None]),
            (parts, weight_parts[..., None]),
            *route,
        )
        moved = totals.moved + xp.sum(weight_parts, axis=1)
        return Totals(sums, cluster_weights[..., 0], moved)

    def zeros(grid: Array, *shape: int) -> Array:
        return xp.zeros(
            (grid.shape[0], *shape), dtype=xp.float64, device=backend.device
        )

    nothing = Totals(zeros(sum_grid, k, d), zeros(weight_grid, k), zeros(weight_grid))
    width = backend.transfer_width(k) + d * (sum_grid.shape[0] + 1)
    totals: Totals = backend.fold(add_rows, nothing, old != new, width)
    return totals


def step(
    backend: Backend,
    x: Array,
    weights: Array | None,
    centers: Centers,
    old: Array | None,
) -> tuple[Totals, Array]:
    """Assign and accumulate; without `old` labels the totals start from nothing."""
    new = nearest(backend, x, centers)
    old = backend.xp.full_like(new, -1) if old is None else old
    return accumulate(backend, x, weights, old, new, centers), new


def distances(backend: Backend, x: Array, centers: Array, labels: Array) -> Array:
    """Return each row's squared float64 distance to its own centre."""
    xp = backend.xp

    def measure(rows: Array, own: Array) -> Array:
        gap = xp.astype(rows, xp.float64, copy=False) - xp.take(centers, own, axis=0)
        return xp.vecdot(gap, gap)

    return backend.map_chunks(measure, 2 * x.shape[1], x, labels)
