"""Portable kernel means."""

from ._backend import Backend


class KernelMeanPrimitives:
    """The part of `PortableKernels` that quadrature uses."""

    backend: Backend
