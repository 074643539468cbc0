"""The path test: its set, its level and its arithmetic."""

import math

import mpmath
import numpy as np
import pytest
from centroidal._inference._chi import log_tail
from oracles import CASES, nearest
from scipy import stats

import centroidal as ct
from centroidal._inference import _median


def path_test(x, fit, a=0, b=1, **noise):
    return ct.compare_clusters(x, fit, a, b, condition="path", **noise)


def assignments(x, rows, max_iter):
    """Return every assignment of a fit, or None if a cluster empties."""
    path = [nearest(x, x[rows])]
    for _ in range(max_iter):
        if len(set(path[-1])) < len(rows):
            return None
        means = [x[path[-1] == j].mean(axis=0) for j in range(len(rows))]
        path.append(nearest(x, means))
    return np.array(path).tolist()


def moved(x, labels, a, b, share):
    """Multiply the difference between the means of clusters a and b by `share`."""
    v = (labels == a) / np.sum(labels == a) - (labels == b) / np.sum(labels == b)
    return x + (share - 1) * np.outer(v, v @ x) / (v @ v)


def assert_refits_agree(x, rows, max_iter, a, b, **noise):
    fit = ct.kmeans(x, len(rows), init=rows, max_iter=max_iter)
    test = path_test(x, fit, a, b, **noise)
    ends = test.intervals[np.isfinite(test.intervals) & (test.intervals > 0)]
    grid = test.statistic * np.geomspace(0.01, 100, 30)
    original = assignments(x, rows, fit.n_iter)
    for phi in [*ends * (1 - 1e-7), *ends * (1 + 1e-7), *grid]:
        inside = any(low < phi < high for low, high in test.intervals)
        shifted = moved(x, fit.labels, a, b, phi / test.statistic)
        assert (assignments(shifted, rows, fit.n_iter) == original) == inside
        if inside:
            refit = ct.kmeans(shifted, len(rows), init=rows, max_iter=max_iter)
            np.testing.assert_array_equal(refit.labels, fit.labels)
    return len(test.intervals)


@pytest.mark.parametrize("name", CASES)
def test_refits_agree_with_the_set(kernels, name):
    case = CASES[name]
    noise = {"cov": case["covariance"], "sigma": case["sigma"]}
    start = np.array(case["X"]), case["init_rows"], case["max_iter"]
    assert_refits_agree(*start, *case["clusters"], **noise)


def test_refits_agree_with_sets_that_have_gaps(kernels, rng):
    pieces = []
    for _ in range(60):
        x = rng.normal(size=(30, 2)) + np.tile(rng.normal(0, 12, (5, 2)), (6, 1))
        if assignments(x, [0, 1, 2, 3, 4], 10):
            pieces.append(assert_refits_agree(x, [0, 1, 2, 3, 4], 10, 0, 1, sigma=1))
    assert sum(count > 1 for count in pieces) >= 5


def test_a_set_with_a_gap_on_every_backend(backend, rng):
    in_line = np.tile([[0, 0], [10, 0], [40, 0]], (50, 1))
    x, held = backend.pair(rng.normal(size=(150, 2)) * 0.1 + in_line)
    test = path_test(x, ct.kmeans(x, 3, init=[0, 1, 2]), sigma=1)
    assert assert_refits_agree(held.astype(float), [0, 1, 2], 9, 0, 1, sigma=1) == 2
    expected = path_test(held, ct.kmeans(held, 3, init=[0, 1, 2]), sigma=1).intervals
    np.testing.assert_allclose(backend.get(test.intervals), expected, rtol=1e-7)


def null_tests(rng, runs, make, noise, **options):
    tests, refused = [], 0
    while len(tests) < runs:
        x = make()
        fit = ct.kmeans(x, 3, init="random", rng=rng, **options)
        try:
            tests.append(path_test(x, fit, **noise))
        except ValueError:
            refused += 1
            assert refused < runs / 4
    return tests


