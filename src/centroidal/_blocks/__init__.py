"""Where rows live: map a primitive over blocks of rows, then merge the summaries."""

from ._assignment import Assignment
from ._rows import Rows, check_magnitude, float_dtype
from ._seeds import SeedDistances

__all__ = ["Assignment", "Rows", "SeedDistances", "check_magnitude", "float_dtype"]
