"""What a fit means."""

import pickle
from itertools import pairwise

import numpy as np
import pytest
from oracles import distances, exact_means, greedy_seeds, lloyd_path, nearest

import centroidal as ct

N, D, K = 300, 3, 5


@pytest.fixture
def sample(rng):
    return rng.normal(size=(N, D))


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_fit_is_plain_lloyd_in_exact_arithmetic(backend, rng, sample, dtype, weighted):
    x, held = backend.pair(sample.round(1), dtype)
    weights, w = backend.pair(rng.random(N)) if weighted else (None, None)
    fit = ct.kmeans(x, K, weights=weights, init=range(K))
    path, centers = lloyd_path(held, held[:K], 300, w)
    assert backend.get(fit.centers).dtype == held.dtype
    np.testing.assert_array_equal(backend.get(fit.centers), centers)
    np.testing.assert_array_equal(backend.get(fit.labels), path[-1])
    assert (fit.n_iter, fit.converged) == (len(path) - 1, True)
    sizes = np.bincount(path[-1], w)
    np.testing.assert_allclose(backend.get(fit.sizes), sizes, rtol=backend.rtol)
    inertia = distances(held, centers).min(axis=1) * (1 if w is None else w)
    assert fit.inertia == pytest.approx(inertia.sum(), rel=1e-13)


@pytest.mark.parametrize("max_iter", [0, 1, 3])
def test_labels_match_the_centres_when_stopped_early(backend, sample, max_iter):
    x, held = backend.pair(sample)
    fit = ct.kmeans(x, K, init=range(K), max_iter=max_iter)
    path, centers = lloyd_path(held, held[:K], max_iter)
    assert (fit.n_iter, fit.converged) == (max_iter, False)
    np.testing.assert_array_equal(backend.get(fit.centers), centers)
    np.testing.assert_array_equal(backend.get(fit.labels), path[-1])


def test_tol_is_a_share_of_the_weight(backend, rng, sample):
    (x, held), (weights, w) = backend.pair(sample), backend.pair(rng.random(N) * 1e6)
    path, _ = lloyd_path(held, held[:K], 300, w)
    moved = [w[a != b].sum() / w.sum() for a, b in pairwise(path)]
    fit = ct.kmeans(x, K, weights=weights, init=range(K), tol=0.03)
    assert fit.converged
    assert fit.n_iter == 1 + np.argmax(np.array(moved) <= 0.03) < len(moved)


@pytest.mark.parametrize("weighted", [False, True])
def test_seeding_is_greedy_kmeans_plus_plus(backend, rng, sample, weighted):
    x, held = backend.pair(sample)
    weights, w = backend.pair(rng.random(N)) if weighted else (None, np.ones(N))
    for seed in range(5):
        fit = ct.kmeans(x, K, weights=weights, max_iter=0, rng=seed)
        rows = greedy_seeds(held, K, np.random.default_rng(seed), w)
        np.testing.assert_array_equal(backend.get(fit.centers), held[rows])


def test_random_rows_are_drawn_by_weight_without_repeats(kernels, rng):
    weights = np.array([6.0, 3.0, 1.0, 0.0])
    counts = np.zeros((4, 4))
    for _ in range(1500):
        fit = ct.kmeans(
            range(4), 2, weights=weights, init="random", max_iter=0, rng=rng
        )
        counts[*fit.centers[:, 0].astype(int)] += 1
    chance = np.outer(weights / 10 / (10 - weights), weights) * (1 - np.eye(4))
    assert np.all(np.abs(counts - 1500 * chance) <= 4 * np.sqrt(1500 * chance))


def test_restarts_keep_the_best_run(backend, sample):
    x, stream = backend.put(sample), np.random.default_rng(1)
    runs = [ct.kmeans(x, K, rng=stream) for _ in range(4)]
    assert len({run.inertia for run in runs}) > 1
    best, fit = min(runs, key=lambda run: run.inertia), ct.kmeans(x, K, n_init=4, rng=1)
    assert fit.inertia == best.inertia
    np.testing.assert_array_equal(backend.get(fit.labels), backend.get(best.labels))


