"""What the tests return."""

import importlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from .._arrays import Array, Host, to_host
from .._blocks import Rows
from .._checks import check_real
from .._kernels import backend_of
from .._public import public
from .._results import Result, Summary, stored
from ._laws import Angle, Chi, Normal, SignedAngle, Weight
from ._region import Region

stored(Region, Angle, Chi, Normal, SignedAngle, Weight)


class Limits(Protocol):
    def confidence_limits(self, level: float) -> tuple[float, float]: ...


def _name_pairs(pairs: Sequence[tuple[int, int]]) -> str:
    if len(pairs) == 1:
        return "clusters {} and {}".format(*pairs[0])
    return f"{len(pairs)} pairs of clusters, jointly"


@dataclass(frozen=True, eq=False, repr=False)
class ComparisonResult(
    Result, static=["noise", "df", "df_noise", "pairs", "_limits", "_region"]
):
    """A selective test.

    Attributes
    ----------
    statistic : float
        As the function that made the test describes it.
    pvalue : float
        The selective p-value. It underflows to 0 below about 1e-308.
    log_pvalue : float
        Its natural logarithm, which does not underflow.
    naive_pvalue : float
        The p-value that ignores how the clusters were found. It is *not* valid.
    intervals : array of shape (m, 2)
        The conditioning set: the values of the statistic at which the fit gives the
        same clusters, and any more extreme ones that were left unexplored. An end
        may be infinite.
    exact : bool
        False if `pvalue` is only an upper bound, which is still valid: the budget
        ran out, the data are rounded, or two spreads could not be pooled. It does not
        vouch for the null law, which for ``"sample cov"`` is approximate.
    noise : str
        The noise model: ``"sigma"``, ``"median"`` or ``"cov"`` after the argument,
        with ``" and row_cov"`` for dependent rows; ``"unknown cov"`` for Hotelling's
        test; ``"sample cov"`` for a feature's; ``"unknown sigma"`` for a joint F test.
    sigma : float or None
        The standard deviation of round noise, given or estimated by the median.
    df : int
        The degrees of freedom of the statistic; for an F, of its numerator.
    df_noise : int or None
        Those of the estimate of the noise, in an F or Student's test; fewer if that
        was widened for unequal spreads.
    pairs : tuple of (int, int)
        The clusters that were compared.
    """

    statistic: float
    pvalue: float
    log_pvalue: float
    naive_pvalue: float
    intervals: Array
    exact: bool
    noise: str
    sigma: float | None
    df: int
    df_noise: int | None
    pairs: tuple[tuple[int, int], ...]
    _limits: Limits | None
    _region: Region

    def _summary(self) -> Summary:
        names = "statistic pvalue naive_pvalue exact noise sigma df df_noise"
        facts = {name: getattr(self, name) for name in names.split()}
        if self.pvalue == 0:
            facts["pvalue"] = f"exp({float(self.log_pvalue):.4g})"
        return Summary(_name_pairs(self.pairs), facts)

    @public
    def confidence_interval(self, level: float = 0.95) -> tuple[float, float]:
        """Return an equal-tailed selective interval, in the units of `statistic`.

        For a feature, it covers the true difference of the two means. For a distance,
        which needs known noise, it covers the true difference along the observed
        direction, and so may reach below 0. Unexplored values widen it.
        """
        level = check_real(
            "level", level, lambda p: 0 < p < 1, "a number between 0 and 1"
        )
        if self._limits is None:
            raise ValueError(
                "An F test has no confidence interval, since its noise is unknown. "
                "Pass `sigma` or `cov`, or use `compare_features` for the difference "
                "in each column."
            )
        return self._limits.confidence_limits(level)


def summarise(
    rows: Rows,
    region: Region,
    noise: str,
    sigma: float | None,
    pairs: Sequence[tuple[int, int]],
) -> ComparisonResult:
    law, (log_pvalue, exact) = region.law, region.log_pvalue
    assert isinstance(law, Chi | Angle)
    return ComparisonResult(
        statistic=law.statistic,
        pvalue=math.exp(log_pvalue),
        log_pvalue=log_pvalue,
        naive_pvalue=region.naive_pvalue(),
        intervals=rows.export(region.intervals(), rows.widest_dtype),
        exact=exact,
        noise=noise,
        sigma=sigma,
        df=law.df,
        df_noise=law.df_noise if isinstance(law, Angle) else None,
        pairs=tuple(pairs),
        _limits=region if isinstance(law, Chi) else None,
        _region=region,
    )


