"""Labelled data that would be misread if their labels or types were ignored."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from jobs import X
from scipy.spatial.distance import cdist

import centroidal as ct
from centroidal import plot
from centroidal.sklearn import KMeans


def first(points):
    return points[:, 0]


@pytest.mark.parametrize(("dtype", "far"), [("f8", 1e9), ("f4", 1e6), (">f4", 1e20)])
def test_a_far_row_spoils_no_other_distance(dtype, far):
    x = np.vstack([X, [far, 0, 0]]).astype(dtype)
    model = KMeans(3, random_state=0).fit(x)
    expected = cdist(x, model.cluster_centers_)
    np.testing.assert_allclose(model.transform(x), expected, rtol=2e-7)
    assert model.cluster_centers_.itemsize == x.itemsize


def test_draws_in_the_wrong_place_are_refused():
    draws = xr.DataArray(X.reshape(20, 20, 3), dims=["chain", "draw", "column"])
    for wrong in (
        draws[..., 0],
        draws.transpose("draw", ...),
        draws.transpose("column", ...),
    ):
        with pytest.raises(ValueError, match="has the dimensions"):
            ct.integrate(first, wrong, "all")
    with pytest.raises(ValueError, match="`weights` has the dimensions"):
        ct.integrate(first, draws, "all", weights=abs(draws[..., 0]).T)
    found = ct.integrate(first, draws[..., 0].to_dataset(name="mu"), "all")
    assert found.estimate == pytest.approx(X[:, 0].mean())


def test_a_plans_values_keep_its_order():
    plan = ct.integration_plan(X, 16, rng=0)
    values = pd.DataFrame(plan.points, plan.indices, dtype="Float64")
    expected = plan.estimate(plan.points).estimate
    np.testing.assert_array_equal(plan.estimate(values).estimate, expected)
    with pytest.raises(ValueError, match="in another order"):
        plan.estimate(values.sort_index())


def as_dataset(columns):
    return xr.Dataset({name: ("row", values) for name, values in columns.items()})


@pytest.mark.parametrize(
    "kind", [pd.DataFrame, pl.DataFrame, as_dataset], ids=["pandas", "polars", "xarray"]
)
def test_long_integers_beside_floats_never_reach_f_rounded(kind):
    with pytest.raises(ValueError, match="float64 would round"):
        ct.integrate(first, kind({"i": 2**60 + np.arange(400), "x": X[:, 0]}), "all")
    fine = ct.integrate(first, kind({"i": np.arange(400), "x": X[:, 0] * 1e20}), "all")
    assert fine.estimate == 199.5


def test_numbers_as_names():
    frame = pd.DataFrame(X)
    with pytest.raises(ValueError, match=r"lacks \[0\]"):
        ct.kmeans(frame[[0, 1]], 2).predict(frame[[1, 2]])
    shifted, years = (frame.set_axis(np.arange(3) + i, axis=1) for i in (1, 2020))
    with pytest.raises(ValueError, match="more than one column"):
        plot.clusters(shifted, ct.kmeans(shifted, 2), columns=[1, 2])
    fit = ct.kmeans(years, 2, rng=0)
    table = ct.compare_features(years, fit, 0, 1, features=2021, condition="path")
    assert table.features == (2021,)
    ax = plot.clusters(years, fit, columns=years.columns[:0:-1])
    np.testing.assert_array_equal(ax.collections[0].get_offsets(), X[:, :0:-1])


def test_a_list_of_masked_rows():
    with pytest.raises(ValueError, match="masked at row 7, column 1"):
        ct.kmeans(list(np.ma.masked_equal(X, X[7, 1])), 2)


def test_summaries_show_the_digits_that_matter():
    result = ct.integrate(lambda p: 1000 + p[:, 0], [0.1, 0.2, 0.3, 0.4], "all")
    assert "1000.25" in repr(result)
    assert "48.851" in repr(ct.kmeans([48.851, 48.853], 2))
