"""A result's summary, as text and as HTML."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from html import escape
from typing import Any, NamedTuple

import numpy as np

from .._arrays import Array, is_array, to_host
from .._frames import Columns

_MOST_ROWS = 12
_MOST_COLUMNS = 8
_WIDEST_CELL = 24
_GAP = "..."

Table = Sequence[tuple[Any, Any]]
"""Each column's heading, and its values."""


@dataclass
class _Cells:
    """A column that is put into words only where it is shown."""

    values: Any
    digits: int

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, row: int) -> str:
        return as_text(self.values[row].item(), self.digits)


def by_column(matrix: Array, columns: Columns) -> Table:
    """Head the columns of a matrix with their names, or else their numbers."""
    values = to_host(matrix)
    names = columns or [f"[{i}]" for i in range(values.shape[1])]
    # Enough digits to tell the rows apart, if they lie far from 0.
    sizes, spans = np.abs(values).max(axis=0), np.ptp(values.astype(float), axis=0)
    ratios = np.maximum(sizes / np.where(spans > 0, spans, np.inf), 1)
    digits = np.minimum(np.log10(ratios) + 4, 16).astype(int).tolist()
    cells = map(_Cells, values.T, digits)
    return list(zip(names, cells, strict=True))


def as_text(value: Any, digits: int = 4) -> str:
    if is_array(value):
        array = to_host(value)
        if array.ndim:
            style: Any = {"all": partial(as_text, digits=digits)}
            text = np.array2string(array, threshold=8, edgeitems=2, formatter=style)
            return " ".join(text.split())
        value = array.item()
    if isinstance(value, float | complex):
        return (
            f"{value:.0f}" if 10**digits <= abs(value) < 1e9 else f"{value:.{digits}g}"
        )
    # A name may hold line breaks, or a terminal's control codes.
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))


def _cell(value: Any) -> str:
    text = as_text(value)
    return text if len(text) <= _WIDEST_CELL else text[: _WIDEST_CELL - 3] + _GAP


def _ends(count: int, most: int) -> list[int | None]:
    """Return the places to show, with None for those left out."""
    if count <= most:
        return list(range(count))
    return [*range(most - 3), None, count - 2, count - 1]


class Summary(NamedTuple):
    """A phrase that follows the result's name, some named values, and a table."""

    headline: str
    facts: Mapping[str, Any]
    table: Table = ()

    def formatted(self) -> "Summary":
        """Turn every value into text, and leave out the middle of a large table."""
        facts = {k: as_text(v) for k, v in self.facts.items() if v is not None}
        table = []
        for place in _ends(len(self.table), _MOST_COLUMNS):
            heading, values = self.table[place or 0]
            values = to_host(values) if is_array(values) else values
            cells = [
                _GAP if row is None or place is None else _cell(values[row])
                for row in _ends(len(values), _MOST_ROWS)
            ]
            table.append((_GAP if place is None else _cell(heading), cells))
        return Summary(self.headline, facts, table)

    def _title(self, name: str) -> str:
        return f"{name}: {self.headline}" if self.headline else name

    def text(self, name: str) -> str:
        """Lay a `formatted` summary out for a terminal."""
        width = max(map(len, self.facts), default=0)
        lines = [f"{key:<{width}}  {value}" for key, value in self.facts.items()]
        columns = [
            [cell.rjust(max(map(len, [heading, *cells]))) for cell in [heading, *cells]]
            for heading, cells in self.table
        ]
        lines += ["  ".join(row) for row in zip(*columns, strict=True)]
        return "\n  ".join([self._title(name), *lines])

    def html(self, name: str) -> str:
        """Lay a `formatted` summary out for a notebook."""

        def tags(tag: str, *texts: str) -> str:
            return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)

        facts = [tags("th", key) + tags("td", text) for key, text in self.facts.items()]
        headings = tags("th", *(heading for heading, _ in self.table))
        cells = zip(*(cells for _, cells in self.table), strict=True)
        rows = [headings, *(tags("td", *row) for row in cells)] if self.table else []
        tables = [
            "<table>" + "".join(f"<tr>{row}</tr>" for row in each) + "</table>"
            for each in (facts, rows)
            if each
        ]
        # The classes keep MathJax from reading names with dollar signs as formulas.
        start = '<div class="tex2jax_ignore mathjax_ignore">'
        return "".join([start, tags("strong", self._title(name)), *tables, "</div>"])
