"""The median estimate of round noise (Chen and Witten, arXiv 2203.15267)."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from .._arrays import Array, Namespace, to_host
from .._blocks import Rows

_SKETCH_ENTRIES = 2**18


def _middle_values(
    xp: Namespace, chunks: Callable[[], Iterator[Array]], count: int
) -> list[float]:
    """Return the two middle values of 1-D chunks that are never all held at once.

    Every `stride`-th value of each sorted chunk brackets the middle; a second pass
    collects the few values inside the bracket.
    """
    ranks = (count - 1) // 2, count // 2
    stride = -(-count // _SKETCH_ENTRIES)
    sketches = [
        to_host(xp.sort(chunk, stable=False)[::stride]).copy() for chunk in chunks()
    ]
    sketch = np.sort(np.concatenate(sketches))
    if stride == 1:
        return [float(sketch[rank]) for rank in ranks]
    low = float(sketch[ranks[0] // stride])
    beyond = ranks[1] // stride + len(sketches) + 1
    high = float(sketch[beyond]) if beyond < len(sketch) else math.inf
    up_to_low, parts = 0, []
    for chunk in chunks():
        up_to_low += int(xp.count_nonzero(chunk <= low))
        parts.append(to_host(chunk[(chunk > low) & (chunk < high)]))
    bracket = np.concatenate([[low], np.sort(np.concatenate(parts)), [high]])
    return [
        float(bracket[np.clip(rank - up_to_low + 1, 0, len(bracket) - 1)])
        for rank in ranks
    ]


def median_sigma(rows: Rows) -> float:
    """Return ``sqrt(median((x - column medians)**2) / median of chi-square(1))``."""
    from scipy.special import chdtri

    backend, xp, n, d = rows.backend, rows.backend.xp, rows.n, rows.d
    width = max(backend.chunk_entries // n, 1)
    with backend.scope():
        medians = []
        for first in range(0, d, width):
            columns = rows.source[:, first : min(first + width, d)]
            columns = xp.astype(columns, rows.device_dtype, copy=False)
            middle = xp.sort(columns, axis=0, stable=False)[
                (n - 1) // 2 : n // 2 + 1, :
            ]
            medians.append(xp.mean(xp.astype(middle, xp.float64), axis=0))
        center = xp.concat(medians)

        def squares() -> Iterator[Array]:
            for (chunk,) in backend.chunks(d, rows.source):
                yield xp.reshape((xp.astype(chunk, xp.float64) - center) ** 2, (-1,))

        median = sum(_middle_values(xp, squares, n * d)) / 2
    if median == 0:
        raise ValueError(
            '`sigma` is "median", but over half of the entries of `x` equal their '
            "column's median, so the estimate is 0. Pass a number, or `cov`."
        )
    return math.sqrt(median / chdtri(1, 0.5))
