"""The few O(n) primitives, in a portable and a tuned version.

`PortableKernels` defines what each primitive means. The tuned kernels in `_cpu` and
`_cuda` import Numba, and `_jax` imports JAX, so none of them is imported here.
"""

from ._backend import Backend, backend_of
from ._exact import summation_grid
from ._portable import PortableKernels
from ._types import Block, Frame, Motion, Tracks

__all__ = [
    "Backend",
    "Block",
    "Frame",
    "Motion",
    "PortableKernels",
    "Tracks",
    "backend_of",
    "summation_grid",
]
