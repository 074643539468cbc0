"""Settings that change how fast a result comes, never what it is."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal, NamedTuple, get_args

from ._checks import check_choice, check_integer

KernelChoice = Literal["auto", "portable", "cpu", "cuda"]


class Settings(NamedTuple):
    kernels: KernelChoice = "auto"
    threads: int | None = None


_DEFAULTS = Settings()
settings = ContextVar("centroidal.settings", default=_DEFAULTS)


@contextmanager
def config(
    *, kernels: KernelChoice | None = None, threads: int | None = None
) -> Iterator[None]:
    """Choose kernels and threads inside a ``with`` block, for the calling thread.

    An option that is left out keeps its value from the enclosing block.

    Parameters
    ----------
    kernels : {"auto", "portable", "cpu", "cuda"}, optional
        ``"auto"``, the default, runs arrays on an NVIDIA GPU on the CUDA kernels, and
        NumPy arrays on the tuned CPU kernels once enough work has been asked for to
        pay for loading them. ``"cpu"`` does not wait for that. ``"cuda"`` makes it an
        error if a GPU array finds the CUDA kernels not installed. ``"portable"``
        forces the array API path, which other arrays always take.
    threads : int, optional
        The most threads that the tuned kernels use. By default, one for each core
        that this process may run on.

    Examples
    --------
    >>> import centroidal as ct
    >>> with ct.config(kernels="portable"):
    ...     ct.kmeans([0, 1, 10, 11], 2, init=[0, 3]).labels
    array([0, 0, 1, 1])
    """
    chosen = settings.get()
    if kernels is not None:
        check_choice("kernels", kernels, get_args(KernelChoice))
        chosen = chosen._replace(kernels=kernels)
    if threads is not None:
        chosen = chosen._replace(threads=check_integer("threads", threads, low=1))
    token = settings.set(chosen)
    try:
        yield
    finally:
        settings.reset(token)
