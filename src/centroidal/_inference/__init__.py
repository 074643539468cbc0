"""Tests between clusters that allow for the data having chosen those clusters."""

from ._compare import compare_clusters, compare_pairs
from ._dither import dither
from ._features import compare_features
from ._joint import compare_jointly
from ._results import ComparisonResult, ComparisonTable

__all__ = [
    "ComparisonResult",
    "ComparisonTable",
    "compare_clusters",
    "compare_features",
    "compare_jointly",
    "compare_pairs",
    "dither",
]