@dataclass(frozen=True, eq=False, repr=False)
class ComparisonTable(Result, static=["pairs", "features", "noise"]):
    """Several selective tests. Indexing gives each as a `ComparisonResult`.

    Attributes
    ----------
    pairs : tuple of (int, int)
        The clusters of each test.
    features : tuple or None
        The column of each test, by its name in a data frame or else by its number.
    statistic, pvalue, log_pvalue, naive_pvalue, exact : arrays of shape (m,)
        As in `ComparisonResult`.
    adjusted_pvalue : array of shape (m,)
        `pvalue`, adjusted for the number of tests in this table.
    intervals : tuple of arrays
    noise : str
    """

    pairs: tuple[tuple[int, int], ...]
    features: tuple[Any, ...] | None
    statistic: Array
    pvalue: Array
    adjusted_pvalue: Array
    log_pvalue: Array
    naive_pvalue: Array
    exact: Array
    intervals: tuple[Array, ...]
    noise: str
    _tests: tuple[ComparisonResult, ...]

    def _summary(self) -> Summary:
        if self.features is None:
            headline = "pairs of clusters"
            keys = [*zip("ab", zip(*self.pairs, strict=True), strict=True)]
        else:
            headline = f"features of {_name_pairs(self.pairs[:1])}"
            keys = [("feature", self.features)]
        names = "statistic pvalue adjusted_pvalue naive_pvalue exact"
        columns = [(name, getattr(self, name)) for name in names.split()]
        facts = {"tests": len(self), "noise": self.noise}
        return Summary(headline, facts, keys + columns)

    def __len__(self) -> int:
        return len(self._tests)

    def __getitem__(self, index: int) -> ComparisonResult:
        return self._tests[index]

    def __iter__(self) -> Iterator[ComparisonResult]:
        return iter(self._tests)

    @public
    def confidence_interval(self, level: float = 0.95) -> Array:
        """Return each test's interval, as (m, 2); they are not adjusted for number."""
        limits = np.array([test.confidence_interval(level) for test in self._tests])
        backend = backend_of(self.statistic)
        with backend.scope():
            return backend.put(limits, self.statistic.dtype)

    def to_pandas(self) -> Any:
        """Return a `pandas.DataFrame` with a row for each test; this needs pandas."""
        pandas = importlib.import_module("pandas")
        a, b = zip(*self.pairs, strict=True)
        columns: dict[str, Any] = {"a": a, "b": b}
        if self.features is not None:
            columns["feature"] = self.features
        names = "statistic pvalue adjusted_pvalue log_pvalue naive_pvalue exact"
        columns |= {name: to_host(getattr(self, name)) for name in names.split()}
        return pandas.DataFrame(columns | {"noise": self.noise})


ADJUSTMENTS = "holm", "bh", "none"


def _adjusted(pvalues: Host, method: str) -> Host:
    order, count = np.argsort(pvalues), len(pvalues)
    ranked, ranks = pvalues[order], np.arange(1, count + 1)
    if method == "holm":
        ranked = np.maximum.accumulate(ranked * ranks[::-1])
    elif method == "bh":
        ranked = np.minimum.accumulate((ranked * (count / ranks))[::-1])[::-1]
    return np.minimum(ranked, 1)[np.argsort(order)]


def tabulate(
    rows: Rows,
    tests: Sequence[ComparisonResult],
    adjust: str,
    features: tuple[Any, ...] | None = None,
) -> ComparisonTable:
    def column(values: Any, dtype: Any = rows.widest_dtype) -> Array:
        return rows.export(np.array(values), dtype)

    pvalues = np.array([test.pvalue for test in tests])
    return ComparisonTable(
        pairs=tuple(test.pairs[0] for test in tests),
        features=features,
        statistic=column([test.statistic for test in tests]),
        pvalue=column(pvalues),
        adjusted_pvalue=column(_adjusted(pvalues, adjust)),
        log_pvalue=column([test.log_pvalue for test in tests]),
        naive_pvalue=column([test.naive_pvalue for test in tests]),
        exact=column([test.exact for test in tests], None),
        intervals=tuple(test.intervals for test in tests),
        noise=tests[0].noise,
        _tests=tuple(tests),
    )
