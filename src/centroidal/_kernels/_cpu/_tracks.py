"""The tuned twins of the primitives on moving rows."""

import numpy as np

from ..._arrays import Array, Host
from .._polynomials import arc_terms
from .._portable import PortableKernels
from .._types import TIE, TIE_BELOW, Tracks
from . import _simd as simd
from ._compile import inline, kernel
from ._roots import SCRATCH, Quartic, may_dip, sign_changes, value
from ._simd import LANES, unsigned
from ._tiles import Lanes, padded, row_distance

_arc_terms = inline(arc_terms)


def frozen(array: Host) -> Host:
    """Give an array the type of a block, so that a kernel is compiled only once."""
    if not array.flags.writeable and array.flags.c_contiguous:
        return array
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


@kernel
def _squares(x: Host, centers: Host, out: Host) -> None:
    for row in range(len(x)):
        for center in range(len(centers)):
            out[row, center] = row_distance(x, row, centers, center)


@kernel
def _totals(values: Host, labels: Host, out: Host) -> None:
    for row in range(len(values)):
        source, target = values[row], out[unsigned(labels[row])]
        for column in range(len(source)):
            target[column] += source[column]
        target[len(source)] += 1


@inline
def _products(rows: Host, centers: Host, i: int, j: int, f: int, axis: int) -> Quartic:
    """Return one coordinate's share of the dot products in `arc_terms`."""
    r, last = unsigned(axis), unsigned(rows.shape[2] - 1)
    h = rows[i, f, 0, r] - centers[j, f, 0, r]
    p = rows[i, f, 1, r] - centers[j, f, 1, r]
    q = rows[i, f, last, r] - centers[j, f, last, r]
    return h * p, p * p, h * q, p * q, q * q


@inline
def _expand(
    squares: Host, rows: Host, centers: Host, row: int, center: int, course: int
) -> Quartic:
    i, j, f = unsigned(row), unsigned(center), unsigned(course)
    hp, pp, hq, pq, qq = _products(rows, centers, i, j, f, 0)
    for axis in range(1, rows.shape[3]):
        more = _products(rows, centers, i, j, f, axis)
        hp = hp + more[0]
        pp = pp + more[1]
        hq = hq + more[2]
        pq = pq + more[3]
        qq = qq + more[4]
    if rows.shape[2] == 3:
        return _arc_terms(squares[i, j], hp, pp, hq, pq, qq)
    return squares[i, j], 2 * hp, pp, 0.0, 0.0


@inline
def _minus(a: Quartic, b: Quartic) -> Quartic:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2], a[3] - b[3], a[4] - b[4]


@inline
def _is_safe(terms: Quartic, reach: float) -> bool:
    """Tell cheaply that a polynomial is not negative within `reach` of 0."""
    sizes = 0.0, abs(terms[1]), abs(terms[2]), abs(terms[3]), abs(terms[4])
    return terms[0] >= value(sizes, reach)


@inline
def _nearest(squares: Host, row: int) -> tuple[int, float]:
    """Return a row's nearest centre, and how far all points may move as it stays."""
    label, first, second = 0, squares[unsigned(row), 0], np.inf
    for center in range(1, squares.shape[1]):
        square = squares[unsigned(row), unsigned(center)]
        label = center if square < first else label
        first, second = min(first, square), min(second, max(first, square))
    # The row and two centres move, which changes two distances.
    return label, (np.sqrt(second) * (1 - 2.0**-30) - np.sqrt(first)) / 4


@inline
def _cut(pieces: Host, count: int, start: float, end: float) -> int:
    """Remove an interval from a set that has room for one more; return its size."""
    first = 0
    while first < count and pieces[first, 1] <= start:
        first += 1
    stop = first
    while stop < count and pieces[stop, 0] < end:
        stop += 1
    if stop == first:
        return count
    low, high = pieces[first, 0], pieces[stop - 1, 1]
    shift: int = first + (low < start) + (end < high) - stop
    for step in range(count - stop):
        source = count - 1 - step if shift > 0 else stop + step
        pieces[source + shift, 0] = pieces[source, 0]
        pieces[source + shift, 1] = pieces[source, 1]
    if low < start:
        pieces[first, 0], pieces[first, 1] = low, start
    if end < high:
        pieces[stop + shift - 1, 0], pieces[stop + shift - 1, 1] = end, high
    return count + shift


@inline
def _require(pieces: Host, count: int, terms: Quartic, scratch: Host) -> int:
    for piece in range(count):
        if may_dip(terms, pieces[piece, 0], pieces[piece, 1]):
            low, high = pieces[0, 0], pieces[count - 1, 1]
            for index in range(sign_changes(terms, low, high, scratch)):
                start, end = scratch[index], scratch[index + 1]
                if start < end and value(terms, (start + end) / 2) < 0:
                    count = _cut(pieces, count, start, end)
            break
    return count


