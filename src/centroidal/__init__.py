"""Exact k-means on NumPy, JAX and CuPy, with quadrature and selective inference."""

from ._clustering import KMeansResult, kmeans, lloyd_step
from ._config import config
from ._inference import (
    ComparisonResult,
    ComparisonTable,
    compare_clusters,
    compare_features,
    compare_jointly,
    compare_pairs,
    dither,
)
from ._quadrature import (
    IntegrationPlan,
    IntegrationResult,
    QuadratureRule,
    integrate,
    integration_plan,
    quadrature,
)
from ._stream import stream

__version__ = "0.1.0.dev0"

__all__ = [
    "ComparisonResult",
    "ComparisonTable",
    "IntegrationPlan",
    "IntegrationResult",
    "KMeansResult",
    "QuadratureRule",
    "compare_clusters",
    "compare_features",
    "compare_jointly",
    "compare_pairs",
    "config",
    "dither",
    "integrate",
    "integration_plan",
    "kmeans",
    "lloyd_step",
    "quadrature",
    "stream",
]
