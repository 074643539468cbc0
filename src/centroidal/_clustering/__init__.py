"""Seeding, Lloyd's loop, and the fit that they make."""

from ._fit import check_k, kmeans, load_rows, run_once
from ._lloyd import Step, lloyd
from ._result import KMeansResult, Recipe, signature
from ._start import check_init
from ._step import lloyd_step

__all__ = [
    "KMeansResult",
    "Recipe",
    "Step",
    "check_init",
    "check_k",
    "kmeans",
    "lloyd",
    "lloyd_step",
    "load_rows",
    "run_once",
    "signature",
]
