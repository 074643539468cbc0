"""What the array API standard leaves to each library: control flow and precision.

The portable primitives are written once, on these few operations. Here they are
plain loops; `_jax` gives them fixed shapes, so that the same code compiles.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import array_api_compat as compat
import array_api_extra as xpx
import numpy as np

from .._arrays import Array, Host, Namespace, namespace, to_host
from .._sources import Source

CPU_CHUNK_ENTRIES = 2**18
"""Temporary arrays of this size stay in a processor's cache."""

NO_SCOPE = nullcontext()


@dataclass(frozen=True)
class Backend:
    """An eager array library, on one device."""

    xp: Namespace
    device: Any
    chunk_entries: int = 2**21
    """The size of a temporary array."""

    flushes_subnormals: ClassVar[bool] = True
    exact_float32_products: ClassVar[bool] = False
    """False where a user's setting can make matrix products use fewer bits."""

    @property
    def on_cuda(self) -> bool:
        """Whether the CUDA kernels can read its arrays."""
        return False

    @property
    def shares_with_numpy(self) -> bool:
        """Whether NumPy's kernels should compute, on a view of its arrays."""
        return False

    def scope(self) -> AbstractContextManager[Any]:
        """Enter the state in which all engine arithmetic runs."""
        return NO_SCOPE

    def compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Bind a function of ``(backend, *arrays)`` to this backend."""
        # A screen may overflow, and `where` computes both of its branches.
        return np.errstate(all="ignore")(partial(function, self))

    def put(self, array: Array, dtype: Any = None) -> Array:
        """Copy a host array to the device; call this inside `scope`."""
        return self.xp.asarray(array, dtype=dtype, device=self.device)

    def adopt(self, array: Array) -> Array:
        """Bring a value to the device just as the user's own code would."""
        return self.put(array)

    def take(self, x: Array, rows: Host) -> Array:
        return self.xp.take(x, self.put(rows), axis=0)

    def convert(self, x: Array, dtype: Any) -> Array:
        """Cast `x`, and lay it out as the kernels want it."""
        return self.xp.astype(x, dtype, copy=False)

    def is_ready(self, x: Array, dtype: Any) -> bool:
        """Tell whether `convert` needs no copy."""
        return bool(x.dtype == dtype)

    def is_traced(self, *arrays: Array) -> bool:
        """Tell whether any of the arrays stands for values that cannot be read."""
        return False

    def traced_step(
        self, x: Array, centers: Array, weights: Array | None, dtype: Any
    ) -> tuple[Array, Array]:
        """Do `lloyd_step` on arrays for which `is_traced` holds."""
        raise NotImplementedError

    def result_dtypes(self) -> tuple[Any, Any]:
        """Return the caller's widest float and index types; call outside `scope`."""
        info = self.xp.__array_namespace_info__()
        if "float64" not in info.dtypes(device=self.device, kind="real floating"):
            raise TypeError(
                f"`x` is on {self.device}, which has no float64. Exact labels and "
                "sums need it: move `x` to a device that has."
            )
        return self.xp.float64, info.default_dtypes(device=self.device)["indexing"]

    def chunk_rows(self, width: int) -> int:
        """Return how many rows to take at once, if each needs `width` entries."""
        return max(self.chunk_entries // width, min(64, 2**21 // width), 1)

    def chunks(self, width: int, *arrays: Array) -> Iterator[list[Array]]:
        n, size = arrays[0].shape[0], self.chunk_rows(width)
        for start in range(0, n, size):
            yield [array[start : min(start + size, n), ...] for array in arrays]

    def map_chunks(
        self, function: Callable[..., Array], width: int, *arrays: Array
    ) -> Array:
        """Apply a function that gives one value for each row, a chunk at a time."""
        results = [function(*chunk) for chunk in self.chunks(width, *arrays)]
        return results[0] if len(results) == 1 else self.xp.concat(results)

    def amend(
        self, values: Array, mask: Array, function: Callable[[Array], Array], width: int
    ) -> Array:
        """Replace ``values[rows]`` by ``function(rows)`` where `mask` is true."""
        (rows,) = self.xp.nonzero(mask)
        if rows.shape[0] == 0:
            return values
        return xpx.at(values, mask).set(self.map_chunks(function, width, rows))

    def fold(
        self,
        function: Callable[[Any, Array, Array], Any],
        total: Any,
        mask: Array,
        width: int,
    ) -> Any:
        """Run ``total = function(total, rows, live)`` over the rows in `mask`.

        `live` is 1.0 for each of those rows, and 0.0 for any padding.
        """
        for (rows,) in self.chunks(width, *self.xp.nonzero(mask)):
            live = self.xp.ones_like(rows, dtype=self.xp.float64)
            total = function(total, rows, live)
        return total

    def transfer(
        self, tables: Sequence[Array], values: Sequence[Array], old: Array, new: Array
    ) -> list[Array]:
        """Move the rows of each of `values` between the k rows of one of `tables`.

        An `old` label of -1 removes nothing.
        """
        xp = self.xp
        clusters = xp.arange(tables[0].shape[0], dtype=new.dtype, device=self.device)
        joins = xp.astype(clusters[:, None] == new, xp.int8)
        leaves = xp.astype(clusters[:, None] == old, xp.int8)
        signs = xp.astype(joins - leaves, xp.float64)
        return [t + signs @ v for t, v in zip(tables, values, strict=True)]

    def transfer_width(self, k: int) -> int:
        """Return the temporary entries that `transfer` needs for each row."""
        return k

    def only_row(self, mask: Array) -> Array:
        """Find each column's one true row, as int32; -1 if none or several are."""
        xp = self.xp
        small = self.exact_float32_products and mask.shape[0] <= 2**24
        dtype = xp.float32 if small else xp.float64
        rows = xp.arange(mask.shape[0], dtype=dtype, device=self.device)
        # A product is much faster than reductions over a short axis.
        tally = xp.stack([xp.ones_like(rows), rows]) @ xp.astype(mask, dtype)
        return xp.astype(xp.where(tally[0, :] == 1, tally[1, :], -1.0), xp.int32)

    def first_minimum(self, values: Array) -> Array:
        """Find each column's first smallest row, as int32."""
        return self.xp.astype(self.xp.argmin(values, axis=0), self.xp.int32)

    def squared_distances(self, x: Array, centers: Array) -> Array:
        """Return (k, m) direct float64 distances, adding the columns in order.

        This defines "nearest". Every square is rounded before it is added, so
        every backend finds the same ties.
        """
        total = 0.0
        for column in range(x.shape[1]):
            gap = centers[:, column, None] - x[:, column]
            total = total + gap * gap
        return total

    def find(self, mask: Array, most: int) -> Array | None:
        """List the true rows for `take`, perhaps with repeats; None if over `most`."""
        (rows,) = self.xp.nonzero(mask)
        return rows if rows.shape[0] <= most else None

    def compress_to_host(self, mask: Array, *arrays: Array) -> list[Host]:
        return [to_host(array[mask]) for array in arrays]


@dataclass(frozen=True)
class NumpyBackend(Backend):
    flushes_subnormals = False
    exact_float32_products = True

    def take(self, x: Array, rows: Host) -> Array:
        # `take` is the quicker, but would first copy all of a strided array.
        return x.take(rows, 0) if x.flags.c_contiguous and x.flags.aligned else x[rows]

    def convert(self, x: Array, dtype: Any) -> Array:
        view = (x if self.is_ready(x, dtype) else np.array(x, dtype, order="C")).view()
        view.flags.writeable = False
        return view

    def is_ready(self, x: Array, dtype: Any) -> bool:
        return bool(x.dtype == dtype and x.flags.c_contiguous and x.flags.aligned)

    def result_dtypes(self) -> tuple[Any, Any]:
        return np.float64, np.intp


@dataclass(frozen=True)
class CupyBackend(Backend):
    @property
    def on_cuda(self) -> bool:
        import cupy

        return not cupy.cuda.runtime.is_hip

    def scope(self) -> Any:
        return self.device  # CuPy computes on its current device, wherever arrays are.

    def adopt(self, array: Array) -> Array:
        with self.scope():
            return self.put(array)

    def convert(self, x: Array, dtype: Any) -> Array:
        return x.astype(dtype, order="C", copy=False)

    def is_ready(self, x: Array, dtype: Any) -> bool:
        return bool(x.dtype == dtype and x.flags.c_contiguous)


NUMPY = NumpyBackend(np, "cpu", CPU_CHUNK_ENTRIES)


def backend_of(x: Array) -> Backend:
    if isinstance(x, np.ndarray | np.generic):
        return NUMPY
    if isinstance(x, Source):
        return backend_of(x.like)
    if compat.is_jax_array(x):
        from ._jax import JaxBackend

        return JaxBackend.of(x)
    kind = CupyBackend if compat.is_cupy_array(x) else Backend
    return kind(namespace(x), compat.device(x))
