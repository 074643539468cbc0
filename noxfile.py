"""Checks and benchmarks. `nox --list` marks those that plain `nox` runs."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import nox

nox.needs_version = ">=2026.12.24"
nox.options.default_venv_backend = "uv"
# Sessions that keep only one core busy run side by side.
nox.options.parallel = "auto"

ROOT = Path(__file__).parent.resolve()
PROJECT = nox.project.load_toml("pyproject.toml")
EXTRAS = "dask,jax,plot,sklearn"


def group(name: str) -> list[str]:
    """Return the packages of one dependency group."""
    return list(nox.project.dependency_groups(PROJECT, name))


def pytest(session: nox.Session, *args: str, **env: str) -> None:
    """Run tests on all cores, where BLAS threads would only spin beside them."""
    workers = "--numprocesses=auto", "--maxprocesses=4", "--dist=worksteal"
    session.run("pytest", *workers, *args, env={"OPENBLAS_NUM_THREADS": "1", **env})


def run_suite(session: nox.Session, *args: str) -> None:
    """Run every test once. JAX compiles in earnest only for those marked to need it."""
    pytest(session, "-k", "not (jax and optimized)", "--quick-xla", *args)
    pytest(session, "-k", "jax and optimized", *args)


def run_example(session: nox.Session, name: str) -> None:
    """Run an example as a user would, outside the checkout."""
    with TemporaryDirectory() as folder, session.chdir(folder):
        shutil.copy(ROOT / "examples" / name, folder)
        session.run("python", "-I", name)


@nox.session(allow_parallel=True)
def lint(session: nox.Session) -> None:
    """Run ruff on everything."""
    session.install(*group("lint"))
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")


@nox.session(allow_parallel=True)
def types(session: nox.Session) -> None:
    """Run mypy, strictly, on the source."""
    session.install(".[dask,jax,plot]", *group("types"))
    session.run("mypy")


@nox.session(allow_parallel=True)
def examples(session: nox.Session) -> None:
    """Run the single-cell and eight-schools examples."""
    session.install(".[jax,plot]", *group("examples"))
    run_example(session, "single_cell.py")
    run_example(session, "eight_schools.py")


@nox.session(allow_parallel=True)
def docs(session: nox.Session) -> None:
    """Build the manual in build/docs; any warning is an error."""
    session.install(".[plot,sklearn]", *group("docs"))
    options = "--fail-on-warning", "--fresh-env", "--quiet"
    session.run("sphinx-build", *options, "docs", "build/docs")


@nox.session(allow_parallel=True)
@nox.parametrize("source", ["wheel", "sdist", "git"], ids=["wheel", "sdist", "git"])
def package(session: nox.Session, source: str) -> None:
    """Install with no extras, and run the quick start; git takes the last commit."""
    if source == "git":
        session.install(f"git+{ROOT.as_uri()}")
    else:
        built = Path(session.create_tmp(), "dist")
        session.run("uv", "build", f"--{source}", "--clear", "--out-dir", built)
        session.install(*built.glob("centroidal-*"))
    marker = "importlib.resources.files('centroidal').joinpath('py.typed').read_text()"
    session.run("python", "-I", "-c", f"import importlib.resources; {marker}")
    run_example(session, "quickstart.py")


@nox.session
def tests(session: nox.Session) -> None:
    """Test the installed package; name an extra such as cuda12 to add CuPy."""
    session.install(f".[{','.join([EXTRAS, *session.posargs])}]", *group("tests"))
    run_suite(session)


@nox.session
def cuda(session: nox.Session) -> None:
    """Without a GPU, compile the CUDA kernels, and run them in Numba's simulator."""
    session.install(".[jax]", *group("tests"), *group("cuda"))
    pytest(session, "tests/test_cuda_compile.py")
    pytest(session, "tests/test_primitives.py", NUMBA_ENABLE_CUDASIM="1")


@nox.session(default=False, python="3.11")
def oldest(session: nox.Session) -> None:
    """Test with the oldest versions that pyproject.toml allows."""
    session.install("--resolution=lowest-direct", f".[{EXTRAS}]", *group("tests"))
    # scikit-learn 1.7 lists one of its checks twice.
    run_suite(session, "--override-ini=strict_parametrization_ids=false")


@nox.session(default=False, venv_backend="venv")
def torch(session: nox.Session) -> None:
    """Test PyTorch tensors, on the CPU."""
    session.install(".[jax]", *group("tests"), *group("torch"))
    session.run("pytest", "tests/test_torch.py")


@nox.session(default=False)
def bench(session: nox.Session) -> None:
    """Time the CPU path beside its peers; `-- --help` lists the options."""
    session.install(".[jax]", *group("bench"))
    # These would hold the peers to slower BLAS kernels.
    unset = {"OPENBLAS_CORETYPE": None, "OPENBLAS_L2_SIZE": None}
    session.run("python", "bench/cpu.py", *session.posargs, env=unset)
