"""Data frames, series and xarray give what their arrays give, and lend their names."""

import datetime
import decimal
import tracemalloc

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr

import centroidal as ct
from centroidal import r
from centroidal._arrays import as_matrix
from centroidal._frames import _values
from centroidal.sklearn import KMeans

RNG = np.random.default_rng(0)
X = RNG.normal(size=(90, 3)) + 5 * np.eye(3)[np.arange(90) % 3]
WEIGHTS, COV = RNG.random(90), np.eye(3) + 0.25
NAMES = "mass", "width", "age"
PATH = {"condition": "path"}


def in_pandas(dtype):
    def make(values, names=NAMES):
        if values.ndim == 1:
            return pd.Series(values, dtype=dtype)
        return pd.DataFrame(values, columns=names).astype(dtype)

    return make


def by_column(frame, series):
    def make(values, names=NAMES):
        if values.ndim == 1:
            return series(values)
        return frame(dict(zip(names, values.T, strict=True)))

    return make


def in_xarray(values, names=NAMES):
    if values.ndim == 1:
        return xr.DataArray(values, dims="row")
    return xr.DataArray(values, dims=["row", "name"], coords={"name": list(names)})


KINDS = {
    "pandas": in_pandas("float64"),
    "nullable": in_pandas("Float64"),
    "pandas on Arrow": in_pandas("float64[pyarrow]"),
    "Polars": by_column(pl.DataFrame, pl.Series),
    "Arrow": by_column(pa.table, lambda values: pa.chunked_array([values])),
    "DataArray": in_xarray,
    "Dataset": by_column(
        lambda columns: xr.Dataset({k: ("row", v) for k, v in columns.items()}),
        in_xarray,
    ),
}
every_kind = pytest.mark.parametrize("hold", KINDS.values(), ids=KINDS)
MAIN = "pandas", "Polars", "DataArray"
main_kinds = pytest.mark.parametrize("hold", [KINDS[name] for name in MAIN], ids=MAIN)


@pytest.fixture(params=["at once", "by tiles"])
def either_route(request, monkeypatch):
    if request.param == "by tiles":
        monkeypatch.setattr(_values, "_FEW_ENTRIES", 0)
        monkeypatch.setattr(_values, "_TILE", (40, 2))


def f(points):
    return points[..., 0] * points[..., 1]


@ct.config(kernels="portable")
def everything(hold):
    x, weights, centers, cov = map(hold, (X, WEIGHTS, X[:3], COV))
    fit, model = ct.kmeans(x, 3, rng=0), KMeans(3, init=centers)
    plan = ct.integration_plan(x, 8, weights=weights, rng=0)
    return (
        ct.kmeans(x, 3, weights=weights, init=centers).centers,
        fit.predict(x),
        ct.lloyd_step(x, centers, weights=weights),
        ct.quadrature(x, 3, weights=weights, init=centers, rng=0).weights,
        ct.integrate(f, x, "all", weights=weights).error,
        plan.estimate(hold(f(plan.points))).estimate,
        ct.compare_clusters(x, fit, 0, 1, cov=cov, row_cov=weights, **PATH).pvalue,
        ct.compare_pairs(x, fit, **PATH).pvalue,
        ct.compare_features(x, fit, 0, 1, values=hold(X**2), **PATH).pvalue,
        ct.compare_jointly(x, fit, sigma=1).pvalue,
        as_matrix("x", ct.dither(hold(X.round()), rng=0)),
        r.kmeans_estimation(x, 3).objective,
        r.kmeans_inference(x, 3, 1, 2, iso=False, SigInv=cov).pval,
        r.integrate_kmeans(f, x, 3, seed=1),
        r.integrate_mc(f, x),
        model.fit_transform(x, sample_weight=weights),
        model.predict(x),
        model.score(x, sample_weight=weights),
    )


@pytest.fixture(scope="module")
def from_arrays():
    return everything(np.asarray)


@every_kind
def test_every_call_gives_what_the_array_gives(hold, from_arrays):
    np.testing.assert_equal(everything(hold), from_arrays)


@every_kind
def test_names_reach_the_results(hold):
    x = hold(X)
    fit = ct.kmeans(x, 3, rng=0)
    smooth = ct.dither(x, rng=0)
    results = (
        fit,
        ct.kmeans(smooth, 3),
        ct.quadrature(x, 3, method="centroid"),
        ct.integration_plan(x, 90),
        r.kmeans_estimation(x, 3),
        KMeans(3).fit(x).result_,
    )
    assert {result.columns for result in results} == {NAMES}
    assert type(smooth) is type(x)
    for data in x, X:  # The fit names the columns of a plain array.
        table = ct.compare_features(data, fit, 0, 1, features=["age", 0], **PATH)
        assert table.features == ("age", "mass")
    values = hold(X[:, :2], ["p", "q"])
    table = ct.compare_features(x, fit, 0, 1, values=values, features="q", **PATH)
    assert table.features == ("q",)


