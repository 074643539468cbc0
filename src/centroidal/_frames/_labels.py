"""Read the labels of rows and columns, and check that arguments agree on them.

Values are matched by position. Labels only ever refuse; they never reorder.
"""

import reprlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from ._kinds import Columns, Named, as_narwhals, is_a, is_pandas, is_xarray


def _axes(value: Any) -> list[Any]:
    """Return a pandas index, or None, for each axis of the array inside."""
    if is_pandas(value):
        return list(value.axes)
    if is_a(value, "xarray", "Dataset"):
        return [*_axes(next(iter(value.values()), None)), None]
    return [value.indexes.get(dim) for dim in value.dims] if is_xarray(value) else []


def _plain(names: Iterable[Any]) -> tuple[Any, ...]:
    """Keep other libraries' types, such as time stamps, out of results."""
    names = tuple(names)
    return (
        names if {*map(type, names)} <= {str, int} else tuple(map(_plain_name, names))
    )


def _plain_name(name: Any) -> Any:
    if isinstance(name, tuple):
        return _plain(name)
    name = name.item() if isinstance(name, np.number) else name
    return name if isinstance(name, int | float) else str(name)


def columns_of(value: Any) -> Columns:
    """Return the names of the columns; a series is one column."""
    if isinstance(value, np.ndarray | str | None):
        return None
    if isinstance(value, Named):
        return value.columns
    if is_a(value, "polars", "DataFrame"):
        return tuple(value.columns)
    if is_a(value, "xarray", "Dataset"):
        return _plain(value)
    if is_pandas(value) or is_xarray(value):
        if value.ndim > 1:
            index = _axes(value)[-1]
            return None if index is None else _plain(index.tolist())
    elif (value := as_narwhals(value)) is None or hasattr(value, "collect"):
        return None  # A lazy frame is refused once its values are asked for.
    elif hasattr(value, "columns"):
        return _plain(value.columns)
    return None if value.name in (None, "") else _plain([value.name])


def check_columns(name: str, found: Columns, owner: str, expected: Columns) -> None:
    """Refuse names that differ from the `owner`'s, or come in another order."""
    if found is None or expected is None or found == expected:
        return
    ours, theirs = set(found), set(expected)
    missing = [column for column in expected if column not in ours]
    if not missing and len(found) == len(expected):
        place = [a == b for a, b in zip(found, expected, strict=True)].index(False)
        raise ValueError(
            f"`{name}` has the column {found[place]!r} where {owner} has "
            f"{expected[place]!r}. Put the columns in the same order."
        )
    # A frame that was given no names has numbers instead.
    if any(names == tuple(range(len(names))) for names in (found, expected)):
        return
    extra = [column for column in found if column not in theirs]
    faults = [f"lacks {reprlib.repr(missing)}"] * bool(missing)
    faults += [f"has {reprlib.repr(extra)} besides"] * bool(extra)
    if faults:
        raise ValueError(
            f"`{name}` does not have the columns of {owner}: it "
            f"{', and '.join(faults)}. Select or rename them, or pass a plain array "
            "to match columns by position."
        )


def check_by_column(name: str, value: Any, columns: Columns) -> None:
    """Check the labels of an argument whose last axis runs over the columns of `x`."""
    if axes := _axes(value):
        found = None if axes[-1] is None else _plain(axes[-1].tolist())
    else:
        found = columns_of(value) if getattr(value, "ndim", 2) == 2 else None
    check_columns(name, found, "`x`", columns)


def check_by_row(name: str, value: Any, x: Any) -> None:
    """Check the labels of an argument whose first axes run over the rows of `x`."""
    if value is None:
        return
    axes = _axes(x)
    for ours, theirs in zip(_axes(value), axes[:-1] or axes, strict=False):
        if ours is None or theirs is None or len(ours) != len(theirs):
            continue
        if not ours.equals(theirs):
            reordered = ours.isin(theirs).all()
            fault = "the rows of `x` in another order" if reordered else "other rows"
            raise ValueError(
                f"The index of `{name}` has {fault}: {_first_change(ours, theirs)}. "
                "Select the rows of `x` from it with `loc`, or pass "
                f"`{name}.to_numpy()` to match rows by position."
            )


def _first_change(ours: Any, theirs: Any) -> str:
    pairs = zip(ours.tolist(), theirs.tolist(), strict=True)
    changes = (f"{a!r} where `x` has {b!r}" for a, b in pairs if repr(a) != repr(b))
    return next(changes, f"{ours.dtype} labels where `x` has {theirs.dtype}")
