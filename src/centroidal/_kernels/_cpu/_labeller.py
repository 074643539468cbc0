"""Label one block, pass after pass: which rows the bounds spare from the screens.

Every choice made here affects speed alone.
"""

import math

import numpy as np

from ..._arrays import Host
from . import _bounds, _boxes
from ._baton import BATON
from ._bounds import WORD, Proofs
from ._bundles import BOX, Bundles
from ._cascade import ALL_ROWS, ALL_TILES, NO_PLACES, Cascade, new_tiles, screen_bits
from ._centers import CpuCenters
from ._simd import TILE
from ._tiles import NARROW, padded

_NO_GAPS = np.empty((0, 0), np.float32)


def _boxes_help(n: int, d: int, k: int) -> bool:
    """Tell whether boxes rule out enough centres to pay for sorting the rows."""
    return d <= min(math.log2(k) - 7, 5) and n >= max(k, 2**12)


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
        # Sorting scatters the reads of rows, so it must save many distances.
        self._sorts = reused and k >= (32 if d <= NARROW else 128) and n * k >= 2**18
        bits = screen_bits(n, d, k, reused=reused)
        self._cascade = Cascade(self.proofs, bits, reused=reused and not self._sorts)
        self._passes, self._centers = 0, centers.values
        self._all_tiles = ALL_TILES[: size // TILE - 1]

    def labels(self) -> Host:
        """Return the labels by row."""
        labels, _, order, *_ = self.proofs
        if not self.proofs.gaps.size:
            return labels[: len(order)]
        by_row = np.empty(len(order), np.int32)
        _bounds.unsort(labels, order, by_row)
        return by_row

    def follow(self, x: Host, centers: CpuCenters) -> tuple[Host, Host]:
        """Bring the labels up to date; return the tiles and the places screened."""
        (n, d), k, passes = x.shape, centers.k, self._passes
        whole, loose, renew = self._all_tiles, NO_PLACES, False
        if passes == 0:
            if _boxes_help(n, d, k):
                bundles = centers.bundles(BOX)
                guesses = np.empty_like(self.proofs.labels)
                _boxes.route(x, bundles, guesses, BATON)
                self._sort(x, centers, bundles, guesses)
        elif passes == 1 and self._sorts:
            # In a plane, the upkeep of many small bundles outweighs what they save.
            bundles = centers.bundles(BOX if d <= 2 and k >= 1024 else 1)
            self._sort(x, centers, bundles, self.labels().copy())
            self.counted[:n], renew = self.proofs.labels[:n], True
        # Without gaps to keep true, a small block is quicker to screen whole.
        elif self.proofs.gaps.size or n * (d + 4) * k >= 2**17:
            lists = np.empty((2, n), np.int32)
            drifts, most = centers.drifts_from(self._centers), self._most_loose(d, k)
            n_whole, n_loose, n_near = _bounds.erode(drifts, self.proofs, most, lists)
            renew = self._sorts and self._worth_renewing(d, n_near / len(whole))
            whole, loose = lists[0, :n_whole], lists[1, :n_loose]
        self._cascade.label(x, centers, whole, loose, renew)
        self._passes, self._centers = passes + 1, centers.values
        return whole, loose

    def _worth_renewing(self, d: int, near_bundles: float) -> bool:
        """Renew gaps if that is cheap or they help; otherwise ever more seldom."""
        size, passes = self.proofs.bundle_size, self._passes
        helps = near_bundles < 0.75 * len(self.proofs.members) / size
        is_trial = passes // (passes & -passes) <= 3  # 4, 6, 8, 12, ...
        return helps or is_trial or size * d >= 1536

    def _most_loose(self, d: int, k: int) -> int:
        """Return how many rows of a tile are cheaper to pick out than the tile is."""
        if self._sorts:
            k = min(k, 32)  # Loose rows from many tiles can skip few bundles.
        arithmetic = k * (d / 64 + 0.1)
        whole = d / 5 if self._cascade.keeps_tiles else d / 2
        loose = d + 15 + 5 * min(d, 10)  # Cycles for a row, much of them waiting.
        return min(int(TILE * (arithmetic + whole) / (arithmetic + loose)), TILE // 2)

    def _sort(
        self, x: Host, centers: CpuCenters, bundles: Bundles, by_row: Host
    ) -> None:
        """Order the rows by their labels, so that each tile is near few bundles."""
        (n, d), (labels, margins, *_) = x.shape, self.proofs
        members, size, order = bundles.members, bundles.size, np.empty(n, np.int32)
        _bounds.sort_by_label(by_row, members, np.zeros_like(members), order, labels)
        count = math.ceil(len(members) / size)
        gaps = np.zeros((len(self._all_tiles), padded(count, WORD)), np.float32)
        drifts = np.zeros(gaps.shape[1], np.float32)
        gaps[:, count:], drifts[count:] = np.inf, -1
        self.proofs = Proofs(labels, margins, order, members, size, gaps, drifts)
        # Afresh, since starting centres are often harder to tell apart than means.
        bits = screen_bits(n, d, centers.k, reused=self._sorts)
        self._cascade = Cascade(self.proofs, bits, reused=self._passes > 0)
        if _boxes_help(n, d, centers.k) and (d <= NARROW or not self._passes):
            layout = centers.layout
            boxes = _boxes.boxes_of(centers.fine, bundles, centers.k)
            work = layout.loader, new_tiles(centers.fine, d), self.proofs
            _boxes.open_gaps(x, centers.fine, boxes, *work, self._passes > 0, BATON)
