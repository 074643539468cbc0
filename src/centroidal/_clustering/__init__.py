"""Seeding, Lloyd's loop, and the fit that they make."""

from ._fit import RESTART_TIE, check_k, improves, kmeans, load_rows, run_once
from ._lloyd import Assigner, lloyd
from ._recipe import Recipe, Seeding, Stage, signature
from ._result import KMeansResult, as_fit
from ._seeding import refill
from ._start import check_init, first_centers
from ._step import lloyd_step

__all__ = [
    "RESTART_TIE",
    "Assigner",
    "KMeansResult",
    "Recipe",
    "Seeding",
    "Stage",
    "as_fit",
    "check_init",
    "check_k",
    "first_centers",
    "improves",
    "kmeans",
    "lloyd",
    "lloyd_step",
    "load_rows",
    "refill",
    "run_once",
    "signature",
]
