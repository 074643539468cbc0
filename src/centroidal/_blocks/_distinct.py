"""Draw rows by weight, with or without repeats of a value."""

from collections.abc import Callable

import numpy as np

from .._arrays import Host
from ._rows import Rows
from ._seeds import SeedDistances

_ANY_DISTANCE = 2.0**-860
"""As a ceiling, this makes all rows that are not on a seed equally far."""


def first_occurrences(values: Host) -> tuple[Host, Host]:
    """Return the sorted places where rows first occur, and each row's first place."""
    values = np.ascontiguousarray(values + 0.0)  # Adding turns -0.0 into 0.0.
    keys = values.view(np.dtype((np.void, values[0].nbytes)))[:, 0]
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return np.sort(first), first[inverse]


def evenly(count: int) -> Host:
    """Return even quantiles, none of which is a simple share of the weight."""
    # On the edge between two rows, the rounding in a block would choose one.
    return np.asarray((np.arange(count) + 0.5**0.5) / count)


def rows_at(rows: Rows, quantiles: Host) -> Host:
    """Return the rows at `quantiles`, all below 1, of the running weight."""
    if not rows.weighted:
        return (quantiles * rows.n).astype(np.int64)
    return SeedDistances(rows, None, ceiling=1.0, frugal=True).draw(quantiles)[0]


def distinct_rows(rows: Rows, k: int, uniform: Callable[[int], Host]) -> Host:
    """Draw k rows of distinct value by weight, or as many as there are."""
    count = k + k // 2 + 8
    drawn = rows_at(rows, uniform(count))
    while True:
        found: Host = drawn[first_occurrences(rows.take(drawn))[0][:k]]
        if len(found) == k:
            return found
        remaining = SeedDistances(rows, rows.take(found), _ANY_DISTANCE, frugal=True)
        if remaining.exhausted:
            return found
        drawn = np.append(found, remaining.draw(uniform(count))[0])