@kernel
def _confine(
    squares: Host,
    rows: Host,
    centers: Host,
    paces: Host,
    labels: Host,
    resolution: float,
    sets: Host,
    counts: Host,
    ties: Host,
    scratch: Host,
) -> bool:
    """Narrow the padded `sets` in place; return False if one runs out of room."""
    blur, farthest = max(resolution, 0), np.inf
    for row in range(len(squares)):
        label, (nearest, leeway) = labels[row], _nearest(squares, row)
        if nearest == label and leeway > farthest:
            continue
        farthest = 0.0  # Sets only shrink, so this bounds the moves for later rows.
        distance = np.sqrt(squares[row, label])
        for course in range(len(sets)):
            reach = max(
                -sets[course, 0, 0], sets[course, max(counts[course] - 1, 0), 1]
            )
            move = blur + (paces[course] * reach if reach > 0 else 0.0)
            farthest = max(farthest, move)
            if nearest == label and leeway > move:
                continue
            too_far = (distance + 4 * move) ** 2 * (1 + 2.0**-29)
            own = _expand(squares, rows, centers, row, label, course)
            for center in range(len(centers)):
                count = counts[course]
                if center == label or count == 0 or squares[row, center] > too_far:
                    continue
                terms = _minus(
                    _expand(squares, rows, centers, row, center, course), own
                )
                if resolution >= 0 and terms[0] <= 2 * resolution * np.sqrt(
                    squares[row, center]
                ):
                    if terms[1] != 0 or terms[2] < 0:
                        tie = TIE_BELOW if terms[1] > 0 else TIE
                        ties[course] = max(ties[course], tie)
                    continue
                if not _is_safe(terms, reach):
                    if count + 3 > sets.shape[1]:
                        return False
                    counts[course] = _require(sets[course], count, terms, scratch)
    return True


@kernel
def _locate(
    squares: Host,
    rows: Host,
    centers: Host,
    paces: Host,
    z: float,
    low: float,
    high: float,
    labels: Host,
    scratch: Host,
) -> tuple[float, float]:
    for row in range(len(squares)):
        labels[row], leeway = _nearest(squares, row)
        if leeway > paces[0] * max(-low, high):
            continue
        own, label = _expand(squares, rows, centers, row, 0, 0), 0
        for center in range(1, len(centers)):
            other = _expand(squares, rows, centers, row, center, 0)
            if value(_minus(other, own), z) < 0:
                own, label = other, center
        labels[row] = label
        for center in range(len(centers)):
            terms = _minus(_expand(squares, rows, centers, row, center, 0), own)
            if _is_safe(terms, max(-low, high)) or not may_dip(terms, low, high):
                continue
            for index in range(sign_changes(terms, low, high, scratch)):
                start, end = scratch[index], scratch[index + 1]
                if value(terms, (start + end) / 2) < 0:
                    low = max(low, min(end, z)) if start < z else low
                    high = min(high, max(start, z)) if end > z else high
    return low, high


@inline
def _values(terms: Quartic, points: Lanes) -> Lanes:
    total = simd.full(terms[4], LANES)
    for term in terms[3], terms[2], terms[1], terms[0]:
        total = simd.multiply_add(total, points, simd.full(term, LANES))
    return total


@kernel
def _potentials(
    squares: Host, rows: Host, centers: Host, winners: Host, points: Host, out: Host
) -> None:
    """Add to `out`, whose rows and `points` are padded to whole vectors."""
    trials = (len(centers) - 1) // len(winners)
    for first in range(0, len(points), LANES):
        lanes = simd.load(points, first, LANES)
        for row in range(len(squares)):
            nearest = _values(_expand(squares, rows, centers, row, 0, 0), lanes)
            simd.store(out, first, simd.load(out, first, LANES) + nearest)
            for index in range(len(winners)):
                before = nearest
                for trial in range(trials):
                    center = 1 + index * trials + trial
                    terms = _expand(squares, rows, centers, row, center, 0)
                    tried = simd.minimum(before, _values(terms, lanes))
                    at = center * len(points) + first
                    simd.store(out, at, simd.load(out, at, LANES) + tried)
                    if trial == winners[index]:
                        nearest = tried


@inline
def _moved_square(square: float, places: Lanes, moves: Lanes) -> Lanes:
    """Return squared distances, from the gaps in place and in movement on one axis."""
    return simd.multiply_add(moves, places + places + moves, simd.full(square, LANES))


