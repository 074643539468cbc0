"""Blocks in the chunks of a Dask array. Each pass is one small graph.

A *lane* is a run of chunks that one Dask task works through on one thread. Per-row
state stays in a `Memo` on the worker. If that is lost, or a task runs elsewhere or
twice, the state is rebuilt from the chunk, so no graph refers to an earlier one.
"""

import math
import pickle
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import accumulate
from typing import Any, NamedTuple, TypeVar
from uuid import uuid4

import dask
import dask.array as da
import numpy as np
from distributed import Client, futures_of, wait
from distributed.system import MEMORY_LIMIT

from .._arrays import Array, namespace
from .._public import on_return
from .._sources import Piece, Source
from .._sources._dask import DaskSource
from ._local import LocalBlocks, piece_sites
from ._parcels import Memo, Packer, unpack
from ._shares import share_out
from ._site import Column, Held, Merge, Plan, Task, run_in_turn

T = TypeVar("T")

_FAN_IN = 8
"""The summaries that one task, or at last the client, merges."""
_LANE_BYTES = 2**30
"""A lane's chunks must all be in a worker's memory at once."""


@dataclass(frozen=True, eq=False)
class _Chunks(Source):
    """Some chunks of an array, in this process."""

    in_memory = True


class _Layout(NamedTuple):
    """What an array says of its chunks."""

    starts: list[int]
    shapes: list[tuple[int, ...]]
    dtype: Any

    @classmethod
    def of(cls, array: Any) -> "_Layout":
        shapes = [(size, *array.shape[1:]) for size in array.chunks[0]]
        return cls([0, *accumulate(array.chunks[0][:-1])], shapes, array.dtype)

    def only(self, which: list[int]) -> "_Layout":
        starts = [self.starts[i] for i in which]
        return _Layout(starts, [self.shapes[i] for i in which], self.dtype)

    def filled(self, chunks: Sequence[Any]) -> _Chunks:
        for start, shape, chunk in zip(self.starts, self.shapes, chunks, strict=True):
            if chunk.shape != shape or not np.can_cast(chunk.dtype, self.dtype):
                raise ValueError(
                    f"The Dask chunk at row {start} has shape {chunk.shape} and dtype "
                    f"{chunk.dtype}, but its array declares {shape} and {self.dtype}. "
                    "Pass the true `chunks` and `dtype` when you make the array."
                )
        shape = self.starts[-1] + self.shapes[-1][0], *self.shapes[0][1:]
        return _Chunks(shape, self.dtype, tuple(map(Piece, self.starts, chunks)))


def _run_lane(
    parcel: bytes, memo: Memo, layouts: list[_Layout], chunks: list[list[Any]]
) -> bytes:
    x, *columns = map(_Layout.filled, layouts, chunks)
    plan, task, merge, wanted = unpack(parcel, memo, columns)
    sites = [s for s in piece_sites(plan, x) if not wanted or s.rows.start in wanted]
    # As bytes, a summary cannot be used up by a merge that has to run again.
    return pickle.dumps(run_in_turn(sites, task, merge))


def _merge(merge: Merge[Any], *summaries: bytes) -> bytes:
    return pickle.dumps(reduce(merge, map(pickle.loads, summaries)))


def _map_chunk(
    parcel: bytes, layout: _Layout, dtype: Any, chunk: Any, block_id: Any = None
) -> Array:
    plan, task = unpack(parcel, Memo(), [])
    sites = piece_sites(plan, layout.only([block_id[0]]).filled([chunk]))
    parts = [site.run(task).astype(dtype) for site in sites]
    return namespace(parts[0]).concat(parts)


def _in_whole_rows(array: Any) -> Any:
    """Join chunks that lie side by side, and drop empty ones."""
    if array.numblocks[1] > 1:
        array = array.rechunk(("auto", -1))
    filled = [index for index, size in enumerate(array.chunks[0]) if size]
    return array if len(filled) == array.numblocks[0] else array.blocks[filled]


def _same(value: T) -> T:
    return value


class _Spread(NamedTuple):
    """An array with a future or a delayed value for each chunk of rows."""

    layout: _Layout
    chunks: list[Any]


