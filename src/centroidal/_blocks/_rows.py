"""The data of one call, checked and cut into blocks of rows."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from typing import Any, NoReturn, TypeVar

import numpy as np

from .. import _limits as limits
from .._arrays import Array, Host, check_finite, is_array, is_floating, to_host
from .._config import settings
from .._kernels import Backend, backend_of
from .._sources import Source, is_mapped
from ._local import Blocks, LocalBlocks
from ._select import Job, select_kernels
from ._site import Column, Merge, Plan, Prepared, Site, Task
from ._survey import Survey, check_survey, first_fault, make_frame, survey
from ._threads import thread_count
from ._weights import weight_scale

T = TypeVar("T")

_ALLOWANCE = 96 * 2**20
"""The bytes that copies of the data may take beyond the memory that the data fill."""
_BYTES_IN_USE = 2**25
"""Those of the blocks being worked on, if each is read or converted on every use."""
_CACHED_BYTES = 2**21
_FIXED_BLOCKS = 4, 2**20
"""The threads for which blocks are cut for `Job.inexact_sums`, and their most rows."""


def float_dtype(backend: Backend, x: Array) -> type[np.floating[Any]]:
    """Return the type in which `x` is clustered."""
    xp = backend.xp
    widest, _ = backend.result_dtypes()
    narrow = is_floating(x) and xp.finfo(x.dtype).bits <= 32
    return np.float32 if narrow or widest == xp.float32 else np.float64


def _bytes_per_entry(backend: Backend, x: Array) -> int:
    xp = backend.xp
    if hasattr(x.dtype, "itemsize"):
        return int(x.dtype.itemsize)
    if x.dtype == xp.bool:
        return 1
    info = xp.iinfo if xp.isdtype(x.dtype, "integral") else xp.finfo
    return int(info(x.dtype).bits) // 8


def _as_computed(x: Array | Source, job: Job) -> Array | Source:
    """Return `x`, or a view of it for the library that is to compute."""
    if isinstance(x, Source):
        return replace(x, streams_to=None) if job.calls_user and x.streams else x
    if job.calls_user or settings.get().kernels == "portable":
        return x
    return to_host(x) if backend_of(x).shares_with_numpy else x


class Rows:
    """The data of one public call: finite, floating, in blocks, with its kernels.

    Parameters
    ----------
    x, weights
        From `as_matrix` and `as_weights`.
    job
        The work to come. It affects speed alone.
    centers
        Given if the rows are only to be labelled. That reads them once, and checks
        their values on the way.
    """

    def __init__(
        self,
        x: Array | Source,
        weights: Array | Source | None = None,
        *,
        job: Job,
        centers: Host | None = None,
    ) -> None:
        self.x = x
        self.n: int = x.shape[0]
        self.d: int = x.shape[1]
        self.backend = backend = backend_of(x)
        """That of the caller's results, which need not be that of any block."""
        if backend.is_traced(x, weights):
            raise TypeError(
                "`x` is being traced, but this call must read values. Call it outside "
                "`jit`, `vmap` and `grad`; inside them, use `lloyd_step`."
            )
        self.dtype = float_dtype(backend, x)
        self.device_dtype = getattr(backend.xp, self.dtype.__name__)
        self.widest_dtype, self.index_dtype = backend.result_dtypes()
        self._held = held = _as_computed(x, job)
        self._is_view = not (held is x or isinstance(x, Source))
        home = backend_of(held.home(0) if isinstance(held, Source) else held)
        self.kernels = select_kernels(home, self.n, self.d, job)
        self._may_round = self.dtype is np.float32 and not is_floating(x)
        threads = thread_count() if self.kernels.threaded else 1
        self.plan, spare_bytes = self._make_plan(job, threads)
        self.blocks = self._open(threads)
        self.slices = self.blocks.slices
        self.weighted = weights is not None
        if weights is not None:
            self.plan.weights = self.beside(weights)
            self.plan.weight_scale = weight_scale(self.blocks)
        if centers is None or self._may_round:
            found = self._survey()
            self.largest = found.largest
            self.smallest = min(found.smallest, found.largest)
            origin, least = found.origin(), found.least_weight
        else:
            self.largest = self.smallest = float(np.abs(centers).max())
            origin, least = centers.mean(axis=0, dtype=np.float64), 1.0
        extent = self.largest, self.smallest
        spare_bytes += self.blocks.spare_bytes
        self.frame = make_frame(self.plan, extent, least, origin, spare_bytes / self.n)
        self.plan.frame = self.frame
        # Each thread holds a table of sums, and some tiles, while it works.
        thread_bytes = (self.d + 8) * (8 * job.k * len(self.frame.sum_grid) + 1024)
        room = _ALLOWANCE + self.n * self.d // 2
        self.blocks.threads = max(min(threads, room // thread_bytes), 1)

    def __reduce__(self) -> NoReturn:
        raise TypeError("A task refers to `Rows`, so it would carry all of the data.")

    def _make_plan(self, job: Job, threads: int) -> tuple[Plan, int]:
        """Return the plan, and the bytes left for caches."""
        x, n, kernels = self._held, self.n, self.kernels
        threads, most = _FIXED_BLOCKS if job.inexact_sums else (threads, n)
        size = min(kernels.block_rows(n, self.d, job.k, threads), most)
        row_bytes, spare = self.d * np.dtype(self.dtype).itemsize, _ALLOWANCE
        streams, backend = isinstance(x, Source) and x.streams, kernels.backend
        dtype = getattr(backend.xp, self.dtype.__name__)
        if isinstance(x, Source):
            held, ready = x.in_memory, x.in_memory and x.dtype == dtype
        else:
            held, ready = not is_mapped(x), backend.is_ready(x, dtype)
        if held:
            spare += n * self.d * _bytes_per_entry(backend, x)
        if not ready:
            spare -= n * row_bytes
        keeps_rows = spare >= 0 and not streams
        is_brief = job.passes <= 1 and kernels.threaded and not isinstance(x, Source)
        if is_brief and not ready:
            # Rows that are used once are best converted within the cache.
            keeps_rows, size = False, min(size, max(_CACHED_BYTES // row_bytes, 1024))
        elif not keeps_rows:
            size = min(size, max(_BYTES_IN_USE // (threads * row_bytes), 1))
        plan = Plan(n, self.dtype, type(kernels), size, keeps_rows, not streams)
        return plan, max(spare, 0)

    def _open(self, threads: int) -> Blocks:
        if isinstance(self.x, Source) and self.x.is_graph:
            from ._dask import DaskBlocks

            return DaskBlocks(self.x, self.plan, threads)
        return LocalBlocks.of(self._held, self.plan, self.kernels, threads)

    def _survey(self) -> Survey:
        found = self.blocks.reduce(survey, Survey.merge)
        flushes = self.kernels.backend.flushes_subnormals
        least = limits.smallest_allowed(self.dtype, flushes=flushes)
        check_survey(found, least, may_round=self._may_round)
        return found

    def reduce(self, task: Task[T], merge: Merge[T]) -> T:
        """Merge the summaries that a task gives; `merge` may use up its arguments.

        Their order is not that of the rows, but is the same on every pass.
        """
        return self.blocks.reduce(task, merge)

    def sum(self, task: Task[T]) -> T:
        total: T = self.blocks.reduce(task, operator.add)
        return total

    def map(self, task: Task[T], which: Sequence[int] | None = None) -> list[T]:
        """Return a task's summary for each block, or for some of them, in order."""
        if len(self.slices) == 1:
            return [self.blocks.reduce(task, operator.add)]
        found = self.blocks.reduce(
            lambda site: [(site.rows.start, task(site))], operator.iadd, which
        )
        return [summary for _, summary in sorted(found, key=operator.itemgetter(0))]

    @cached_property
    def starts(self) -> Host:
        return np.array([rows.start for rows in self.slices])

    def deal(
        self, task: Callable[[Site, Host], Sequence[Host]], blocks: Host, items: Host
    ) -> list[Host]:
        """Give each block its own `items`; return the task's arrays, item by item."""
        order = blocks.argsort(kind="stable")
        counts, items = np.bincount(blocks).tolist(), items[order]
        which = [block for block, count in enumerate(counts) if count]
        ends = accumulate(counts[block] for block in which)
        shares = {
            self.slices[block].start: items[end - counts[block] : end]
            for block, end in zip(which, ends, strict=True)
        }
        found = self.map(lambda site: task(site, shares[site.rows.start]), which)
        back = order.argsort()
        return [np.concatenate(parts)[back] for parts in zip(*found, strict=True)]

    def gather(
        self, task: Callable[[Site, Host], Array], indices: Sequence[int] | Host
    ) -> Host:
        """Bring ``task(site, rows within it)`` to the host, for a few row numbers."""
        rows = np.asarray(indices)

        def fetch(site: Site, some: Host) -> list[Host]:
            return [to_host(task(site, some - site.rows.start))]

        if len(self.slices) == 1:
            return self.sum(lambda site: fetch(site, rows))[0].copy()
        return self.deal(fetch, self.starts.searchsorted(rows, "right") - 1, rows)[0]

    def take(self, indices: Sequence[int] | Host) -> Host:
        """Copy a few rows to the host."""
        if isinstance(self.x, Source):
            return self.gather(
                lambda site, few: site.backend.take(site.x, few), indices
            )
        with self.kernels.backend.scope():
            rows = self.kernels.backend.take(self._held, np.asarray(indices))
            return to_host(rows).astype(self.dtype, copy=False)

    def with_weight(self, indices: Host) -> Host:
        """Keep those of a few rows that count in a fit."""
        if not self.weighted:
            return indices
        counts: Host = self.gather(
            lambda site, few: site.backend.take(site.fit_weights(), few) > 0, indices
        )
        return indices[counts]

    def _reads_at_once(self, values: Source) -> bool:
        """Tell whether a column is small, and would cost much to read in parts."""
        stays = values.is_graph and isinstance(self.x, Source) and self.x.is_graph
        return not (stays or values.in_memory or values.nbytes > _ALLOWANCE)

    def beside(self, values: Array | Source) -> Column:
        """Make an array with n rows readable by tasks."""
        if isinstance(values, Source) and self._reads_at_once(values):
            values = values.whole()
        return Column(to_host(values) if self._is_view and is_array(values) else values)

    def collect(self, task: Task[Array], dtype: Any, *shape: int) -> Array:
        """Join a task's results, of that `shape` for each row, for the caller."""
        joined = self.blocks.collect(task, dtype, shape)
        return self.export(joined, dtype) if self._is_view else joined

    def collect_labels(self, task: Task[Array]) -> Array:
        """Join the labels that a task gives into one array for the caller."""
        return self.collect(task, self.index_dtype)

    def prepare(self, centers: Host) -> Prepared:
        """Wrap centres for the next pass, so that threads do not each convert them."""
        prepared = Prepared(centers)
        if self.kernels.threaded and self.blocks.on_one_device:
            prepared.make(self.kernels, self.frame)
        return prepared

    def nearest(self, centers: Host) -> Array:
        """Return every row's label."""
        prepared = self.prepare(centers)

        def label(site: Site) -> Array:
            labels = prepared.nearest(site)
            if site.xp.min(labels) < 0:
                row, values = first_fault(site)
                check_finite("x", values, int(row))
            return labels

        try:
            return self.collect_labels(label)
        except ValueError as error:
            failure = error
        self._survey()  # An earlier block may have a row to blame.
        raise failure

    def export(self, values: Host, dtype: Any) -> Array:
        """Copy a host result to the caller's device."""
        with self.backend.scope():
            return self.backend.put(values, dtype)