def test_names_are_plain_values_or_none():
    def names(x):
        return ct.kmeans(x, 2).columns

    assert names(X) is names(pd.Series(X[:, 0])) is names(xr.DataArray(X)) is None
    assert names(pl.Series(X[:, 0])) is None
    assert names(pl.Series("a", X[:, 0])) == names(pd.Series(X[:, 0], name="a"))
    assert names(pl.Series("a", X[:, 0])) == ("a",)
    days = pd.date_range("2020-01-01", periods=3)
    assert names(pd.DataFrame(X, columns=days))[0] == "2020-01-01 00:00:00"


def test_dither_keeps_the_index_and_reads_steps_by_name():
    x = pd.DataFrame(X.round(), columns=NAMES, index=np.arange(90)[::-1])
    steps = pd.Series([1, 0, 0], index=NAMES)
    change = (ct.dither(x, step=steps) - x).abs().max()
    assert change.between([0.4, 0, 0], [0.5, 0, 0]).all()
    pd.testing.assert_series_equal(ct.dither(x["age"], step=0), x["age"])
    assert ct.dither(pl.Series("a", X[:, 0]), step=0).equals(pl.Series("a", X[:, 0]))
    with pytest.raises(ValueError, match=r"`step`.*same order"):
        ct.dither(x, step=steps[::-1])


COUNTS = np.c_[np.arange(90), np.arange(90) % 2, np.arange(90) % 7]


@pytest.mark.parametrize(
    ("dtypes", "expected"),
    [
        (["int64", "bool", "float32"], "float64"),
        (["uint8", "bool", "float32"], "float32"),
        (["Int64", "boolean", "UInt8"], "int64"),
        (["Float32", "bool[pyarrow]", "int16[pyarrow]"], "float32"),
        ([object, object, "Sparse[float64]"], "float64"),
        ([pl.Int32, pl.Boolean, pl.Float64], "float64"),
        ([pl.Float32] * 3, "float32"),
        ([pl.Int128, pl.UInt8, pl.Decimal(5, 2)], "float64"),
    ],
)
def test_columns_of_mixed_types(either_route, dtypes, expected):
    types = dict(zip(NAMES, dtypes, strict=True))
    if isinstance(dtypes[0], str) or dtypes[0] is object:
        frame = pd.DataFrame(COUNTS, columns=NAMES).astype(types)
    else:
        frame = KINDS["Polars"](COUNTS).cast(types)
    found = as_matrix("x", frame)
    np.testing.assert_array_equal(found, COUNTS.astype(expected), strict=True)


def test_big_endian_columns_and_repeated_names(either_route):
    frame = pd.DataFrame({"a": X[:, 0].astype(">f8"), "b": COUNTS[:, 0].astype(">i4")})
    found = ct.kmeans(frame.set_axis(["a", "a"], axis=1), 3, rng=0)
    expected = ct.kmeans(np.c_[X[:, 0], COUNTS[:, 0]], 3, rng=0)
    np.testing.assert_array_equal(found.centers, expected.centers)


@pytest.mark.parametrize(
    "rows", [pd.Series([0, 1, 2], name="best"), pl.Series("best", [0, 1, 2])]
)
def test_row_numbers_in_a_series(rows):
    found = ct.kmeans(KINDS["pandas"](X), 3, init=rows)
    assert found.inertia == ct.kmeans(X, 3, init=X[:3]).inertia


def with_column(frame, column):
    return frame({"mass": X[:, 0], "odd": column})


DAY = datetime.date(2020, 1, 1)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (with_column(pd.DataFrame, ["1"] * 90), "text"),
        (with_column(pd.DataFrame, pd.Categorical([1, 2] * 45)), "categories"),
        (with_column(pd.DataFrame, pd.date_range(DAY, periods=90)), "Datetime"),
        (with_column(pd.DataFrame, [1.5] * 89 + ["2"]), "'2' at row 89"),
        (with_column(pd.DataFrame, X[:, 1] * 1j), "complex128"),
        (with_column(pl.DataFrame, ["1"] * 90), "text"),
        (with_column(pl.DataFrame, pl.Series(["a"] * 90, dtype=pl.Categorical)), "cat"),
        (with_column(pl.DataFrame, [DAY] * 90), "Date"),
        (with_column(pl.DataFrame, [[1, 2]] * 90), "List"),
        (pl.Series("odd", ["1"] * 90), "text"),
        (xr.Dataset({"odd": ("row", ["1"] * 90)}), "<U1"),
    ],
)
def test_a_column_that_is_not_numbers_is_named(either_route, x, message):
    for call in lambda: ct.kmeans(x, 2), lambda: KMeans(2).fit(x):
        with pytest.raises(TypeError, match=f"Column 'odd' of `.` holds {message}"):
            call()


