"""Exact k-means on NumPy, JAX and CuPy, with quadrature and selective inference."""

from ._clustering import KMeansResult, kmeans, lloyd_step
from ._config import config
from ._inference import ComparisonResult, compare_clusters
from ._quadrature import IntegrationResult, QuadratureRule, integrate, quadrature

__all__ = [
    "ComparisonResult",
    "IntegrationResult",
    "KMeansResult",
    "QuadratureRule",
    "compare_clusters",
    "config",
    "integrate",
    "kmeans",
    "lloyd_step",
    "quadrature",
]
