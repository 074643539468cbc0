"""Portable seeding: each row's distance to the nearest seed, and draws by it."""

from .._arrays import Array
from ._assign import Centers
from ._backend import Backend

SEED_TIE = 2.0**-30
"""Kernels add in different orders, so sums this close count as equal, and the
first wins. Ties that hold on paper then break the same way everywhere."""


def _to_seeds(backend: Backend, rows: Array, seeds: Centers) -> Array:
    """Return (seeds, m) squared distances, each to a relative d * 2**-42."""
    xp = backend.xp
    rows = xp.astype(rows, xp.float64, copy=False)
    origin = xp.astype(seeds.origin, xp.float64)
    y, shifted = rows - origin, seeds.values - origin
    norms = xp.vecdot(shifted, shifted)[:, None] + xp.vecdot(y, y)
    squares = norms - (2 * shifted) @ y.T
    cancelled = xp.reshape(squares <= 2.0**-10 * norms, (-1,))
    m, d = rows.shape

    def measure(pairs: Array) -> Array:
        gap = xp.take(rows, pairs % m, axis=0)
        gap = gap - xp.take(seeds.values, pairs // m, axis=0)
        return xp.vecdot(gap, gap)

    flat = backend.amend(xp.reshape(squares, (-1,)), cancelled, measure, 2 * d)
    return xp.reshape(flat, squares.shape)


def gains(
    backend: Backend, x: Array, weights: Array | None, distances: Array, seeds: Centers
) -> Array:
    """Return the fall in the weighted sum of `distances` that each seed would give."""
    xp = backend.xp
    count, d = seeds.values.shape

    def add_rows(total: Array, rows: Array, live: Array) -> Array:
        saved = xp.take(distances, rows) - _to_seeds(
            backend, xp.take(x, rows, axis=0), seeds
        )
        weight = live if weights is None else live * xp.take(weights, rows)
        return total + xp.where(saved > 0, saved, 0.0) @ weight

    nothing = xp.zeros(count, dtype=xp.float64, device=backend.device)
    return backend.fold(add_rows, nothing, distances > 0, 2 * (count + d))


def add_seed(backend: Backend, x: Array, distances: Array, seed: Centers) -> Array:
    """Lower `distances` where the one centre in `seed` is nearer."""

    def lower(rows: Array, current: Array) -> Array:
        return backend.xp.minimum(current, _to_seeds(backend, rows, seed)[0, :])

    return backend.map_chunks(lower, 2 * x.shape[1] + 2, x, distances)


def draw(
    backend: Backend, weights: Array | None, distances: Array, quantiles: Array
) -> Array:
    """Find the rows at `quantiles` of the running sum of weighted `distances`."""
    xp = backend.xp
    running = xp.cumulative_sum(distances if weights is None else weights * distances)
    rows = xp.searchsorted(running, quantiles * running[-1], side="right")
    # A subnormal target can round up to the total.
    return xp.minimum(rows, xp.searchsorted(running, running[-1:]))
