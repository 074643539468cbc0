"""The pictures, read back from their axes."""

import io
import math

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib import cbook
from scipy import stats

import centroidal as ct
from centroidal import plot
from centroidal.sklearn import KMeans

NOISE = np.random.default_rng(0).normal(size=(60, 3))
GROUPS = NOISE + 7 * np.eye(3)[np.arange(60) % 3]
NOISE_FIT, FIT = (ct.kmeans(x, 3, rng=0) for x in (NOISE, GROUPS))


def dots(ax, index):
    return np.asarray(ax.collections[index].get_offsets())


def render(ax):
    ax.figure.savefig(io.BytesIO(), format="png")


def test_rows_take_their_clusters_colours(backend):
    x, held = backend.pair(GROUPS)
    fit = ct.kmeans(x, 3, rng=0)
    _, given = plt.subplots()
    ax = plot.clusters(x, fit, columns=(2, 0), max_rows=9, ax=given)
    assert ax is given
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("column 2", "column 0")
    np.testing.assert_array_equal(dots(ax, 0), held[::7, [2, 0]])
    np.testing.assert_array_equal(dots(ax, 1), backend.get(fit.centers)[:, [2, 0]])
    assert [(t.get_text(), *t.xy) for t in ax.texts] == [
        (str(number), *place) for number, place in enumerate(dots(ax, 1))
    ]
    rims = ax.collections[1].get_edgecolors()[:, :3]
    assert len(np.unique(rims, axis=0)) == 3
    np.testing.assert_array_equal(
        ax.collections[0].get_facecolors()[:, :3], rims[backend.get(fit.labels)[::7]]
    )


def test_an_estimator_stands_for_its_fit():
    model = KMeans(3, random_state=0).fit(GROUPS)
    ax = plot.clusters(GROUPS, model)
    np.testing.assert_array_equal(dots(ax, 1), model.cluster_centers_[:, :2])


def test_one_column_is_drawn_against_row_numbers():
    ax = plot.clusters(GROUPS[:, 0], ct.kmeans(GROUPS[:, 0], 2, rng=0), max_rows=30)
    np.testing.assert_array_equal(dots(ax, 0).T, [GROUPS[::2, 0], range(0, 60, 2)])
    assert ax.get_ylabel() == "row"


def test_other_coordinates_have_a_legend_instead_of_centres():
    fit = ct.kmeans(pd.DataFrame(GROUPS, columns=list("abc")), 3, rng=0)
    ax = plot.clusters(
        pd.DataFrame(NOISE[:, :2], columns=list("uv")), fit, centers=False
    )
    assert (len(ax.collections), ax.get_xlabel()) == (1, "u")
    assert [text.get_text() for text in ax.get_legend().texts] == ["0", "1", "2"]


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame], ids=["pd", "pl"])
def test_names_stay_text(frame):
    names = ["_hidden", r"$\nonsense$", "US$ less CA$"]
    x = frame(dict(zip(names, GROUPS.T, strict=True)))
    fit, rule = ct.kmeans(x, 3, rng=0), ct.quadrature(x, 5, rng=0)

    def shown(text):
        assert not cbook.is_math_text(text)
        return text.replace(r"\$", "$")

    # The names come from the frame, or else from the result.
    for ax in (
        plot.clusters(x, fit, columns=names[1:]),
        plot.clusters(GROUPS, fit, columns=names[1:]),
        plot.nodes(GROUPS, rule, columns=(1, names[2])),
    ):
        assert [shown(ax.get_xlabel()), shown(ax.get_ylabel())] == names[1:]
        np.testing.assert_array_equal(dots(ax, 0), GROUPS[:, 1:])
    ax = plot.features(ct.compare_features(x, fit, 0, 1, sigma=1))
    assert {shown(text.get_text()) for text in ax.get_yticklabels()} == set(names)
    render(ax)


