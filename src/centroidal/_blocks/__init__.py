"""Where rows live: map a primitive over blocks of rows, then merge the summaries."""

from ._assignment import Assignment
from ._rows import Rows, check_magnitude, float_dtype
from ._seeds import SeedDistances
from ._select import Job

__all__ = [
    "Assignment",
    "Job",
    "Rows",
    "SeedDistances",
    "check_magnitude",
    "float_dtype",
]
