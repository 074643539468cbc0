"""Small seeded versions of the simulations in `bench`."""

import math
import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import centroidal as ct

BENCH = runpy.run_path(str(Path(__file__).parent.parent / "bench" / "scenarios.py"))
GROUPS = BENCH["GROUPS"]


@pytest.fixture(autouse=True)
def _tuned():
    with ct.config(kernels="cpu", threads=1):
        yield


def simulate(study, runs, rng):
    outcomes = []
    while len(outcomes) < runs:
        if (outcome := study(rng)) is not None:
            outcomes.append(outcome)
    return outcomes


def assert_uniform(outcomes):
    pvalues = np.array([outcome.test.pvalue for outcome in outcomes])
    assert stats.kstest(pvalues, "uniform").pvalue > 0.001
    assert stats.binomtest(np.sum(pvalues < 0.05), len(pvalues), 0.05).pvalue > 0.001
    assert np.mean([outcome.test.naive_pvalue < 0.05 for outcome in outcomes]) > 0.3


@pytest.mark.parametrize("kind", ["round", "cov", "singular", "stopped", "float32"])
def test_null_pvalues_of_the_path_test_are_uniform(rng, kind):
    mixing = {
        "cov": np.array([[1, 5, 0], [0, 2, 0.3], [0, 0, 0.1]]),
        "singular": np.array([[1, 0, 1], [0, 2, 2]]),
    }.get(kind, 2 * np.eye(2))
    noise = {"cov": mixing.T @ mixing} if kind in ("cov", "singular") else {"sigma": 2}
    options = {"tol": 0.05, "max_iter": 3} if kind == "stopped" else {}

    def make(rng):
        x = rng.normal(size=(40, len(mixing))) @ mixing + 1000
        return x.astype("float32" if kind == "float32" else "float64")

    study = BENCH["null"](
        make, {"init": "random", **options}, condition="path", **noise
    )
    outcomes = simulate(study, 1000, rng)
    assert_uniform(outcomes)
    assert 0.03 < np.mean([outcome.test.pvalue < 0.05 for outcome in outcomes]) < 0.07


@pytest.mark.parametrize(
    ("group", "name"),
    [
        ("known", "k-means++"),
        ("known", "`n_init=3`, path"),
        ("known", "Two refills, path"),
        ("known", "float32, 1000 from the origin"),
        ("known", "`row_cov`, autoregressive"),
        ("known", "Feature, `cov`"),
        ("known", "Jointly, unknown sigma, closest pair, final"),
        ("default", "Scales 1, 10 and 100"),
        ("default", "Standardised, PCA from 100 columns to 5"),
        ("default", "A wide cluster split, beside a tight one"),
        ("default", "Feature, one column"),
    ],
)
def test_null_pvalues_are_uniform(rng, group, name):
    assert_uniform(simulate(GROUPS[group][name], 400, rng))


@pytest.mark.parametrize(
    ("group", "name"),
    [
        ("default", "Walk cut short"),
        ("default", "Feature, walk cut short"),
        ("default", "Feature, correlated noise beside real clusters"),
        ("default", "Feature, noise beside distant clusters"),
        ("default", "Feature, 20 rows of deviation 2 beside 200 of 1"),
        ("default", "Feature, 2 rows of deviation 3 beside 200 of 1"),
        ("default", "`values`, after PCA of real clusters"),
        ("rounded", "300 x 1, step 0.05"),
        ("rounded", "150 x 2, step 0.1"),
    ],
)
def test_cautious_tests_hold_their_level(rng, group, name):
    outcomes = simulate(GROUPS[group][name], 300, rng)
    assert np.mean([outcome.test.pvalue < 0.05 for outcome in outcomes]) < 0.07


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("step", [0.1, 0.2])
@pytest.mark.parametrize("noise", ["sigma", "unknown"])
def test_ties_in_rounded_data_do_not_raise_the_level(rng, step, dtype, noise):
    given = {"sigma": math.hypot(1, step / 12**0.5)} if noise == "sigma" else {}
    data = BENCH["rounded"](150, [step] * 2, then=lambda x: x.astype(dtype))
    study = BENCH["null"](data, {"init": "random"}, condition="path", **given)
    tests = []
    for _ in range(400):
        try:
            tests.append(study(rng).test)
        except ValueError:
            continue
    assert len(tests) > 320
    assert not all(test.exact for test in tests)
    assert np.mean([test.pvalue < 0.05 for test in tests]) < 0.07


@pytest.mark.parametrize(
    "name", ["Distance, means 4 apart, `cov`", "Feature, no clusters"]
)
def test_confidence_intervals_cover(rng, name):
    outcomes = simulate(GROUPS["coverage"][name], 300, rng)
    limits = np.array([outcome.test.confidence_interval(0.8) for outcome in outcomes])
    truths = np.array([outcome.truth for outcome in outcomes])
    for misses in truths < limits[:, 0], truths > limits[:, 1]:
        assert stats.binomtest(np.sum(misses), 300, 0.1).pvalue > 0.001


def test_conditioning_on_the_final_clusters_has_more_power(rng):
    final, path = (
        np.mean(
            [o.test.pvalue < 0.05 for o in simulate(GROUPS["power"][name], 200, rng)]
        )
        for name in (
            "d = 2, 4 apart, `sigma`",
            "d = 2, 4 apart, `sigma`, random start, path",
        )
    )
    assert final > 0.7 > 0.55 > path
