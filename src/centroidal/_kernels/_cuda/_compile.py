"""How the kernels are compiled: by Numba, to a binary that CuPy loads and launches.

CuPy launches on the caller's stream, and converts few arguments to do so.
"""

import hashlib
import os
import re
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeAlias, TypeVar, cast

import numpy as np

from ._hardware import carray, cuda

Function = TypeVar("Function", bound=Callable[..., Any])

Fixed: TypeAlias = Annotated[int, "fixed"]
"""An argument that is a constant to the compiler: each value has its own binary."""

_OLDEST_CAPABILITY = 75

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
    """Return the variant that takes `args`, and the parameters of its binary.

    An array, which must be C-contiguous, is passed as its address and its shape.
    """
    kinds, parameters = list[Any](), list[Any]()
    for fixed, arg in zip(_fixed(function), args, strict=True):
        if fixed:
            kinds.append(int(arg))
        elif type(arg) in (int, float):
            kinds.append(type(arg))
            parameters.append(arg)
        else:
            kinds.append((arg.dtype, arg.ndim))
            parameters += (arg, *arg.shape)
    return Variant(function, tuple(kinds)), parameters


def entry_point(variant: Variant) -> tuple[Callable[..., None], tuple[Any, ...]]:
    """Write a function of the parameters that calls the kernel; give their types."""
    types, signature, arguments = cuda.types, list[Any](), list[str]()

    def parameter(kind: Any) -> str:
        signature.append(kind)
        return f"p{len(signature)}"

    for kind in variant.kinds:
        if isinstance(kind, tuple):
            address = parameter(types.CPointer(getattr(types, np.dtype(kind[0]).name)))
            shape = "".join(f"{parameter(types.int64)}, " for _ in range(kind[1]))
            arguments.append(f"carray({address}, ({shape}))")
        elif isinstance(kind, int):
            arguments.append(str(kind))
        else:
            arguments.append(parameter(types.int64 if kind is int else types.float64))
    names = ", ".join(f"p{index + 1}" for index in range(len(signature)))
    scope = {"__name__": __name__, "carray": carray, "kernel": inline(variant.function)}
    source = f"lambda {names}: kernel({', '.join(arguments)})"
    return eval(source, scope), tuple(signature)


def to_ptx(variant: Variant, capability: int) -> str:
    """Compile for a compute capability such as 86."""
    options = {"cc": divmod(capability, 10), "launch_bounds": THREADS}
    ptx, _ = cuda.compile_ptx(*entry_point(variant), **options)
    (name,) = re.findall(r"\.entry (\w+)", ptx)
    return str(ptx.replace(name, variant.function.__name__))


def assemble(ptx: str, capability: int) -> bytes:
    # A driver refuses PTX from a toolkit that is newer than itself.
    from cuda.core import Linker, LinkerOptions, ObjectCode

    options = LinkerOptions(arch=f"sm_{capability}")
    linker = Linker(ObjectCode.from_ptx(ptx.encode()), options=options)
    return bytes(linker.link("cubin").code)


@cache
def check_toolkit(capability: int) -> None:
    """Load NVIDIA's compiler and linker, and see that they know the GPU."""
    if capability < _OLDEST_CAPABILITY:
        raise RuntimeError(f"compute capability {capability / 10} is below 7.5")
    cuda.cudadrv.nvvm.NVVM()
    assemble(".version 7.0\n.target sm_75\n.address_size 64\n", capability)


@cache
def _build_name() -> bytes:
    digest = hashlib.sha256(version("numba-cuda").encode())
    for source in sorted(Path(__file__).parent.parent.rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.digest()


def binary(variant: Variant, capability: int) -> bytes:
    """Compile a variant, or read it from where CuPy keeps its own kernels."""
    folder = Path(os.environ.get("CUPY_CACHE_DIR", "~/.cupy/kernel_cache")).expanduser()
    key = hashlib.sha256(_build_name() + repr((variant.kinds, capability)).encode())
    path = folder / f"centroidal_{variant.function.__name__}_{key.hexdigest()[:24]}"
    with suppress(OSError):
        saved = path.read_bytes()
        if saved[:32] == hashlib.sha256(saved[32:]).digest():
            return saved[32:]
    code = assemble(to_ptx(variant, capability), capability)
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
            file.write(hashlib.sha256(code).digest() + code)
        Path(file.name).replace(path)
    return code
