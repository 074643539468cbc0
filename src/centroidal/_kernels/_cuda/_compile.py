"""How the kernels are compiled: by Numba, to a binary that CuPy loads and launches.

Numba's own launch takes several times as long, and needs a GPU to compile.
"""

import hashlib
import os
import re
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeAlias, TypeVar, cast

import numpy as np

from ._hardware import cuda

Function = TypeVar("Function", bound=Callable[..., Any])

Fixed: TypeAlias = Annotated[int, "fixed"]
"""An argument that is a constant to the compiler: each value has its own binary."""

THREADS = 128
"""The most threads in a block."""


def inline(function: Function) -> Function:
    """Mark a function that only kernels call."""
    return cast(Function, cuda.jit(function, device=True, forceinline=True))


class Variant(NamedTuple):
    """A kernel, and what the compiler needs to know about each argument."""

    function: Callable[..., None]
    kinds: tuple[Any, ...]
    """(dtype, axes) for an array, `int` or `float`, or the value of a `Fixed`."""


@cache
def _fixed(function: Callable[..., None]) -> list[bool]:
    *arguments, _ = function.__annotations__.values()
    return [annotation is Fixed for annotation in arguments]


def bind(function: Callable[..., None], args: Any) -> tuple[Variant, list[Any]]:
    """Return the variant that takes `args`, and the parameters of its binary."""
    kinds, parameters = list[Any](), list[Any]()
    for fixed, arg in zip(_fixed(function), args, strict=True):
        if isinstance(arg, int | float):
            kinds.append(int(arg) if fixed else int if isinstance(arg, int) else float)
            parameters.append(int(arg) if isinstance(arg, int) else arg)
        else:
            kinds.append((arg.dtype, arg.ndim))
            # The fields of a Numba array; the first two are for the host.
            parameters += (0, 0, arg.size, arg.itemsize, arg, *arg.shape, *arg.strides)
    return Variant(function, tuple(kinds)), parameters


def _numba_type(kind: Any) -> Any:
    if isinstance(kind, tuple):
        return cuda.types.Array(
            getattr(cuda.types, np.dtype(kind[0]).name), kind[1], "C"
        )
    if isinstance(kind, int):
        return cuda.types.IntegerLiteral(kind)
    return cuda.types.int64 if kind is int else cuda.types.float64


def to_ptx(variant: Variant, capability: int) -> str:
    """Compile for a compute capability such as 86. This needs no GPU."""
    ptx, _ = cuda.compile_ptx(
        variant.function,
        tuple(map(_numba_type, variant.kinds)),
        cc=divmod(capability, 10),
        launch_bounds=THREADS,
    )
    (name,) = re.findall(r"\.entry (\w+)", ptx)
    return str(ptx.replace(name, variant.function.__name__))


def assemble(ptx: str, capability: int) -> bytes:
    # A driver refuses PTX from a toolkit that is newer than itself.
    from cuda.core import Linker, LinkerOptions, ObjectCode

    options = LinkerOptions(arch=f"sm_{capability}")
    return bytes(
        Linker(ObjectCode.from_ptx(ptx.encode()), options=options).link("cubin").code
    )


@cache
def _build_name() -> bytes:
    digest = hashlib.sha256(repr(cuda.cudadrv.runtime.get_version()).encode())
    here = Path(__file__).parent
    for source in here.parent / "_exact.py", *sorted(here.glob("*.py")):
        digest.update(source.read_bytes())
    return digest.digest()


def binary(variant: Variant, capability: int) -> bytes:
    """Compile a variant, or read it from where CuPy keeps its own kernels."""
    folder = Path(os.environ.get("CUPY_CACHE_DIR", "~/.cupy/kernel_cache")).expanduser()
    key = hashlib.sha256(_build_name() + repr((variant.kinds, capability)).encode())
    path = folder / f"centroidal_{variant.function.__name__}_{key.hexdigest()[:24]}"
    with suppress(OSError):
        return path.read_bytes()
    code = assemble(to_ptx(variant, capability), capability)
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
            file.write(code)
        Path(file.name).replace(path)
    return code
