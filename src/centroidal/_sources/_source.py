"""An array in pieces, each of which can be sliced."""

import math
import mmap
from bisect import bisect_right
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any, ClassVar, NamedTuple, Self

import array_api_compat as compat
import numpy as np

_ALL = slice(None)
_HOST = np.empty(0)


def is_mapped(array: Any) -> bool:
    """Tell whether an array is a view of a memory-mapped file."""
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(getattr(array, "obj", array), mmap.mmap)


def _dense(part: Any) -> Any:
    if compat.is_dask_array(part):
        part = part.compute()
    if np.ma.is_masked(part):
        return np.ma.filled(part * 1.0, np.nan)
    if isinstance(part, np.ndarray):
        return np.asarray(part)
    return part.toarray() if hasattr(part, "toarray") else part


class Piece(NamedTuple):
    """Consecutive rows: those of ``array[chain]``, which is never read whole."""

    start: int
    array: Any
    chain: tuple[int, ...] = ()

    @property
    def stop(self) -> int:
        return self.start + int(self.array.shape[len(self.chain)])

    def read(self, rows: slice, columns: slice) -> Any:
        first = max(rows.start, self.start) - self.start
        index = *self.chain, slice(first, min(rows.stop, self.stop) - self.start)
        if self.array.ndim == len(index):
            return _dense(self.array[index])[:, None]
        return _dense(self.array[*index, columns])


@dataclass(frozen=True, eq=False)
class Source:
    """An array in a file, a sparse one, or the base of other kinds."""

    shape: tuple[int, ...]
    dtype: Any
    pieces: tuple[Piece, ...]
    stride: int = 1
    """The rows that its storage can only read together."""
    streams_to: Any = None
    """An array on the device through which the rows pass, if that is not their own."""

    is_graph: ClassVar[bool] = False
    """Whether a scheduler decides where its rows are."""
    in_memory: ClassVar[bool] = False
    """Whether reading costs nothing, and blocks must lie within one piece."""

    @classmethod
    def of(cls, array: Any) -> Self:
        """Wrap anything that slices as a NumPy array does."""
        stride = (getattr(array, "chunks", None) or [1])[0]
        return cls(tuple(array.shape), array.dtype, (Piece(0, array),), stride)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def streams(self) -> bool:
        return self.streams_to is not None

    @property
    def like(self) -> Any:
        """An array of the kind, and in the place, that small results should have."""
        return _HOST

    def home(self, row: int) -> Any:
        """Return an array on the device that is to compute on a row."""
        return self.streams_to if self.streams else self.like

    def as_column(self) -> Self:
        return replace(self, shape=(*self.shape, 1))

    def end_to_end(self) -> Self:
        """Merge the first two axes, of chains and draws."""
        chains, draws, *rest = self.shape
        pieces = tuple(
            Piece((piece.start + chain) * draws, piece.array, (chain,))
            for piece in self.pieces
            for chain in range(piece.stop - piece.start)
        )
        shape = chains * draws, *rest
        return replace(self, shape=shape, pieces=pieces, stride=1)

    def pieces_of(self, rows: slice) -> tuple[Piece, ...]:
        first, last = (
            bisect_right(self.pieces, row, key=attrgetter("start"))
            for row in (rows.start, rows.stop - 1)
        )
        return self.pieces[first - 1 : last]

    def read(self, rows: slice, columns: slice = _ALL) -> Any:
        """Return some rows as a dense (m, columns) array."""
        parts = [piece.read(rows, columns) for piece in self.pieces_of(rows)]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def join(self, parts: list[Any]) -> Any:
        """Make one array for the caller from a result for each block."""
        return np.concatenate(parts)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * int(self.dtype.itemsize)
