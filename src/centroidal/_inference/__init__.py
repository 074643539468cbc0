"""Tests between clusters that allow for the data having chosen those clusters."""

from ._compare import ComparisonResult, compare_clusters
from ._noise import invert

__all__ = ["ComparisonResult", "compare_clusters", "invert"]
