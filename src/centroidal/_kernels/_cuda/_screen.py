"""Screen all centres on the tensor cores.

Rows y and centres c are shifted to the origin and scaled, and float16 products give
the *score* ``|c|**2 - 2 y.c``. Each score is lowered by a bound on its own error.
A row whose best score is then below all others, even when raised by that bound, is
labelled; any other is *doubtful*. The coarse screen rounds each number to float16. The
fine one also keeps a float16 remainder, and with three products comes near to float32.

Centres come in *groups* of 32. The best is found from the least score in each group
and the least at each position in a group, which costs less than ranking the scores.

The tensor cores fix which thread holds what. A warp takes 32 rows, and a *quad* of
four threads shares four of them. In a *step*, each of them takes two columns, or
four if the screen is coarse. Of a *tile* of 8 centres, each gets the scores of two.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ..._arrays import Array
from ._compile import Fixed, inline
from ._hardware import (
    cuda,
    multiply_8,
    multiply_16,
    read_2,
    rough_root,
    span,
    split_sm75,
    split_sm80,
)
from ._warp import (
    WARP,
    any_lane,
    exchange,
    int32,
    int64,
    lane,
    read,
    team_sum,
    uint32,
    uint64,
    warp_count,
    warp_index,
)

GROUP = 32
FINE, COARSE = 2, 4
"""The columns that a thread takes in a step."""
SCALE, MARGIN_UNIT, LARGEST_DRIFT = range(3)
"""The entries of `sizes`, which `_centers` fills."""

_ZERO, _TWO, _INFINITY = np.float32(0), np.float32(2), np.float32(np.inf)
_LARGEST_MARGIN = np.float32(2.0**100)
_SHRINK, _GROW = np.float32(1 - 2.0**-20), np.float32(1 + 2.0**-20)


class Tiling(NamedTuple):
    """How the product is cut up, to fit a thread's registers."""

    width: int
    """`FINE` or `COARSE`."""
    steps: int
    """The steps of the rows that are held at once: a *panel*."""
    tiles: int
    """The tiles whose scores are held at once: 4, 8 or 16."""

    @classmethod
    def of(cls, k: int, d: int, width: int) -> "Tiling":
        if (steps := -(-d // (4 * width))) <= 8:
            return cls(width, steps, 4)
        # Wider rows are read again for each set of tiles.
        if k <= 32:
            return cls(width, 4, 4)
        return cls(width, 2, 8) if k <= 64 or width == COARSE else cls(width, 1, 16)

    def table_shape(self, k: int, d: int) -> tuple[int, ...]:
        """Return (sets of tiles, steps in a row, tiles in a set, threads)."""
        panels = -(-d // (4 * self.width * self.steps))
        return -(-k // (8 * self.tiles)), panels * self.steps, self.tiles, WARP


def tilings(k: int, d: int) -> list[Tiling]:
    """Return the screens to run, each on the rows that the one before doubts."""
    return [Tiling.of(k, d, width) for width in (COARSE, FINE)[d <= 24 :]]


@inline
def _row_at(listed: Array, place: int) -> Any:
    return listed[uint32(place)] if listed.size else uint32(place)


@inline
def encode(values: Array, width: int, capability: int) -> Any:
    """Return a thread's columns of a step as two pairs of float16.

    For the fine screen, the second pair is the remainder of the first.
    """
    pairs = _split(values[0], values[1], capability)
    if width == FINE:
        return pairs
    return pairs[0], _split(values[2], values[3], capability)[0]


@inline
def _split(first: Any, second: Any, capability: int) -> Any:
    if capability < 80:
        return split_sm75((first, second))
    return split_sm80((first, second))


@inline
def _load_panel(rows: Any, panel: int, halves: Array, squares: Array) -> None:
    """Encode a panel of a quad's rows into `halves`, and add up their `squares`."""
    x, indices, offsets, scale, d, run, width, capability = rows
    steps, values = len(halves), cuda.local.array(COARSE, np.float32)
    entries, shifts = cuda.local.array(4, x.dtype), cuda.local.array(4, x.dtype)
    for step in range(steps):
        first = width * (4 * (panel * steps + step) + (lane() & 3))
        for r in range(4):
            square = squares[r] if panel or step else _ZERO
            for start in range(0, width, run):
                for side in range(run):
                    entries[side] = shifts[side] = 0
                if d % (4 * width * steps) == 0 or first + start < d:
                    read(x, int64(indices[r]) * d + first + start, run, entries)
                    read(offsets, first + start, run, shifts)
                for side in range(run):
                    values[start + side] = entries[side] * scale + shifts[side]
                    square += values[start + side] * values[start + side]
            strip, squares[r] = halves[step, r // 2], square
            strip[r % 2], strip[r % 2 + 2] = encode(values, width, capability)


@inline
def _multiply(
    halves: Array,
    factors: Array,
    start: int,
    scores: Array,
    width: int,
    capability: int,
) -> None:
    """Add the products of a panel of rows and a set of tiles to `scores`.

    A fine centre has its remainder first, so that it meets the rounded row.
    """
    tiles = len(scores)
    for step in range(len(halves)):
        for tile in range(tiles):
            both = factors[start + uint64((step * tiles + tile) * WARP + lane())]
            a, b = uint32(both), uint32(both >> uint64(32))
            for strip in range(2):
                out, h = scores[tile, strip], halves[step, strip]
                s = out[0], out[1], out[2], out[3]
                if capability < 80:
                    s = multiply_8((*multiply_8((*s, h[0], h[1], a)), h[2], h[3], b))
                else:
                    s = multiply_16((*s, h[0], h[1], h[2], h[3], a, b))
                if width == FINE:
                    s = multiply_8((*s, h[0], h[1], b))
                out[0], out[1], out[2], out[3] = s


@inline
def _rank(scores: Array, second: Any, group: Any, square: Any) -> Any:
    """Return a thread's best score, the next best, the best's centre, and `square`."""
    best, position = scores[0], int32(0)
    for other in range(1, 8):
        second = min(second, max(best, scores[other]))
        position = int32(other) if scores[other] < best else position
        best = min(best, scores[other])
    return best, second, int32(group * GROUP + 8 * (lane() & 3) + position), square


@inline
def _trade(lower: Any, upper: Any, distance: int) -> Any:
    """Merge two threads' ranks of two rows; each thread is left with one row's."""
    is_upper = lane() & distance
    best, second, center, square = upper if is_upper else lower
    sent = lower if is_upper else upper
    other_best, other_center = exchange(sent[0], distance), exchange(sent[2], distance)
    second = min(min(second, exchange(sent[1], distance)), max(best, other_best))
    center = other_center if other_best < best else center
    return min(best, other_best), second, center, square + exchange(sent[3], distance)


@inline
def _positions_within(by_position: Array, limit: Any) -> Any:
    """Return a mask of the positions that are not above a thread's own row's limit."""
    member, mask = lane() & 3, 0
    for r in range(4):
        row_limit, bits = team_sum(limit if r == member else _ZERO, 4), 0
        for position in range(8):
            if not by_position[r, position] > row_limit:
                bits |= 1 << position
        bits = team_sum(bits << 8 * member, 4)
        mask = bits if r == member else mask
    return int32(uint32(mask))


@inline
def center_error(length: Any, d: int) -> Any:
    """Bound the part of a score's error that depends on its centre alone."""
    return (np.float32(_sum_rounding(d)) * length + np.float32(_spacing(d))) * length


@inline
def _slope(square: Any, d: int, width: int) -> Any:
    """Bound the part of a row's errors that is in proportion to a centre's length."""
    rounding = 2 * _sum_rounding(d) + (2.0**-9 + 2.0**-18 if width == COARSE else 0)
    return np.float32(rounding) * rough_root((square,))


@inline
def _row_error(square: Any, d: int) -> Any:
    """Bound the rest, with the rounding of the direct distances that define labels."""
    spacing = np.float32(_spacing(d))
    return spacing * (rough_root((square,)) + spacing) + np.float32(2.0**-34) * square


@inline
def _sum_rounding(d: int) -> float:
    # Tensor cores may cut off each of 3 d products at the last bit of their sum.
    return (4 * d + 16) * 2.0**-23


@inline
def _spacing(d: int) -> float:
    # Below 2**-14, float16 has a fixed spacing.
    return math.sqrt(d) * 2.0**-23


@inline
def _find_slopes(squares: Array, slopes: Array, d: int, width: int) -> None:
    for r in range(4):
        slopes[r] = _slope(team_sum(squares[r], 4), d, width)


@inline
def _lower(scores: Array, lengths: Array, first: int, slopes: Array) -> None:
    """Lower the scores of a set of tiles, whose centres are from `first` on."""
    for tile in range(len(scores)):
        pair = read_2(lengths, first + tile // 4 * GROUP + 2 * (tile % 4))
        for r in range(4):
            for side in range(2):
                scores[tile, r // 2, 2 * (r % 2) + side] -= slopes[r] * pair[side]


@inline
def _margin(upper: Any, lower: Any, square: Any, d: int) -> Any:
    """Return the least difference in distance that bounds on two scores allow."""
    error = np.float32((d + 16) * 2.0**-23) * square
    far = rough_root((max(_ZERO, lower + square - error),))
    return far * _SHRINK - rough_root((max(_ZERO, upper + square + error),)) * _GROW


def screen(
    x: Array,
    offsets: Array,
    norms: Array,
    lengths: Array,
    sizes: Array,
    factors: Array,
    listed: Array,
    doubtful: Array,
    counts: Array,
    labels: Array,
    margins: Array,
    d: Fixed,
    run: Fixed,
    width: Fixed,
    steps: Fixed,
    tiles: Fixed,
    capability: Fixed,
) -> None:
    """Label the first ``counts[0]`` `listed` rows; all rows, if the list is empty.

    The ``counts[1]`` rows in `doubtful` get a margin of 0; the fine screen gives them
    a bit mask of the positions in doubt, instead of a label. `margins` may be empty.
    """
    indices = cuda.local.array(4, np.uint32)
    halves = cuda.local.array((steps, 2, 4), np.uint32)
    scores = cuda.local.array((tiles, 2, 4), np.float32)
    by_position = cuda.local.array((4, 8), np.float32)
    squares = cuda.local.array(4, np.float32)
    slopes = cuda.local.array(4, np.float32)
    best = cuda.local.array(4, np.float32)
    second = cuda.local.array(4, np.float32)
    best_group = cuda.local.array(4, np.int32)

    quad, member, panels = lane() >> 2, lane() & 3, (d - 1) // (4 * width * steps) + 1
    groups = factors.size // (4 * steps * panels * WARP)
    count = int64(counts[0]) if listed.size else x.shape[0]
    rows = x, indices, offsets, sizes[SCALE], d, run, width, capability
    for first in span(warp_index() * WARP, count, warp_count() * WARP):
        for r in range(4):
            indices[r] = _row_at(listed, min(first + 8 * r + quad, count - 1))
            best[r], second[r], best_group[r] = _INFINITY, _INFINITY, 0
            for position in range(8):
                by_position[r, position] = _INFINITY
        if panels == 1:
            _load_panel(rows, 0, halves, squares)
            _find_slopes(squares, slopes, d, width)

        for group in span(0, groups, tiles // 4):
            own = group * GROUP + 8 * member
            for tile in range(tiles):
                pair = read_2(norms, own + tile // 4 * GROUP + 2 * (tile % 4))
                for strip in range(2):
                    out = scores[tile, strip]
                    out[0], out[1] = out[2], out[3] = pair
            if panels == 1:  # Here it takes the place of copying the norms.
                _lower(scores, lengths, own, slopes)
            for panel in span(0, panels, 1):
                if panels > 1:
                    _load_panel(rows, panel, halves, squares)
                start = uint64((4 * group * panels + panel * tiles) * steps * WARP)
                _multiply(halves, factors, start, scores, width, capability)
            if panels > 1:
                _find_slopes(squares, slopes, d, width)
                _lower(scores, lengths, own, slopes)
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

        # Each thread of the quad ends with the ranks of one of its four rows.
        rank0 = _rank(by_position[0], second[0], best_group[0], squares[0])
        rank1 = _rank(by_position[1], second[1], best_group[1], squares[1])
        rank2 = _rank(by_position[2], second[2], best_group[2], squares[2])
        rank3 = _rank(by_position[3], second[3], best_group[3], squares[3])
        even, odd = _trade(rank0, rank2, 2), _trade(rank1, rank3, 2)
        lowest, rival, label, square = _trade(even, odd, 1)
        length, error = lengths[uint32(label)], _row_error(square, d)
        own_error = center_error(length, d) + _slope(square, d, width) * length
        limit, place = lowest + _TWO * (own_error + error), first + 8 * member + quad
        # An entry too large for float16 leaves no score finite.
        is_doubtful = not -_INFINITY < limit < rival
        if width == FINE and any_lane(is_doubtful):
            mask = _positions_within(by_position, limit)
            label = mask if is_doubtful else label
        if place < count:
            row = _row_at(listed, place)
            labels[row] = label
            if is_doubtful:
                doubtful[uint32(cuda.atomic.add(counts, 1, 1))] = row
            if margins.size:
                margin = _margin(limit - error, rival - error, square, d)
                scaled = min(margin * np.float32(sizes[MARGIN_UNIT]), _LARGEST_MARGIN)
                margins[row] = scaled if margin > 0 and not is_doubtful else _ZERO
