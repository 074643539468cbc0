"""A Dask array."""

import math
from dataclasses import dataclass
from typing import Any, Self

import array_api_compat as compat
import dask.array as da

from ._source import Piece, Source


@dataclass(frozen=True, eq=False)
class DaskSource(Source):
    """Its one piece is the array, with chunks of known size."""

    is_graph = True

    @classmethod
    def of(cls, array: Any) -> Self:
        if math.isnan(array.size):
            array = array.copy().compute_chunk_sizes()
        return cls(array.shape, array.dtype, (Piece(0, array),))

    @classmethod
    def of_source(cls, source: Source) -> "DaskSource":
        """Return any source as a Dask array."""
        if isinstance(source, DaskSource):
            return source
        parts = [
            da.from_array(piece.array, name=False, asarray=False)[piece.chain]
            for piece in source.pieces
        ]
        return cls.of(da.concatenate(parts))

    @property
    def array(self) -> Any:
        return self.pieces[0].array

    @property
    def like(self) -> Any:
        meta = da.utils.meta_from_array(self.array)
        return meta if compat.is_cupy_array(meta) else super().like

    def as_column(self) -> Self:
        return self.of(self.array[:, None])

    def end_to_end(self) -> Self:
        return self.of(da.concatenate(list(self.array)))
