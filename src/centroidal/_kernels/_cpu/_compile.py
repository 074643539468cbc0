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
from numba.extending import overload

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


@cache
def _variant(function: Callable[..., Any], dtype: Any, kind: type) -> Any:
    # Each variant has a name, and so cache files, of its own. Processes that save
    # different variants under one name at the same time corrupt Numba's cache,
    # which also overlooks changes to callees in other files.
    copy = FunctionType(function.__code__, function.__globals__)
    copy.__qualname__ = f"{function.__name__}_{dtype}_{kind.__name__}_{_build_name()}"
    try:
        return numba.njit(copy, nogil=True, cache=True, **_OPTIONS)
    except RuntimeError:  # No cache directory can be written.
        return numba.njit(copy, nogil=True, **_OPTIONS)


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, and keep it on disk where possible.

    The dtype of its first argument and the class of its second name its variant.
    """

    @wraps(function)
    def call(*args: Any) -> Any:
        return _variant(function, args[0].dtype, args[1].__class__)(*args)

    return cast(Function, call)


def entry_point(dispatcher: Any, args: tuple[Any, ...]) -> Any:
    """Compile for the types of `args`. The tests put a checked call in its place."""
    return dispatcher.compile(tuple(map(numba.typeof, args)))


def hot_kernel(function: Function) -> Function:
    """Make a `kernel` that skips Numba's check of types, which outlasts a small job.

    So each array must be a block, or one that this package has allocated for it.
    """
    entries: dict[tuple[Any, type], Any] = {}

    @wraps(function)
    def call(*args: Any) -> Any:
        key = args[0].dtype, args[1].__class__
        if (entry := entries.get(key)) is None:
            entry = entries[key] = entry_point(_variant(function, *key), args)
        return entry(*args)

    return cast(Function, call)


def inline(function: Function) -> Function:
    """Compile a function that only kernels call."""
    options = {"forceinline": True, "no_cpython_wrapper": True, **_OPTIONS}
    return cast(Function, numba.njit(function, **options))


def by_class(versions: dict[type, Callable[..., Any]]) -> Any:
    """Compile a function that has a version for each class of its first argument."""

    def choose(first: Any, *others: Any) -> Any:
        return versions[first.instance_class]

    options = {"forceinline": True, **_OPTIONS}
    overload(choose, jit_options=options, strict=False)(choose)
    return choose
