"""The rows that ``set.seed(seed); sample(1:n, k)`` picks in R 3.6 and later."""

import numpy as np


def _mersenne_twister(seed: int) -> np.random.MT19937:
    words = []
    for _ in range(51 + 624):
        seed = (69069 * seed + 1) % 2**32
        words.append(seed)
    generator = np.random.MT19937()
    generator.state = {
        "bit_generator": "MT19937",
        "state": {"key": np.array(words[51:], np.uint32), "pos": 624},
    }
    return generator


def _index_below(generator: np.random.MT19937, limit: int) -> int:
    bits = (limit - 1).bit_length()
    while True:
        value = 0
        for word in generator.random_raw(bits // 16 + 1):
            value = value << 16 | int(word) >> 16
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