def test_areas_of_nodes_follow_their_weights(backend):
    chains, held = backend.pair(NOISE.reshape(2, 30, 3))
    rule = ct.quadrature(chains, 6, method="centroid", rng=0)
    ax = plot.nodes(chains, rule)
    np.testing.assert_array_equal(dots(ax, 0), held.reshape(60, 3)[:, :2])
    np.testing.assert_array_equal(dots(ax, 1), backend.get(rule.nodes)[:, :2])
    areas = ax.collections[1].get_sizes()
    np.testing.assert_allclose(areas / areas.sum(), backend.get(rule.weights), 1e-6)


def test_a_million_rows_are_thinned(rng):
    x = rng.random((1_000_000, 2), np.float32)
    ax = plot.clusters(x, ct.kmeans(x, 40, init="random", max_iter=0, rng=0))
    assert (len(dots(ax, 0)), len(dots(ax, 1)), len(ax.texts)) == (20_000, 40, 0)
    (line, _) = plot.qq(x[:, 0]).lines
    assert len(line.get_ydata()) < 2000
    np.testing.assert_array_equal(line.get_ydata()[:50], np.sort(x[:, 0])[:50])
    assert line.get_ydata()[-1] == x[:, 0].max()


def error_of(a, b, sigma):
    return sigma * math.hypot(*NOISE_FIT.sizes[[a, b]] ** -0.5)


def law_of_distance(test):
    return stats.chi(3, scale=error_of(0, 1, 2))


def law_of_difference(test):
    return stats.norm(scale=error_of(0, 1, 2))


def law_of_f(test):
    return stats.f(test.df, test.df_noise)


def law_of_sampled_difference(test):
    values = NOISE[NOISE_FIT.labels < 2, 1]
    largest = error_of(0, 1, math.sqrt(len(values) * values.var()))
    return stats.rdist(test.df_noise, scale=largest)


GIVEN = NOISE, NOISE_FIT, 0, 1
TESTS = {
    law_of_distance: lambda: ct.compare_clusters(*GIVEN, sigma=2),
    law_of_f: lambda: ct.compare_clusters(*GIVEN),
    law_of_difference: lambda: ct.compare_features(*GIVEN, sigma=2)[1],
    law_of_sampled_difference: lambda: ct.compare_features(*GIVEN)[1],
}


def areas_of(ax):
    """Return the edges of the bins, and the area of each in each filled curve."""
    edges = ax.patches[0].get_data().edges
    heights = [np.nan_to_num(patch.get_data().values) for patch in ax.patches]
    return edges, *(height * np.diff(edges) for height in heights)


@pytest.mark.parametrize("law_of", TESTS)
def test_the_null_density_is_the_law_and_its_tail_the_pvalue(law_of):
    test = TESTS[law_of]()
    ax = plot.null_density(test)
    edges, naive, selective, tail, band = areas_of(ax)
    masses = np.diff(law_of(test).cdf(edges))
    assert masses.sum() > 0.997
    np.testing.assert_allclose(naive / naive.sum(), masses / masses.sum(), atol=1e-9)
    assert tail.sum() / selective.sum() == pytest.approx(test.pvalue, abs=2e-3)
    assert ax.collections[0].get_segments()[0][0, 0] == test.statistic

    middles = (edges[:-1, None] + edges[1:, None]) / 2
    inside = (test.intervals[:, 0] < middles) & (middles < test.intervals[:, 1])
    np.testing.assert_array_equal(band != 0, inside.any(axis=1))
    assert not selective[band == 0].any()

    near, selective, tail, _ = areas_of(plot.null_density(test, zoom=True))
    assert np.ptp(near) <= np.ptp(edges)
    assert tail.sum() / selective.sum() == pytest.approx(test.pvalue, abs=2e-3)


@pytest.mark.parametrize("sigma", [None, 1])
def test_a_statistic_far_out_is_shown(sigma):
    x = NOISE + 1e5 * (GROUPS - NOISE)
    test = ct.compare_clusters(x, ct.kmeans(x, 3, rng=0), 0, 1, sigma=sigma)
    ax = plot.null_density(test)
    edges, naive, selective, tail, _ = areas_of(ax)
    assert edges[naive.argmax()] <= edges[selective.argmax()] < test.statistic
    assert test.statistic < edges[-1]
    assert tail.sum() < 1e-30 * selective.sum()
    render(ax)


