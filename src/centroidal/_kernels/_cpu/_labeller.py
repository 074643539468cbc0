"""Label one block, pass after pass: which rows go to which screen, and what is kept.

Rows in doubt pass from the bounds to the 16-bit screen, to the float32 screen, and
last to float64. Every choice made here affects speed alone.
"""

import math

import numpy as np

from ..._arrays import Host
from .._types import Frame
from . import _bounds, _screen
from ._bounds import WORD, Proofs
from ._centers import CpuCenters
from ._coarse import Coarse
from ._fine import Fine
from ._simd import LANES, TILE
from ._tiles import NARROW, Tiles, aligned, padded

LARGEST_BLOCK = 2**18
ALL_ROWS = np.arange(LARGEST_BLOCK, dtype=np.int32)

_ALL_TILES = np.arange(0, LARGEST_BLOCK, TILE, dtype=np.int32)
_NO_PLACES = np.empty(0, np.int32)
_NO_MINIMA = np.empty(0, np.float32)
_NO_GAPS = np.empty((0, 0), np.float32)


def coarse_helps(n: int, d: int, k: int, *, reused: bool) -> bool:
    """Tell whether rounding tiles will pay, through many centres or many passes."""
    return d > NARROW and n * d >= 2**15 and (k >= 32 or (reused and d >= 12))


def new_tiles(kind: type[Coarse | Fine], d: int, kept_rows: int = 0) -> Tiles:
    """Allocate room for one tile on its way through, and for those to be kept."""
    stride, count = kind.tile_entries(d), padded(kept_rows, TILE) // TILE
    room = LANES * LANES + (padded(d, LANES) + LANES) * TILE
    buffer = aligned(2 * room + count * stride)
    return Tiles(buffer[:room], buffer[room:], stride, count, False)


def can_keep(kind: type[Coarse | Fine], d: int, frame: Frame) -> bool:
    return 4 * kind.tile_entries(d) / TILE <= frame.spare_bytes


