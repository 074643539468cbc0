"""Send a task to another process, without what it holds for each row."""

import io
import pickle
from collections.abc import Sequence
from itertools import count
from typing import Any
from weakref import WeakValueDictionary

import cloudpickle

from .._sources import Source
from ._site import Column, Held


class Memo:
    """A process's `Held` values, by serial number. A copy of it is empty."""

    def __init__(self) -> None:
        self.held: dict[int, Held] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Memo, ()


class Packer:
    """Numbers each `Held` that it sends, and tells workers which are still in use."""

    def __init__(self) -> None:
        self._alive: WeakValueDictionary[int, Held] = WeakValueDictionary()
        self._serials = count()

    def pack(self, contents: Any) -> tuple[bytes, list[Column]]:
        """Return a parcel, and the columns that must be there when it is opened."""
        serials = {id(held): serial for serial, held in self._alive.items()}
        columns: dict[Column, int] = {}

        def reference(value: Any) -> tuple[str, int] | None:
            if isinstance(value, Column):
                return "column", columns.setdefault(value, len(columns))
            if not isinstance(value, Held):
                return None
            if id(value) not in serials:
                serials[id(value)] = next(self._serials)
                self._alive[serials[id(value)]] = value
            return "held", serials[id(value)]

        pickler = cloudpickle.Pickler(file := io.BytesIO())
        pickler.persistent_id = reference
        pickler.dump(contents)
        return pickle.dumps((set(serials.values()), file.getvalue())), list(columns)


class _Unpacker(pickle.Unpickler):
    def __init__(self, contents: bytes, memo: Memo, columns: Sequence[Source]) -> None:
        super().__init__(io.BytesIO(contents))
        self._held, self._columns = memo.held, columns

    def persistent_load(self, reference: tuple[str, int]) -> Any:
        kind, number = reference
        if kind == "column":
            return Column(self._columns[number])
        return self._held.setdefault(number, Held())


def unpack(parcel: bytes, memo: Memo, columns: Sequence[Source]) -> Any:
    alive, contents = pickle.loads(parcel)
    for serial in set(memo.held) - alive:
        memo.held.pop(serial, None)
    return _Unpacker(contents, memo, columns).load()
