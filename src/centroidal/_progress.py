"""Progress: one bar for a public call, which shows the stages that are under way.

Until the bar is due, a stage is only a counter, so short calls never load tqdm.
"""

from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from time import monotonic
from typing import Any, TypeVar

from ._config import settings

T = TypeVar("T")

DELAY = 2.0
"""The seconds that a call runs before its bar appears."""
_REFRESH = 0.1


class Meter:
    """The progress of one public call, with all the calls that it makes."""

    def __init__(self) -> None:
        self.stages: list[stage] = []
        self._forced = (choice := settings.get().progress) is True
        self._due = monotonic() + {True: 0, False: float("inf"), "auto": DELAY}[choice]
        self._bar: Any = None
        self._shown: stage | None = None

    def draw_if_due(self) -> None:
        if monotonic() < self._due:
            return
        from tqdm.auto import tqdm

        outer, *inner = self.stages
        details = ", ".join(map(str, inner))
        if outer is self._shown:
            self._bar.set_postfix_str(details, refresh=False)
            self._bar.update(outer.done - self._bar.n)
        else:
            self.close()
            self._shown = outer
            self._bar = tqdm(
                desc=outer.name,
                total=outer.total,
                initial=outer.done,
                postfix=details,
                disable=False if self._forced else None,
                leave=False,
                mininterval=0,
                miniters=0,
            )
        self._due = monotonic() + _REFRESH

    def close(self) -> None:
        if self._bar is not None:
            self._bar.total = None  # A notebook would keep an unfinished bar, in red.
            self._bar.close()


meter: ContextVar[Meter | None] = ContextVar("centroidal.meter", default=None)


class stage:
    """A ``with`` block of work, whose steps `advance` counts."""

    def __init__(self, name: str, total: int | None = None) -> None:
        self.name, self.total, self.done = name, total, 0

    def __str__(self) -> str:
        return f"{self.name} {self.done}" + (f"/{self.total}" if self.total else "")

    def __enter__(self) -> None:
        current = meter.get()
        self._stages = [] if current is None else current.stages
        self._stages.append(self)

    def __exit__(self, *_: object) -> None:
        self._stages.remove(self)


def advance(steps: int = 1) -> None:
    """Count steps of the innermost stage."""
    if (current := meter.get()) is not None and current.stages:
        current.stages[-1].done += steps
        current.draw_if_due()


def counted(name: str, items: Iterable[T], total: int | None = None) -> Iterator[T]:
    """Make a stage of a loop. A loop of one step leaves the bar to those inside it."""
    if total == 1:
        yield from items
        return
    with stage(name, total):
        for item in items:
            yield item
            advance()