@pytest.mark.parametrize("kind", ["round", "cov", "singular", "stopped", "float32"])
def test_null_pvalues_are_uniform(rng, kind):
    mixing = {
        "cov": np.array([[1, 5, 0], [0, 2, 0.3], [0, 0, 0.1]]),
        "singular": np.array([[1, 0, 1], [0, 2, 2]]),
    }.get(kind, 2 * np.eye(2))
    noise = {"cov": mixing.T @ mixing} if kind in ("cov", "singular") else {"sigma": 2}
    options = {"tol": 0.05, "max_iter": 3} if kind == "stopped" else {}

    def make():
        x = rng.normal(size=(40, len(mixing))) @ mixing + 1000
        return x.astype("float32" if kind == "float32" else "float64")

    tests = null_tests(rng, 1000, make, noise, **options)
    pvalues = np.array([test.pvalue for test in tests])
    assert stats.kstest(pvalues, "uniform").pvalue > 0.001
    assert 0.03 < np.mean(pvalues < 0.05) < 0.07
    assert np.mean([test.naive_pvalue < 0.05 for test in tests]) > 0.3


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("step", [0.1, 0.2])
def test_ties_in_rounded_data_do_not_raise_the_level(rng, step, dtype):
    def make():
        return ((rng.normal(size=(150, 2)) / step).round() * step).astype(dtype)

    tests = null_tests(rng, 400, make, {"sigma": math.hypot(1, step / 12**0.5)})
    assert not all(test.exact for test in tests)
    assert np.mean([test.pvalue < 0.05 for test in tests]) < 0.07


@pytest.mark.parametrize(
    ("scales", "steps", "angle", "message"),
    [
        ([1, 1], [1, 1], 0, "repeat, or lie in lumps"),
        ([1, 5], [1e-9, 0.5], 0.8, "repeat, or lie in lumps"),
        ([1, 12], [1e-9, 0.05], 0, "column 1 of `x` takes few values|lumps"),
    ],
)
def test_coarse_rounding_is_refused_until_noise_undoes_it(
    backend, rng, scales, steps, angle, message
):
    steps = np.multiply(steps, scales)
    rounded = (rng.normal(0, scales, (300, 2)) / steps).round() * steps
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    cov = turn.T * np.square(scales) @ turn
    x = backend.put(rounded @ turn)
    with pytest.raises(ValueError, match=f"({message}).*add uniform noise"):
        path_test(x, ct.kmeans(x, 2, init="random", rng=0), cov=cov)
    x = backend.put((rounded + rng.uniform(-steps / 2, steps / 2, (300, 2))) @ turn)
    assert path_test(x, ct.kmeans(x, 2, init="random", rng=0), cov=cov).pvalue > 0.001


def test_a_binary_column_that_decides_the_clusters_is_named(rng):
    x = np.c_[rng.normal(size=300), 9 * rng.integers(2, size=300)]
    with pytest.raises(ValueError, match="column 1 of `x` takes few values"):
        path_test(x, ct.kmeans(x, 2, init="random", rng=0), cov=np.diag([1, 20]))


