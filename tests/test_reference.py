"""Published and independently computed answers."""

import math

import numpy as np
import pytest
from oracles import CASES, DISC, in_disc, load_cases, true_set
from scipy.stats import norm

import centroidal as ct

FEATURES, JOINT, DEPENDENT = map(load_cases, ["cadet", "multi_pair", "pcidep"])
FINAL = {name: case for name, case in CASES.items() if case["final_set"]}


def fit_of(case, x):
    return ct.kmeans(x, case["k"], init=case["init_rows"], max_iter=case["max_iter"])


def noise_of(case, scale=1.0):
    if case["covariance"]:
        return {"cov": np.array(case["covariance"]) * scale**2}
    return {"sigma": case["sigma_estimator"] or case["sigma"] * scale}


def fit_and_test(case, x, scale=1.0, condition="path"):
    fit, noise = fit_of(case, x), noise_of(case, scale)
    return fit, ct.compare_clusters(
        x, fit, *case["clusters"], condition=condition, **noise
    )


def assert_right(test, case):
    assert test.exact
    assert test.statistic == pytest.approx(case["statistic"], rel=1e-12)
    np.testing.assert_allclose(test.intervals, true_set(case), rtol=1e-7)
    assert test.log_pvalue == pytest.approx(
        case["log10_p_exact"] * math.log(10), abs=1e-6
    )


@pytest.mark.parametrize("name", FINAL)
def test_final_set(kernels, name):
    case = FINAL[name]
    _, test = fit_and_test(case, case["X"], condition="final")
    assert test.exact
    known = np.minimum(test.intervals, case["final_set_top"])
    np.testing.assert_allclose(
        known[known[:, 0] < known[:, 1]], case["final_set"], rtol=1e-7
    )
    assert test.log_pvalue == pytest.approx(
        case["log10_p_final"] * math.log(10), abs=1e-6
    )


@pytest.mark.parametrize("name", FEATURES)
def test_one_feature_alone_and_among_all(kernels, name):
    case = FEATURES[name]
    given = case["X"], fit_of(case, case["X"]), *case["clusters"]
    for features, place in (case["feature"], 0), (None, case["feature"]):
        table = ct.compare_features(
            *given, features=features, condition="path", **noise_of(case)
        )
        assert_right(table[place], case)
        assert table.naive_pvalue[place] == pytest.approx(
            case["p_naive"], rel=1e-9, abs=1e-15
        )


@pytest.mark.parametrize("variance", ["known_variance", "unknown_variance"])
@pytest.mark.parametrize("name", JOINT)
def test_several_pairs(kernels, name, variance):
    case, rule = JOINT[name], JOINT[name]["pair_rule"]
    pairs = {"all": "all", "fixed": case["pairs"]}.get(rule, (rule, len(case["pairs"])))
    sigma = case[variance].get("sigma", "unknown")
    test = ct.compare_jointly(case["X"], fit_of(case, case["X"]), pairs, sigma=sigma)
    assert sorted(map(sorted, test.pairs)) == sorted(map(sorted, case["pairs"]))
    assert test.df == case[variance].get("df", case[variance].get("df_num"))
    assert test.df_noise == case[variance].get("df_den")
    assert_right(test, case[variance])


@pytest.mark.parametrize("name", DEPENDENT)
def test_dependent_rows(kernels, name):
    case = DEPENDENT[name]
    row_cov = np.where(
        np.eye(len(case["X"])), case["row_variance"], case["row_covariance"]
    )
    given = case["X"], fit_of(case, case["X"]), *case["clusters"]
    test = ct.compare_clusters(
        *given, row_cov=row_cov, condition="path", **noise_of(case)
    )
    assert_right(test, case)


