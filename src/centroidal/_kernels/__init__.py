"""The few O(n) primitives, in a portable and a tuned version.

`PortableKernels` defines what each primitive means. The tuned kernels in `_cpu`
import Numba, and `_jax` imports JAX, so neither is imported here.
"""

from ._backend import Backend, backend_of
from ._exact import Totals, summation_grid
from ._portable import PortableKernels
from ._types import Block, Frame, Motion, Narrowed, Tracks

__all__ = [
    "Backend",
    "Block",
    "Frame",
    "Motion",
    "Narrowed",
    "PortableKernels",
    "Totals",
    "Tracks",
    "backend_of",
    "summation_grid",
]
