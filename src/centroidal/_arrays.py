"""The boundary between what callers pass and the arrays that the engine works on.

The checks read no values from a device, so they also run under ``jax.jit``.
"""

from typing import Any, TypeAlias

import array_api_compat as compat
import numpy as np
from numpy.typing import NDArray

from ._frames import Columns, is_xarray, unlabelled
from ._sources import Source, is_mapped, is_sharded, open_source

Array: TypeAlias = Any
"""An array of any array API library, on any device."""
Host: TypeAlias = NDArray[Any]
"""A NumPy array."""
Namespace: TypeAlias = Any


def is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or bool(compat.is_array_api_obj(value))


def has_device(value: Any) -> bool:
    """Tell whether an argument lies somewhere; a list or a frame goes where needed."""
    return is_array(value) or is_xarray(value)


def namespace(x: Array) -> Namespace:
    if isinstance(x, np.ndarray | np.generic):
        return np
    return namespace(x.like) if isinstance(x, Source) else compat.array_namespace(x)


def detached(x: Array) -> Array:
    """Drop PyTorch's record of gradients, which cannot follow values to the host."""
    return x.detach() if compat.is_torch_array(x) else x


def to_host(x: Array) -> Host:
    if isinstance(x, np.ndarray | np.generic) or compat.is_jax_array(x):
        return np.asarray(x)
    if compat.is_dask_array(x):
        return to_host(x.compute())
    if compat.is_cupy_array(x):
        return np.asarray(x.get())
    if compat.is_torch_array(x) and x.dtype == namespace(x).bfloat16:
        x = x.float()  # NumPy has no such type.
    return np.from_dlpack(detached(x), device="cpu")


def is_floating(x: Array) -> bool:
    if isinstance(x, np.ndarray):
        return bool(x.dtype.kind == "f")
    return bool(namespace(x).isdtype(x.dtype, "real floating"))


def as_array(name: str, value: Any) -> Array:
    """Return `value` as an array of real numbers; non-arrays become NumPy arrays."""
    if type(value) is not np.ndarray or value.dtype == object:
        value = _unwrap(name, unlabelled(name, value))
    return _check_real(name, value)


def as_data(name: str, value: Any) -> Array | Source:
    """Do as `as_array`, for an argument that may be too large to read whole."""
    if type(value) is not np.ndarray:
        value = unlabelled(name, value)
        if (source := open_source(name, value)) is not None:
            return _check_real(name, source)
    return as_array(name, value)


def _check_real(name: str, value: Array | Source) -> Array | Source:
    if isinstance(value.dtype, np.dtype) and namespace(value) is np:
        real = value.dtype.kind in "biuf"
    else:
        kinds = ("bool", "integral", "real floating")
        real = namespace(value).isdtype(value.dtype, kinds)
    if not real:
        raise TypeError(f"`{name}` has dtype {value.dtype}. Pass real numbers.")
    return value


def _unwrap(name: str, value: Any) -> Array:
    if compat.is_dask_array(value):
        value = value.compute()
    if hasattr(value, "toarray"):
        value = value.toarray()
    # NumPy would take a container, such as AnnData, apart item by item.
    is_container = hasattr(value, "obsm")
    if is_container or hasattr(value, "nnz"):
        raise TypeError(
            f"`{name}` is a {type(value).__module__}.{type(value).__name__}. "
            "Pass its values as a dense array, or as one of SciPy's sparse ones."
        )
    if isinstance(value, list | tuple) and any(map(np.ma.isMaskedArray, value)):
        value = np.ma.stack(value)
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        index = np.argwhere(np.ma.getmaskarray(value))[0]
        raise ValueError(
            f"`{name}` is masked at {position(index)}. Drop or fill masked values."
        )
    if compat.is_array_api_obj(value) and not compat.is_numpy_array(value):
        return detached(value)
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(
            f"`{name}` cannot be read as an array: {error} Pass rows of equal length."
        ) from error
    if array.dtype != object:
        return array
    for index, item in np.ndenumerate(array):
        if isinstance(item, str | bytes | complex) or not hasattr(item, "__float__"):
            what = "text" if isinstance(item, str | bytes) else "no real number"
            where = f" at {position(index)}" if index else ""
            raise TypeError(
                f"`{name}` has {what} ({item!r}){where}. Pass a number in every cell."
            )
    return array.astype(np.float64)


def as_matrix(name: str, value: Any) -> Array:
    """Return `value` as an (n, d) array; a 1-D array is one column."""
    x = as_data(name, value)
    if x.ndim not in (1, 2) or 0 in x.shape:
        raise ValueError(
            f"`{name}` has shape {tuple(x.shape)}. Pass an (n, d) array with at "
            "least one row and one column, or a 1-D array for a single column."
        )
    if x.ndim == 2:
        return x
    return x.as_column() if isinstance(x, Source) else x[:, None]


def as_companion(name: str, value: Any, x: Array) -> Array | Source:
    """Read an argument that goes with `x`: an array of its kind, or what has none."""
    array = as_data(name, value)
    if has_device(value) and not (isinstance(array, Source) or is_mapped(array)):
        check_same_place(name, array, x)
    return array


def as_weights(weights: Any, x: Array) -> Array | None:
    if weights is None:
        return None
    weights = as_companion("weights", weights, x)
    if tuple(weights.shape) != (x.shape[0],):
        raise ValueError(
            f"`weights` has shape {tuple(weights.shape)}; expected (n,) = "
            f"{(x.shape[0],)}. Pass one weight for each row of `x`."
        )
    return weights


def check_same_place(name: str, array: Array, x: Array) -> None:
    if isinstance(array, np.ndarray) and isinstance(x, np.ndarray):
        return
    if namespace(array) is namespace(x):
        devices = _device(array), _device(x)
        if any(device is None for device in devices) or devices[0] == devices[1]:
            return
    raise TypeError(
        f"`{name}` is {_describe(array)}, but `x` is {_describe(x)}. "
        "Convert one of them, so that both have the same library and device."
    )


def _device(x: Array) -> Any:
    """Return None for an array that is traced, or is not on one device."""
    if isinstance(x, Source) or is_sharded(x):
        return None
    return compat.device(x)


def _describe(x: Array) -> str:
    library = namespace(x).__name__.removeprefix("array_api_compat.")
    return f"a {library} array on {_device(x)}".removesuffix(" on None")


def position(index: Any) -> str:
    """Name an entry of an array in an error message."""
    axes = ("chain", "draw", "column") if len(index) > 2 else ("row", "column")
    return ", ".join(f"{axis} {i}" for axis, i in zip(axes, index, strict=False))


class NotFinite(ValueError):
    """Holds an argument's name, a value and its index, for `public` to put in words."""

    @property
    def name(self) -> str:
        return str(self.args[0])

    def message(self, columns: Columns) -> str:
        name, value, (row, *column) = self.args
        what = "NaN" if np.isnan(value) else f"infinity ({value})"
        where = f"{position([row, *column])} (counting from 0)"
        if columns is not None and column:
            what = what.replace("NaN", "NaN or an empty cell")
            where = f"row {row} (counting from 0), column {columns[column[0]]!r}"
        return (
            f"`{name}` has {what} at {where}. "
            "Drop or fill the values that are not finite."
        )

    def __str__(self) -> str:
        return self.message(None)


def check_finite(name: str, values: Host, first_row: int = 0) -> None:
    finite = np.isfinite(values)
    if not finite.all():
        row, *column = np.argwhere(~finite)[0].tolist()
        raise NotFinite(name, float(values[row, *column]), [first_row + row, *column])
