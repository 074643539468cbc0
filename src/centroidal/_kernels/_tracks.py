"""Portable primitives for rows that move along lines or arcs; see `Tracks`.

Each choice that a fit makes compares two squared distances, and so keeps a polynomial
in z from going negative. The device finds the few comparisons that may do so within
the set that is still allowed, and the host solves those. All sets here are bounded.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from .._arrays import Array, Host, to_host
from ._backend import Backend
from ._polynomials import bernstein, expand, powers, require
from ._sets import around
from ._types import NO_TIE, TIE, TIE_BELOW, Tracks

_FIRST_BATCH = 64
"""The comparisons of one course that go to the host before the rest are screened."""


def squares(backend: Backend, x: Array, centers: Array) -> Array:
    """Return (m, k) squared distances in float64, adding the columns in any order."""
    xp = backend.xp
    x = xp.astype(x, xp.float64, copy=False)
    gaps = (x - centers[center, :] for center in range(centers.shape[0]))
    return xp.stack([xp.vecdot(gap, gap) for gap in gaps], axis=1)


def add_by_label(backend: Backend, values: Array, labels: Array, table: Array) -> Array:
    nowhere = backend.xp.full_like(labels, -1)
    return backend.transfer([table], [values], nowhere, labels)[0]


def _totals(backend: Backend, values: Array, labels: Array, table: Array) -> Array:
    xp = backend.xp
    values = xp.astype(values, xp.float64, copy=False)
    counted = xp.concat([values, xp.ones_like(values[:, :1])], axis=1)
    return add_by_label(backend, counted, labels, table)


def _to_centers(backend: Backend, tracks: Tracks) -> Array:
    """Return (m, k, count, terms) squared distances."""
    return expand(
        backend.xp, tracks.squares, tracks.rows[:, None, ...] - tracks.centers
    )


def _to_own(backend: Backend, tracks: Tracks, labels: Array) -> Array:
    """Return (m, count, terms) squared distances."""
    xp = backend.xp
    places = xp.astype(labels[:, None], xp.int64)  # PyTorch takes no other type.
    own = xp.take_along_axis(tracks.squares, places, axis=1)[:, 0]
    return expand(xp, own, tracks.rows - xp.take(tracks.centers, labels, axis=0))


def _inertia(backend: Backend, tracks: Tracks, labels: Array) -> Array:
    return backend.xp.sum(_to_own(backend, tracks, labels), axis=0)


def _nearest_at(backend: Backend, tracks: Tracks, basis: Array) -> Array:
    return backend.first_minimum((_to_centers(backend, tracks) @ basis)[..., 0, 0].T)


def _comparisons(
    backend: Backend, tracks: Tracks, labels: Array, resolution: Array | None
) -> tuple[Array, Array]:
    """Return (m k, count, terms) polynomials, with ties zeroed, and the worst ties."""
    xp = backend.xp
    own = _to_own(backend, tracks, labels)[:, None, ...]
    terms = _to_centers(backend, tracks) - own
    # A compiler may round the two sides differently, even where they are the same.
    clusters = xp.arange(terms.shape[1], dtype=labels.dtype, device=backend.device)
    is_own = (labels[:, None] == clusters)[..., None, None]
    terms = xp.where(is_own | (xp.abs(terms) <= 2.0**-50 * xp.abs(own)), 0.0, terms)
    ties = xp.full_like(terms[..., 0], NO_TIE)
    if resolution is not None:
        level = terms[..., 0] <= 2 * resolution * xp.sqrt(tracks.squares)[..., None]
        ties = xp.where(
            level & ((terms[..., 1] < 0) | (terms[..., 2] < 0)), float(TIE), ties
        )
        ties = xp.where(level & (terms[..., 1] > 0), float(TIE_BELOW), ties)
        terms = xp.where(level[..., None], 0.0, terms)
    return xp.reshape(terms, (-1, *terms.shape[2:])), xp.max(ties, axis=(0, 1))


def _suspects(
    backend: Backend, terms: Array, pending: Array, maps: Array, most: Array
) -> tuple[Array, Array, Array]:
    """Find the `pending` polynomials that may dip: a batch, and the rest."""
    xp = backend.xp
    least = xp.min(xp.permute_dims(terms, (1, 0, 2)) @ maps, axis=2).T
    pending = pending & (least < 0)
    early = xp.cumulative_sum(xp.astype(pending, xp.int32), axis=0) <= most
    rest = pending & ~early
    return pending & early, rest, xp.any(rest)


def _potentials(
    backend: Backend, tracks: Tracks, basis: Array, winners: Array
) -> Array:
    xp = backend.xp
    terms = _to_centers(backend, tracks)
    m, k, count, size = terms.shape
    by_course = xp.reshape(xp.permute_dims(terms, (2, 0, 1, 3)), (count, m * k, size))
    values = xp.reshape(by_course @ basis, (count, m, k, -1))
    nearest, trials = values[:, :, :1, :], (k - 1) // winners.shape[0]
    sums = [xp.sum(nearest, axis=1)]
    for index in range(winners.shape[0]):
        tried = values[:, :, 1 + index * trials : 1 + (index + 1) * trials, :]
        tried = xp.minimum(nearest, tried)
        sums.append(xp.sum(tried, axis=1))
        nearest = xp.take(tried, winners[index : index + 1], axis=2)
    return xp.concat(sums, axis=1)


def powers_by_course(points: Host, size: int) -> Host:
    """Return the (count, size, p) matrices of `powers`, for (count, p) points."""
    return powers(points.ravel(), size).reshape(size, *points.shape).swapaxes(0, 1)


def n_terms(tracks: Host) -> int:
    """Return the number of coefficients in a squared distance between such tracks."""
    return int(2 * tracks.shape[-2] - 1)


class TrackPrimitives:
    """The primitives that take any rows of a block, with their `Tracks`."""

    backend: Backend

    def _chunks(
        self, tracks: Tracks, width: int, *arrays: Array
    ) -> Iterator[list[Array]]:
        """Cut rows into chunks, if each row, centre and course needs `width` more."""
        k, count, order, r = tracks.centers.shape
        centers = self.backend.put(tracks.centers)
        for distances, rows, *others in self.backend.chunks(
            k * count * (order * r + width), tracks.squares, tracks.rows, *arrays
        ):
            yield [Tracks(distances, rows, centers), *others]

    def _require(self, terms: Array, allowed: list[Host]) -> list[Host]:
        """Apply `require` to each course, for (m, count, terms) on the device."""
        backend, xp, allowed = self.backend, self.backend.xp, list(allowed)
        _, count, size = terms.shape
        pending = xp.ones(terms.shape[:2], dtype=xp.bool, device=backend.device)
        courses = xp.broadcast_to(backend.put(np.arange(count)), pending.shape)
        most, more = _FIRST_BATCH, True
        while more:
            # A power of two, so that few shapes are compiled.
            pieces = np.zeros(
                (count, 1 << (max(map(len, allowed)) - 1).bit_length(), 2)
            )
            for course, intervals in enumerate(allowed):
                pieces[course, : len(intervals)] = intervals
            maps = (
                bernstein(pieces, size) * (pieces[..., :1] < pieces[..., 1:])[..., None]
            )
            maps = maps.transpose(0, 2, 1, 3).reshape(count, size, -1)
            batch, pending, more = backend.compiled(_suspects)(
                terms, pending, backend.put(maps), backend.put(np.int64(most))
            )
            found, owners = backend.compress_to_host(batch, terms, courses)
            for course in np.unique(owners).tolist():
                allowed[course] = require(allowed[course], found[owners == course])
            most *= 4
        return allowed

    def squares(self, x: Array, centers: Host) -> Array:
        """Return (m, k) squared distances to float64 centres."""
        return self.backend.compiled(squares)(x, self.backend.put(centers))

    def totals(self, values: Array, labels: Array, k: int) -> Host:
        """Sum the rows of (m, w) `values` by label; a last column counts them."""
        backend, w = self.backend, values.shape[1]
        add, table = backend.compiled(_totals), backend.put(np.zeros((k, w + 1)))
        for chunk in backend.chunks(backend.transfer_width(k) + w, values, labels):
            table = add(*chunk, table)
        return to_host(table)

    def confine(
        self,
        tracks: Tracks,
        labels: Array,
        resolution: float | None,
        allowed: list[Host],
    ) -> tuple[list[Host], Host]:
        """Keep, of each course's set, the z at which every row has its label.

        Distances within `resolution` of each other at z = 0 are not compared. The
        worst such tie on each course is returned with the sets.
        """
        backend, ties = self.backend, np.zeros(len(allowed), np.int64)
        blur = None if resolution is None else backend.put(np.float64(resolution))
        for chunk in self._chunks(tracks, 10, labels):
            terms, found = backend.compiled(_comparisons)(*chunk, blur)
            allowed = self._require(terms, allowed)
            ties = np.maximum(ties, to_host(found).astype(np.int64))
        return allowed, ties

    def locate(
        self, tracks: Tracks, z: float, window: tuple[float, float]
    ) -> tuple[Array, tuple[float, float]]:
        """Label the rows of one course at `z`; narrow `window` to where that holds."""
        backend = self.backend
        basis = backend.put(powers(np.array([z]), n_terms(tracks.centers)))
        nearest = partial(backend.compiled(_nearest_at), basis=basis)
        labels = backend.xp.concat([nearest(*c) for c in self._chunks(tracks, 5)])
        (allowed,), _ = self.confine(tracks, labels, None, [np.array([window])])
        return labels, around(allowed, z)

    def inertia(self, tracks: Tracks, labels: Array) -> Host:
        """Return the (count, terms) sum of squared distances to the rows' centres."""
        add_up = self.backend.compiled(_inertia)
        return to_host(sum(add_up(*c) for c in self._chunks(tracks, 0, labels)))

    def own_squares(self, tracks: Tracks, labels: Array) -> Array:
        """Return each row's (count, terms) squared distance to its centre."""
        centers = self.backend.put(tracks.centers)
        return self.backend.compiled(_to_own)(Tracks(*tracks[:2], centers), labels)

    def keep_within(
        self, tracks: Tracks, labels: Array, ceiling: Host, allowed: list[Host]
    ) -> list[Host]:
        """Keep the z at which no row's `own_squares` exceeds `ceiling`."""
        own = self.own_squares(tracks, labels)
        return self._require(self.backend.put(ceiling) - own, allowed)

    def potentials(self, tracks: Tracks, winners: Host, points: Host) -> Host:
        """Return the (count, centres, p) potentials of k-means++ at (count, p) points.

        The centres are the first seed, and then each round's candidates, of which
        `winners` names one. A centre's potential sums the rows' squared distances to
        the nearest of itself and the seeds before its round.
        """
        backend = self.backend
        basis = backend.put(powers_by_course(points, n_terms(tracks.centers)).copy())
        add_up, chosen = backend.compiled(_potentials), backend.put(winners)
        chunks = self._chunks(tracks, points.shape[1])
        return to_host(sum(add_up(*chunk, basis, chosen) for chunk in chunks))