@pytest.mark.parametrize("sigma", [1, "median"])
def test_real_clusters_are_not_taken_for_rounding(rng, sigma):
    for n in [6, 30, 300, 3000] * 10:
        means = rng.normal(0, 10, (6, 2))
        x = rng.normal(np.tile(means, (n // 6, 1))).round(3)
        fit = ct.kmeans(x, 2, init="random", rng=rng)
        assert 0 <= path_test(x, fit, sigma=sigma).pvalue <= 1


def test_a_float32_cov_keeps_its_rank(rng):
    for d, correlation in (500, 0.9), (50, 0.999):
        cov = np.where(np.eye(d), 1, correlation)
        x = rng.multivariate_normal(np.zeros(d), cov, 40)
        fit = ct.kmeans(x, 2, init="random", rng=0)
        test = path_test(x, fit, cov=cov.astype(np.float32))
        assert test.df == d
        assert test.statistic == pytest.approx(
            path_test(x, fit, cov=cov).statistic, 1e-4
        )


def test_noise_far_too_small_for_the_data(rng):
    x = rng.normal(size=(60, 2))
    fit = ct.kmeans(x, 2, init="random", rng=0)
    test = path_test(x, fit, sigma=1e-100)
    drop = (test.statistic**2 - test.intervals[0, 0] ** 2) / np.sum(1 / fit.sizes) / 2
    assert test.log_pvalue == pytest.approx(-drop * 1e200, rel=1e-9)
    assert test.naive_pvalue == 0
    with pytest.raises(ValueError, match="in the units of `x`"):
        path_test(x, fit, sigma=1e-320)


def test_a_constant_column_is_not_taken_for_rounding(backend, rng):
    x = backend.put(np.c_[rng.normal(size=(150, 1)), np.ones(150)])
    fit = ct.kmeans(x, 3, init="random", rng=0)
    assert path_test(x, fit, cov=np.diag([1, 0])).exact


def test_a_continued_fit_is_tested_as_a_whole(rng):
    x = rng.normal(size=(100, 2))
    whole = ct.kmeans(x, 3, init="random", rng=0)
    rest = ct.kmeans(x, 3, init=ct.kmeans(x, 3, init="random", max_iter=1, rng=0))
    assert path_test(x, rest, sigma=1).pvalue == path_test(x, whole, sigma=1).pvalue


def test_round_cov_is_sigma_and_the_order_of_the_pair_is_free(backend):
    x = backend.put(CASES["three_blobs"]["X"])
    fit = ct.kmeans(x, 3, init=[134, 139, 69])
    by_sigma = path_test(x, fit, 0, 2, sigma=3)
    by_cov = path_test(x, fit, 2, 0, cov=backend.put(9 * np.eye(2)))
    assert by_cov.log_pvalue == pytest.approx(by_sigma.log_pvalue, rel=1e-10)
    assert (by_sigma.noise, by_cov.noise) == ("sigma", "cov")


def test_cov_with_very_unequal_columns_keeps_its_rank(rng):
    scales = np.array([1e-9, 1, 1e9])
    x = rng.normal(size=(100, 3)) * scales
    fit = ct.kmeans(x, 2, init="random", rng=0)
    difference = (fit.centers[0] - fit.centers[1]) / scales
    expected = stats.chi2.sf(difference @ difference / np.sum(1 / fit.sizes), 3)
    test = path_test(x, fit, cov=np.diag(scales**2))
    assert test.naive_pvalue == pytest.approx(expected, rel=1e-9, abs=0)


@pytest.mark.parametrize("df", [1, 2, 3, 10, 500, 20_000])
@pytest.mark.parametrize("statistic", [1e-3, 0.7, 3, 22.5, 140, 900])
def test_log_tail_against_high_precision(df, statistic):
    def mass(low, high):
        low, high = ((mpmath.mpf(statistic) + end) ** 2 / 2 for end in (low, high))
        half = mpmath.mpf(df) / 2
        if high < half:
            return mpmath.gammainc(half, 0, high) - mpmath.gammainc(half, 0, low)
        return mpmath.gammainc(half, low) - mpmath.gammainc(half, high)

    for offsets in (
        [[-statistic, math.inf]],
        [[-1e-11, 3e-11]],
        [[-statistic / 2, -statistic / 4], [-statistic / 9, 0.01], [2, 50]],
    ):
        with mpmath.workdps(60):
            above = sum(mass(max(a, 0), b) for a, b in offsets if b > 0)
            expected = float(mpmath.log(above / sum(mass(a, b) for a, b in offsets)))
        found = log_tail(statistic, np.array(offsets), df)
        assert found == pytest.approx(expected, rel=1e-11, abs=1e-11)


@pytest.mark.parametrize("decimals", [0, 1, 9])
@pytest.mark.parametrize("n", [30_001, 40_000])
def test_median_estimate_of_data_in_several_chunks(monkeypatch, rng, n, decimals):
    monkeypatch.setattr(_median, "_SKETCH_ENTRIES", 500)
    x = (rng.normal(size=(n, 9)) * np.arange(1, 10)).round(decimals)
    x = x[np.argsort(np.abs(x[:, -1]))]
    fit = ct.kmeans(x, 2, init="random", max_iter=0, rng=0)
    expected = np.sqrt(
        np.median((x - np.median(x, axis=0)) ** 2) / stats.chi2.median(1)
    )
    assert path_test(x, fit, sigma="median").sigma == pytest.approx(expected, rel=1e-14)
