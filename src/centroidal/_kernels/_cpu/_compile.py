"""How the kernels are compiled.

Kernels are serial and release the GIL; `_blocks` runs them on its own threads,
which survive `fork` and concurrent callers where Numba's thread pools do not.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit

Function = TypeVar("Function", bound=Callable[..., Any])

# No kernel allocates, and counting references to shared arrays makes threads contend.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, and keep it on disk where possible."""
    try:
        compiled = njit(function, nogil=True, cache=True, **_OPTIONS)
    except RuntimeError:  # No cache directory can be written.
        compiled = njit(function, nogil=True, **_OPTIONS)
    return cast(Function, compiled)


def inline(function: Function) -> Function:
    """Compile a function that only kernels call."""
    compiled = njit(function, forceinline=True, no_cpython_wrapper=True, **_OPTIONS)
    return cast(Function, compiled)
