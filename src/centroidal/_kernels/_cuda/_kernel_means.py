"""Kernel means, fused; the portable `_kernel_means` defines the kernel."""

import math

import numpy as np

from ..._arrays import Array
from .._kernel_means import CURVATURE
from ._hardware import cuda, span
from ._warp import uint64

_ROWS = 4
"""The rows that a thread measures at once."""


def kernel_sums(
    rows: Array, weights: Array, points: Array, length: int, out: Array
) -> None:
    """Add to (g, p) `out`; a thread takes one point and `length` rows of one group."""
    squares = cuda.local.array(_ROWS, np.float64)
    (groups, m, d), p = rows.shape, len(points)
    stretches = (m + length - 1) // length
    for task in span(cuda.grid(1), groups * stretches * p, cuda.gridsize(1)):
        group, point = uint64(task // p // stretches), uint64(task % p)
        start, total = task // p % stretches * length, 0
        end = min(start + length, m)
        for first in span(start, end, _ROWS):
            for r in range(_ROWS):
                squares[r] = 0.0
            for column in span(0, d, 1):
                for r in range(_ROWS):
                    row = uint64(min(first + r, end - 1))
                    gap = rows[group, row, column] - points[point, column]
                    squares[r] += gap * gap
            for r in range(_ROWS):
                if first + r < end:
                    distance = math.sqrt(squares[r])
                    q = 1 + distance
                    gamma = squares[r] * (CURVATURE + distance) / (q * q * q)
                    total += round(weights[group, uint64(first + r)] * gamma)
        cuda.atomic.add(out, (group, point), np.float64(total))
