"""How many rows to put in a block that a CPU thread takes."""

import math

LARGEST_BLOCK = 2**18
_WHOLE_TILES = 64


def rows_for_threads(n: int, d: int, k: int, threads: int) -> int:
    """Make a block outlast its hand-over to a thread, and yet not delay Ctrl-C."""
    most_cycles = n * (k * (d / 32 + 0.1) + d + 10)
    least_cycles = n * (k * (d / 64 + 0.4) + d / 4 + 5)
    per_thread = max(
        math.ceil(most_cycles / threads / 6e8),
        2 if most_cycles > 2e7 else 1,
        math.ceil(n / threads / LARGEST_BLOCK),
    )
    count = min(threads * per_thread, max(int(least_cycles / 2.7e5), 1))
    return min(math.ceil(n / count / _WHOLE_TILES) * _WHOLE_TILES, LARGEST_BLOCK)