def holed(value):
    return [value] * 70 + [None] + [value] * 19


@pytest.mark.parametrize(
    "x",
    [
        *(
            with_column(pd.DataFrame, pd.Series(holed(1), dtype=dtype))
            for dtype in ("float64", "Int64", "boolean", "int8[pyarrow]", object)
        ),
        pd.DataFrame({"odd": pd.array(holed(1))}),
        pd.Series(pd.array(holed(True)), name="odd"),
        *(
            with_column(frame, holed(value))
            for frame in (pl.DataFrame, pa.table)
            for value in (1.0, 1, True, decimal.Decimal(1))
        ),
        with_column(pl.DataFrame, holed(1.0)).with_columns(odd=None).tail(1),
    ],
)
def test_an_empty_cell_is_named(either_route, x):
    row = 70 if len(x) > 1 else 0
    with pytest.raises(ValueError, match=rf"empty cell at row {row} .*column 'odd'"):
        ct.kmeans(x, 1)


@main_kinds
def test_every_call_names_the_column_of_a_nan(hold):
    x, bad = hold(X), hold(np.where(X[2, 1] == X, np.nan, X))
    fit, model = ct.kmeans(x, 3, rng=0), KMeans(3).fit(x)
    for name, call in [
        ("x", lambda: fit.predict(bad)),
        ("x", lambda: ct.lloyd_step(bad, X[:3])),
        ("x", lambda: ct.quadrature(bad, 4)),
        ("x", lambda: ct.integrate(f, x=bad, k=4)),
        ("x", lambda: ct.integration_plan(bad, 4)),
        ("x", lambda: ct.compare_clusters(bad, fit, 0, 1)),
        ("x", lambda: ct.compare_pairs(bad, fit)),
        ("x", lambda: ct.compare_jointly(bad, fit, sigma=1)),
        ("x", lambda: ct.dither(bad)),
        ("init", lambda: ct.kmeans(x, 3, init=bad[:3])),
        ("centers", lambda: ct.lloyd_step(x, bad[:3])),
        ("cov", lambda: ct.compare_clusters(x, fit, 0, 1, cov=bad[:3])),
        ("values", lambda: ct.compare_features(x, fit, 0, 1, values=bad)),
        ("X", lambda: r.kmeans_estimation(bad, 3)),
        ("X", lambda: r.kmeans_inference(bad, 3, 1, 2)),
        ("X", lambda: r.integrate_kmeans(f, bad, 3)),
        ("X", lambda: r.integrate_mc(f, bad)),
        ("X", lambda: KMeans(3).fit(bad)),
        ("X", lambda: model.predict(bad)),
        ("X", lambda: model.transform(bad)),
        ("X", lambda: model.score(bad)),
    ]:
        with pytest.raises(ValueError, match=f"`{name}` has NaN.* row 2 .*'width'"):
            call()


@main_kinds
@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["mass", "age", "width"], "'age' where .* has 'width'.*same order"),
        (["mass", "width", "year"], r"lacks \['age'\], and has \['year'\]"),
    ],
)
def test_other_columns_are_refused(hold, names, message):
    x, other, cov = hold(X), hold(X, names), hold(COV, names)
    fit = ct.kmeans(x, 3, rng=0)
    for name, call in [
        ("x", lambda: fit.predict(other)),
        ("x", lambda: ct.compare_clusters(other, fit, 0, 1)),
        ("init", lambda: ct.kmeans(x, 3, init=other[:3])),
        ("init", lambda: ct.kmeans(x, 3, init=ct.kmeans(other, 3))),
        ("init", lambda: ct.quadrature(x, 3, init=other[:3])),
        ("init", lambda: KMeans(3, init=other[:3]).fit(x)),
        ("centers", lambda: ct.lloyd_step(x, other[:3])),
        ("cov", lambda: ct.compare_pairs(x, fit, cov=cov)),
        ("cov", lambda: ct.compare_features(X, fit, 0, 1, cov=cov)),
        ("SigInv", lambda: r.kmeans_inference(x, 3, 1, 2, iso=False, SigInv=cov)),
    ]:
        with pytest.raises(ValueError, match=f"`{name}` .*{message}"):
            call()


