"""Pickle records as a class's name and a dict of its fields.

Users keep pickles for years. These name no module but this one, so a class can move,
and can gain a field that has a default. Renaming one, or `restore`, breaks them.
"""

import copyreg
from dataclasses import fields, is_dataclass
from typing import Any

_CLASSES: dict[str, type] = {}


def restore(name: str, values: dict[str, Any]) -> Any:
    return _CLASSES[name](**values)


def _reduce(record: Any) -> tuple[Any, ...]:
    names = [f.name for f in fields(record)] if is_dataclass(record) else record._fields
    return restore, (type(record).__name__, {n: getattr(record, n) for n in names})


def stored(*classes: type) -> None:
    """Declare dataclasses and named tuples that may be part of a pickled result."""
    for cls in classes:
        _CLASSES[cls.__name__] = cls
        copyreg.pickle(cls, _reduce)
