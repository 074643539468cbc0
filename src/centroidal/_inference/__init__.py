"""Tests between clusters that allow for the data having chosen those clusters."""

from ._compare import ComparisonResult, compare_clusters

__all__ = ["ComparisonResult", "compare_clusters"]
