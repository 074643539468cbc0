"""Cases in which a plausible selective test gives p-values that are too small."""

import numpy as np
import pandas as pd
import pytest
import scenarios
from scipy import stats

import centroidal as ct
from centroidal.sklearn import KMeans


def rejected(study, runs):
    rng = np.random.default_rng(7)
    with ct.config(kernels="cpu", threads=1):
        return np.mean([study(rng).test.pvalue < 0.05 for _ in range(runs)])


def test_a_column_of_noise_when_k_is_one_too_large():
    assert rejected(scenarios.one_cluster_too_many(60, 0.9, budget=0.1), 250) < 0.08


@pytest.mark.parametrize("data", [scenarios.mostly_rounded, scenarios.log_of_counts])
def test_dither_fills_the_lanes_of_an_irregular_grid(rng, data):
    x = data(rng)
    low, high = np.quantile(x[:, 0], [0.1, 0.9])
    inner = np.sort(ct.dither(x, rng)[:, 0])
    inner = inner[(low < inner) & (inner < high)]
    # The widest of m random gaps is about log(m) times their mean.
    assert np.diff(inner).max() < 12 * np.diff(inner).mean()


def test_repeats_side_by_side_are_seen(rng):
    x = np.repeat(rng.normal(size=(1000, 2)), 4, axis=0)
    fit = ct.kmeans(x, 3, init="random", rng=0)
    assert not ct.compare_clusters(x, fit, 0, 1, sigma=1, condition="path").exact


@pytest.fixture
def groups(rng):
    x = pd.DataFrame(rng.normal(size=(40, 3)), index=rng.permutation(40))
    x.iloc[:20, 0] += 10
    return x, ct.kmeans(x, 2, rng=0)


@pytest.mark.parametrize("scale", [1, 1e-170])
def test_a_column_with_no_spread_gets_no_small_pvalue(groups, scale):
    x, fit = groups
    values = fit.labels * 1.0 if scale == 1 else x[1].to_numpy() * scale
    (test,) = ct.compare_features(x, fit, 0, 1, values=values)
    assert (test.pvalue, test.exact) == (1, False)


def test_values_in_another_order_are_refused(groups):
    x, fit = groups
    with pytest.raises(ValueError, match="another order"):
        ct.compare_features(x, fit, 0, 1, values=x.sort_index())


@pytest.mark.parametrize(("names", "feature"), [([2, 0, 1], 2), (["a", "b", "a"], "a")])
def test_an_ambiguous_column_is_refused(groups, names, feature):
    x = groups[0].set_axis(names, axis=1)
    with pytest.raises(ValueError, match="more than one column"):
        ct.compare_features(x, ct.kmeans(x, 2, rng=0), 0, 1, features=feature)


def test_an_estimator_stands_for_its_fit(groups):
    x, fit = groups
    model = KMeans(2, random_state=0).fit(x)
    found, expected = (ct.compare_clusters(x, each, 0, 1) for each in (model, fit))
    assert found.log_pvalue == expected.log_pvalue


@pytest.mark.parametrize("few", [1, 2, 3, 6, 30])
def test_a_small_cluster_has_its_own_degrees_of_freedom(rng, few):
    for _ in range(5):
        x = rng.normal(size=(200 + few, 2))
        x[:few] = x[:few] * 3 + [1e4, 4]
        fit = ct.kmeans(x, 2, init=[0, few])
        test = ct.compare_features(x, fit, 0, 1, features=1)[0]
        assert not test.exact
        if few == 1:
            assert test.pvalue == 1
            continue
        t = stats.ttest_ind(x[:few, 1], x[few:, 1], equal_var=False).statistic
        hsu = 2 * stats.t.sf(abs(t), few - 1)
        assert 0.9 * hsu < test.pvalue < 1.2 * hsu**0.5
        assert test.naive_pvalue == pytest.approx(test.pvalue, rel=1e-3)
