"""A JAX array whose rows lie on several devices."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from ._source import Piece, Source


@dataclass(frozen=True, eq=False)
class ShardedSource(Source):
    """Each piece is a shard; of shards that repeat each other, the first."""

    sharding: Any = None
    """That of a result with one entry for each row."""
    given: Any = None

    in_memory = True

    @classmethod
    def checked(cls, name: str, array: Any) -> Self:
        sharding = array.sharding
        by_rows = sharding.shard_shape(array.shape)[1:] == array.shape[1:]
        if not (by_rows and sharding.is_fully_addressable):
            raise ValueError(
                f"`{name}` has the sharding {sharding}. Shard only its first axis, "
                "over devices of this process, with `jax.device_put`."
            )
        firsts = [shard for shard in array.addressable_shards if shard.replica_id == 0]
        pieces = [Piece(shard.index[0].start or 0, shard.data) for shard in firsts]
        pieces.sort(key=lambda piece: piece.start)
        rows = sharding.update(spec=sharding.spec[:1])
        return cls(array.shape, array.dtype, tuple(pieces), sharding=rows, given=array)

    def whole(self) -> Any:
        return self.given.reshape(self.shape)

    def __reduce__(self) -> tuple[Any, ...]:
        return jnp.asarray, (np.asarray(self.whole()),)

    @cached_property
    def like(self) -> Any:
        everywhere = self.sharding.update(spec=())
        return jax.device_put(np.zeros(1, np.float32), everywhere)

    def home(self, row: int) -> Any:
        return self.pieces_of(slice(row, row + 1))[0].array

    def end_to_end(self) -> Self:
        chains, draws, *rest = self.shape
        pieces = tuple(
            Piece(piece.start * draws, piece.array.reshape(-1, *rest))
            for piece in self.pieces
        )
        return replace(self, shape=(chains * draws, *rest), pieces=pieces)

    def join(self, parts: list[Any]) -> Any:
        shape = self.shape[0], *parts[0].shape[1:]
        shards = {
            piece.start: jnp.concat(
                [part for part in parts if part.device == piece.array.device]
            )
            for piece in self.pieces
        }
        places = self.sharding.addressable_devices_indices_map(shape).items()
        arrays = [jax.device_put(shards[at[0].start or 0], on) for on, at in places]
        return jax.make_array_from_single_device_arrays(shape, self.sharding, arrays)
