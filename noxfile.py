"""Checks and benchmarks. Plain `nox` runs lint, types, tests and cuda."""

import nox

nox.options.default_venv_backend = "venv"
PROJECT = nox.project.load_toml("pyproject.toml")
PYTEST = "pytest", "--numprocesses=auto", "--maxprocesses=4", "--dist=worksteal"


def group(name: str) -> list[str]:
    """Return the packages of one dependency group."""
    return list(nox.project.dependency_groups(PROJECT, name))


@nox.session
def lint(session: nox.Session) -> None:
    """Run ruff on everything."""
    session.install(*group("lint"))
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")


@nox.session
def types(session: nox.Session) -> None:
    """Run mypy, strictly, on the source."""
    session.install(".[dask,jax,plot]", *group("types"))
    session.run("mypy")


@nox.session
def tests(session: nox.Session) -> None:
    """Test the installed package; name an extra such as cuda12 to add CuPy."""
    session.install(
        f".[{','.join(['dask', 'jax', 'plot', 'sklearn', *session.posargs])}]",
        *group("tests"),
    )
    # The test processes take the cores; BLAS threads would only spin beside them.
    session.run(*PYTEST, env={"OPENBLAS_NUM_THREADS": "1"})


@nox.session
def cuda(session: nox.Session) -> None:
    """Without a GPU, compile the CUDA kernels, and run them in Numba's simulator."""
    session.install(".[jax]", *group("tests"), *group("cuda"))
    session.run(*PYTEST, "tests/test_cuda_compile.py")
    session.run(*PYTEST, "tests/test_primitives.py", env={"NUMBA_ENABLE_CUDASIM": "1"})


@nox.session(default=False)
def bench(session: nox.Session) -> None:
    """Time the CPU path beside its peers; `-- --help` lists the options."""
    session.install(".[jax]", *group("bench"))
    # These would hold the peers to slower BLAS kernels.
    unset = {"OPENBLAS_CORETYPE": None, "OPENBLAS_L2_SIZE": None}
    session.run("python", "bench/cpu.py", *session.posargs, env=unset)
