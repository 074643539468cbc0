"""The rows that ``set.seed(seed); sample(1:n, k)`` picks in R 3.6 and later."""

import random

import numpy as np


def _mersenne_twister(seed: int) -> random.Random:
    # Repeated steps of ``69069 * seed + 1``, modulo 2**32.
    powers = np.cumprod(np.repeat([1, 69069], [1, 51 + 624]), dtype=np.uint32)
    words = powers[1:] * (seed % 2**32) + np.cumsum(powers[:-1], dtype=np.uint32)
    generator = random.Random(0)
    generator.setstate((3, (*words[51:].tolist(), 624), None))
    return generator


def _index_below(generator: random.Random, limit: int) -> int:
    bits = (limit - 1).bit_length()
    while True:
        value = 0
        for _ in range(bits // 16 + 1):
            value = value << 16 | generator.getrandbits(32) >> 16
        if (index := value % (1 << bits)) < limit:
            return index


def r_sample(seed: int, n: int, k: int) -> list[int]:
    """Return k different row numbers, counted from 0."""
    generator = _mersenne_twister(seed)
    if n > 10**7 and k <= n / 2:
        distinct: dict[int, None] = {}
        while len(distinct) < k:
            distinct[_index_below(generator, n)] = None
        return list(distinct)
    # The pool's last row replaces each one drawn; only the changes are stored.
    replaced: dict[int, int] = {}
    rows = []
    for size in range(n, n - k, -1):
        index = _index_below(generator, size)
        rows.append(replaced.get(index, index))
        replaced[index] = replaced.get(size - 1, size - 1)
    return rows
