"""Read a sample that is given as rows, or as chains of draws."""

from typing import Any, NamedTuple

from .._arrays import (
    Array,
    as_companion,
    as_data,
    as_matrix,
    as_weights,
    is_floating,
    namespace,
)
from .._blocks import Job, Rows
from .._frames import Columns, check_by_row, columns_of, dimensions_of, largest_integer
from .._sources import Source, is_mapped


class Sample(NamedTuple):
    """Rows and weights whose shapes are checked. Chains are laid end to end."""

    x: Array
    weights: Array | None
    draws: int | None
    """The length of each chain, if chains were given."""
    columns: Columns
    given: Any
    """`x`, as the caller passed it."""

    def rows(self, job: Job) -> Rows:
        rows = Rows(self.x, self.weights, job=job)
        if rows.largest >= 2**53 and (
            not is_floating(self.x) or largest_integer(self.given) >= 2**53
        ):
            raise ValueError(
                f"`x` holds integers as large as {rows.largest:.3g}, which float64 "
                "would round before `f` saw them. Subtract an offset, or convert `x`."
            )
        return rows


def _end_to_end(chains: Any) -> Array | Source:
    if is_mapped(chains) and not chains.flags.c_contiguous:
        chains = Source.of(chains)  # To reshape it would be to read it.
    count, draws, *rest = chains.shape
    if isinstance(chains, Source):
        return chains.end_to_end()
    return namespace(chains).reshape(chains, (count * draws, *rest))


def _check_dimensions(names: tuple[Any, ...]) -> None:
    """Refuse xarray's draws where they would be taken for chains or columns."""
    if len(names) > 1 and "draw" in names and names.index("draw") != len(names) - 2:
        raise ValueError(
            f"`x` has the dimensions {names}, but must have (chain, draw, column) or "
            "(draw, column). Use `transpose`; or `to_dataset`, for a single variable."
        )


def read_sample(x: Any, weights: Any) -> Sample:
    check_by_row("weights", weights, x)
    _check_dimensions(dimensions_of(x))
    original, columns = x, columns_of(x)
    x, draws = as_data("x", x), None
    if x.ndim > 3:
        raise ValueError(
            f"`x` has shape {tuple(x.shape)}. Pass an (n, d) array of rows, or a "
            "(chain, draw, d) array."
        )
    if x.ndim == 3:
        (chains, draws, _), x = x.shape, _end_to_end(x)
        if weights is not None:
            given = as_companion("weights", weights, x)
            if tuple(given.shape) != (chains, draws):
                raise ValueError(
                    f"`weights` has shape {tuple(given.shape)}; expected (chain, draw) "
                    f"= {(chains, draws)}. Pass one weight for each draw."
                )
            return Sample(
                as_matrix("x", x), _end_to_end(given), draws, columns, original
            )
    x = as_matrix("x", x)
    return Sample(x, as_weights(weights, x), draws, columns, original)


def name_row(row: int, draws: int | None) -> str:
    """Name a row in an error message."""
    if draws is None:
        return f"row {row} of `x`"
    return f"chain {row // draws}, draw {row % draws} of `x`"
