"""Tell what kind of labelled object a value is, importing nothing for other values."""

import sys
from typing import Any, NamedTuple, TypeAlias

Columns: TypeAlias = tuple[Any, ...] | None
"""The names of the columns, if they have any."""

_MARKS = "columns", "to_frame", "combine_chunks"
"""A frame, a series or an Arrow column has one of these."""


class Named(NamedTuple):
    """Data that were read once, to be passed to several calls with their names."""

    values: Any
    columns: Columns


def is_a(value: Any, library: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(library), name, ()))


def is_xarray(value: Any) -> bool:
    return is_a(value, "xarray", "DataArray") or is_a(value, "xarray", "Dataset")


def is_pandas(value: Any) -> bool:
    return is_a(value, "pandas", "DataFrame") or is_a(value, "pandas", "Series")


def as_narwhals(value: Any) -> Any:
    """Wrap a frame or a series of any library; return None for anything else."""
    if not any(hasattr(type(value), mark) for mark in _MARKS):
        return None
    import narwhals.stable.v2 as nw

    wrapped = nw.from_native(value, allow_series=True, pass_through=True)
    known = isinstance(wrapped, nw.DataFrame | nw.LazyFrame | nw.Series)
    return wrapped if known else None
