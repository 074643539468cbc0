"""Exact k-means on NumPy, JAX and CuPy, with quadrature and selective inference."""

from . import _inference, _quadrature
from ._clustering import KMeansResult, kmeans, lloyd_step
from ._config import config
from ._inference import *  # noqa: F403
from ._quadrature import *  # noqa: F403

__all__ = ["KMeansResult", "config", "kmeans", "lloyd_step"]
__all__ += _inference.__all__
__all__ += _quadrature.__all__
