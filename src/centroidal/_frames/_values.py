"""Take the numbers out of a labelled object, in one copy at most, or put them in."""

from itertools import product
from typing import Any

import array_api_compat as compat
import numpy as np
from numpy.typing import NDArray

from ._kinds import Named, as_narwhals, is_a, is_pandas, is_xarray

_FEW_ENTRIES = 2**16
_TILE = 50_000, 32
"""The rows and columns that are converted at once."""


def unlabelled(name: str, value: Any) -> Any:
    """Return the array inside a labelled object, and anything else as it is.

    Empty cells become NaN, which the engine finds as it reads the values.
    """
    if isinstance(value, Named):
        return value.values
    if is_xarray(value):
        return _from_xarray(name, value)
    if is_pandas(value):
        return _from_pandas(name, value)
    if is_a(value, "polars", "DataFrame"):
        few = 0 < value.height * value.width <= _FEW_ENTRIES
        if few and all(dtype.is_float() for dtype in value.dtypes):
            return value.to_numpy(order="c")  # Narwhals would cost as much as a fit.
    if (wrapped := as_narwhals(value)) is None:
        return value
    if hasattr(wrapped, "collect"):
        raise TypeError(
            f"`{name}` is a lazy frame. Pass the result of its `collect` or `compute`."
        )
    if hasattr(wrapped, "columns"):
        return _join(name, list(wrapped.iter_columns()))
    return _from_series(name, wrapped)


def _from_pandas(name: str, value: Any) -> NDArray[Any]:
    """Let pandas convert columns of plain numbers; Narwhals would be much slower."""
    given = set(value.dtypes.tolist()) if value.ndim == 2 else {value.dtype}
    # Nullable and Arrow types name the NumPy type that holds their values.
    dtypes = {getattr(dtype, "numpy_dtype", dtype) for dtype in given}
    plain = all(isinstance(dtype, np.dtype) for dtype in given)
    dtype = np.result_type(bool, *dtypes) if all(map(_is_real, dtypes)) else None
    if dtype is None or not (plain or dtype.kind == "f"):
        if value.ndim == 1:
            return _from_series(name, as_narwhals(value))
        # One at a time, as Narwhals refuses a name that repeats.
        return _join(name, [as_narwhals(column) for _, column in value.items()])
    options = {"dtype": dtype} if plain else {"dtype": dtype, "na_value": np.nan}
    if (
        value.ndim == 1
        or value.size <= _FEW_ENTRIES
        or (plain and _is_one_array(value))
    ):
        return np.asarray(value.to_numpy(**options))
    joined = np.empty(value.shape, dtype)
    height = min(_TILE[0], 2**22 // value.shape[1] + 1)
    for top in range(0, len(value), height):
        rows = slice(top, top + height)
        joined[rows] = value.iloc[rows].to_numpy(**options)
    return joined


def _is_one_array(frame: Any) -> bool:
    """Tell whether pandas converts by a view, which two conversions would share."""
    return np.may_share_memory(frame.iloc[:1].to_numpy(), frame.iloc[:1].to_numpy())


def _is_real(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def _not_numbers(name: str, column: Any, what: str) -> TypeError:
    place = f"`{name}`" if column in (None, "") else f"Column {column!r} of `{name}`"
    return TypeError(f"{place} holds {what}. Drop it, or convert it to numbers.")


def _check_type(name: str, column: Any) -> None:
    import narwhals.stable.v2 as nw

    dtype = column.dtype
    # The others may hold numbers, which only their values can tell.
    if not (dtype.is_numeric() or dtype in (nw.Boolean, nw.Object, nw.Unknown)):
        kinds = {"String": "text", "Categorical": "categories", "Enum": "categories"}
        kind = kinds.get(type(dtype).__name__, f"{type(dtype).__name__} values")
        raise _not_numbers(name, column.name, kind)


def _numbers(name: str, column: Any, first_row: int) -> NDArray[Any]:
    import narwhals.stable.v2 as nw

    if column.dtype in (nw.Int128, nw.UInt128) or column.dtype == nw.Decimal:
        column = column.cast(nw.Float64)
    values = np.asarray(column.to_numpy())
    if _is_real(values.dtype):
        return values
    if values.dtype != object:
        raise _not_numbers(name, column.name, f"{values.dtype} values")
    values = np.where(column.is_null().to_numpy(), np.nan, values)
    for row, item in enumerate(values, first_row):
        if isinstance(item, str | bytes | complex) or not hasattr(item, "__float__"):
            raise _not_numbers(name, column.name, f"{item!r} at row {row}")
    return values.astype(np.float64)


def _from_series(name: str, column: Any) -> NDArray[Any]:
    _check_type(name, column)
    return _numbers(name, column, 0)


def _join(name: str, columns: list[Any]) -> NDArray[Any]:
    """Copy Narwhals series straight into the row order that the kernels read."""
    dtypes: set[Any] = set()
    for column in columns:
        _check_type(name, column)
        needs_nan = not column.dtype.is_float() and column.null_count() > 0
        dtypes.add(float if needs_nan else _numbers(name, column.head(1), 0).dtype)
    shape = len(columns[0]) if columns else 0, len(columns)
    joined = np.empty(shape, np.result_type(bool, *dtypes))
    height, width = _TILE
    for top, left in product(range(0, shape[0], height), range(0, shape[1], width)):
        rows, some = slice(top, top + height), slice(left, left + width)
        tile = [_numbers(name, column[rows], top) for column in columns[some]]
        np.stack(tile, axis=1, out=joined[rows, some])
    return joined


def _from_xarray(name: str, value: Any) -> Any:
    """Return the data untouched, lazy or not. A data set's variables are columns."""
    if not is_a(value, "xarray", "Dataset"):
        return value.data
    dims = {variable.dims for variable in value.values()}
    if len(dims) != 1:
        raise ValueError(
            f"The variables of `{name}` have the dimensions {sorted(dims)}. Pass "
            "variables that all have the same, or join them with `to_stacked_array`."
        )
    for column, variable in value.items():
        if not _is_real(variable.dtype):
            raise _not_numbers(name, column, f"{variable.dtype} values")
    arrays = [variable.data for variable in value.values()]
    return compat.array_namespace(*arrays).stack(arrays, axis=-1)


def labelled_like(x: Any, values: Any) -> Any:
    """Give `values`, which have the shape of `x`, its kind and labels."""
    if is_a(x, "xarray", "Dataset"):
        return x.copy(data={name: values[..., i] for i, name in enumerate(x)})
    if is_xarray(x):
        return x.copy(data=values)
    if is_pandas(x):
        labels = {"columns": x.columns} if x.ndim == 2 else {"name": x.name}
        return type(x)(values, index=x.index, copy=False, **labels)
    if (wrapped := as_narwhals(x)) is None:
        return values
    import narwhals.stable.v2 as nw

    library = wrapped.implementation
    if values.ndim == 1:
        return nw.new_series(wrapped.name, values, backend=library).to_native()
    return nw.from_numpy(values, wrapped.columns, backend=library).to_native()
