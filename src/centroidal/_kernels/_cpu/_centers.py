"""Centres and their frame, in the forms that the kernels take."""

from functools import cached_property
from threading import Lock

import numpy as np

from ..._arrays import Host
from .._types import Frame
from ._bounds import WORD, measure_drifts
from ._bundles import Bundles, bundle_centers
from ._coarse import Coarse, round_centers
from ._compile import hot_kernel
from ._fine import Fine
from ._simd import LANES, TILE
from ._tiles import GROUP, Loader, padded

_BYTES_FOR_GAPS = 2**25


class Layout:
    """What is the same for all centres."""

    def __init__(self, frame: Frame) -> None:
        self.frame, self.lock = frame, Lock()
        self.origin = frame.origin.astype(np.float64)
        offset = np.zeros(padded(len(self.origin), LANES), frame.origin.dtype)
        offset[: len(self.origin)] = self.origin * -frame.scale
        self.loader = Loader(offset.dtype.type(frame.scale), offset)
        self.grids = (
            np.array([frame.sum_grid, 1 / frame.sum_grid]),
            np.array([frame.weight_grid, 1 / frame.weight_grid]),
        )


class CpuCenters:
    """Each form is made when a block first needs it."""

    def __init__(self, layout: Layout, centers: Host) -> None:
        self.layout = layout
        self.values = centers.astype(np.float64, order="C")
        self.k, d = centers.shape
        self.fine = Fine(np.empty((padded(self.k, GROUP), d), np.float32))
        _shift(self.values, layout.origin, layout.frame.scale, self.fine.values)
        self._rounded: dict[int, Coarse | None] = {}
        self._bundles: dict[int, Bundles] = {}
        self._drifts: tuple[Host, Host] | None = None

    def drifts_from(self, old: Host) -> Host:
        if (known := self._drifts) is None or known[0] is not old:
            drifts = np.empty(self.k)
            measure_drifts(old, self.values, self.layout.frame.scale, drifts)
            known = self._drifts = old, drifts
        return known[1]

    def screened(self, bits: int) -> Coarse | Fine | None:
        """Return the form for a screen of so many bits, if they can take it."""
        if bits >= 32:
            return self.fine
        if bits not in self._rounded:
            self._rounded[bits] = round_centers(self.fine.values, self.k, bits)
        return self._rounded[bits]

    @cached_property
    def columns(self) -> Host:
        """(d, k), in float64, padded to whole vectors."""
        columns = np.zeros((self.values.shape[1], padded(self.k, LANES)))
        columns[:, : self.k] = self.values.T
        return columns

    def bundles(self, least_size: int) -> Bundles:
        affordable = _BYTES_FOR_GAPS * TILE // (4 * self.layout.frame.n_rows)
        size = max(-(-self.k // min(max(affordable, WORD), 1024)), least_size)
        with self.layout.lock:
            if size not in self._bundles:
                self._bundles[size] = bundle_centers(self.values, size)
        return self._bundles[size]


@hot_kernel
def _shift(centers: Host, origin: Host, scale: float, out: Host) -> None:
    for center in range(len(centers)):
        for column in range(origin.size):
            out[center, column] = (centers[center, column] - origin[column]) * scale
    for center in range(len(centers), len(out)):
        for column in range(origin.size):
            out[center, column] = np.inf
