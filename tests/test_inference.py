"""The test of two clusters: its path set, its noise and its arithmetic."""

import math

import mpmath
import numpy as np
import pytest
from oracles import CASES, nearest
from scipy import sparse, stats
from scipy.sparse.linalg import aslinearoperator

import centroidal as ct
from centroidal._inference import _median
from centroidal._inference._laws import Angle, Chi
from centroidal._inference._region import Region


def path_test(x, fit, a=0, b=1, **noise):
    return ct.compare_clusters(x, fit, a, b, condition="path", **noise)


def log_tail(law, intervals):
    return Region(law, np.array(intervals), np.empty((0, 2))).log_pvalue[0]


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
        domain = -statistic, math.inf
        law = Chi(statistic=statistic, observed=statistic, domain=domain, df=df, unit=1)
        assert log_tail(law, offsets) == pytest.approx(expected, rel=1e-11, abs=1e-11)


@pytest.mark.parametrize(
    ("df", "df_noise"), [(1, 1), (1, 40), (7, 1), (3, 9), (50, 3000)]
)
@pytest.mark.parametrize("tangent", [1e-3, 0.3, 2, 1e4])
def test_log_tail_of_an_angle_against_high_precision(df, df_noise, tangent):
    def mass(low, high):
        angles = (mpmath.atan(tangent) + 2 * mpmath.atan(end) for end in (high, low))
        if tangent < 0.01:  # Integrate from the end at which no digits cancel.
            ends = sorted(mpmath.sin(angle) ** 2 for angle in angles)
            return mpmath.betainc(df / 2, df_noise / 2, *ends)
        ends = [mpmath.cos(angle) ** 2 for angle in angles]
        return mpmath.betainc(df_noise / 2, df / 2, *ends)

    law = Angle.of(tangent, df, df_noise)
    low, high = law.domain
    for shares in [[-1, 1]], [[-1e-9, 3e-9]], [[-0.5, -0.25], [-0.1, 0.01], [0.2, 0.9]]:
        ends = np.multiply(shares, np.where(np.less(shares, 0), -low, high)).tolist()
        with mpmath.workdps(60):
            above = sum(mass(max(a, 0), b) for a, b in ends if b > 0)
            expected = float(mpmath.log(above / sum(mass(a, b) for a, b in ends)))
        assert log_tail(law, ends) == pytest.approx(expected, rel=1e-9, abs=1e-10)


def test_the_naive_default_is_hotellings_test_on_the_rank_of_the_rows(rng):
    x = rng.normal(size=(60, 3)) * [1e-6, 1, 1e6]
    fit = ct.kmeans(x, 3, rng=0)
    a, b = (x[fit.labels == cluster] / [1e-6, 1, 1e6] for cluster in (0, 1))
    n, difference = len(a) + len(b), a.mean(axis=0) - b.mean(axis=0)
    scatter = np.cov(a.T, bias=True) * len(a) + np.cov(b.T, bias=True) * len(b)
    f = (
        difference
        @ np.linalg.solve(scatter, difference)
        * len(a)
        * len(b)
        / n
        * (n - 4)
        / 3
    )
    padded = np.c_[x, np.full(60, 7), x[:, 0] - 1e-7 * x[:, 1]]
    for data in x, padded:
        test = ct.compare_clusters(data, ct.kmeans(data, 3, rng=0), 0, 1)
        assert (test.df, test.df_noise, test.noise) == (3, n - 4, "unknown cov")
        assert test.statistic == pytest.approx(f, rel=1e-9)
        assert test.naive_pvalue == pytest.approx(
            stats.f.sf(f, 3, n - 4), rel=1e-8, abs=0
        )


@pytest.mark.parametrize("test", [ct.compare_clusters, ct.compare_features])
def test_powers_of_two_change_no_default_pvalue(kernels, rng, test):
    x = rng.normal(size=(40, 2))
    found = [
        test(x * scale, ct.kmeans(x * scale, 3, n_init=2, rng=0), 0, 1).log_pvalue
        for scale in (1, 2.0**-30, 2.0**30, 2.0**-300, 2.0**300)
    ]
    np.testing.assert_array_equal(found, [found[0]] * 5)


@pytest.mark.parametrize("apart", [1e2, 1e5, 1e9])
def test_clusters_that_are_very_far_apart(rng, apart):
    x = rng.normal(size=(60, 2)) + apart * np.eye(3, 2)[np.arange(60) % 3]
    fit = ct.kmeans(x, 3, rng=0)
    for noise in {}, {"sigma": 1}:
        assert ct.compare_clusters(x, fit, 0, 1, **noise).pvalue < 1e-20
        assert ct.compare_features(x, fit, 0, 1, **noise).pvalue.min() < 1e-20


def test_every_form_of_row_cov_gives_the_same(rng):
    variances = rng.uniform(1, 3, 40)
    x = rng.normal(size=(40, 2)) * np.sqrt(variances)[:, None]
    fit, matrix = ct.kmeans(x, 3, rng=0), sparse.diags_array(variances)
    forms = variances, matrix, matrix.toarray().tolist(), aslinearoperator(matrix)
    tests = [ct.compare_clusters(x, fit, 0, 1, sigma=2, row_cov=form) for form in forms]
    assert len({test.pvalue for test in tests}) == 1
    assert tests[0].noise == "sigma and row_cov"
    scaled = ct.compare_clusters(x, fit, 0, 1, sigma=1, row_cov=4 * np.eye(40))
    assert scaled.pvalue == pytest.approx(
        ct.compare_clusters(x, fit, 0, 1, sigma=2).pvalue
    )


@pytest.mark.parametrize("decimals", [0, 1, 9])
@pytest.mark.parametrize("n", [30_001, 40_000])
def test_median_estimate_of_data_in_several_chunks(monkeypatch, rng, n, decimals):
    monkeypatch.setattr(_median, "_SAMPLE_ENTRIES", 500)
    x = (rng.normal(size=(n, 9)) * np.arange(1, 10)).round(decimals)
    x = x[np.argsort(np.abs(x[:, -1]))]
    fit = ct.kmeans(x, 2, init="random", max_iter=0, rng=0)
    expected = np.sqrt(
        np.median((x - np.median(x, axis=0)) ** 2) / stats.chi2.median(1)
    )
    assert path_test(x, fit, sigma="median").sigma == pytest.approx(expected, rel=1e-14)
