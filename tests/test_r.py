"""`centroidal.r` against what R gave."""

import math

import numpy as np
import pytest
from oracles import CASES, DISC, INFERENCE, in_disc, lloyd_path, nearest, true_set

from centroidal import r
from centroidal._r_random import r_sample

BLOBS = CASES["three_blobs"]


@pytest.mark.parametrize("case", INFERENCE["r_samples"], ids=lambda c: str(c["r_seed"]))
def test_starting_rows(case):
    assert r_sample(case["r_seed"], case["n"], case["k"]) == case["init_rows"]


@pytest.mark.parametrize("name", CASES)
def test_estimation(kernels, name):
    case = CASES[name]
    run = r.kmeans_estimation(case["X"], case["k"], case["max_iter"], case["r_seed"])
    assert (run.random_init_obs - 1).tolist() == case["init_rows"]
    assert (run.final_cluster - 1).tolist() == case["labels"]
    assert (
        run.iter == len(run.cluster) == len(run.centers) == case["n_assignment_steps"]
    )
    np.testing.assert_allclose(run.objective, case["objective"], rtol=1e-12)
    for cluster, centers in zip(run.cluster, run.centers, strict=True):
        np.testing.assert_array_equal(cluster - 1, nearest(case["X"], centers))


@pytest.mark.parametrize("name", CASES)
def test_inference(name):
    case = CASES[name]
    a, b = (cluster + 1 for cluster in case["clusters"])
    options = {"iter_max": case["max_iter"], "seed": case["r_seed"], "verbose": False}
    if case["covariance"]:
        options |= {"iso": False, "SigInv": np.linalg.inv(case["covariance"])}
    elif not case["sigma_estimator"]:
        options["sig"] = case["sigma"]
    test = r.kmeans_inference(case["X"], case["k"], a, b, **options)
    assert (test.final_cluster - 1).tolist() == case["labels"]
    np.testing.assert_allclose(test.final_interval, true_set(case), rtol=1e-7)
    assert test.summary() == {
        "cluster_1": a,
        "cluster_2": b,
        "test_stat": pytest.approx(case["statistic"]),
        "p_selective": pytest.approx(case["p_exact"], rel=1e-6, abs=0),
        "p_naive": test.p_naive,
    }
    if case["p_naive"]:
        assert test.p_naive == pytest.approx(case["p_naive"], rel=1e-9, abs=0)


def test_every_backend(backend):
    x = backend.put(BLOBS["X"])
    run = r.kmeans_estimation(x, 3, seed=2021)
    test = r.kmeans_inference(x, 3, 1, 3, sig=1, seed=2021)
    for clusters in run.final_cluster, test.final_cluster:
        assert (backend.get(clusters) - 1).tolist() == BLOBS["labels"]
    np.testing.assert_allclose(run.objective, BLOBS["objective"], rtol=backend.rtol)
    assert math.log10(test.pval) == pytest.approx(BLOBS["log10_p_exact"], abs=1e-3)


def test_the_median_estimate_is_announced():
    with pytest.warns(UserWarning, match="median estimator.*compare_clusters"):
        r.kmeans_inference(BLOBS["X"], 3, 1, 3)


def test_integrals():
    def f(row):
        return 4 * np.pi * in_disc(row)

    assert r.integrate_mc(f, DISC["X"]) == pytest.approx(DISC["mc_value"], rel=1e-13)
    x = np.array(BLOBS["X"])
    path, centers = lloyd_path(x, x[BLOBS["init_rows"]], 300)
    expected = np.bincount(path[-1]) @ np.cos(centers[:, 0]) / len(x)
    found = r.integrate_kmeans(lambda row: math.cos(row[0]), x, 3, seed=2021)
    assert found == pytest.approx(expected, rel=1e-13)
    assert r.integrate_kmeans(sum, x, 3) == pytest.approx(x.sum(axis=1).mean())


def test_an_emptied_cluster_is_an_error():
    x = np.arange(150.0)
    x[79] = x[27]  # Seed 1234 starts from both.
    with pytest.raises(ValueError, match="cluster emptied"):
        r.kmeans_estimation(x, 3)
    with pytest.raises(ValueError, match="cluster emptied"):
        r.kmeans_inference(x, 3, 1, 2, sig=1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cluster_1": 0}, "`cluster_1` is 0.*from 1 to 3"),
        ({"cluster_1": 2}, "`cluster_1` and `cluster_2` are both 2"),
        ({"iso": False}, "Pass `SigInv`"),
        ({"SigInv": np.eye(2)}, "Pass iso=False"),
        ({"iso": False, "SigInv": np.ones((2, 2))}, "`SigInv` has rank 1"),
        ({"sig": -1}, "`sig` is -1"),
        ({"seed": 2**31}, "`seed` is 2147483648"),
        ({"iter_max": 0}, "`iter_max` is 0"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        r.kmeans_inference(BLOBS["X"], 3, **{"cluster_1": 1, "cluster_2": 2} | options)


def test_errors_use_the_names_of_r():
    with pytest.raises(ValueError, match="`K` is 9, but `X` has only 3 rows"):
        r.integrate_kmeans(sum, [1, 2, 3], 9)
    with pytest.raises(TypeError, match="`iso` is 'FALSE'"):
        r.kmeans_inference(BLOBS["X"], 3, 1, 2, iso="FALSE")


def test_the_warning_points_at_the_caller():
    with pytest.warns(UserWarning, match="median") as caught:
        r.kmeans_inference(BLOBS["X"], 3, 1, 3, seed=2021)
    assert caught[0].filename == __file__
