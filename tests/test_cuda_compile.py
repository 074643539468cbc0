"""Every CUDA kernel compiles for each generation of GPU. This needs no GPU."""

import inspect
import math
import pkgutil
import re
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import simulator

from centroidal._kernels import Block, Frame, Motion
from centroidal._kernels._backend import NUMPY

pytest.importorskip("numba_cuda", reason="needs numba-cuda; run `nox -s cuda`")

# The dtype, d and k: every tiling of the screen.
SHAPES = [
    ("float32", 2, 3),
    ("float64", 17, 40),
    ("float32", 32, 3),
    ("float64", 64, 3),
    ("float32", 128, 3),
    ("float32", 300, 3),
    ("float64", 300, 40),
    ("float32", 300, 70),
]
SHARES = 8
"""The kernels are dealt out to this many tests, which can run side by side."""


def call_every_primitive(kernels, dtype, d, k, *, only_labels):
    x, grid = np.zeros((k, d), dtype), np.ones(2)
    block = Block(x, np.ones(k) if dtype == "float64" else None)
    frame = Frame(k, x[0], 1.0, grid, grid, 0)
    centers = kernels.prepare(frame, x)
    labels = kernels.nearest(block, centers)
    if only_labels:
        return
    kernels.extent(x)
    change, cache = kernels.step(block, centers, None)
    other, _ = kernels.step(block, centers, cache)
    kernels.advance(frame, None, kernels.merge(change, other))
    distances = kernels.distances(block, centers, labels)
    kernels.total(block, distances)
    cache = kernels.start_seeding(block, frame, distances)
    kernels.try_seeds(block, kernels.prepare(frame, x[: 2 + int(math.log(k))]), cache)
    kernels.draw(block, grid, cache)
    kernels.tally(labels, labels, k, 1)
    kernels.margins(block, labels, centers, None)
    kernels.kernel_sums(np.zeros((1, k, d)), np.zeros((1, k)), np.zeros((1, d)))
    motion = Motion(np.zeros(d), np.zeros(k), 0.0)
    everything = np.array([[-math.inf, math.inf]])
    kernels.narrow(block, labels, distances, centers, motion, everything)


def launches(package, capability):
    """Return each variant that the primitives launch, with its parameter count."""
    found = {}

    def load(variant, *_):
        return lambda *config: found.update({variant: len(config[-1])})

    with (
        simulator.host_as_gpu(package, load, capability),
        mock.patch.object(package._sums, "depth_for", return_value=16),
        mock.patch.object(simulator.HOST_CUPY, "empty", np.zeros),
        mock.patch.multiple(
            package._device, cupy=simulator.HOST_CUPY, cupyx=simulator.HOST_CUPY
        ),
    ):
        kernels = package.CudaKernels(NUMPY, package.device_of(NUMPY, 0))
        for index, shape in enumerate(SHAPES):
            call_every_primitive(kernels, *shape, only_labels=index > 1)
    return found


@pytest.fixture(scope="module")
def package():
    # Numba asks the GPU for its capability when it meets a device function.
    gpu = SimpleNamespace(compute_capability=(7, 5))
    with mock.patch("numba.cuda.dispatcher.get_current_device", return_value=gpu):
        if find_spec("cupy"):
            yield import_module("centroidal._kernels._cuda")
        else:
            yield simulator.import_kernels()


@pytest.mark.parametrize("share", range(SHARES))
def test_every_kernel_compiles(package, monkeypatch, share):
    compiler = package._compile
    # Then Numba infers the types of a variant once, for all capabilities.
    monkeypatch.setattr(compiler, "entry_point", cache(compiler.entry_point))
    for capability in 75, 86, 90:
        variants = list(launches(package, capability).items())
        for variant, count in variants[share::SHARES]:
            ptx, name = compiler.to_ptx(variant, capability), variant.function.__name__
            assert f".target sm_{capability}" in ptx
            assert len(re.findall(rf"\.param .*\b{name}_param_\d+", ptx)) == count
            # An array that is not kept in registers would be many times slower.
            assert ".local" not in ptx, variant
            assert compiler.assemble(ptx, capability).startswith(b"\x7fELF")


def test_no_kernel_is_left_out(package):
    """A kernel is a plain function that asks which thread runs it."""
    modules = [getattr(package, m.name) for m in pkgutil.iter_modules(package.__path__)]
    kernels = {
        function
        for module in modules
        for function in vars(module).values()
        if inspect.isfunction(function)
        and {"grid", "threadIdx", "warp_index"} & set(function.__code__.co_names)
    }
    assert kernels == {variant.function for variant in launches(package, 90)}


def test_a_damaged_binary_is_compiled_again(package, tmp_path, monkeypatch):
    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path))
    variant = min(launches(package, 90), key=lambda v: len(v.function.__code__.co_code))
    code = package._compile.binary(variant, 90)
    (path,) = tmp_path.iterdir()
    with mock.patch.object(package._compile, "to_ptx", side_effect=AssertionError):
        assert package._compile.binary(variant, 90) == code
    path.write_bytes(path.read_bytes()[:-100])
    assert len(package._compile.binary(variant, 90)) == len(code)


def test_the_toolkit_check(package):
    package._compile.check_toolkit(86)
    with pytest.raises(RuntimeError, match=r"capability 7\.0"):
        package._compile.check_toolkit(70)
    with pytest.raises(Exception, match="ARCH"):
        package._compile.check_toolkit(990)
