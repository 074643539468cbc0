"""Estimates with error bars: from all rows, and on a budget."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import array_api_compat as compat
import numpy as np
import pytest
from integrals import chain
from scipy.stats import chi2, multivariate_normal, norm

import centroidal as ct
from centroidal._quadrature._autocorrelation import student_factor


def outer(points):
    return points[..., :, None] * points[..., None, :]


@pytest.mark.parametrize(("n", "vectorized"), [(3000, True), (20, False)])
def test_mean_and_standard_error(backend, rng, n, vectorized):
    x, held = backend.pair(np.sort(rng.exponential(size=(n, 2)), axis=0))
    result = ct.integrate(outer, x, "all", vectorized=vectorized, independent=True)
    values = outer(held).astype(float)
    error = values.std(axis=0, ddof=1) / np.sqrt(n)
    np.testing.assert_allclose(
        backend.get(result.estimate), values.mean(0), backend.rtol
    )
    np.testing.assert_allclose(backend.get(result.error), error, backend.rtol)
    assert backend.get(result.rule_error).tolist() == [[0, 0], [0, 0]]
    assert result.n_evaluations == n


def test_importance_weights_skip_rows_of_weight_zero(backend, rng):
    x, held = backend.pair(np.sort(rng.normal(size=3000)))
    weights, w = backend.pair(np.maximum(held, 0) ** 3)
    xp = compat.array_namespace(x)
    result = ct.integrate(
        lambda p: xp.sqrt(p[:, 0]), x, "all", weights=weights, independent=True
    )
    values, w = np.sqrt(held[w > 0]).astype(float), w[w > 0] / w.sum(dtype=float)
    mean, m = w @ values, len(w)
    left_out = (mean - w * values) / (1 - w)
    shares = (w / (1 - w)) ** 2 / np.sum((w / (1 - w)) ** 2)
    widening = student_factor(2 / (shares @ shares) + 1) / student_factor(2 * m + 1)
    error = np.sqrt((m - 1) / m * np.sum((left_out - mean) ** 2) * widening)
    assert backend.get(result.estimate) == pytest.approx(mean, rel=backend.rtol)
    assert backend.get(result.error) == pytest.approx(error, rel=backend.rtol)
    assert result.n_evaluations == m


def test_complex_values(backend, rng):
    x, held = backend.pair(np.sort(rng.normal(size=3000)))
    result = ct.integrate(
        lambda p: (p[:, 0] + 1j) * (p[:, 0] + 1j), x, "all", independent=True
    )
    values = (held.astype(float) + 1j) ** 2
    assert backend.get(result.estimate) == pytest.approx(values.mean(), rel=1e-5)
    error = values.std(ddof=1) / np.sqrt(3000)
    assert backend.get(result.error) == pytest.approx(error, rel=1e-5)


@pytest.mark.parametrize(("scale", "offset"), [(1e-250, 0), (1e250, 0), (1, 2.0**40)])
def test_the_error_survives_extreme_values(rng, scale, offset):
    x = rng.integers(100, size=5000)
    result = ct.integrate(lambda p: p[:, 0] * scale + offset, x, "all")
    error = scale * x.std(ddof=1) / np.sqrt(5000)
    assert result.error == pytest.approx(error, rel=1e-6, abs=0)


def test_a_constant_may_hide_an_event_and_one_row_has_an_unknown_error():
    constant = ct.integrate(lambda p: np.full(len(p), 0.1), range(5000), "all")
    assert constant.estimate == 0.1
    assert constant.error == pytest.approx(0.1 * 1.5 / 5000, rel=1e-3)
    assert ct.integrate(lambda p: p[:, 0], [3], "all").error == np.inf


def test_f_may_return_plain_numbers(backend):
    x = backend.put([[1.0, 2], [3, 6]])
    result = ct.integrate(lambda row: [float(row[0]), 1], x, "all", vectorized=False)
    assert backend.get(result.estimate).tolist() == [2, 1]
    result = ct.integrate(lambda row: (row[1], row[0]), x, "all", vectorized=False)
    assert backend.get(result.estimate).tolist() == [4, 2]


def test_an_f_that_reuses_its_output_buffer():
    buffer = np.empty(1)

    def f(row):
        buffer[:] = row
        return buffer

    assert ct.integrate(f, [1, 3], "all", vectorized=False).estimate == [2]


def known(points):
    """Functions of N(0, I) rows; the last is an event that a budget can miss."""
    d = points.shape[1]
    along, squares = points.sum(axis=1) / d**0.5, np.sum(points**2, axis=1)
    smooth = along, np.cos(along), np.exp(-squares / 2 / d), np.exp(along / 2)
    rough = np.maximum(along, 0), np.sin(50 * along), along > 0.5, squares < d
    return np.column_stack([*smooth, *rough, along > 2])


def truth(d):
    smooth = 0, np.exp(-1 / 2), (1 + 1 / d) ** (-d / 2), np.exp(1 / 8)
    return np.array([*smooth, norm.pdf(0), 0, norm.sf(0.5), chi2.cdf(d, d), norm.sf(2)])


def importance(rng, d):
    x = rng.normal(0.5, 1.5, size=(2000, d))
    return x, np.prod(norm.pdf(x) / norm.pdf(x, 0.5, 1.5), axis=1)


SOURCES = {
    "independent": lambda rng, d: (rng.normal(size=(2000, d)), None),
    "chains": lambda rng, d: (chain(4, 500, d, 0.9, rng), None),
    "one chain as rows": lambda rng, d: (chain(1, 2000, d, 0.9, rng)[0], None),
    "importance": importance,
}


def test_coverage_and_width(rng):
    hits, narrowing = [], []
    for name, source in SOURCES.items():
        for d in [1, 2, 4, 6] * 25:
            x, weights = source(rng, d)
            result = ct.integrate(known, x, 64, weights=weights, rng=rng)
            hits.append(np.abs(result.estimate - truth(d)) <= 2 * result.error)
            if name == "independent":
                narrowing.append((known(x).std(axis=0) / 64**0.5 / result.error)[:-1])
    by_source = np.reshape(hits, (len(SOURCES), -1, len(truth(1))))
    assert by_source.mean(axis=(1, 2)).min() >= 0.95
    assert by_source.mean(axis=(0, 1)).min() >= 0.9
    assert np.exp(np.mean(np.log(narrowing))) >= 2


@pytest.mark.parametrize("fitted", [1024, 12])
def test_the_estimate_is_unbiased_and_the_rule_error_fair(rng, monkeypatch, fitted):
    monkeypatch.setattr("centroidal._quadrature._surrogate._MOST_FITTED", fitted)
    x, runs = rng.normal(size=(500, 4)), 150
    results = [ct.integrate(known, x, 32, rng=rng) for _ in range(runs)]
    errors = np.array([result.estimate for result in results]) - known(x).mean(axis=0)
    assert np.all(np.abs(errors.mean(axis=0)) < 3.5 * errors.std(axis=0) / runs**0.5)
    stated = np.median([result.rule_error for result in results], axis=0)
    assert np.all(stated > errors.std(axis=0))
    assert np.all((stated < 2.5 * errors.std(axis=0))[:-1])


@pytest.mark.parametrize("k", [32, "all"])
@pytest.mark.parametrize("layout", ["chains", "rows", "interleaved"])
def test_the_error_of_autoregressive_chains(rng, k, layout):
    x = chain(8, 5000, 3, 0.9, rng)
    rows = {
        "chains": x,
        "rows": x.reshape(-1, 3),
        "interleaved": np.hstack(x).reshape(-1, 3),
    }
    for independent, time in (False, 1.9 / 0.1), (True, 1):
        found = ct.integrate(
            lambda p: p, rows[layout], k, independent=independent, rng=0
        )
        ratios = np.sqrt((found.error**2 - found.rule_error**2) * 40_000 / time)
        assert ratios.min() > 0.85
        assert np.median(ratios) < 1.25


@pytest.mark.parametrize("k", [32, "all"])
def test_chains_that_never_met(rng, k):
    means = np.array([-3, -1, 1, 3])
    x = rng.normal(size=(4, 1000, 1)) + means[:, None, None]
    assert ct.integrate(lambda p: p[:, 0], x, k, rng=0).error > means.std(ddof=1) / 2


def test_independent_rows_keep_the_plain_error(rng):
    x = rng.exponential(size=(5000, 400))
    error = ct.integrate(lambda p: p, x, "all").error
    assert np.mean(np.isclose(error, x.std(axis=0, ddof=1) / 5000**0.5)) > 0.98


def test_every_backend_gives_the_same_result(backend, rng):
    x, held = backend.pair(chain(2, 200, 3, 0.8, rng))
    weights, w = backend.pair(rng.random((2, 200)) * (rng.random((2, 200)) < 0.8))

    def f(points):
        return outer(points) * (1 + 2j)

    for k in 12, "all":
        result = ct.integrate(f, x, k, weights=weights, rng=0)
        with ct.config(kernels="cpu"):
            expected = ct.integrate(f, held, k, weights=w, rng=0)
        for name in "estimate", "error", "rule_error":
            found = backend.get(getattr(result, name))
            np.testing.assert_allclose(found, getattr(expected, name), 1e-5)


def test_the_budget_is_spent_once_on_real_rows_and_a_plan_agrees(rng):
    x, seen = rng.poisson(20, size=(1000, 2)), []

    def f(points):
        seen.extend(map(tuple, points))
        return outer(np.sqrt(points))

    result = ct.integrate(f, x, 50, rng=3)
    assert len(seen) == len(set(seen)) == result.n_evaluations == 50
    assert set(seen) <= set(map(tuple, x))
    plan = pickle.loads(pickle.dumps(ct.integration_plan(x, 50, rng=3)))
    np.testing.assert_equal(vars(plan.estimate(f(plan.points).tolist())), vars(result))
    alone = plan.estimate(f(plan.points)[:, 0, 1])
    assert alone.estimate == pytest.approx(result.estimate[0, 1], rel=1e-10)
    assert alone.error == pytest.approx(result.error[0, 1], rel=1e-8)


def test_few_distinct_rows_give_the_result_of_all_rows(backend, rng):
    x = backend.put(np.repeat(rng.integers(3, size=(100, 2)), 4, axis=0))
    weights = backend.put(rng.random(400))
    result, expected = (ct.integrate(outer, x, k, weights=weights) for k in (20, "all"))
    assert result.n_evaluations == 9
    for name in "estimate", "error", "rule_error":
        found = backend.get(getattr(result, name))
        np.testing.assert_allclose(found, backend.get(getattr(expected, name)), 1e-6)


def test_a_repeated_row_does_not_inflate_the_rule_error(rng):
    x = rng.normal(size=(3000, 2)) * (rng.random((3000, 1)) < 0.3)
    result = ct.integrate(lambda p: p[:, 0] == 0, x, 64, rng=0)
    assert abs(result.estimate - np.mean(x == 0)) < 2 * result.rule_error
    assert result.rule_error < np.std(x == 0) / 64**0.5


@pytest.mark.parametrize(("scale", "offset"), [(1e-250, 0), (1e250, 0), (1, 2.0**30)])
def test_a_budget_survives_extreme_values(rng, scale, offset):
    plan = ct.integration_plan(rng.normal(size=(500, 3)), 32, rng=0)
    values = np.abs(plan.points[:, 0])
    plain, result = plan.estimate(values), plan.estimate(values * scale + offset)
    assert (result.estimate - offset) / scale == pytest.approx(plain.estimate, rel=1e-5)
    assert result.error / scale == pytest.approx(plain.error, rel=1e-5)


def test_equal_values_do_not_claim_certainty(rng):
    plan = ct.integration_plan(rng.normal(size=500), 30, rng=0)
    result = plan.estimate(np.tile([0, -4.0], (30, 1)))
    unit = plan.estimate(np.zeros(30, bool)).error
    assert 1.5 / 30 < unit < 2.5 / 30  # The strata are not equal.
    assert result.estimate.tolist() == [0, -4]
    assert result.error.tolist() == pytest.approx([np.inf, 4 * unit])


@pytest.mark.parametrize(("k", "count"), [(200, 200), ("all", 2000)])
def test_an_event_that_no_row_shows(rng, k, count):
    x = np.repeat(rng.normal(size=200), 10)
    result = ct.integrate(lambda p: p[:, 0] > 9, x, k, rng=0)
    assert (result.estimate, result.rule_error) == (0, 0)
    assert result.error == pytest.approx(1.5 / count, rel=1e-3)


def test_an_indicator_that_light_strata_show_and_heavy_ones_hide(rng):
    def f(points):
        return np.abs(np.log(points[:, 0])) > 1.96

    samples = (rng.lognormal(size=(4000, 3)) for _ in range(100))
    results = [ct.integrate(f, x, 64, rng=rng) for x in samples]
    assert sum(abs(r.estimate - 0.05) <= 2 * r.error for r in results) >= 90


def test_the_error_allows_for_a_few_heavy_weights(rng):
    def covers(x):
        result = ct.integrate(
            lambda p: p[:, 0], x, "all", weights=rng.lognormal(0, 4, len(x))
        )
        return abs(result.estimate) <= 2 * result.error

    assert sum(map(covers, rng.normal(size=(300, 2000)))) >= 0.92 * 300
    one_row = ct.integrate(lambda p: p, [1, 2, 3], "all", weights=[1e20, 1, 1])
    assert one_row.error == np.inf


def test_the_error_allows_for_the_rounding_of_the_result(backend, rng):
    x, held = backend.pair(rng.normal(size=(2000, 1)))
    result = ct.integrate(
        lambda p: 1e6 + 0.03 + 0.01 * backend.get(p)[:, 0].astype(float), x, "all"
    )
    miss = float(backend.get(result.estimate)) - (
        1e6 + 0.03 + 0.01 * held.mean(dtype=float)
    )
    assert abs(miss) < backend.get(result.error)


def test_a_density_from_scipy_on_a_chunk_of_one_row(rng):
    x, density = rng.normal(size=(33, 2)), multivariate_normal(np.zeros(2)).pdf
    assert ct.integrate(density, x, "all").estimate == pytest.approx(density(x).mean())


@pytest.mark.parametrize(
    ("x", "cause"),
    [
        (2**60 + np.arange(5), "integers as large"),
        ([[1, 0], [1, 1e-170]] * 9, "underflow"),
    ],
    ids=["integers", "tiny"],
)
def test_rows_that_cannot_be_told_apart_are_refused(x, cause):
    for call in ct.quadrature, ct.integration_plan:
        with pytest.raises(ValueError, match=cause):
            call(x, 3, rng=0)


@pytest.mark.parametrize("k", [10, "all"])
def test_workers(rng, k):
    x, calls = rng.normal(size=(100, 2)), []
    expected = vars(ct.integrate(np.cos, x, k, rng=0))
    with ThreadPoolExecutor(2) as pool:

        def counted(f, rows):
            calls.extend(rows)
            return pool.map(f, rows)

        result = ct.integrate(np.cos, x, k, vectorized=False, workers=counted, rng=0)
    assert len(calls) == result.n_evaluations
    for name, value in vars(result).items():
        np.testing.assert_allclose(value, expected[name], rtol=1e-12)


def test_a_nan_names_its_row(rng):
    x = rng.normal(size=(4, 50, 2))
    plan, rule = ct.integration_plan(x, 10, rng=0), ct.quadrature(x, 10, rng=0)

    def failing_at(row):
        return lambda p: np.where(p[:, 0] == x.reshape(-1, 2)[row, 0], np.nan, 1)

    row = plan.indices[6]
    with pytest.raises(ValueError, match=f"NaN at chain {row // 50}, draw {row % 50} "):
        plan.estimate(failing_at(row)(plan.points))
    with pytest.raises(ValueError, match=f"NaN at row {row} of `x`"):
        ct.integrate(failing_at(row), x.reshape(-1, 2), 10, rng=0)
    with pytest.raises(ValueError, match=f"node 2, which is row {rule.indices[2]} "):
        rule.integrate(failing_at(rule.indices[2]))
    with pytest.raises(
        ValueError, match=r"`values` has shape \(9,\); expected \(10,\)"
    ):
        plan.estimate(np.ones(9))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 1}, "`k` is 1. Pass an integer of at least 2"),
        ({"k": "some"}, 'or "all"'),
        ({"workers": map}, "vectorized=False"),
        ({"workers": 0, "vectorized": False}, "`workers` is 0"),
        ({"workers": lambda f, rows: [1], "vectorized": False}, "1 values for 4 rows"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        ct.integrate(np.cos, range(10), **{"k": 4} | options)
