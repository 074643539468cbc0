"""Check weights, and bring them into the range in which they are summed exactly."""

import math
from typing import NamedTuple

import array_api_compat as compat
import numpy as np

from .._arrays import Array, check_finite, to_host
from .._kernels import Backend
from .._limits import NEGLIGIBLE_WEIGHT


class Weights(NamedTuple):
    values: Array
    """(n,), as given, on the data's device."""
    scale: float
    """The power of two that brings the largest to between 1/2 and 1."""

    def scaled(self, backend: Backend, rows: slice) -> Array:
        return backend.xp.astype(self.values[rows], backend.xp.float64) * self.scale

    def for_fit(self, backend: Backend, rows: slice) -> Array:
        scaled = self.scaled(backend, rows)
        counted = backend.xp.where(scaled < NEGLIGIBLE_WEIGHT, 0.0, scaled)
        return backend.convert(counted, counted.dtype)


def check_weights(backend: Backend, values: Array) -> Weights:
    xp = backend.xp
    if compat.is_numpy_array(values) and xp is not np:
        values = backend.put(values)
    wide = xp.astype(values, xp.float64, copy=False)
    largest = float(xp.max(wide))
    if not (xp.all(wide >= 0) and largest < math.inf):
        row = int(xp.nonzero(~(xp.isfinite(wide) & (wide >= 0)))[0][0])
        value = to_host(wide[row : row + 1])
        check_finite("weights", value, row)
        raise ValueError(
            f"`weights` is negative ({value[0]}) at row {row}. "
            "Pass weights of zero or more."
        )
    if largest == 0:
        raise ValueError("`weights` are all zero. Give some rows a positive weight.")
    if not 1e-250 <= largest <= 1e250:
        raise ValueError(
            f"The largest of `weights` is {largest:g}, outside the supported range "
            "of 1e-250 to 1e250. Divide the weights by their largest."
        )
    return Weights(values, 2.0 ** -math.frexp(largest)[1])
