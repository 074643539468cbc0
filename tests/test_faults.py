"""Kinds of fault that k-means libraries are prone to."""

import numpy as np
import pytest
from oracles import distances, exact_means, nearest
from scipy.spatial.distance import cdist

import centroidal as ct
from centroidal._blocks import Assignment, Job, Rows


def assert_consistent(backend, held, fit, weights=None):
    centers, labels = backend.get(fit.centers), backend.get(fit.labels)
    np.testing.assert_array_equal(labels, nearest(held, centers))
    sizes = np.bincount(labels, weights, minlength=len(centers))
    np.testing.assert_allclose(backend.get(fit.sizes), sizes, rtol=backend.rtol)
    assert sizes.min() > 0


@pytest.mark.parametrize("d", [2, 24])
@pytest.mark.parametrize("offsets", [[1e3], [-1e3, 1e3], [0, 1e5], [0] * 500 + [1e30]])
def test_float32_far_from_the_origin(backend, rng, d, offsets):
    x = rng.normal(size=(4000, d)) + rng.choice(offsets, (4000, 1))
    x, held = backend.pair(x, "float32")
    assert_consistent(backend, held, ct.kmeans(x, 12, max_iter=8, rng=0))


def test_no_drift_over_twenty_million_float32_rows(backend):
    values = np.array([0.1, 0.3, 0.8, 0.9, 1.1, 1.3, 1.7, 1.9, 2.2, 1000.1], np.float32)
    repeats = 2_000_000
    start = backend.put([[0], [900]], "float32")
    fit = ct.kmeans(backend.put(np.tile(values, repeats)), 2, init=start)
    labels = np.array([0] * 9 + [1])
    centers = exact_means(values[:, None], labels, [[0], [0]])
    np.testing.assert_array_equal(backend.get(fit.centers), centers)
    assert backend.get(fit.sizes).tolist() == [9 * repeats, repeats]
    inertia = repeats * distances(values[:, None], centers).min(axis=1).sum()
    assert fit.inertia == pytest.approx(inertia, rel=1e-14)


def test_an_outlier_costs_other_clusters_no_digits(backend, rng):
    x, held = backend.pair([*rng.normal(size=(99, 2)) * 1e-8, [3e37, -1e36]])
    fit = ct.kmeans(x, 3, rng=0)
    expected = exact_means(held, backend.get(fit.labels), np.zeros((3, 2)))
    np.testing.assert_array_equal(backend.get(fit.centers), expected)


def test_a_cluster_of_tiny_weights_has_its_own_mean(backend, rng):
    x, held = backend.pair(rng.normal(size=100) + np.repeat([0, 50], 50))
    weights, w = backend.pair(rng.random(100) * np.repeat([1, 1e-30], 50))
    fit = ct.kmeans(x, 2, weights=weights, init=[0, 99])
    expected = exact_means(held[:, None], np.repeat([0, 1], 50), np.zeros((2, 1)), w)
    np.testing.assert_array_equal(backend.get(fit.centers), expected)


@pytest.mark.parametrize("init", ["k-means++", "random", "needs refills"])
def test_far_rows_of_weight_zero_change_nothing(backend, rng, init):
    x, weights = rng.normal(size=(203, 2)), rng.random(203)
    extra = [0, 77, 202]
    x[extra], weights[extra] = [[1e6, 0], [-1e25, 1e25], [0, 4]], 0
    keep = weights > 0
    if init == "needs refills":
        init = backend.put([[0, 0], [1e6, 0], [0, 0], [-1e25, 1e25]])
    options = {"init": init, "tol": 0.01, "rng": 5}
    fit = ct.kmeans(backend.put(x), 4, weights=backend.put(weights), **options)
    plain = ct.kmeans(
        backend.put(x[keep]), 4, weights=backend.put(weights[keep]), **options
    )
    np.testing.assert_array_equal(backend.get(fit.centers), backend.get(plain.centers))
    assert (fit.inertia, fit.n_iter) == (plain.inertia, plain.n_iter)
    assert_consistent(backend, backend.pair(x)[1], fit, weights)


@pytest.mark.parametrize("init", ["k-means++", "random", range(6)])
def test_repeated_rows_lose_no_cluster(backend, rng, init):
    x, held = backend.pair(np.repeat(rng.normal(size=(6, 2)), [990, 3, 1, 2, 1, 3], 0))
    fit = ct.kmeans(x, 6, init=init, rng=0)
    assert fit.inertia == 0
    assert_consistent(backend, held, fit)


@pytest.mark.parametrize("max_iter", [0, 1, 300])
def test_labels_are_fresh_after_a_refill(backend, rng, max_iter):
    x, held = backend.pair(rng.normal(size=(200, 2)))
    start = backend.put([[0, 0], [99, 0], [0, 0], [0, 99]])
    assert_consistent(backend, held, ct.kmeans(x, 4, init=start, max_iter=max_iter))


def test_refills_take_the_first_farthest_rows(backend):
    x, start = backend.put([0.0, 1, 7, -7, 6, -3]), backend.put([0.0, 50, 60])
    fit = ct.kmeans(x, 3, init=start, max_iter=0)
    assert backend.get(fit.centers).ravel().tolist() == [0, 7, -7]


