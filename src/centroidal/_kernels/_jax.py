"""JAX's control flow for the portable primitives: fixed shapes, under ``jit``."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .._arrays import Array, Host
from ._backend import CPU_CHUNK_ENTRIES, Backend
from ._jax_step import traced_step

# Few rows are doubtful or move, and a batch costs the same when it is half empty.
_LARGEST_BATCH = 2048


@cache
def _jit(function: Callable[..., Any]) -> Callable[..., Any]:
    return jax.jit(function, static_argnums=0)


@dataclass(frozen=True)
class JaxBackend(Backend):
    """JAX. `device` is None inside a compiled function, where JAX places arrays."""

    exact_float32_products = True

    @classmethod
    def of(cls, x: Array) -> Self:
        if isinstance(x, jax.core.Tracer):
            return cls(jnp, None)
        if len(x.devices()) > 1:  # A small result, copied to each of a mesh's devices.
            return cls(jnp, x.sharding.update(spec=()))
        (device,) = x.devices()
        if device.platform == "cpu":
            return cls(jnp, device, CPU_CHUNK_ENTRIES)
        return cls(jnp, device)

    @property
    def on_cuda(self) -> bool:
        return "cuda" in self.device.client.platform_version.lower()

    @property
    def shares_with_numpy(self) -> bool:
        return bool(self.device.platform == "cpu")

    @contextmanager
    def scope(self) -> Iterator[None]:
        # These hold for this thread and block alone; the user's settings stay.
        with (
            jax.enable_x64(True),
            jax.default_matmul_precision("highest"),
            jax.numpy_dtype_promotion("standard"),
            jax.numpy_rank_promotion("allow"),
        ):
            yield

    def compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return partial(_jit(function), replace(self, device=None))

    def put(self, array: Array, dtype: Any = None) -> Array:
        return jax.device_put(np.asarray(array, dtype), self.device)

    def adopt(self, array: Array) -> Array:
        return jnp.asarray(array, device=self.device)

    def is_traced(self, *arrays: Array) -> bool:
        # Inside `jit`, even arithmetic on a constant array gives a tracer.
        return any(isinstance(a, jax.core.Tracer) for a in (*arrays, jnp.zeros(())))

    def traced_step(
        self, x: Array, centers: Array, weights: Array | None, dtype: Any
    ) -> tuple[Array, Array]:
        return traced_step(replace(self, device=None), x, centers, weights, dtype)

    def result_dtypes(self) -> tuple[Any, Any]:
        return jnp.result_type(float), jnp.result_type(int)

    def map_chunks(
        self, function: Callable[..., Array], width: int, *arrays: Array
    ) -> Array:
        n, size = arrays[0].shape[0], self.chunk_rows(width)
        if n <= size:
            return function(*arrays)

        def run(index: Array) -> Array:
            # The last slice is clamped, so it overlaps the one before it.
            chunk = [lax.dynamic_slice_in_dim(a, index * size, size) for a in arrays]
            return function(*chunk)

        results = lax.map(run, np.arange(-(-n // size), dtype=np.int32))
        tail = n - (len(results) - 1) * size
        return jnp.concat([results[:-1].ravel(), results[-1, -tail:]])

    def amend(
        self, values: Array, mask: Array, function: Callable[[Array], Array], width: int
    ) -> Array:
        def correct(values: Array, rows: Array, live: Array) -> Array:
            return values.at[rows].set(function(rows))

        return self.fold(correct, values, mask, width)

    def fold(
        self,
        function: Callable[[Any, Array, Array], Any],
        total: Any,
        mask: Array,
        width: int,
    ) -> Any:
        size = min(self.chunk_rows(width), _LARGEST_BATCH, len(mask))
        running = jnp.cumsum(mask, dtype=jnp.int32)
        count = running[-1]

        def run(batch: Array, total: Any) -> Any:
            ranks = batch * size + jnp.arange(1, size + 1, dtype=jnp.int32)
            # Padding repeats the last of the rows.
            rows = jnp.searchsorted(running, jnp.minimum(ranks, count))
            return function(total, rows, (ranks <= count).astype(jnp.float64))

        return lax.fori_loop(np.int32(0), -(-count // size), run, total)

    def transfer(
        self, tables: Sequence[Array], values: Sequence[Array], old: Array, new: Array
    ) -> list[Array]:
        nowhere = len(tables[0])
        old, new = (jnp.where((a < 0) | (old == new), nowhere, a) for a in (old, new))
        return [
            table.at[new].add(value, mode="drop").at[old].add(-value, mode="drop")
            for table, value in zip(tables, values, strict=True)
        ]

    def transfer_width(self, k: int) -> int:
        return 1

    def first_minimum(self, values: Array) -> Array:
        # A float64 `argmin` fails under an outer `jit` that has x64 off.
        rows = jnp.arange(len(values), dtype=jnp.int32)[:, None]
        is_minimum = ~(values > values.min(axis=0))
        return jnp.where(is_minimum, rows, len(values) - 1).min(axis=0)

    def squared_distances(self, x: Array, centers: Array) -> Array:
        def add_column(total: Array, columns: Array) -> tuple[Array, None]:
            gap = columns[0][:, None] - columns[1]
            # The `maximum` stops XLA from fusing the product with the sum.
            return total + jnp.maximum(gap * gap, 0.0), None

        zeros = jnp.zeros((len(centers), len(x)), jnp.float64)
        unroll = min(x.shape[1], 8)
        return lax.scan(add_column, zeros, (centers.T, x.T), unroll=unroll)[0]

    def find(self, mask: Array, most: int) -> Array | None:
        if (count := int(jnp.count_nonzero(mask))) > most:
            return None
        # Repeats leave few shapes to compile.
        size = 1 << (count - 1).bit_length() if count else 0
        return jnp.nonzero(mask, size=size, fill_value=mask.argmax())[0]

    def compress_to_host(self, mask: Array, *arrays: Array) -> list[Host]:
        if not mask.any():
            return [np.empty(0) for _ in arrays]
        # A boolean index would be compiled anew for each size of its result.
        return [np.asarray(array)[np.asarray(mask)] for array in arrays]
