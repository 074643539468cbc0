"""The range of values within which the primitives are exact."""

from typing import Any

import numpy as np

LARGEST = 1e100
"""Squared distances, and products of two of them, stay within float64."""
LARGEST_FLOAT32_INTEGER = 2**24 - 1
"""An integer that float32 has rounded comes out above this."""
NEGLIGIBLE_WEIGHT = 2.0**-128
"""In a fit, a weight below about this share of the largest counts as zero."""
SCREEN_EXPONENT = 48
"""Screens scale the data to below this power of two, so float32 can square it."""


def smallest_allowed(dtype: Any, *, flushes: bool) -> float:
    """Return the least size of the data's largest entry.

    On a device that `flushes` subnormal numbers to zero, float32 needs more room.
    """
    return 1e-30 if flushes and dtype is np.float32 else 1 / LARGEST
