"""What kernels share: a thread's place, reads, and the reductions of a warp.

Every thread of a warp must call a reduction. A *team* is a power of two of
neighbouring threads; each of them gets the team's result.
"""

from typing import Any

import numpy as np

from ..._arrays import Array
from ._compile import inline
from ._hardware import cuda, read_1, read_2, read_4, rounded_product, span

WARP = 32
_EVERY_LANE = 0xFFFFFFFF

# An unsigned index spares Numba its test for a negative one.
uint32: Any = np.uint32
uint64: Any = np.uint64
int32: Any = np.int32
int64: Any = np.int64


@inline
def read(array: Array, index: int, run: int, out: Array) -> None:
    """Read a `run` of 1, 2 or 4 entries, from a flat index that is a multiple of it."""
    if run == 4:
        out[0], out[1], out[2], out[3] = read_4(array, index)
    elif run == 2:
        out[0], out[1] = read_2(array, index)
    else:
        (out[0],) = read_1(array, index)


@inline
def lane() -> int:
    return int(cuda.threadIdx.x) & (WARP - 1)


@inline
def warp_index() -> int:
    return int(cuda.grid(1)) >> 5


@inline
def warp_count() -> int:
    return int(cuda.gridsize(1)) >> 5


@inline
def exchange(value: Any, distance: int) -> Any:
    return cuda.shfl_xor_sync(_EVERY_LANE, value, distance)


@inline
def any_lane(condition: bool) -> bool:
    return bool(cuda.any_sync(_EVERY_LANE, condition))


@inline
def team_sum(value: Any, team: int) -> Any:
    for level in range(5):
        if 1 << level < team:
            value += exchange(value, 1 << level)
    return value


@inline
def team_min(value: Any, team: int) -> Any:
    for level in range(5):
        if 1 << level < team:
            value = min(value, exchange(value, 1 << level))
    return value


@inline
def team_max(value: Any, team: int) -> Any:
    for level in range(5):
        if 1 << level < team:
            value = max(value, exchange(value, 1 << level))
    return value


def team_for(d: int) -> int:
    """Return how many threads share a row, so that their reads fall together."""
    return min(1 << ((d - 1) // 8).bit_length(), WARP)


@inline
def share_of_distance(
    x: Array, row: int, centers: Array, center: int, member: int, team: int
) -> float:
    """Return one team member's terms of a squared float64 distance.

    With a team of one this is the direct distance, which defines "nearest".
    """
    total = 0.0
    for column in span(member, x.shape[1], team):
        gap = np.float64(x[row, column]) - np.float64(centers[center, column])
        total += rounded_product((gap, gap))
    return total
