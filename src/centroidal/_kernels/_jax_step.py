"""The portable step on traced arrays, whose values cannot be surveyed beforehand."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .._arrays import Array
from .._limits import (
    LARGEST,
    LARGEST_FLOAT32_INTEGER,
    NEGLIGIBLE_WEIGHT,
    SCREEN_EXPONENT,
    smallest_allowed,
)
from ._assign import Centers, accumulate, nearest
from ._backend import Backend
from ._exact import means, summation_grid

_FINEST = 2.0**-128
"""The last bit that is summed, as a share of a cluster's largest value."""


def _power_above(values: Array) -> Array:
    """Return a power of two above each non-negative float64, by its bits."""
    bits = lax.bitcast_convert_type(jnp.clip(values, 2.0**-900, 2.0**1000), jnp.int64)
    return lax.bitcast_convert_type(((bits >> 52) + 1) << 52, jnp.float64)


def _exact_step(
    backend: Backend, x: Array, centers: Array, weights: Array | None
) -> tuple[Array, Array]:
    n, k = len(x), len(centers)
    centers = centers.astype(jnp.float64)
    largest = jnp.maximum(x.max(), -x.min()).astype(jnp.float64)
    frame = Centers(
        centers,
        x[:: n // 1024 + 1].mean(axis=0, dtype=jnp.float64).astype(x.dtype),
        jnp.minimum(2.0**SCREEN_EXPONENT / _power_above(largest), 2.0**100),
        jnp.asarray(summation_grid(1.0, _FINEST, 4 * n)),
        jnp.asarray(summation_grid(1.0, 1.0 if weights is None else _FINEST, n)),
    )
    labels = nearest(backend, x, frame)
    valid = (labels >= 0).all() & (jnp.abs(centers) <= LARGEST).all()
    smallest = smallest_allowed(x.dtype.type, flushes=True)
    valid &= (largest == 0) | ((smallest <= largest) & (largest <= LARGEST))

    # One grid of fixed depth serves any data, once each cluster is scaled to 1.
    counted = jnp.ones(n, bool)
    if weights is not None:
        weights = weights.astype(jnp.float64)
        valid &= (jnp.isfinite(weights) & (weights >= 0)).all() & (weights > 0).any()
        counted = weights >= _power_above(weights.max()) * NEGLIGIBLE_WEIGHT
        weights /= _power_above(jax.ops.segment_max(weights, labels, k))[labels]

    def widen(sizes: Array, rows: Array, live: Array) -> Array:
        return sizes.at[labels[rows]].max(jnp.abs(x[rows]))

    sizes = backend.fold(widen, jnp.zeros(centers.shape, x.dtype), counted, x.shape[1])
    units = _power_above(sizes.astype(jnp.float64))
    old = jnp.where(counted, -1, labels)
    totals = accumulate(backend, x, weights, old, labels, frame, units)
    updated = jnp.where(totals.sizes()[:, None] > 0, means(totals) * units, centers)
    return jnp.where(valid, updated, np.nan).astype(x.dtype), labels


def _plain_means(
    x: Array, centers: Array, weights: Array | None, labels: Array, near: Array
) -> Array:
    """Return the means less `near`, in a form whose derivatives are accurate."""
    k = len(centers)
    weights = jnp.ones_like(x[:, 0]) if weights is None else weights * 1.0
    heaviest = lax.stop_gradient(jax.ops.segment_max(weights, labels, k))
    shares = weights / jnp.where(heaviest > 0, heaviest, 1)[labels]
    column = shares.astype(x.dtype)[:, None]
    sizes = jax.ops.segment_sum(column, labels, k)
    sums = jax.ops.segment_sum(column * (x - near[labels]), labels, k)
    offsets = sums / jnp.where(sizes > 0, sizes, 1)
    return jnp.where(sizes > 0, offsets, centers.astype(x.dtype) - near)


def traced_step(
    backend: Backend, x: Array, centers: Array, weights: Array | None, dtype: Any
) -> tuple[Array, Array]:
    """Return updated centres in `dtype`, and labels; NaN centres for bad input."""

    def exact(x: Array, centers: Array, weights: Array | None) -> Any:
        with backend.scope():
            return backend.compiled(_exact_step)(x, centers, weights)

    # With x64 off, plain `vmap` would rewrite the float64 operations in float32.
    step: Any = jax.custom_jvp(jax.custom_batching.sequential_vmap(exact))  # type: ignore[no-untyped-call]

    # Exact sums are built by truncation, whose derivative is zero.
    def derivative(primals: Any, tangents: Any) -> Any:
        updated, labels = step(*primals)

        def plain(x: Array, centers: Array, weights: Array | None) -> Array:
            return _plain_means(x, centers, weights, labels, lax.stop_gradient(updated))

        _, change = jax.jvp(plain, primals, tangents)
        return (updated, labels), (change, np.zeros(labels.shape, jax.dtypes.float0))

    step.defjvp(derivative)
    values = x.astype(dtype)
    if dtype is np.float32 and jnp.issubdtype(x.dtype, jnp.integer):
        values = jnp.where(abs(values) > LARGEST_FLOAT32_INTEGER, np.nan, values)
    weights = None if weights is None else jnp.asarray(weights)
    updated, labels = step(values, jnp.asarray(centers), weights)
    return updated, labels.astype(int)
