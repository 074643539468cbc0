"""Where rows live: map a primitive over blocks of rows, then merge the summaries."""

from ._assignment import Assigned, Assignment
from ._rows import Rows, float_dtype
from ._seeds import SeedDistances
from ._select import Job
from ._site import Column, Kept, RowState, Site, UsersTask
from ._survey import check_magnitude

__all__ = [
    "Assigned",
    "Assignment",
    "Column",
    "Job",
    "Kept",
    "RowState",
    "Rows",
    "SeedDistances",
    "Site",
    "UsersTask",
    "check_magnitude",
    "float_dtype",
]
