"""The tuned primitives for NumPy arrays. Importing this package imports Numba."""

from ._kernels import CpuKernels

__all__ = ["CpuKernels"]
