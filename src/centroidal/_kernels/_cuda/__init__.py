"""Fused kernels for NVIDIA GPUs, in Numba's CUDA dialect. This imports CuPy."""

from ._device import device_of
from ._kernels import CudaKernels

__all__ = ["CudaKernels", "device_of"]
