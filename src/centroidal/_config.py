"""Settings that change how fast a result comes, never what it is."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal, NamedTuple, get_args

from ._checks import check_choice, check_integer

KernelChoice = Literal["auto", "portable", "cpu", "cuda"]
ProgressChoice = Literal["auto"] | bool


class Settings(NamedTuple):
    kernels: KernelChoice = "auto"
    threads: int | None = None
    progress: ProgressChoice = "auto"


_DEFAULTS = Settings()
settings = ContextVar("centroidal.settings", default=_DEFAULTS)


@contextmanager
def config(
    *,
    kernels: KernelChoice | None = None,
    threads: int | None = None,
    progress: ProgressChoice | None = None,
) -> Iterator[None]:
    """Choose kernels, threads and progress bars in a ``with`` block, for this thread.

    An option that is left out keeps its value from the enclosing block.

    Parameters
    ----------
    kernels : {"auto", "portable", "cpu", "cuda"}, optional
        ``"auto"``, the default, runs arrays on an NVIDIA GPU on the CUDA kernels, and
        NumPy's or JAX's on a CPU on the tuned kernels, once enough work has been asked
        for to pay for loading them. ``"cpu"`` does not wait for that. ``"cuda"`` makes
        it an error if a GPU array finds the CUDA kernels not installed. ``"portable"``
        forces the array API path, which other arrays always take.
    threads : int, optional
        The most threads that the tuned kernels use. By default, one for each core
        that this process may run on.
    progress : "auto" or bool, optional
        ``"auto"``, the default, shows a bar on a terminal or in a notebook once a call
        has run for two seconds. True shows it at once, even in a pipe; False never.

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
    if progress is not None:
        if not isinstance(progress, bool) and progress != "auto":
            raise ValueError(f'`progress` is {progress!r}. Pass True, False or "auto".')
        chosen = chosen._replace(progress=progress)
    token = settings.set(chosen)
    try:
        yield
    finally:
        settings.reset(token)
