"""Data frames, series and xarray objects: their values, and their labels."""

from ._kinds import Columns, Named, is_xarray
from ._labels import (
    check_by_column,
    check_by_point,
    check_by_row,
    check_columns,
    columns_of,
    dimensions_of,
    find_column,
)
from ._values import labelled_like, largest_integer, unlabelled

__all__ = [
    "Columns",
    "Named",
    "check_by_column",
    "check_by_point",
    "check_by_row",
    "check_columns",
    "columns_of",
    "dimensions_of",
    "find_column",
    "is_xarray",
    "labelled_like",
    "largest_integer",
    "unlabelled",
]