class Labeller:
    """The cache of one block."""

    def __init__(self, x: Host, centers: CpuCenters, *, reused: bool) -> None:
        (n, d), k = x.shape, centers.k
        size, count = padded(n, TILE) + TILE, len(centers.fine.values)
        self.proofs = Proofs(
            np.zeros(size, np.int32),
            np.empty(size, np.float32),
            ALL_ROWS[:n],
            np.arange(count, dtype=np.int32),
            count,
            _NO_GAPS,
            np.zeros(1, np.float32),
        )
        self.counted = np.full(size if reused else 0, -1, np.int32)
        """By place, the cluster in whose totals each row is."""
        self._use_coarse = coarse_helps(n, d, k, reused=reused)
        # Sorting scatters the reads of rows, so it must save many distances.
        many = k >= (32 if d <= NARROW else 128)
        self._will_sort = reused and many and n * k >= 2**18
        self._kept: Tiles | None = None
        self._passes, self._centers = 0, centers.values
        self._label(x, centers, _ALL_TILES[: size // TILE - 1], _NO_PLACES, False)

    def labels(self) -> Host:
        """Return the labels by row."""
        labels, _, order, *_ = self.proofs
        if not self.proofs.gaps.size:
            return labels[: len(order)]
        by_row = np.empty(len(order), np.int32)
        _bounds.unsort(labels, order, by_row)
        return by_row

    def follow(self, x: Host, centers: CpuCenters) -> None:
        """Bring the labels up to date with centres that have moved."""
        n, d = x.shape
        n_tiles = padded(n, TILE) // TILE
        if self._will_sort:
            self._sort(centers)
            self._label(x, centers, _ALL_TILES[:n_tiles], _NO_PLACES, True)
            return
        if n * (d + 4) * centers.k < 2**17:  # Faster than to consult the bounds.
            self._label(x, centers, _ALL_TILES[:n_tiles], _NO_PLACES, False)
            return
        lists = np.empty((2, n), np.int32)
        limit = self._most_loose(d, centers.k)
        n_whole, n_loose, n_near = _bounds.erode(
            centers.drifts_from(self._centers), self.proofs, limit, lists
        )
        renew = self.proofs.gaps.size > 0 and self._worth_renewing(d, n_near / n_tiles)
        whole, loose = lists[0, :n_whole].copy(), lists[1, :n_loose].copy()
        self._label(x, centers, whole, loose, renew)

    def _worth_renewing(self, d: int, near_bundles: float) -> bool:
        """Renew gaps if that is cheap or they help; otherwise ever more seldom."""
        size = self.proofs.bundle_size
        helps = near_bundles < 0.75 * len(self.proofs.members) / size
        is_trial = (
            self._passes // (self._passes & -self._passes) <= 3
        )  # 4, 6, 8, 12, ...
        return helps or is_trial or size * d >= 1536

    def _most_loose(self, d: int, k: int) -> int:
        """Return how many rows of a tile are cheaper to pick out than the tile is."""
        if self.proofs.gaps.size:
            k = min(k, 32)  # Loose rows from many tiles can skip few bundles.
        arithmetic = k * (d / 64 + 0.1)
        whole = d / 2 if self._kept is None else d / 5
        loose = d + 15 + 5 * min(d, 10)  # Cycles for a row, much of them waiting.
        return min(int(TILE * (arithmetic + whole) / (arithmetic + loose)), TILE // 2)

    def _sort(self, centers: CpuCenters) -> None:
        labels, margins, order, *_ = self.proofs
        (members, size), n = centers.bundles, len(order)
        order = np.empty(n, np.int32)
        _bounds.sort_by_label(labels, members, np.zeros(len(members), np.int32), order)
        self.counted[:n] = self.counted.take(order)
        count = math.ceil(len(members) / size)
        gaps = np.zeros((padded(n, TILE) // TILE, padded(count, WORD)), np.float32)
        drifts = np.zeros(gaps.shape[1], np.float32)
        gaps[:, count:], drifts[count:] = np.inf, -1
        self.proofs = Proofs(labels, margins, order, members, size, gaps, drifts)
        self._will_sort = False

    def _label(
        self, x: Host, centers: CpuCenters, whole: Host, loose: Host, renew: bool
    ) -> None:
        n, d = x.shape
        self.screened = whole, loose
        """The tiles and the places whose labels may have changed in the last pass."""
        if self._use_coarse and math.isinf(centers.coarse.error):
            self._use_coarse, self._kept = False, None
        first = centers.coarse if self._use_coarse else centers.fine
        tiles = self._kept
        if tiles is None:
            n_tiles = padded(n, TILE) // TILE
            keep = self.counted.size > 0 and not self._will_sort
            keep = keep and len(whole) > n_tiles / 2
            if keep and can_keep(type(first), d, centers.layout.frame):
                whole, loose = _ALL_TILES[:n_tiles], _NO_PLACES
                tiles = new_tiles(type(first), d, n)
                self._kept = Tiles(*tiles[:-1], filled=True)
            else:
                tiles = new_tiles(type(first), d)

        loader, proofs = centers.layout.loader, self.proofs
        minima = aligned(proofs.drifts.size * TILE) if renew else _NO_MINIMA
        doubtful, rows = np.empty(n, np.int32), np.empty(n, np.int32)
        lists = doubtful, rows, np.empty(proofs.drifts.size, np.int32)
        work = tiles, proofs, whole, loose, minima
        count = _screen.screen(x, first, loader, *work, *lists)
        if count and self._use_coarse:
            if count > 0.4 * n:
                self._use_coarse, self._kept = False, None
            work = new_tiles(Fine, d), proofs, _NO_PLACES, doubtful[:count], _NO_MINIMA
            count = _screen.screen(x, centers.fine, loader, *work, *lists)
        if count:
            columns, distances = centers.columns, np.empty(centers.columns.shape[1])
            _screen.decide(x, doubtful[:count], columns, distances, centers.k, proofs)
        self._passes, self._centers = self._passes + 1, centers.values
