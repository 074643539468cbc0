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
    scale: Array | None
    """None if rows can be screened as they are, with no shift and no scale."""
    sum_grid: Array
    weight_grid: Array


def nearest(backend: Backend, x: Array, centers: Centers) -> Array:
    """Label each row with its nearest centre by direct float64 distance.

    A matrix product screens the centres. Rows that have a second centre within the
    product's rounding bound are measured again, directly. A row at no finite
    distance from any centre gets the label -1.
    """
    xp = backend.xp
    k, d = centers.values.shape
    narrow = backend.exact_float32_products and d <= _WIDEST_FLOAT32_SCREEN
    dtype = x.dtype if narrow else xp.float64
    shifted = centers.values
    if centers.scale is not None:
        scale = xp.astype(centers.scale, dtype)
        offset = xp.astype(centers.origin, dtype) * scale
        shifted = (shifted - xp.astype(centers.origin, xp.float64)) * centers.scale
    squares = xp.astype(xp.vecdot(shifted, shifted), dtype)
    factors = xp.astype(-2 * shifted, dtype)
    shortest, longest = xp.sqrt(xp.min(squares)), xp.sqrt(xp.max(squares))
    rounding = 1.5 * (d + 8) * float(xp.finfo(dtype).eps)

    def screen(rows: Array) -> Array:
        y = xp.astype(rows, dtype, copy=False)
        if centers.scale is not None:
            y = y * scale
            y -= offset
        scores = factors @ y.T
        scores += squares[:, None]
        square = xp.vecdot(y, y)
        length = xp.sqrt(square)
        # A centre beyond `reach` cannot come near the best, even by rounding.
        reach = xp.minimum(longest, 4 * length + 2 * shortest)
        slack = rounding * reach * (reach + 2 * length)
        slack = slack + (d + 4) * 2.0**-51 * square + 2.0**-100
        limit = xp.where(square < xp.inf, xp.min(scores, axis=0) + slack, xp.nan)
        return backend.only_row(scores <= limit)

    def measure(rows: Array) -> Array:
        doubtful = xp.astype(xp.take(x, rows, axis=0), xp.float64)
        squares = backend.squared_distances(doubtful, centers.values)
        finite = xp.min(squares, axis=0) < xp.inf
        return xp.where(finite, backend.first_minimum(squares), -1)

    labels = backend.map_chunks(screen, k + d, x)
    return backend.amend(labels, labels < 0, measure, 2 * (k + d))


def accumulate(
    backend: Backend,
    x: Array,
    weights: Array | None,
    old: Array,
    new: Array,
    centers: Centers,
    units: Array | None = None,
) -> Totals:
    """Return the exact change in the totals as labels go from `old` to `new`.

    With (k, d) `units`, powers of two, each row is first divided by its new cluster's.
    """
    xp = backend.xp
    k, d = centers.values.shape
    sum_grid, weight_grid = centers.sum_grid, centers.weight_grid

    def add_rows(tables: list[Array], rows: Array, live: Array) -> list[Array]:
        values = xp.astype(xp.take(x, rows, axis=0), xp.float64)
        joins = xp.take(new, rows)
        if units is not None:
            values = values / xp.take(units, joins, axis=0)
        if weights is None:
            weight, parts = live, cut(xp, values, sum_grid)
        else:
            weight = xp.take(weights, rows) * live
            halves = (values,) if x.dtype == xp.float32 else split(values)
            products = [a[:, None] * b for a in split(weight) for b in halves]
            parts = sum(cut(xp, product, sum_grid) for product in products)
        flat = xp.reshape(parts, (rows.shape[0], -1)), cut(xp, weight, weight_grid)
        # Padding leaves the cluster that it joins.
        leaves = xp.where(live > 0, xp.take(old, rows), joins)
        changed = backend.transfer(tables[:2], flat, leaves, joins)
        return [*changed, tables[2] + xp.sum(flat[1], axis=0)]

    n_parts, n_weight_parts = sum_grid.shape[0], weight_grid.shape[0]
    shapes = (k, n_parts * d), (k, n_weight_parts), (1, n_weight_parts)
    nothing = [xp.zeros(s, dtype=xp.float64, device=backend.device) for s in shapes]
    width = backend.transfer_width(k) + d * (n_parts + 1)
    sums, *cluster_weights = backend.fold(add_rows, nothing, old != new, width)
    return Totals(xp.reshape(sums, (k, n_parts, d)), xp.concat(cluster_weights))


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