class DaskBlocks:
    """It computes nothing before the first pass, so labels alone stay lazy."""

    def __init__(self, x: Any, plan: Plan, threads: int) -> None:
        self._x, self._array, self._plan = x, _in_whole_rows(x.array), plan
        self._layout, self.threads = _Layout.of(self._array), threads
        stops = [*self._layout.starts[1:], plan.n]
        edges = zip(self._layout.starts, stops, strict=True)
        self.slices = [rows for chunk in edges for rows in plan.cut(*chunk)]
        self.on_one_device = False
        client = getattr(dask.base.get_scheduler(collections=[x.array]), "__self__", 0)
        self._client = client if isinstance(client, Client) else None
        memory = MEMORY_LIMIT
        if self._client is not None:
            workers = self._client.scheduler_info(n_workers=-1)["workers"].values()
            memory = sum(worker["memory_limit"] or MEMORY_LIMIT for worker in workers)
        self._fits = x.nbytes <= memory / 4
        self.spare_bytes = x.nbytes if self._fits else 0
        if self._fits and x.dtype.itemsize >= np.dtype(plan.dtype).itemsize:
            plan.copies = Held()  # Chunks that came over the network are unaligned.
        self._packer, self._local = Packer(), list[LocalBlocks]()
        self._spread: dict[Column | None, _Spread] = {}
        self._memos: dict[str | None, Any] = {}
        self._lanes: list[tuple[str | None, list[int]]] = []
        self._workers: dict[str, int] = {}
        self._futures: list[Any] = []
        on_return(self._release)

    def _release(self) -> None:
        while self._futures:
            self._futures.pop().release()

    def _hold(self, future: Any) -> Any:
        self._futures.append(future)
        return future

    def _persist(self, array: Any) -> _Spread:
        chunks = array.to_delayed().ravel().tolist()
        if self._client is not None:
            held = {
                f.key: self._hold(f) for f in futures_of(self._client.persist(array))
            }
            chunks = [held[chunk.key] for chunk in chunks]
        return _Spread(_Layout.of(array), chunks)

    def _on_worker(self, worker: str | None, function: Any, *args: Any) -> Any:
        assert self._client is not None
        place = {"workers": worker, "allow_other_workers": worker is not None}
        return self._hold(self._client.submit(function, *args, pure=False, **place))

    def _plan_lanes(self) -> None:
        """Give each thread of each worker a share of the chunks that it holds."""
        chunks, sizes = self._spread[None].chunks, self._array.chunks[0]
        if self._client is None:
            self._lanes = [(None, [index]) for index in range(len(chunks))]
            self._memos = {None: dask.delayed(Memo(), traverse=False)}
            return
        with self._client.as_current():
            wait(chunks)
        self._workers, holders = self._client.nthreads(), self._client.who_has(chunks)
        places = [holders[chunk.key] for chunk in chunks]
        shares = share_out(sizes, places, self._workers, may_move=self._fits)
        self._lanes = []
        for worker, share in shares.items():
            for index in share:
                if list(places[index]) != [worker]:
                    chunks[index] = self._on_worker(worker, _same, chunks[index])
            if worker not in self._memos:
                self._memos[worker] = self._on_worker(worker, Memo)
            size = sum(sizes[i] for i in share) * self._array.nbytes / self._plan.n
            threads = self._workers[worker]
            count = min(threads * math.ceil(size / threads / _LANE_BYTES), len(share))
            self._lanes += [(worker, share[lane::count]) for lane in range(count)]

    def _chunks_of(self, column: Column) -> _Spread:
        """Cut a column as the data are, and put each chunk beside its rows."""
        if column.values is self._x:
            return self._spread[None]
        if column not in self._spread:
            values = column.values
            if isinstance(values, Source):
                values = DaskSource.of_source(values).array
            rows = self._array.chunks[0], *values.shape[1:]
            layout, chunks = self._persist(da.asarray(values, name=False).rechunk(rows))
            for worker, lane in self._lanes if self._client is not None else ():
                for index in lane:
                    chunks[index] = self._on_worker(worker, _same, chunks[index])
            self._spread[column] = _Spread(layout, chunks)
        return self._spread[column]

    def _in_this_process(self) -> LocalBlocks:
        if not self._local:
            x = self._layout.filled(dask.compute(*self._array.to_delayed().ravel()))
            sites = list(piece_sites(self._plan, x))
            self._local.append(LocalBlocks(x, sites, self.threads))
        self._local[0].threads = self.threads
        return self._local[0]

    def reduce(
        self, task: Task[T], merge: Merge[T], which: Sequence[int] | None = None
    ) -> T:
        if self._client is None and self._fits:
            return self._in_this_process().reduce(task, merge, which)
        if not self._spread:
            self._spread[None] = self._persist(self._array)
        if not self._lanes or (
            self._client is not None and self._client.nthreads() != self._workers
        ):
            self._plan_lanes()
        wanted = {self.slices[index].start for index in which or ()}
        needed = {bisect_right(self._layout.starts, row) - 1 for row in wanted}
        parcel, columns = self._packer.pack((self._plan, task, merge, wanted))
        arrays = [self._spread[None], *map(self._chunks_of, columns)]
        results = []
        for worker, lane in self._lanes:
            if lane := [index for index in lane if not wanted or index in needed]:
                layouts = [array.layout.only(lane) for array in arrays]
                chunks = [[array.chunks[index] for index in lane] for array in arrays]
                run = dask.delayed(partial(_run_lane, parcel, layouts=layouts))
                results.append(run(self._memos[worker], chunks=chunks))
        while len(results) > _FAN_IN:
            join = dask.delayed(partial(_merge, merge))
            groups = self._plan.cut(0, len(results), _FAN_IN)
            results = [join(*results[group]) for group in groups]
        done = dask.compute(*results, optimize_graph=False)
        summaries: list[T] = [pickle.loads(summary) for summary in done]
        return reduce(merge, summaries)

    def collect(self, task: Task[Array], dtype: Any, shape: tuple[int, ...]) -> Array:
        parcel, _ = Packer().pack((replace(self._plan, weights=None), task))
        return self._array.map_blocks(
            partial(_map_chunk, parcel, self._layout, dtype),
            chunks=(self._array.chunks[0], *shape),
            drop_axis=[] if shape else 1,
            meta=np.empty_like(self._x.like, dtype, shape=(0,) * (1 + len(shape))),
            name=f"centroidal-{uuid4().hex}",
        )
