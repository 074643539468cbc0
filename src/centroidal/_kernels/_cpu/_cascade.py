"""Pass a block's rows down the screens: in 8, 16 and 32 bits, and last in float64.

That last stage repeats the 32-bit screen, to find each row's few rivals.
Every choice made here affects speed alone.
"""

import math

import numpy as np

from ..._arrays import Host
from .._cuts import LARGEST_BLOCK
from .._types import Frame
from ._baton import BATON
from ._bounds import Proofs
from ._centers import CpuCenters
from ._coarse import Coarse
from ._fine import Fine
from ._screen import Effort, Scratch, screen
from ._simd import FAST_BYTES, LANES, TILE
from ._tiles import GROUP, NARROW, Tiles, aligned, padded

ALL_ROWS = np.arange(LARGEST_BLOCK, dtype=np.int32)
ALL_TILES = np.arange(0, LARGEST_BLOCK, TILE, dtype=np.int32)
NO_PLACES = np.empty(0, np.int32)

_STAGES = 8, 16, 32, 64
_NO_MINIMA = np.empty(0, np.float32)
_CYCLES_TO_START = 1e5
"""What one more screen costs before its first row."""
_GROUPS_FOR_A_ROW = 5
"""To find and measure a row's rivals costs about as much as measuring so many."""
_MOST_LEFT = {8: 0.1, 16: 0.4}
"""A screen that leaves a larger share of its rows costs more than it saves."""
_SMALL_JOB = 2**28
"""Up to this many rows times columns times centres, blocks keep their scratch."""


def _effort(bits: int, d: int, k: int) -> Effort:
    """Weigh the cycles that it takes to measure a group against the next screen's."""
    group = GROUP * (d / 3 + 40)
    if bits == 64 or (bits == 32 and k <= 2 * GROUP):
        return Effort(math.inf, float(bits == 64), 1.0)
    if bits == 32:
        return Effort(_CYCLES_TO_START / group, 0.0, 1.0)
    worth = (d / 16 + 0.5 if bits == 16 else d / 64 + 0.25) / group
    worth *= worth * k >= _GROUPS_FOR_A_ROW
    return Effort(_CYCLES_TO_START / group, worth, _MOST_LEFT[bits])


def screen_bits(n: int, d: int, k: int, *, reused: bool) -> int:
    """Choose a screen: rounding tiles pays through many centres, or many passes."""
    pays = k >= 32 or (d >= 12 and (reused or k >= 16))
    if d <= NARROW or n * d < 2**15 or not pays:
        return 32
    return 8 if FAST_BYTES and d >= 64 and _effort(8, d, k).worth else 16


def new_tiles(screened: Coarse | Fine, d: int, kept_rows: int = 0) -> Tiles:
    """Allocate room for one tile on its way through, and for those to be kept."""
    stride, count = screened.tile_entries(), padded(kept_rows, TILE) // TILE
    room = (padded(d, LANES) + LANES) * TILE
    buffer = aligned(2 * room + count * stride)
    return Tiles(buffer[:room], buffer[room:], stride, count, False)


def can_keep(screened: Coarse | Fine, frame: Frame) -> bool:
    return 4 * screened.tile_entries() / TILE <= frame.spare_bytes


class Cascade:
    """Screens one block in one order, and keeps its tiles if they are `reused`."""

    def __init__(self, proofs: Proofs, bits: int, *, reused: bool) -> None:
        self._proofs, self._bits, self._reused = proofs, bits, reused
        self._kept: Tiles | None = None
        self._scratch: dict[tuple[int, bool], Scratch] = {}

    @property
    def keeps_tiles(self) -> bool:
        return self._kept is not None

    def label(
        self, x: Host, centers: CpuCenters, whole: Host, loose: Host, renew: bool
    ) -> None:
        """Label the tiles that start at the places `whole`, and the places `loose`."""
        if not (len(whole) or len(loose)):
            return
        (n, d), layout = x.shape, centers.layout
        for bits in _STAGES[_STAGES.index(self._bits) :]:
            count, is_first = -1, bits == self._bits
            if (screened := centers.screened(bits)) is not None:
                tiles = self._kept if is_first else None
                if tiles is None:
                    keep = self._reused and len(whole) * TILE > n / 2
                    keep = keep and can_keep(screened, layout.frame)
                    tiles = new_tiles(screened, d, n if keep else 0)
                    if keep:  # If this screen gives up, the next must redo them all.
                        whole, loose = ALL_TILES[: tiles.n_kept], NO_PLACES
                        self._kept = Tiles(*tiles[:-1], filled=True)
                known = self._scratch.get((bits, renew))
                scratch = known or self._new_scratch(x, centers, bits, renew)
                data = x, screened, centers.values, layout.loader, tiles, self._proofs
                count = screen(*data, whole, loose, renew, scratch, BATON)
            if count == 0:
                return
            if count > 0:
                whole, loose, renew = NO_PLACES, scratch.left[:count], False
            elif is_first:
                self._bits, self._kept = 2 * bits, None
        raise AssertionError("The last screen left rows without labels.")

    def _new_scratch(
        self, x: Host, centers: CpuCenters, bits: int, renew: bool
    ) -> Scratch:
        (n, d), k, proofs = x.shape, centers.k, self._proofs
        effort, n_groups = _effort(bits, d, k), -(-k // GROUP)
        if bits == 16 and proofs.gaps.size:  # The finer screen will skip most bundles.
            effort = effort._replace(worth=0.0)
        scratch = Scratch(
            effort,
            aligned(n_groups * TILE) if renew or effort.worth else _NO_MINIMA,
            np.empty(n, np.int32),
            np.empty(n + proofs.drifts.size, np.int32),
            np.empty((n_groups + 1, 2), np.int64),
            np.arange(n_groups * GROUP, dtype=np.int32),
        )
        if centers.layout.frame.n_rows * (d + 4) * k <= _SMALL_JOB:
            self._scratch[bits, renew] = scratch
        return scratch
