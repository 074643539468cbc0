"""Tuned kernel means."""

from .._portable import PortableKernels


class CpuKernelMeans(PortableKernels):
    """The part of `CpuKernels` that quadrature uses."""
