"""Read a file ahead of the threads that compute on it."""

import os
import threading
from collections import OrderedDict
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache

from .._arrays import Array
from .._sources import Source

_BYTES_AHEAD = 2**26


@cache
def _readers(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_name_prefix="centroidal-reader")


def rows_to_read(source: Source, block_rows: int) -> int:
    """Return whole chunks of the storage, or an even share of one that is too large."""
    rows = max(block_rows // source.stride, 1) * source.stride
    shares = -(-rows * source.nbytes // (source.shape[0] * _BYTES_AHEAD))
    return -(-rows // shares)


class ReadAhead:
    """Reads `stride` rows at once, and the next strides while a pass is under way."""

    def __init__(self, source: Source, stride: int, threads: int) -> None:
        self._source, self._stride, self._n = source, stride, source.shape[0]
        stride_bytes = stride * source.nbytes // self._n
        self._depth = min(max(_BYTES_AHEAD // stride_bytes, 1), threads)
        self._recent: OrderedDict[int, Future[Array]] = OrderedDict()
        self._lock = threading.Lock()

    def _request(self, start: int) -> None:
        if start not in self._recent and start < self._n:
            rows = slice(start, min(start + self._stride, self._n))
            self._recent[start] = _readers(os.getpid()).submit(self._source.read, rows)
            if len(self._recent) > 2 * self._depth + 1:
                self._recent.popitem(last=False)

    def __call__(self, rows: slice) -> Array:
        """Return rows that lie within one stride."""
        start = rows.start - rows.start % self._stride
        with self._lock:
            in_a_pass = start == 0 or start - self._stride in self._recent
            self._request(start)
            wanted = self._recent[start]
            for ahead in range(1, self._depth + 1) if in_a_pass else ():
                self._request(start + ahead * self._stride)
        return wanted.result()[rows.start - start : rows.stop - start]
