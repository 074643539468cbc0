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


def _sparse(name: str, value: Any) -> Source:
    from scipy.sparse import csr_array

    if value.ndim > 2:
        raise ValueError(
            f"`{name}` is sparse, with shape {value.shape}. Pass a dense array, or "
            "reshape it to rows and columns."
        )
    rows = csr_array(value if value.ndim == 2 else value.reshape(-1, 1))
    return Source(value.shape, value.dtype, (Piece(0, rows),))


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
        return _sparse(name, value)
    if hasattr(value, "chunks") and hasattr(value, "attrs"):  # Zarr and h5py.
        return Source.of(value)
    return None