def test_a_cluster_that_empties_after_an_update_is_refilled(backend):
    x, held = backend.pair([[-1.2], [-1.0], [1.0], [1.3]])
    fit = ct.kmeans(x, 3, init=backend.put([-2.1, 0, 2.1]), max_iter=1)
    assert not fit.converged
    assert_consistent(backend, held, fit)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("d", "dtype"), [(2, "float64"), (20, "float32")])
def test_threads_and_kernels_change_no_bit(rng, d, dtype, weighted):
    x = rng.normal(size=(60_000, d)).round(1).astype(dtype)
    weights = rng.random(len(x)) if weighted else None
    fits = []
    for kernels, threads in ("cpu", 1), ("cpu", 2), ("cpu", 7), ("portable", None):
        with ct.config(kernels=kernels, threads=threads):
            fits.append(ct.kmeans(x, 16, weights=weights, max_iter=25, rng=0))
    for fit in fits[1:]:
        np.testing.assert_array_equal(fit.centers, fits[0].centers)
        np.testing.assert_array_equal(fit.labels, fits[0].labels)
        np.testing.assert_array_equal(fit.sizes, fits[0].sizes)
    assert fits[0].inertia == fits[1].inertia == fits[2].inertia


@pytest.mark.parametrize(
    ("n", "d", "k"), [(60_000, 2, 1500), (30_000, 6, 700), (20_000, 40, 100)]
)
def test_bounds_never_hide_a_change_of_label(rng, n, d, k):
    x = rng.normal(size=(n, 3)) @ rng.normal(size=(3, d)) + rng.normal(0, 0.1, (n, d))
    with ct.config(kernels="cpu"):
        fit = ct.kmeans(x, k, init=range(k), max_iter=80)
        centers = x[:k]
        for _ in range(fit.n_iter):  # A single step has no bounds to rely on.
            centers, _ = ct.lloyd_step(x, centers)
    np.testing.assert_array_equal(fit.centers, centers)
    np.testing.assert_array_equal(fit.labels, cdist(x, centers).argmin(axis=1))


def test_a_centre_that_was_skipped_can_still_take_rows():
    x, centers = np.full((8192, 1), 3.3), np.arange(64.0)[:, None]
    with ct.config(kernels="cpu", threads=1):
        assignment = Assignment(Rows(x, job=Job(64, 1)))
    # The third move has the rows screened again, but not against centre 4.
    for movers, shift in ([], 0), ([], 0), ([0, 1], -0.25), ([4], -0.5):
        centers[movers] += shift
        assignment.step(centers)
    assert set(assignment.labels()) == {4}


@pytest.mark.optimized
def test_centres_at_almost_the_same_distance(backend, rng):
    x, held = backend.pair(
        [*rng.normal(0, 1e-9, (20, 60)), *np.full((2, 60), [[1], [-1]])]
    )
    for _ in range(30):
        centers = rng.normal(size=(8, 60))
        centers, sphere = backend.pair(centers.T / np.linalg.norm(centers, axis=1))
        _, labels = ct.lloyd_step(x, centers.T)
        np.testing.assert_array_equal(backend.get(labels), nearest(held, sphere.T))


@pytest.mark.optimized
def test_no_fused_multiply_add_breaks_a_tie(backend, rng):
    # Rows on the diagonal have the same two squares for each centre, in turn.
    x = np.repeat(rng.normal(size=(64, 1)), 2, axis=1)
    centers = [[0.1, 3e-9], [3e-9, 0.1]]
    _, labels = ct.lloyd_step(backend.put(x), backend.put(centers))
    assert not backend.get(labels).any()


@pytest.mark.optimized
def test_the_order_of_the_rows_changes_no_bit(backend, rng):
    x = rng.normal(size=(4000, 2)).round(1)
    start, order = backend.put(rng.normal(size=(12, 2))), rng.permutation(4000)
    fit = ct.kmeans(backend.put(x), 12, init=start)
    shuffled = ct.kmeans(backend.put(x[order]), 12, init=start)
    np.testing.assert_array_equal(
        backend.get(fit.centers), backend.get(shuffled.centers)
    )
    assert fit.inertia == shuffled.inertia


@pytest.mark.optimized
@pytest.mark.parametrize("weight", [None, 0.1, 3.0])
def test_means_that_lie_half_way_round_to_even(backend, rng, weight):
    scales = 10.0 ** rng.integers(-12, 6, 400)
    x, held = backend.pair(rng.normal(size=(6, 400)).round(1) * scales)
    weights = None if weight is None else backend.put(np.full(6, weight))
    centers, _ = ct.lloyd_step(x, x[:1, :], weights=weights)
    expected = exact_means(held, np.zeros(6, int), held[:1])
    np.testing.assert_array_equal(backend.get(centers), expected)


def test_distances_and_centres_at_the_bottom_of_float64(kernels):
    for seed in range(8):
        fit = ct.kmeans([0, 2e-162, 1], 3, rng=seed)
        assert sorted(fit.centers.flat) == [0, 2e-162, 1]
    assert ct.kmeans([-1, 1, 1e-299], 1).predict([1.0]).tolist() == [0]
