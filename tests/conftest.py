import os
import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

import array_api_compat as compat
import array_api_strict as strict
import hypothesis
import jax
import numpy as np
import pytest
import simulator
from numba.core.compiler_lock import global_compiler_lock

import centroidal as ct
from centroidal._arrays import to_host
from centroidal._kernels._cpu import _compile

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("seeded")
# On a GPU, JAX shares the memory with CuPy and with other test processes.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# A second device shows whether results follow their input.
jax.config.update("jax_num_cpu_devices", 2)
os.environ["MPLBACKEND"] = "agg"


def checked_entry_point(dispatcher, args, unchecked=_compile.entry_point):
    """Make it an error to call a hot kernel with other types than at first."""
    with global_compiler_lock:
        if not dispatcher.overloads:
            unchecked(dispatcher, args)
            dispatcher.disable_compile()
    return dispatcher


_compile.entry_point = checked_entry_point


def pytest_addoption(parser):
    parser.addoption(
        "--quick-xla",
        action="store_true",
        help="compile for JAX in a third of the time, without optimizing",
    )


def pytest_configure(config):
    # XLA aborts on a flag that it does not know, so name only a version that was tried.
    if config.getoption("quick_xla") and jax.__version_info__[:2] == (0, 10):
        os.environ["XLA_FLAGS"] = (
            "--xla_backend_optimization_level=0 --xla_cpu_use_fusion_emitters=false "
            "--xla_cpu_parallel_codegen_split_count=1"
        )


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@dataclass
class Backend:
    name: str
    _put: Callable

    @property
    def has_float64(self):
        return self.name != "jax-x32"

    @property
    def rtol(self):
        """The accuracy of results in the widest float type."""
        return 1e-12 if self.has_float64 else 1e-6

    def put(self, values, dtype=None):
        return None if values is None else self._put(np.array(values, dtype))

    def get(self, array):
        """Bring a result to the host, checking its library and device."""
        example = self.put([0.0])
        assert compat.array_namespace(array) is compat.array_namespace(example)
        assert compat.device(array) == compat.device(example)
        return to_host(array)

    def pair(self, values, dtype=None):
        """Return an array of this backend, and the values that it really holds."""
        array = self.put(values, dtype)
        return array, self.get(array)


def read_only(array):
    array.flags.writeable = False
    return array


BACKENDS = [
    "tuned",
    "portable",
    "jax-x64",
    "jax-x32",
    "strict",
    "cupy",
    "cupy-portable",
]
SIMULATED = os.environ.get("NUMBA_ENABLE_CUDASIM") == "1"


@pytest.fixture(params=["simulator"] if SIMULATED else BACKENDS)
def backend(request):
    name = request.param
    with ExitStack() as stack:
        if name in ("tuned", "portable"):
            stack.enter_context(ct.config(kernels="cpu" if name == "tuned" else name))
            put = read_only
        elif name == "simulator":
            stack.enter_context(simulator.simulated_gpu())
            put = read_only
        elif name.startswith("jax"):
            stack.enter_context(jax.enable_x64(name == "jax-x64"))
            stack.enter_context(ct.config(kernels="portable"))
            put = partial(jax.device_put, device=jax.devices()[-1])
        elif name == "strict":
            stack.enter_context(strict.ArrayAPIStrictFlags(api_version="2024.12"))
            put = partial(strict.asarray, device=strict.Device("device1"))
        else:
            cupy = pytest.importorskip("cupy", reason="needs CuPy and a GPU")
            if not cupy.cuda.is_available():
                pytest.skip("needs CuPy and a GPU")
            stack.enter_context(
                ct.config(kernels="cuda" if name == "cupy" else "portable")
            )
            put = cupy.asarray
        yield Backend(name, put)


@pytest.fixture(params=["cpu", "portable"])
def kernels(request):
    """Both kernels for NumPy, for tests whose many shapes would keep JAX compiling."""
    with ct.config(kernels=request.param):
        yield request.param


@pytest.fixture
def rng():
    return np.random.default_rng(2024)
