"""What a task sees: one block of rows, in the place where it lives.

A task is a function of a `Site`. It may be sent to another process, so it must not
refer to `Rows`. What it returns is small; what belongs to each row is a `RowState`.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np

from .._arrays import Array, Host, to_host
from .._kernels import Backend, Block, Frame, PortableKernels, backend_of
from .._kernels._backend import NO_SCOPE
from .._limits import NEGLIGIBLE_WEIGHT
from .._sources import Source

T = TypeVar("T")
Task: TypeAlias = Callable[["Site"], T]
Merge: TypeAlias = Callable[[T, T], T]

_COLUMN_ENTRIES = 2**21


class UsersTask:
    """The base of tasks that call a user's function.

    They run outside the backend's scope and, in this process, on the calling thread.
    """


class Held(dict[Any, Any]):
    """Values that stay in the process that made them; they are never sent."""

    __slots__ = ("__weakref__",)


class RowState(Generic[T]):
    """A value beside each block. It is a cache: if it is lost, `build` makes it."""

    __slots__ = "build", "held"

    def __init__(self, build: Task[T]) -> None:
        self.build, self.held = build, Held()

    def peek(self, site: "Site") -> T | None:
        return self.held.get(site.rows.start)

    def put(self, site: "Site", value: T) -> None:
        self.held[site.rows.start] = value
        if not site.plan.keeps_state:
            site.passing.append(self.held)

    def get(self, site: "Site") -> T:
        if (value := self.peek(site)) is None:
            self.put(site, value := self.build(site))
        return value

    def pop(self, site: "Site") -> T:
        """Take the value away, to be used up."""
        value: T | None = self.held.pop(site.rows.start, None)
        return self.build(site) if value is None else value


class Prepared:
    """Centres, which are put into the kernels' form once on each device."""

    __slots__ = "_forms", "values"

    def __init__(self, values: Host) -> None:
        self.values = values
        self._forms: dict[PortableKernels, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Prepared, (self.values,)

    def make(self, kernels: PortableKernels, frame: Frame) -> Any:
        form = self._forms[kernels] = kernels.prepare(frame, self.values)
        return form

    def at(self, site: "Site") -> Any:
        return self._forms.get(site.kernels) or self.make(site.kernels, site.plan.frame)

    def nearest(self, site: "Site") -> Array:
        """Label a block's rows; that needs no weights."""
        return site.kernels.nearest(Block(site.x, None), self.at(site))


class Column:
    """An array that has a row for each row of the data, such as weights or labels."""

    def __init__(self, values: Array | Source) -> None:
        self.values = values

    def read(self, site: "Site", rows: slice, columns: slice | None = None) -> Array:
        """Return some of the site's `rows`; a 2-D source needs `columns`."""
        values = self.values
        if not isinstance(values, Source):
            part = values[rows, ...] if columns is None else values[rows, columns]
        elif columns is None:
            part = values.read(rows)[:, 0]
        else:
            part = values.read(rows, columns)
        return site.adopt(part)

    def chunks(self, site: "Site", columns: slice) -> Iterator[tuple[int, Array]]:
        """Yield the site's rows of a 2-D array a few at a time, each with its start."""
        size = max(_COLUMN_ENTRIES // (columns.stop - columns.start), 1)
        for rows in site.plan.cut(site.rows.start, site.rows.stop, size):
            yield rows.start, self.read(site, rows, columns)

    def pick(self, columns: Host, site: "Site") -> Array:
        """Return some columns of a 2-D array in float64."""
        xp, span = site.xp, slice(int(columns.min()), int(columns.max()) + 1)
        places = site.backend.put(columns - span.start)
        parts = [xp.take(chunk, places, axis=1) for _, chunk in self.chunks(site, span)]
        return xp.astype(xp.concat(parts), xp.float64, copy=False)


class Kept(NamedTuple):
    """A `RowState` that is read as a `Column` is."""

    state: RowState[Array]

    def read(self, site: "Site", rows: slice) -> Array:
        first = site.rows.start
        return self.state.get(site)[rows.start - first : rows.stop - first, ...]


@dataclass(eq=False)
class Plan:
    """What all blocks share. The survey of the rows fills in the last fields."""

    n: int
    dtype: type[np.floating[Any]]
    kernels: type[PortableKernels]
    block_rows: int
    keeps_rows: bool
    """Whether a block is read and converted only once."""
    keeps_state: bool
    """Whether a `RowState` outlasts a task."""
    copies: Held | None = None
    """Keeps converted blocks where sites do not last, if memory allows."""
    weights: Column | None = None
    weight_scale: float = 1.0
    """The power of two that brings the largest weight to between 1/2 and 1."""
    frame: Frame = None  # type: ignore[assignment]

    def cut(self, start: int, stop: int, size: int = 0) -> Iterator[slice]:
        size = size or self.block_rows
        return (slice(i, min(i + size, stop)) for i in range(start, stop, size))


class Site:
    """A block, with the kernels of its device. Its rows are read on first use."""

    def __init__(
        self,
        plan: Plan,
        kernels: PortableKernels,
        rows: slice,
        read: Callable[[slice], Array],
    ) -> None:
        self.plan, self.kernels, self.rows, self._read = plan, kernels, rows, read
        self.backend: Backend = kernels.backend
        self.xp = kernels.backend.xp
        self.n: int = rows.stop - rows.start
        self.passing: list[Held] = []
        """What is held only until the task ends."""
        self._x: Array | None = None
        self._block: Block | None = None

    def adopt(self, array: Array) -> Array:
        if backend_of(array) == self.backend:
            return array
        return self.backend.put(to_host(array))

    @property
    def x(self) -> Array:
        if self._x is None:
            copies = self.plan.copies
            known = None if copies is None else copies.get(self.rows.start)
            self._x = self._convert() if known is None else known
        return self._x

    def _convert(self) -> Array:
        backend, plan = self.backend, self.plan
        given = self.adopt(self._read(self.rows))
        dtype = getattr(self.xp, plan.dtype.__name__)
        x = backend.convert(given, dtype)
        if plan.copies is not None and not backend.is_ready(given, dtype):
            plan.copies[self.rows.start] = x
        return x

    def weights(self) -> Array:
        """Return the rows' float64 weights, in the plan's scale."""
        xp, plan = self.xp, self.plan
        if plan.weights is None:
            return xp.ones(self.n, dtype=xp.float64, device=self.backend.device)
        values = plan.weights.read(self, self.rows)
        return xp.astype(values, xp.float64) * plan.weight_scale

    def fit_weights(self) -> Array | None:
        if self.plan.weights is None:
            return None
        scaled = self.weights()
        counted = self.xp.where(scaled < NEGLIGIBLE_WEIGHT, 0.0, scaled)
        return self.backend.convert(counted, counted.dtype)

    @property
    def block(self) -> Block:
        if self._block is None:
            self._block = Block(self.x, self.fit_weights())
        return self._block

    def run(self, task: Task[T]) -> T:
        try:
            scope = self.backend.scope()
            if scope is NO_SCOPE or isinstance(task, UsersTask):
                return task(self)
            with scope:
                return task(self)
        finally:
            if not self.plan.keeps_rows:
                self._x = self._block = None
            while self.passing:
                self.passing.pop().pop(self.rows.start, None)


def run_in_turn(sites: Iterable[Site], task: Task[T], merge: Merge[T]) -> T:
    return reduce(merge, (site.run(task) for site in sites))
