"""Pictures of fits, rules and tests. They need Matplotlib, from the ``plot`` extra.

Each function draws on `ax`, or on a new figure if there is none, and returns the axes.
"""

from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from ._arrays import Array, Host, as_matrix, to_host
from ._checks import check_integer
from ._clustering import KMeansResult
from ._frames import Columns, check_columns, columns_of
from ._inference import ComparisonResult, ComparisonTable
from ._quadrature import QuadratureRule
from ._quadrature._sample import read_sample

__all__ = ["clusters", "features", "nodes", "null_density", "qq"]

_SELECTIVE, _NAIVE, _ACCENT = "C0", "0.55", "C1"
_MOST_NUMBERED_CENTERS = 30
_QQ_POINTS = 1000


def _axes(ax: Axes | None) -> Axes:
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def _check_type(name: str, value: Any, kind: type, maker: str) -> None:
    if not isinstance(value, kind):
        raise TypeError(
            f"`{name}` is of type {type(value).__name__}. Pass the result of {maker}."
        )


def _check_shape(x: Array, n: int, d: int, maker: str, way_out: str = "") -> None:
    if tuple(x.shape) != (n, d):
        raise ValueError(
            f"`x` has shape {tuple(x.shape)}; expected {(n, d)}. "
            f"Pass the data that `{maker}` was made from{way_out}."
        )


def _choose_columns(columns: Any, names: Columns, d: int) -> list[int]:
    if columns is None:
        return [0, 1][:d]
    chosen = list(columns) if isinstance(columns, list | tuple) else [columns]
    if len(chosen) not in (1, 2):
        raise ValueError(f"`columns` is {columns!r}. Pass one or two columns.")
    places = {name: i for i, name in enumerate(names or ()) if isinstance(name, str)}
    for column in chosen:
        if isinstance(column, str) and column not in places:
            raise ValueError(
                f"`columns` names {column!r}, which is no column. Pass column "
                "numbers, or names of the columns of a data frame."
            )
    return [
        check_integer("columns", places.get(column, column), low=0, high=d - 1)
        for column in chosen
    ]


def _column_name(name: Any) -> str:
    """Escape dollar signs, between which Matplotlib would read a formula."""
    return f"column {name}" if isinstance(name, int) else str(name).replace("$", r"\$")


