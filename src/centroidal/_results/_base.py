"""The base of the public results."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from ._display import Summary
from ._pickles import stored
from ._pytrees import register


class Result:
    """A frozen dataclass, declared with ``repr=False``, that has a `_summary`.

    For JAX its fields are leaves, but for the `static` ones, and the `dropped` ones,
    which are None in a result that JAX rebuilds.
    """

    def __init_subclass__(
        cls, static: Sequence[str] = (), dropped: Sequence[str] = ()
    ) -> None:
        if "._" in cls.__module__:  # A public module's name is stable as it is.
            stored(cls)
        register(cls, static, dropped)

    def _summary(self) -> Summary:
        raise NotImplementedError

    def _printable(self: Any) -> Summary:
        try:
            summary: Summary = self._summary()
            return summary.formatted()
        except (AttributeError, IndexError, TypeError, ValueError):
            # JAX may have put anything in the fields: tracers, shapes or stacks.
            names = [f.name for f in fields(self) if not f.name.startswith("_")]
            return Summary("", {name: repr(getattr(self, name)) for name in names})

    def __repr__(self) -> str:
        return self._printable().text(type(self).__name__)

    def _repr_html_(self) -> str:
        return self._printable().html(type(self).__name__)