@pytest.mark.parametrize("name", CASES)
def test_path_test_case(backend, name):
    case = CASES[name]
    x, held = backend.pair(case["X"])
    fit, test = fit_and_test(case, x)
    assert backend.get(fit.labels).tolist() == case["labels"]
    assert fit.n_iter == case["n_assignment_steps"] - 1
    assert fit.converged == case["converged"]
    assert fit.inertia == pytest.approx(case["objective"][-1], rel=backend.rtol)
    assert test.statistic == pytest.approx(case["statistic"], rel=backend.rtol)
    if case["sigma"]:
        assert test.sigma == pytest.approx(case["sigma"], rel=backend.rtol)
    assert test.exact
    intervals, log_p = true_set(case), case["log10_p_exact"] * math.log(10)
    if not backend.has_float64:
        # Float32 holds other data, whose answer is near, and the same as on NumPy.
        assert test.log_pvalue == pytest.approx(log_p, rel=1e-3)
        _, on_numpy = fit_and_test(case, held)
        intervals, log_p = on_numpy.intervals, on_numpy.log_pvalue
    elif case["p_naive"]:
        assert test.naive_pvalue == pytest.approx(case["p_naive"], rel=1e-9, abs=0)
    np.testing.assert_allclose(backend.get(test.intervals), intervals, rtol=1e-7)
    assert test.log_pvalue == pytest.approx(log_p, abs=1e-6)


def test_three_blobs(kernels):
    _, test = fit_and_test(CASES["three_blobs"], CASES["three_blobs"]["X"])
    assert round(test.statistic, 5) == 10.44088
    assert test.intervals.round(6).tolist() == [[10.330056, 10.598753]]
    assert f"{test.pvalue:.4e}" == "3.1865e-13"


@pytest.mark.parametrize("name", CASES)
def test_powers_of_two_change_no_pvalue(kernels, name):
    x = np.array(CASES[name]["X"])
    scales = 1.0, 2.0**-30, 2.0**30, 2.0**-300, 2.0**300
    tests = [fit_and_test(CASES[name], x * scale, scale)[1] for scale in scales]
    assert len({test.log_pvalue for test in tests}) == 1


@pytest.mark.parametrize("scale", [2.0**-30, 2.0**30])
def test_powers_of_two_on_every_backend(backend, scale):
    case = CASES["three_blobs"]
    _, plain = fit_and_test(case, backend.put(case["X"]))
    _, scaled = fit_and_test(case, backend.put(case["X"]) * scale, scale)
    assert scaled.log_pvalue == plain.log_pvalue


def test_disc_integral(backend):
    x, centers = backend.put(DISC["X"]), backend.put(DISC["centers"])
    fit = ct.kmeans(x, 8, init=centers)
    assert (fit.n_iter, fit.converged) == (1, True)
    assert backend.get(fit.sizes).tolist() == DISC["sizes"]
    assert fit.inertia == pytest.approx(DISC["inertia"], rel=1e-7)

    rule = ct.quadrature(x, 8, method="centroid", init=centers)
    from_nodes = 4 * np.pi * float(backend.get(rule.integrate(in_disc)))
    assert from_nodes == pytest.approx(DISC["kmeans_value"], rel=backend.rtol)
    assert from_nodes == pytest.approx(7.729575, abs=1e-6)
    result = ct.integrate(in_disc, x, "all")
    from_rows = 4 * np.pi * float(backend.get(result.estimate))
    assert from_rows == pytest.approx(DISC["mc_value"], rel=backend.rtol)
    assert from_rows == pytest.approx(7.940690, abs=1e-6)


@pytest.mark.parametrize(
    ("k", "error"), [(2, 0.3633802), (4, 0.1174818), (8, 0.0345478)]
)
def test_optimal_quantizer_of_the_normal(backend, k, error):
    grid = np.linspace(-6.5, 6.5, 260_000)
    weights = norm.pdf(grid) / norm.pdf(grid).sum()
    fit = ct.kmeans(backend.put(grid), k, weights=backend.put(weights), rng=0)
    assert fit.converged
    assert fit.inertia == pytest.approx(error, abs=1e-7)
