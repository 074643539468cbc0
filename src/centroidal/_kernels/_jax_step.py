"""The portable step on traced arrays, whose values cannot be surveyed beforehand."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .._arrays import Array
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
    largest = jnp.abs(x).max().astype(jnp.float64)
    scale = 2.0**48 / jnp.maximum(_power_above(largest), 2.0**-52)
    frame = Centers(
        centers,
        x.mean(axis=0, dtype=jnp.float64).astype(x.dtype),
        scale,
        jnp.asarray(summation_grid(1.0, _FINEST, 4 * n)),
        jnp.asarray(summation_grid(1.0, 1.0 if weights is None else _FINEST, n)),
    )
    labels = nearest(backend, x, frame)
    valid = jnp.isfinite(x).all() & jnp.isfinite(centers).all()

    # One grid of fixed depth serves any data, once each cluster is scaled to 1.
    if weights is not None:
        weights = weights.astype(jnp.float64)
        valid &= (jnp.isfinite(weights) & (weights >= 0)).all() & (weights > 0).any()
        weights /= _power_above(jax.ops.segment_max(weights, labels, k))[labels]
        x = jnp.where(weights[:, None] > 0, x, 0)
    sizes = jax.ops.segment_max(jnp.abs(x), labels, k).astype(jnp.float64)
    units = _power_above(sizes)
    nowhere = jnp.full_like(labels, -1)
    totals = accumulate(backend, x / units[labels], weights, nowhere, labels, frame)
    updated = jnp.where(totals.sizes()[:, None] > 0, means(totals) * units, centers)
    return jnp.where(valid, updated, np.nan).astype(x.dtype), labels


def _plain_means(
    x: Array, centers: Array, weights: Array | None, labels: Array
) -> Array:
    weights = jnp.ones_like(x[:, 0]) if weights is None else weights
    column = weights.astype(x.dtype)[:, None]
    sizes = jax.ops.segment_sum(column, labels, len(centers))
    sums = jax.ops.segment_sum(column * x, labels, len(centers))
    updated = sums / jnp.where(sizes > 0, sizes, 1)
    return jnp.where(sizes > 0, updated, centers.astype(x.dtype))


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
        _, change = jax.jvp(lambda *a: _plain_means(*a, labels), primals, tangents)  # type: ignore[call-arg]
        return (updated, labels), (change, np.zeros(labels.shape, jax.dtypes.float0))

    step.defjvp(derivative)
    weights = None if weights is None else jnp.asarray(weights)
    updated, labels = step(x.astype(dtype), jnp.asarray(centers), weights)
    return updated, labels.astype(int)