def test_features_come_in_order_with_their_intervals():
    table = ct.compare_features(GROUPS, FIT, 0, 1, sigma=1)
    order = np.argsort(table.log_pvalue)
    ax = plot.features(table, level=0.9)
    names = [text.get_text() for text in ax.get_yticklabels()]
    assert names == [f"column {j}" for j in order]
    ends = np.array(ax.collections[0].get_segments())[:, :, 0]
    np.testing.assert_array_equal(ends, table.confidence_interval(0.9)[order])
    np.testing.assert_array_equal(dots(ax, 1)[:, 0], table.statistic[order])
    is_white = (ax.collections[1].get_facecolors() == 1).all(axis=1)
    assert is_white.tolist() == [False, False, True]
    assert len(dots(plot.features(table, top=2), 1)) == 2


def test_a_long_interval_ends_in_an_arrow():
    table = ct.compare_features(*GIVEN, sigma=30, condition="path")
    ax = plot.features(table)
    reach = 3 * np.abs(table.statistic).max()
    count = np.sum(np.abs(table.confidence_interval()) > reach)
    arrows = np.concatenate([line.get_xdata() for line in ax.lines[1:]])
    assert np.abs(arrows).tolist() == [reach] * count != []


@pytest.mark.parametrize("gather", [lambda table: table, list])
def test_qq_of_tests(gather):
    table = ct.compare_pairs(NOISE, NOISE_FIT, sigma=1)
    naive, selective, _ = plot.qq(gather(table)).lines
    assert (naive.get_label(), selective.get_label()) == ("naive", "selective")
    assert selective.get_xdata().tolist() == [0.25, 0.5, 0.75]
    np.testing.assert_array_equal(selective.get_ydata(), np.sort(table.pvalue))
    np.testing.assert_array_equal(naive.get_ydata(), np.sort(table.naive_pvalue))


def test_qq_in_logs_keeps_a_pvalue_of_zero(backend):
    ax = plot.qq(backend.put([0.5, 0.0]), log=True)
    assert (ax.get_yscale(), *ax.lines[0].get_ydata()) == ("log", 1e-300, 0.5)


REPEATED = pd.DataFrame(GROUPS, columns=list("aba"))


def of_a_constant():
    return ct.compare_features(GROUPS, FIT, 0, 1, values=np.ones(60))[0]


def with_swapped_columns():
    x = pd.DataFrame(GROUPS, columns=list("abc"))
    return x[list("bac")], ct.kmeans(x, 3, rng=0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: plot.clusters(GROUPS, FIT.labels), "`fit` is a ndarray"),
        (lambda: plot.clusters(GROUPS[:, :2], FIT), "`centers=False`"),
        (lambda: plot.clusters(GROUPS[1:], FIT, centers=False), r"expected \(60, 3\)"),
        (lambda: plot.clusters(GROUPS, FIT, columns=(0, 3)), "`columns` is 3"),
        (lambda: plot.clusters(GROUPS, FIT, columns="a"), "`columns` names 'a'"),
        (lambda: plot.clusters(GROUPS, FIT, columns=(0, 1, 2)), "one or two"),
        (lambda: plot.clusters(REPEATED, FIT, columns="a"), "more than one column"),
        (lambda: plot.clusters(GROUPS, FIT, max_rows=0), "`max_rows` is 0"),
        (lambda: plot.clusters(*with_swapped_columns()), "same order"),
        (lambda: plot.nodes(GROUPS, FIT), "result of `quadrature`"),
        (lambda: plot.null_density(ct.compare_pairs(GROUPS, FIT)), r"`table\[0\]`"),
        (lambda: plot.null_density(of_a_constant()), "no noise"),
        (lambda: plot.features(ct.compare_pairs(GROUPS, FIT)), "whole clusters"),
        (lambda: plot.qq([0.5, np.nan]), "`tests` has nan"),
        (lambda: plot.qq([0.5, -1]), "`tests` has -1"),
        (lambda: plot.qq(NOISE), "1-D"),
    ],
)
def test_bad_arguments_leave_no_figure(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
    assert not plt.get_fignums()