class _View:
    """Evenly spaced rows of `x` in two of its columns, or in one beside row numbers."""

    def __init__(self, x: Array, names: Columns, columns: Any, max_rows: int) -> None:
        self.n, d = x.shape
        self.columns = _choose_columns(columns, names, d)
        self.names = [_column_name((names or range(d))[j]) for j in self.columns]
        self.step = -(-self.n // check_integer("max_rows", max_rows, low=1))
        self.rows = self._fetch(x, self.step, np.arange(0, self.n, self.step))

    def place(self, points: Array) -> tuple[Host, Host]:
        """Return the coordinates of centres or nodes, which have no row numbers."""
        return self._fetch(points, 1, np.full(points.shape[0], (self.n - 1) / 2))

    def _fetch(self, x: Array, step: int, heights: Host) -> tuple[Host, Host]:
        # One plain slice, which any source can read, holds just the chosen columns.
        low, high = min(self.columns), max(self.columns)
        part = to_host(x[::step, low : high + 1 : high - low or 1]).astype(np.float64)
        across, *up = (part[:, int(j > low)] for j in self.columns)
        return across, up[0] if up else heights

    def draw(self, ax: Axes | None, **style: Any) -> Axes:
        ax, count = _axes(ax), len(self.rows[0])
        size = float(np.clip(12_000 / count, 2, 24))
        # As pixels, thousands of dots keep a PDF or SVG small.
        ax.scatter(*self.rows, size, linewidths=0, rasterized=count > 2000, **style)
        ax.set(xlabel=self.names[0], ylabel=[*self.names, "row"][1])
        return ax


def _palette() -> Host:
    """Return Matplotlib's ten usual colours, and then their ten tints."""
    pairs = mpl.colormaps["tab20"](np.arange(20))
    return np.concatenate([pairs[::2], pairs[1::2]])


def clusters(
    x: Array,
    fit: KMeansResult,
    *,
    columns: Any = None,
    centers: bool = True,
    max_rows: int = 20_000,
    ax: Axes | None = None,
) -> Axes:
    """Draw rows in the colours of their clusters, and the centres with their numbers.

    Parameters
    ----------
    x : array or data frame of shape (n, d) or (n,)
        The data that `fit` was made from. With ``centers=False``, any other
        coordinates of the same rows, such as an embedding.
    fit : KMeansResult
        Colours repeat past 20 clusters, and centres have no numbers past 30.
    columns : int, str or a pair of them, optional
        The columns to draw, by number or name; by default the first two. A single
        column is drawn against the row's number.
    centers : bool
        Whether to draw the centres.
    max_rows : int
        At most this many rows are read and drawn, evenly spaced through `x`.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import centroidal as ct
    >>> from centroidal import plot
    >>> from centroidal.datasets import penguins
    >>> x = penguins().data[:, :2]
    >>> ax = plot.clusters(x, ct.kmeans(x, 3, rng=0))
    """
    _check_type("fit", fit, KMeansResult, "`kmeans`")
    names, x = columns_of(x), as_matrix("x", x)
    (k, d), n = fit.centers.shape, fit.labels.shape[0]
    if centers:
        way_out = ", or other columns of the same rows with `centers=False`"
        _check_shape(x, n, d, "fit", way_out)
        check_columns("x", names, "the fit", fit.columns)
        names = names or fit.columns
    else:
        _check_shape(x, n, x.shape[1], "fit", ", or other columns of the same rows")
    view = _View(x, names, columns, max_rows)
    colors = np.resize(_palette(), (k, 4))
    labels = to_host(as_matrix("fit.labels", fit.labels)[:: view.step, :])[:, 0]
    ax = view.draw(ax, c=colors[labels], alpha=0.7)
    if centers:
        places = view.place(fit.centers)
        numbered = k <= _MOST_NUMBERED_CENTERS
        size, face = (190, "white") if numbered else (9, "black")
        rims = colors.tolist() if numbered else face
        ax.scatter(*places, size, face, edgecolors=rims, linewidths=1.5)
        for number, place in enumerate(zip(*places, strict=True) if numbered else ()):
            ax.annotate(str(number), place, c="k", ha="center", va="center_baseline")
    elif k <= len(_palette()):
        for number, color in enumerate(colors):
            ax.plot([], [], "o", color=color, label=str(number))
        ax.legend(title="cluster", loc="center left", bbox_to_anchor=(1, 0.5))
    return ax


def nodes(
    x: Array,
    rule: QuadratureRule,
    *,
    columns: Any = None,
    max_rows: int = 20_000,
    ax: Axes | None = None,
) -> Axes:
    """Draw a rule's nodes over its sample, with areas in proportion to their weights.

    Parameters
    ----------
    x : array or data frame of shape (n, d), (n,) or (chain, draw, d)
        The sample that `rule` was made from.
    rule : QuadratureRule
    columns : int, str or a pair of them, optional
        As for `clusters`.
    max_rows : int
        At most this many rows are read and drawn, evenly spaced through `x`.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import numpy as np
    >>> import centroidal as ct
    >>> from centroidal import plot
    >>> x = np.random.default_rng(0).normal(size=(2000, 2))
    >>> ax = plot.nodes(x, ct.quadrature(x, 16, rng=0))
    """
    _check_type("rule", rule, QuadratureRule, "`quadrature`")
    sample = read_sample(x, None)
    names, x = sample.columns, sample.x
    _check_shape(x, rule.labels.shape[0], rule.nodes.shape[1], "rule")
    check_columns("x", names, "the rule", rule.columns)
    view = _View(x, names or rule.columns, columns, max_rows)
    ax = view.draw(ax, color="0.7", alpha=0.6, label="sample")
    weights = to_host(rule.weights)
    areas = weights * min(2500, 200 / weights.max())
    style: dict[str, Any] = {"edgecolors": "white", "linewidths": 0.5, "alpha": 0.9}
    ax.scatter(*view.place(rule.nodes), areas, _SELECTIVE, label="nodes", **style)
    return ax


def _pvalue_text(pvalue: float, exact: bool = True) -> str:
    if pvalue < 1e-300:
        return "p < 1e-300"
    return f"p {'=' if exact else '≤'} {pvalue:.2g}"


def null_density(
    test: ComparisonResult, *, zoom: bool = False, ax: Axes | None = None
) -> Axes:
    """Draw a test's null density, its conditioning set and its statistic.

    The naive density is the usual one. The selective density is that one cut down to
    the set, and after k-means++ weighed by the chance of the seeds. The dark share of
    its area is the p-value. Each is scaled to its own peak.

    Parameters
    ----------
    test : ComparisonResult
        One test, such as ``table[0]``.
    zoom : bool
        Leave out the naive density, which is often far wider and far away.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import numpy as np
    >>> import centroidal as ct
    >>> from centroidal import plot
    >>> x = np.random.default_rng(0).normal(size=(100, 2))
    >>> ax = plot.null_density(ct.compare_clusters(x, ct.kmeans(x, 3, rng=0), 0, 1))
    """
    maker = "`compare_clusters`, or one test of a table, as `table[0]`"
    _check_type("test", test, ComparisonResult, maker)
    null, ax = test._region.null_density(zoom=zoom), _axes(ax)
    naive, selective = (d / (d.max() or 1) for d in (null.naive, null.selective))

    def fill(heights: Host, color: str, opacity: float, label: str) -> None:
        # The outline shows a peak that is narrower than a pixel.
        style: dict[str, Any] = {"fc": (color, opacity), "ec": color, "lw": 0.8}
        heights = np.where(heights != 0, heights, np.nan)
        ax.stairs(heights, null.edges, fill=True, label=label, **style)

    if not zoom:
        fill(naive, _NAIVE, 0.4, f"naive null, {_pvalue_text(test.naive_pvalue)}")
    fill(selective, _SELECTIVE, 0.3, "selective null")
    label = f"its tail, {_pvalue_text(test.pvalue, test.exact)}"
    fill(selective * null.is_extreme, _SELECTIVE, 1, label)
    fill(-0.04 * null.in_set, "C2", 1, "conditioning set")
    ax.vlines(test.statistic, -0.04, 1.1, colors=_ACCENT, ls=":", label="observed")
    ax.set(xlabel=null.statistic_name, ylabel="density, relative to its peak")
    # The room above the curves is the legend's.
    ax.set(ylim=(-0.04, 1.55), yticks=[0, 0.5, 1])
    ax.legend(loc="upper left", ncols=2, frameon=False, fontsize="small")
    return ax


def features(
    table: ComparisonTable,
    *,
    level: float = 0.95,
    top: int = 20,
    ax: Axes | None = None,
) -> Axes:
    """Draw each feature's difference and selective interval, least p-value first.

    A dot is filled if its `adjusted_pvalue` is below ``1 - level``. The intervals are
    not adjusted, neither for their number nor for being those of the `top` features.
    An arrow ends one that goes past three times the largest difference drawn.

    Parameters
    ----------
    table : ComparisonTable
        From `compare_features`.
    level : float
        The level of the intervals.
    top : int
        The most features to draw.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import numpy as np
    >>> import centroidal as ct
    >>> from centroidal import plot
    >>> x = np.random.default_rng(0).normal(size=(100, 3))
    >>> x[:50, 0] += 8
    >>> ax = plot.features(ct.compare_features(x, ct.kmeans(x, 2, rng=0), 0, 1))
    """
    _check_type("table", table, ComparisonTable, "`compare_features`")
    if table.features is None:
        raise ValueError(
            "`table` compares whole clusters. Pass the result of `compare_features`."
        )
    order = np.argsort(to_host(table.log_pvalue), kind="stable")
    order = order[: check_integer("top", top, low=1)]
    limits = np.array([table[i].confidence_interval(level) for i in order])
    differences = to_host(table.statistic)[order]
    rejected = to_host(table.adjusted_pvalue)[order] < 1 - level
    reach = 3 * np.abs(differences).max() or 1.0
    ends, heights = np.clip(limits, -reach, reach), np.arange(len(order))

    ax = _axes(ax)
    ax.axvline(0, color=_NAIVE, linewidth=0.8)
    ax.hlines(heights, ends[:, 0], ends[:, 1], colors=_SELECTIVE)
    for end, is_cut, arrow in zip(ends.T, (ends != limits).T, "<>", strict=True):
        ax.plot(end[is_cut], heights[is_cut], arrow, color=_SELECTIVE, markersize=5)
    faces = np.where(rejected, _SELECTIVE, "white").tolist()
    ax.scatter(differences, heights, c=faces, edgecolors=_SELECTIVE, zorder=3)
    ax.set_yticks(heights, [_column_name(table.features[i]) for i in order])
    a, b = table.pairs[0]
    label = f"mean in cluster {a} less mean in {b}, with {100 * level:g}% interval"
    ax.set(xlabel=label, ylim=(len(order) - 0.5, -0.5))
    return ax


def _pvalues_by_kind(tests: Any) -> dict[str, Array]:
    if isinstance(tests, ComparisonTable):
        return {"naive": tests.naive_pvalue, "selective": tests.pvalue}
    is_list = isinstance(tests, Sequence) and len(tests) > 0
    if is_list and all(isinstance(test, ComparisonResult) for test in tests):
        return {
            "naive": np.array([test.naive_pvalue for test in tests]),
            "selective": np.array([test.pvalue for test in tests]),
        }
    return {"p-values": tests}


def _sorted_pvalues(pvalues: Any) -> Host:
    matrix = to_host(as_matrix("tests", pvalues))
    if matrix.shape[1] != 1:
        raise ValueError(f"`tests` has shape {matrix.shape}. Pass 1-D p-values.")
    ranked = np.sort(matrix[:, 0].astype(np.float64))
    for extreme in ranked[0], ranked[-1]:
        if not 0 <= extreme <= 1:
            raise ValueError(f"`tests` has {extreme}. Pass p-values, from 0 to 1.")
    return ranked


def qq(tests: Any, *, log: bool = False, ax: Axes | None = None) -> Axes:
    """Draw sorted p-values against uniform quantiles.

    Under the null hypothesis, valid p-values lie on the diagonal or above it.

    Parameters
    ----------
    tests : ComparisonTable, sequence of ComparisonResult, or array of shape (m,)
        Tests, whose selective and naive p-values are both drawn; or any p-values.
        Of more than 1000, the smallest are drawn and a spread of the rest.
    log : bool
        Whether both axes are logarithmic. A p-value of 0 is then drawn at 1e-300.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import numpy as np
    >>> from centroidal import plot
    >>> ax = plot.qq(np.random.default_rng(0).random(500))
    """
    kinds = {name: _sorted_pvalues(p) for name, p in _pvalues_by_kind(tests).items()}
    ax = _axes(ax)
    for name, ranked in kinds.items():
        m = len(ranked)
        spread = [space(1, m, _QQ_POINTS) for space in (np.linspace, np.geomspace)]
        ranks = np.unique(np.rint(spread)).astype(int)
        drawn = np.maximum(ranked[ranks - 1], 1e-300 if log else 0)
        color = _NAIVE if name == "naive" else _SELECTIVE
        ax.plot(ranks / (m + 1), drawn, ".", color=color, label=name)
    diagonal = [1 / (m + 1) if log else 0, 1]
    ax.plot(diagonal, diagonal, color=_ACCENT, linewidth=1, zorder=1)
    ax.set(xlabel="uniform quantile", ylabel="p-value")
    if log:
        ax.set(xscale="log", yscale="log")
    if len(kinds) > 1:
        ax.legend(loc="best")
    return ax
