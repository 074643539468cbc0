"""`stream`: compute on a device that is too small for the data."""

from dataclasses import replace
from typing import Any

import numpy as np

from ._arrays import Array, as_data, is_array
from ._frames import Named, columns_of
from ._sources import Source, open_source


def stream(x: Any, *, like: Array) -> Any:
    """Mark data on the host to be sent through a GPU, one block at a time.

    Pass the result wherever `x` would go. Nothing stays on the device between blocks,
    so its memory sets no limit. Results are NumPy arrays, the same as without it.

    Parameters
    ----------
    x : array
        A NumPy, memory-mapped, Zarr, h5py or SciPy sparse array, or a data frame.
    like : array
        Any array on the device, such as ``cupy.empty(0)``. Its library computes.

    Returns
    -------
    object
        A reference to `x`, which is neither read nor copied.

    Examples
    --------
    >>> import jax.numpy as jnp
    >>> import centroidal as ct
    >>> x = ct.stream([0.0, 1.0, 10.0, 11.0], like=jnp.empty(0))
    >>> ct.kmeans(x, 2, init=[0, 3]).labels
    array([0, 0, 1, 1])
    """
    if not is_array(like) or open_source("like", like) is not None:
        raise TypeError(
            f"`like` is a {type(like).__name__} that is not on one device. Pass an "
            "array on the device to compute on, such as `cupy.empty(0)`."
        )
    data = as_data("x", x)
    source = Source.of(data) if isinstance(data, np.ndarray) else data
    if type(source) is not Source:
        raise TypeError(
            f"`x` is a {type(x).__name__}, which has a place of its own to compute in. "
            "Pass it as it is, or stream a NumPy array or a file."
        )
    return Named(replace(source, streams_to=like), columns_of(x))
