"""Data frames, series and xarray objects: their values, and their labels."""

from ._kinds import Columns, Named, is_xarray
from ._labels import check_by_column, check_by_row, check_columns, columns_of
from ._values import labelled_like, unlabelled

__all__ = [
    "Columns",
    "Named",
    "check_by_column",
    "check_by_row",
    "check_columns",
    "columns_of",
    "is_xarray",
    "labelled_like",
    "unlabelled",
]