def test_a_continued_fit_goes_on_where_it_stopped(backend, sample):
    x = backend.put(sample)
    whole = ct.kmeans(x, K, init="random", rng=3)
    rest = ct.kmeans(x, K, init=ct.kmeans(x, K, init="random", max_iter=2, rng=3))
    assert rest.n_iter == whole.n_iter - 2
    np.testing.assert_array_equal(backend.get(rest.centers), backend.get(whole.centers))


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_weights_act_as_repeated_rows(kernels, rng, sample, init):
    x, counts = sample.round(1), rng.integers(0, 8, N)
    for seed in range(10):
        weighted = ct.kmeans(x, K, weights=counts, init=init, rng=seed)
        repeated = ct.kmeans(np.repeat(x, counts, axis=0), K, init=init, rng=seed)
        np.testing.assert_array_equal(weighted.centers, repeated.centers)
        np.testing.assert_array_equal(weighted.sizes, repeated.sizes)
        assert weighted.inertia == pytest.approx(repeated.inertia, rel=1e-14)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("exponent", [-100, -30, 30, 120])
def test_powers_of_two_change_no_label(backend, sample, dtype, exponent):
    plain = ct.kmeans(backend.put(sample, dtype), K, rng=0)
    scaled = ct.kmeans(backend.put(sample * 2.0**exponent, dtype), K, rng=0)
    np.testing.assert_array_equal(backend.get(scaled.labels), backend.get(plain.labels))
    assert scaled.inertia == plain.inertia * 4.0**exponent


def test_predict(backend, rng, sample):
    fit = ct.kmeans(backend.put(sample), K, rng=0)
    for dtype, spread in ("float32", 1), ("float64", 1e-9), ("float32", 1e12):
        x, held = backend.pair(spread * rng.normal(size=(N, D)), dtype)
        expected = nearest(held, backend.get(fit.centers))
        np.testing.assert_array_equal(backend.get(fit.predict(x)), expected)
    assert backend.get(fit.predict(backend.get(fit.centers).tolist())).tolist() == [
        *range(K)
    ]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_ties_go_to_the_lower_index(backend, rng, dtype):
    # Swapped coordinates tie exactly, unless a product is fused with the sum.
    a, b = rng.random(2)
    x = np.repeat(rng.random((200, 1)), 2, axis=1)
    centers = backend.put([[a, b], [b, a], [a, b]], dtype)
    _, labels = ct.lloyd_step(backend.put(x, dtype), centers)
    assert not backend.get(labels).any()


def test_lloyd_step(backend, rng, sample):
    (x, held), (weights, w) = backend.pair(sample), backend.pair(rng.random(N))
    centers, before = backend.pair([*sample[: K - 1], [1e30, 0, 0]])
    after, labels = ct.lloyd_step(x, centers, weights=weights)
    np.testing.assert_array_equal(backend.get(labels), nearest(held, before))
    expected = exact_means(held, nearest(held, before), before, w)
    np.testing.assert_array_equal(backend.get(after), expected)


@pytest.mark.parametrize("k", [1, 6])
def test_extreme_k(backend, k):
    x, held = backend.pair([0.1, 0.2, 0.7, 0.3, -5, 9])
    fit = ct.kmeans(x, k, rng=0)
    expected = held if k == 6 else exact_means(held[:, None], np.zeros(6, int), [[0]])
    assert sorted(backend.get(fit.centers).flat) == sorted(expected.flat)


def test_all_zero_data(backend):
    fit = ct.kmeans(backend.put(np.zeros((4, 2))), 1)
    assert (backend.get(fit.centers).tolist(), fit.inertia) == ([[0, 0]], 0)


def test_a_pickled_fit_still_works(sample):
    fit = ct.kmeans(sample, K, init="random", rng=0)
    tests = [
        ct.compare_clusters(sample, each, 0, 1, sigma=1, condition="path")
        for each in (fit, pickle.loads(pickle.dumps(fit)))
    ]
    assert tests[0].pvalue == tests[1].pvalue
