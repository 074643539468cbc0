"""Screen all centres on the tensor cores, to nearly the precision of float32.

Rows y and centres c are shifted to the origin and scaled. Each number is split into
a float16 and a float16 remainder, so three products give the *score*
``|c|**2 - 2 y.c``. A row whose best score has no rival within the rounding bound is
labelled. Any other is *doubtful*, and left to direct float64 distances.

Centres come in *groups* of 32. The best is found from the least score in each group
and the least at each position in a group, which costs less than ranking the scores.

The tensor cores fix which thread holds what. A warp takes 32 rows, and a *quad* of
four threads shares four of them. A *step* is 8 columns, two for each thread of the
quad. A *tile* is 8 centres, and again each thread gets the scores of two.
"""

from typing import Any, NamedTuple

import numpy as np

from ..._arrays import Array
from ._compile import Fixed, inline
from ._hardware import (
    cuda,
    multiply_sm75,
    multiply_sm80,
    rough_root,
    span,
    split_sm75,
    split_sm80,
)
from ._warp import WARP, exchange, lane, team_min, team_sum, warp_count, warp_index

GROUP = 32
SCALE, SHORTEST, LONGEST, MARGIN_UNIT, LARGEST_DRIFT = range(5)
"""The entries of `sizes`, which `_centers` fills."""

_ZERO, _TWO, _THREE, _FOUR, _INFINITY = (np.float32(v) for v in (0, 2, 3, 4, np.inf))
_LARGEST_MARGIN = np.float32(2.0**100)
_SHRINK, _GROW = np.float32(1 - 2.0**-20), np.float32(1 + 2.0**-20)
_EPSILON, _DIRECT_ROUNDING = np.float32(2.0**-23), np.float32(2.0**-34)


class Tiling(NamedTuple):
    """How the product is cut up, to fit a thread's registers."""

    steps: int
    """The steps of the rows that are held at once."""
    tiles: int
    """The tiles whose scores are held at once: a multiple of four."""
    held: bool
    """Whether `steps` cover whole rows. If not, more tiles save reading them again."""

    @classmethod
    def of(cls, k: int, d: int) -> "Tiling":
        for steps in 1, 2, 4, 8, 16:
            if d <= 8 * steps:
                return cls(steps, 4, True)
        return cls(2, 4 if k <= 32 else 8 if k <= 64 else 16, False)


@inline
def row_at(listed: Array, place: int) -> Any:
    """Return a row from a list; an empty list stands for all rows."""
    return listed[np.uint32(place)] if listed.size else np.uint32(place)


@inline
def split(first: Any, second: Any, capability: int) -> Any:
    if capability < 80:
        return split_sm75((first, second))
    return split_sm80((first, second))


@inline
def _multiply(scores: Array, rows: Array, center: Any, capability: int) -> None:
    operands = (
        scores[0], scores[1], scores[2], scores[3],
        rows[0], rows[1], rows[2], rows[3],
        center,
    )  # fmt: skip
    found = multiply_sm75(operands) if capability < 80 else multiply_sm80(operands)
    scores[0], scores[1], scores[2], scores[3] = found


@inline
def _load(x: Array, row: int, column: int, origin: Array, scale: Any) -> Any:
    if column >= x.shape[1]:
        return _ZERO
    return np.float32((x[row, column] - origin[column]) * scale)


@inline
def _bound(square: Any, d: Any, shortest: Any, longest: Any) -> tuple[Any, Any]:
    """Bound the error of a row's scores, and its distance to centres that are too far.

    The bound leaves out such centres, which cannot come near the best by rounding.
    """
    length = rough_root((square,))
    reach = min(longest, _FOUR * length + _TWO * shortest)
    # Tensor cores may cut off each of 3 d products at the last bit of the sum.
    error = _FOUR * (d + _FOUR) * _EPSILON * reach * (reach + _TWO * length)
    # Below 2**-14, float16 has a fixed spacing.
    spacing = rough_root((d,)) * _EPSILON
    error += spacing * (reach + length + _FOUR * spacing) + _DIRECT_ROUNDING * square
    far = _THREE * length + _TWO * shortest if reach < longest else _INFINITY
    return error, far


@inline
def _margin(best: Any, second: Any, square: Any, d: Any, error: Any, far: Any) -> Any:
    """Return how much farther any other centre is than the best, at the least."""
    error += (d + np.float32(16)) * _EPSILON * square
    lower = rough_root((max(_ZERO, second + square - error),))
    upper = rough_root((max(_ZERO, best + square + error),))
    return min(lower, far * np.float32(0.99)) * _SHRINK - upper * _GROW