def test_numbered_columns_match_by_position_unless_they_are_shuffled():
    named, numbered = KINDS["pandas"](X), pd.DataFrame(X)
    for data, other in (named, numbered), (numbered, named), (named, X), (X, named):
        fit = ct.kmeans(data, 3)
        np.testing.assert_array_equal(fit.predict(other), fit.labels)
    for model in ct.kmeans(numbered, 3), KMeans(3).fit(numbered):
        with pytest.raises(ValueError, match="same order"):
            model.predict(numbered[[1, 0, 2]])


@pytest.mark.parametrize(
    ("index", "message"),
    [
        (np.arange(90)[::-1], "another order: 89 where `.` has 0"),
        (np.arange(90) + 1, "other rows: 1 where `.` has 0"),
    ],
)
def test_another_index_is_refused(index, message):
    x, other = KINDS["pandas"](X), pd.Series(WEIGHTS, index)
    fit = ct.kmeans(x, 3)
    for name, call in [
        ("weights", lambda: ct.kmeans(x, 3, weights=other)),
        ("weights", lambda: ct.kmeans(x["age"], 3, weights=other)),
        ("weights", lambda: ct.lloyd_step(x, X[:3], weights=other)),
        ("weights", lambda: ct.integrate(f, x, "all", weights=other)),
        ("weights", lambda: ct.quadrature(x.to_xarray(), 3, weights=other.to_xarray())),
        ("values", lambda: ct.compare_features(x, fit, 0, 1, values=other)),
        ("row_cov", lambda: ct.compare_pairs(x, fit, sigma=1, row_cov=other)),
        ("sample_weight", lambda: KMeans(3).fit(x, sample_weight=other)),
    ]:
        with pytest.raises(ValueError, match=f"`{name}` has .*{message}.*to_numpy"):
            call()


def test_chains_in_xarray():
    draws, dims = X.reshape(2, 45, 3), ("chain", "draw")
    variables = {name: (dims, draws[..., i]) for i, name in enumerate(NAMES)}
    posterior = xr.Dataset(variables, {"draw": range(45)})
    weights = posterior["age"] ** 2
    expected = ct.quadrature(draws, 4, weights=weights.to_numpy(), rng=0)
    for x in posterior, posterior.to_dataarray().transpose(*dims, ...):
        rule = ct.quadrature(x, 4, weights=weights, rng=0)
        np.testing.assert_array_equal(rule.weights, expected.weights)
        assert rule.columns == NAMES
        with pytest.raises(ValueError, match="another order"):
            ct.quadrature(x, 4, weights=weights[:, ::-1])
    with pytest.raises(ValueError, match=r"dimensions.*to_stacked_array"):
        ct.quadrature(posterior.assign(mean=weights.mean("draw")), 4)


def test_xarray_keeps_its_data_where_they_are():
    data = jnp.asarray(X)
    assert as_matrix("x", in_xarray(data)) is data
    with pytest.raises(TypeError, match="same library and device"):
        ct.kmeans(X, 3).predict(in_xarray(data))


def test_xarray_on_dask_stays_lazy():
    for hold in in_xarray, KINDS["Dataset"]:
        x = hold(X).chunk(row=40)
        assert not isinstance(as_matrix("x", x), np.ndarray)
        fit = ct.kmeans(x, 3, init=[0, 1, 2])
        assert fit.columns == NAMES
        np.testing.assert_array_equal(fit.centers, ct.kmeans(X, 3, init=X[:3]).centers)


def test_frames_that_are_lazy_or_empty():
    with pytest.raises(TypeError, match=r"lazy.*`collect`"):
        ct.kmeans(X, 3).predict(KINDS["Polars"](X).lazy())
    for x in pd.DataFrame(), pl.DataFrame(), KINDS["Polars"](X[:0]):
        with pytest.raises(ValueError, match="at least one row"):
            ct.kmeans(x, 1)


@every_kind
def test_a_large_frame_is_copied_once_at_most(hold):
    values = np.arange(1_200_000.0).reshape(-1, 3)
    x = hold(values)
    as_matrix("x", hold(values[:30_000]))  # Imports take memory too.
    tracemalloc.start()
    try:
        matrix = as_matrix("x", x)
        np.ascontiguousarray(matrix)  # As the engine does.
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 1.3 * values.nbytes
    np.testing.assert_array_equal(matrix, values)


def test_a_frame_around_an_array_is_not_copied():
    values = np.zeros((100_000, 3))
    assert np.shares_memory(as_matrix("x", pd.DataFrame(values, copy=False)), values)
