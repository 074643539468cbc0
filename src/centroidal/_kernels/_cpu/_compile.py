"""How the kernels are compiled.

Kernels are serial and release the GIL; `_blocks` runs them on its own threads,
which survive `fork` and concurrent callers where Numba's thread pools do not.
"""

import hashlib
from collections.abc import Callable
from functools import cache, wraps
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar, cast

import numba

from ._simd import TARGET

Function = TypeVar("Function", bound=Callable[..., Any])

# No kernel allocates, and counting references to shared arrays makes threads contend.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


@cache
def _build_name() -> str:
    digest = hashlib.sha256(repr((TARGET, numba.__version__)).encode())
    for source in sorted(Path(__file__).parent.parent.rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:12]


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, and keep it on disk where possible.

    The dtype of its first argument must fix the types of all the others.
    """

    # Each variant has a name, and so cache files, of its own. Processes that save
    # different variants under one name at the same time corrupt Numba's cache,
    # which also overlooks changes to callees in other files.
    @cache
    def variant(dtype: Any) -> Any:
        copy = FunctionType(function.__code__, function.__globals__)
        copy.__qualname__ = f"{function.__name__}_{dtype}_{_build_name()}"
        try:
            return numba.njit(copy, nogil=True, cache=True, **_OPTIONS)
        except RuntimeError:  # No cache directory can be written.
            return numba.njit(copy, nogil=True, **_OPTIONS)

    return cast(Function, wraps(function)(lambda *args: variant(args[0].dtype)(*args)))


def inline(function: Function) -> Function:
    """Compile a function that only kernels call."""
    options = {"forceinline": True, "no_cpython_wrapper": True, **_OPTIONS}
    return cast(Function, numba.njit(function, **options))
