"""Many tests in one call: pairs, features, and their tables."""

import math
import pickle
import tracemalloc
from unittest import mock

import numpy as np
import pytest
from scipy import stats

import centroidal as ct
from centroidal._inference import _features

X = np.random.default_rng(0).normal(size=(60, 4)) + 5 * np.eye(3, 4)[np.arange(60) % 3]
FIT = ct.kmeans(X, 4, rng=0)


def test_pairs_are_single_tests_with_holms_adjustment():
    table = ct.compare_pairs(X, FIT, sigma=1)
    assert table.pairs == ((0, 1), (0, 2), (0, 3), (1, 2), (1, 3), (2, 3))
    for pair, test, pvalue in zip(table.pairs, table, table.pvalue, strict=True):
        alone = ct.compare_clusters(X, FIT, *pair, sigma=1)
        assert test.pvalue == pvalue == alone.pvalue
        assert test.confidence_interval() == alone.confidence_interval()
    ranked = np.sort(table.pvalue)
    for pvalue, adjusted in zip(table.pvalue, table.adjusted_pvalue, strict=True):
        steps = [(6 - i) * p for i, p in enumerate(ranked) if p <= pvalue]
        assert adjusted == min(max(steps), 1)
    chosen = ct.compare_pairs(X, FIT, pairs=[(3, 1)], sigma=1, adjust="none")
    assert chosen.adjusted_pvalue == pytest.approx(table.pvalue[4:5], rel=1e-6)


@pytest.mark.parametrize("noise", [{}, {"sigma": "median"}, {"cov": np.eye(4) + 0.5}])
def test_features_together_are_as_each_alone(monkeypatch, noise):
    table = ct.compare_features(X, FIT, 0, 1, **noise)
    np.testing.assert_allclose(table.statistic, FIT.centers[0] - FIT.centers[1])
    np.testing.assert_allclose(
        table.adjusted_pvalue, stats.false_discovery_control(table.pvalue)
    )
    monkeypatch.setattr(_features, "_WIDEST_BATCH", 1)
    alone = ct.compare_features(X, FIT, 0, 1, features=[3, 2, 1, 0], **noise)
    assert alone.features == (3, 2, 1, 0)
    np.testing.assert_allclose(alone.log_pvalue[::-1], table.log_pvalue, 1e-6)
    np.testing.assert_allclose(
        alone.confidence_interval()[::-1], table.confidence_interval(), 1e-5
    )


def test_the_naive_default_for_a_feature_is_students_test():
    table = ct.compare_features(X, FIT, 0, 1)
    expected = stats.ttest_ind(X[FIT.labels == 0], X[FIT.labels == 1])
    np.testing.assert_allclose(table.naive_pvalue, expected.pvalue, rtol=1e-9)
    assert (table.noise, table[0].df_noise) == ("sample cov", expected.df[0])


def test_a_small_wide_cluster_widens_a_feature_test_as_welchs(rng):
    few, many = rng.normal([40, 1], 3, (20, 2)), rng.normal(size=(200, 2))
    x = np.vstack([few, many])
    test = ct.compare_features(x, ct.kmeans(x, 2, init=[0, 20]), 0, 1)[1]
    welch, student = (
        stats.ttest_ind(few[:, 1], many[:, 1], equal_var=pools)
        for pools in (False, True)
    )
    assert student.pvalue < 1e-5 < welch.pvalue < test.naive_pvalue
    assert test.df_noise < student.df
    assert test.log_pvalue == pytest.approx(math.log(welch.pvalue), rel=0.25)
    low, high = test.confidence_interval()
    assert high - low == pytest.approx(np.ptp(welch.confidence_interval()), rel=0.25)


def test_both_readings_of_a_feature_share_the_budget():
    with mock.patch.object(
        _features, "find_regions", wraps=_features.find_regions
    ) as find:
        ct.compare_features(X, FIT, 0, 1)
    assert [call.kwargs["n_tests"] for call in find.call_args_list] == [8]


def test_default_limits_plug_in_the_pairs_covariance_and_agree_with_the_pvalue():
    table = ct.compare_features(X, FIT, 0, 1)
    given = ct.compare_features(X, FIT, 0, 1, cov=np.cov(X[FIT.labels < 2].T))
    level = 1 - np.median(table.pvalue)
    expected, doubtful = given.confidence_interval(level), table.pvalue >= 1 - level
    assert 0 < doubtful.sum() < 4
    expected[doubtful] = np.clip(expected[doubtful], [-np.inf, 0], [0, np.inf])
    restored = pickle.loads(pickle.dumps(table))
    # The noise within the clusters alone can only push the ends out.
    outwards = (restored.confidence_interval(level) - expected) * [-1, 1]
    same = np.abs(outwards) <= 1e-5 * np.abs(expected)
    assert np.all(same | (outwards > 0))
    assert 0 < same.sum() < same.size


def test_limits_are_refused_once_the_values_have_changed():
    values = X.copy()
    table = ct.compare_features(X, FIT, 0, 1, values=values)
    values[:, 0] *= 2
    with pytest.raises(ValueError, match="have changed"):
        table.confidence_interval()


def test_values_have_no_unit_and_may_be_constant_or_mark_a_cluster(backend):
    x, held = backend.pair(X)
    values = np.c_[held[:, 0] * -(2.0**20), np.full(60, 0.1), FIT.labels == 0]
    fit = ct.kmeans(x, 4, init=FIT._recipe.seedings[0].rows)
    table = ct.compare_features(
        x, fit, 0, 1, values=backend.put(values), condition="path"
    )
    on_host = ct.kmeans(held, 4, init=FIT._recipe.seedings[0].rows)
    expected = ct.compare_features(held, on_host, 0, 1, condition="path")
    pvalues = backend.get(table.pvalue)
    assert pvalues[:2] == pytest.approx([expected.pvalue[0], 1], rel=1e-5)
    assert pvalues[2] == 1
    assert backend.get(table.exact)[:2].all()
    assert backend.get(table.confidence_interval())[1].tolist() == [0, 0]


def test_many_more_columns_than_rows_need_no_square_matrix(rng):
    x = rng.normal(size=(30, 12_000))
    x[:15, :3000] += 4
    fit = ct.kmeans(x, 2, rng=0)
    tracemalloc.start()
    try:
        table = ct.compare_features(x, fit, 0, 1, features=range(2980, 3020))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 100e6
    assert np.mean(table.adjusted_pvalue[:20] < 0.05) > 0.6
    assert np.mean(table.adjusted_pvalue[20:] < 0.05) < 0.2


def test_data_frames_in_and_out():
    pandas = pytest.importorskip("pandas", reason="needs pandas")
    frame = pandas.DataFrame(X, columns=list("pqrs"))
    table = ct.compare_features(frame, FIT, 2, 1, features=["s", 0], budget=math.inf)
    found = table.to_pandas()
    assert found[["a", "b", "feature"]].to_numpy().tolist() == [
        [2, 1, "s"],
        [2, 1, "p"],
    ]
    expected = ct.compare_features(X, FIT, 2, 1).pvalue[[3, 0]]
    np.testing.assert_allclose(found["pvalue"], expected, 1e-6)
    assert "feature" not in ct.compare_pairs(frame, FIT).to_pandas()