@kernel
def _potentials_abreast(
    squares: Host,
    rows: Host,
    places: Host,
    moves: Host,
    factors: Host,
    winners: Host,
    first: int,
    track: Host,
    out: Host,
) -> None:
    """Add to `out`, with a lane for each course from `first` on; see `_abreast`."""
    trials, last = (len(places) - 1) // len(winners), unsigned(rows.shape[2] - 1)
    for row in range(len(squares)):
        i = unsigned(row)
        for lane in range(min(LANES, rows.shape[1] - first)):
            course, at = unsigned(first + lane), unsigned(lane)
            track[0, at], track[1, at] = rows[i, course, 0, 0], rows[i, course, 1, 0]
            track[2, at] = rows[i, course, last, 0]
        place = simd.load(track, 0, LANES)
        speed, bend = simd.load(track, LANES, LANES), simd.load(track, 2 * LANES, LANES)
        for point in range(len(out)):
            move = speed * simd.load(factors, 2 * point * LANES, LANES)
            move = move + bend * simd.load(factors, (2 * point + 1) * LANES, LANES)
            start = point * len(places) * LANES
            nearest = _moved_square(
                squares[i, 0],
                place - simd.load(places, 0, LANES),
                move - simd.load(moves, start, LANES),
            )
            simd.store(out, start, simd.load(out, start, LANES) + nearest)
            for index in range(len(winners)):
                before = nearest
                for trial in range(trials):
                    center = 1 + index * trials + trial
                    to = start + center * LANES
                    square = _moved_square(
                        squares[i, unsigned(center)],
                        place - simd.load(places, center * LANES, LANES),
                        move - simd.load(moves, to, LANES),
                    )
                    tried = simd.minimum(before, square)
                    simd.store(out, to, simd.load(out, to, LANES) + tried)
                    if trial == winners[index]:
                        nearest = tried


def _abreast(tracks: Tracks, winners: Host, points: Host) -> Host:
    """Return the potentials of many courses that each move along one axis."""
    (count, size), is_arc = points.shape, tracks.centers.shape[2] == 3
    lanes = np.arange(padded(count, LANES)).reshape(-1, LANES) % count
    scales = 1 + points**2 if is_arc else np.ones_like(points)
    # A point moves by these times its speed and its bend.
    factors = np.array([(1 + is_arc) * points, -2 * is_arc * points**2]) / scales
    centers = tracks.centers[..., 0]
    moves = (centers[:, :, 1:2] * factors[0] + centers[:, :, -1:] * factors[1]).T
    out = np.zeros((len(lanes), size, len(centers), LANES))
    for group, courses in enumerate(lanes):
        _potentials_abreast(
            tracks.squares,
            frozen(tracks.rows),
            frozen(centers[:, courses, 0]),
            frozen(moves[:, courses].swapaxes(1, 2)),
            frozen(factors[:, courses].transpose(2, 0, 1)),
            winners,
            group * LANES,
            np.zeros((3, LANES)),
            out[group],
        )
    by_course = out.transpose(0, 3, 2, 1).reshape(-1, len(centers), size)[:count]
    return np.asarray(by_course * scales[:, None] ** 2)


def _arrays(tracks: Tracks) -> tuple[Host, Host, Host, Host]:
    squares, rows, centers, paces = tracks
    paces = np.full(rows.shape[1], np.inf) if paces is None else paces
    return squares, frozen(rows), frozen(centers), paces


class CpuTracks(PortableKernels):
    """The part of `CpuKernels` that follows moving rows."""

    def squares(self, x: Array, centers: Host) -> Array:
        out = np.empty((len(x), len(centers)))
        _squares(frozen(x), frozen(centers), out)
        return out

    def totals(self, values: Array, labels: Array, k: int) -> Host:
        out = np.zeros((k, values.shape[1] + 1))
        _totals(frozen(values), labels, out)
        return out

    def confine(
        self,
        tracks: Tracks,
        labels: Array,
        resolution: float | None,
        allowed: list[Host],
    ) -> tuple[list[Host], Host]:
        blur = -1.0 if resolution is None else resolution
        ties, finished = np.zeros(len(allowed), np.int64), False
        while not finished:
            counts = np.array([len(intervals) for intervals in allowed])
            sets = np.empty((len(allowed), 2 * counts.max() + 6, 2))
            for pieces, intervals in zip(sets, allowed, strict=True):
                pieces[: len(intervals)] = intervals
            state = sets, counts, ties, np.empty(SCRATCH)
            finished = _confine(*_arrays(tracks), labels, blur, *state)
            allowed = [
                pieces[:count] for pieces, count in zip(sets, counts, strict=True)
            ]
        return allowed, ties

    def locate(
        self, tracks: Tracks, z: float, window: tuple[float, float]
    ) -> tuple[Array, tuple[float, float]]:
        labels = np.empty(len(tracks.squares), np.int32)
        return labels, _locate(*_arrays(tracks), z, *window, labels, np.empty(SCRATCH))

    def potentials(self, tracks: Tracks, winners: Host, points: Host) -> Host:
        if len(points) > 1:
            on_one_axis = tracks.centers.shape[3] == 1
            return (_abreast if on_one_axis else super().potentials)(
                tracks, winners, points
            )
        lanes = np.resize(points, padded(points.size, LANES))
        out = np.zeros((len(tracks.centers), len(lanes)))
        _potentials(*_arrays(tracks)[:3], winners, lanes, out)
        return out[None, :, : points.size]