def screen(
    x: Array,
    origin: Array,
    factors: Array,
    norms: Array,
    sizes: Array,
    listed: Array,
    counts: Array,
    fresh: Array,
    doubtful: Array,
    margins: Array,
    steps: Fixed,
    tiles: Fixed,
    held: Fixed,
    capability: Fixed,
) -> None:
    """Write the labels of ``counts[0]`` `listed` rows to `fresh`, in the list's order.

    The ``counts[1]`` doubtful places are added to
    `doubtful`, and get a bit mask of the positions in doubt instead of a label.
    `margins`, unless it is empty, is by row, and scaled by the frame's scale.
    """
    rows = cuda.local.array(4, np.uint32)
    halves = cuda.local.array((steps, 2, 4), np.uint32)
    scores = cuda.local.array((tiles, 2, 4), np.float32)
    by_position = cuda.local.array((4, 8), np.float32)
    squares = cuda.local.array(4, np.float32)
    best = cuda.local.array(4, np.float32)
    second = cuda.local.array(4, np.float32)
    best_group = cuda.local.array(4, np.int32)

    d, quad, member = x.shape[1], lane() >> 2, lane() & 3
    count = np.int64(counts[0]) if listed.size else x.shape[0]
    panels = 1 if held else (d + 8 * steps - 1) // (8 * steps)
    scale, width = sizes[SCALE], np.float32(d)
    for first in span(warp_index() * WARP, count, warp_count() * WARP):
        for r in range(4):
            rows[r] = row_at(listed, min(first + 8 * r + quad, count - 1))
            best[r] = second[r] = _INFINITY
            best_group[r] = 0
            for position in range(8):
                by_position[r, position] = _INFINITY
        if held:
            _load_panel(x, rows, 0, origin, scale, halves, squares, steps, capability)

        offset = np.uint64(lane())
        for group in span(0, norms.size // GROUP, tiles // 4):
            for tile in range(tiles):
                for side in range(2):
                    norm = norms[
                        np.uint64(group * GROUP + 8 * member)
                        + np.uint64(tile // 4 * GROUP + tile % 4 * 2 + side)
                    ]
                    for strip in range(2):
                        scores[tile, strip, side] = scores[tile, strip, side + 2] = norm
            for panel in span(0, panels, 1):
                if not held:
                    _load_panel(
                        x,
                        rows,
                        panel,
                        origin,
                        scale,
                        halves,
                        squares,
                        steps,
                        capability,
                    )
                for step in range(steps):
                    for tile in range(tiles):
                        center = factors[
                            offset + np.uint64((step * tiles + tile) * WARP)
                        ]
                        for strip in range(2):
                            _multiply(
                                scores[tile, strip],
                                halves[step, strip],
                                center,
                                capability,
                            )
                offset += np.uint64(steps * tiles * WARP)
            for part in range(tiles // 4):
                for r in range(4):
                    least = _INFINITY
                    for position in range(8):
                        tile = 4 * part + position // 2
                        score = scores[tile, r // 2, 2 * (r % 2) + position % 2]
                        by_position[r, position] = min(by_position[r, position], score)
                        least = min(least, score) if position else score
                    second[r] = min(second[r], max(best[r], least))
                    if least < best[r]:
                        best_group[r] = group + part
                    best[r] = min(best[r], least)

        # The quad settles its four rows together; then each thread writes one.
        own = _ZERO, _ZERO, _ZERO, _ZERO, _ZERO
        own_mask, own_group = np.uint32(0), np.int32(0)
        for r in range(4):
            square, lowest = team_sum(squares[r], 4), team_min(best[r], 4)
            error, far = _bound(
                square, width, np.float32(sizes[SHORTEST]), np.float32(sizes[LONGEST])
            )
            limit = lowest + _TWO * error
            bits, rival = np.uint32(0), second[r]
            for position in range(8):
                if by_position[r, position] > limit:
                    rival = min(rival, by_position[r, position])
                else:
                    bits = np.uint32(bits | (1 << position))
            mask = np.uint32(bits << np.uint32(8 * member))
            winner = best_group[r] if bits else np.int32(0)
            for distance in 1, 2:
                mask = np.uint32(mask | exchange(np.int32(mask), distance))
                winner = np.int32(winner | exchange(winner, distance))
            rival = team_min(rival, 4)
            if r == member:
                own = lowest, rival, square, error, far
                own_mask, own_group = mask, winner
        lowest, rival, square, error, far = own
        place = first + 8 * member + quad
        if place < count:
            margin = _ZERO
            if cuda.popc(own_mask) == 1 and rival > lowest + _TWO * error:
                fresh[place] = own_group * GROUP + cuda.ffs(own_mask) - 1
                margin = _margin(lowest, rival, square, width, error, far)
            else:
                fresh[place] = np.int32(own_mask)
                doubtful[cuda.atomic.add(counts, 1, 1)] = place
            if margins.size:
                margin *= np.float32(sizes[MARGIN_UNIT])
                margins[row_at(listed, place)] = min(margin, _LARGEST_MARGIN)


@inline
def _load_panel(
    x: Array,
    rows: Array,
    panel: int,
    origin: Array,
    scale: Any,
    halves: Array,
    squares: Array,
    steps: int,
    capability: int,
) -> None:
    """Split `steps` of a quad's rows into `halves`, and add up their `squares`."""
    for step in range(steps):
        column = np.uint32(8 * (panel * steps + step) + 2 * (lane() & 3))
        for r in range(4):
            first = _load(x, rows[r], column, origin, scale)
            other = _load(x, rows[r], np.uint32(column + 1), origin, scale)
            squares[r] = (
                (squares[r] if panel or step else _ZERO) + first * first + other * other
            )
            high, low = split(first, other, capability)
            halves[step, r // 2, r % 2], halves[step, r // 2, r % 2 + 2] = high, low
