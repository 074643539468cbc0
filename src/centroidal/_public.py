"""What surrounds every public call."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import ParamSpec, TypeVar

from ._arrays import NotFinite
from ._frames import columns_of
from ._progress import Meter, meter

P = ParamSpec("P")
T = TypeVar("T")

_releases: ContextVar[list[Callable[[], None]]] = ContextVar("centroidal.releases")


def on_return(release: Callable[[], None]) -> None:
    """Free something when the public call ends, though a traceback refers to it."""
    _releases.get([]).append(release)


def public(function: Callable[P, T]) -> Callable[P, T]:
    """Time a call for its progress bar, and name the column of a bad value.

    The engine knows columns by number alone; the caller's arguments have the names.
    """

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        own = Meter() if meter.get() is None else None
        token = meter.set(own or meter.get())
        releases: list[Callable[[], None]] = []
        held = _releases.set(releases)
        try:
            return function(*args, **kwargs)
        except NotFinite as error:
            given = inspect.signature(function).bind(*args, **kwargs).arguments
            # In `r` and `sklearn`, `x` is called `X`.
            value = given.get(error.name, given.get(error.name.upper()))
            named = ValueError(error.message(columns_of(value)))
            raise named.with_traceback(error.__traceback__) from None
        finally:
            _releases.reset(held)
            for release in releases:
                release()
            meter.reset(token)
            if own is not None:
                own.close()

    return call


@contextmanager
def renamed(**names: str) -> Iterator[None]:
    """Let errors name arguments as the caller knows them."""
    try:
        yield
    except (TypeError, ValueError) as error:
        if error.args and isinstance(message := error.args[0], str):
            for ours, theirs in names.items():
                message = message.replace(f"`{ours}`", f"`{theirs}`")
            error.args = message, *error.args[1:]
        raise
