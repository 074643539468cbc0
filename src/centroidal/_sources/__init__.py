"""Arrays that are not in the memory of one device, and are read a few rows at a time.

Nothing here imports Dask, JAX, Zarr or h5py before it is given one of their arrays.
"""

from typing import Any

import array_api_compat as compat

from ._source import Piece, Source, is_mapped

__all__ = ["Piece", "Source", "is_mapped", "is_sharded", "open_source"]


def is_sharded(value: Any) -> bool:
    """Tell whether a value is a JAX array on several devices, and not traced."""
    device = compat.device(value) if compat.is_jax_array(value) else None
    return len(getattr(device, "device_set", ())) > 1


def open_source(name: str, value: Any) -> Source | None:
    """Return `value` as a `Source`, or None if it is a plain array or no array."""
    if isinstance(value, Source):
        return value
    if compat.is_dask_array(value):
        from ._dask import DaskSource

        return DaskSource.of(value)
    if is_sharded(value):
        from ._sharded import ShardedSource

        return ShardedSource.checked(name, value)
    if hasattr(value, "tocsr") and hasattr(value, "todok"):  # Sparse, from SciPy.
        rows = value if value.ndim == 2 else value.reshape(value.shape[0], -1)
        return Source(value.shape, value.dtype, (Piece(0, rows.tocsr()),))
    if hasattr(value, "chunks") and hasattr(value, "attrs"):  # Zarr and h5py.
        return Source.of(value)
    return None
