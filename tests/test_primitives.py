"""Each primitive, in every version, at sizes that are one off the kernels' tiles.

These are small enough for the CUDA simulator.
"""

import math

import numpy as np
import pytest
from oracles import distances, exact_means, greedy_seeds, nearest

import centroidal as ct
from centroidal._arrays import to_host
from centroidal._blocks import Assigned, Assignment, Job, Rows
from centroidal._kernels import Motion
from centroidal._kernels._kernel_means import CURVATURE, GRID


def load(backend, x, k, weights=None):
    return Rows(x, backend.put(weights), job=Job(k, 1))


def assert_exact(assignment, held, centers, weights=None):
    labels = nearest(held, centers)
    np.testing.assert_array_equal(to_host(assignment.labels()), labels)
    means = exact_means(held.astype(float), labels, centers * np.nan, weights)
    np.testing.assert_array_equal(assignment.means(), means)


@pytest.mark.parametrize(
    ("n", "d", "k", "dtype"),
    [
        (1, 1, 1, "float64"),
        (31, 7, 31, "float32"),
        (129, 8, 32, "float64"),
        (127, 9, 33, "float32"),
        (33, 17, 65, "float64"),
        (32, 33, 7, "float32"),
        (33, 64, 9, "float32"),
        (20, 65, 33, "float64"),
        (20, 129, 129, "float32"),
    ],
)
def test_a_step(backend, rng, n, d, k, dtype):
    x, held = backend.pair(rng.normal(size=(n, d)), dtype)
    centers = rng.normal(size=(k, d)).astype(held.dtype)
    assignment = Assignment(load(backend, x, k))
    assert assignment.step(centers) == 1
    assert_exact(assignment, held, centers)
    inertia = distances(held, centers).min(axis=1).sum()
    assert assignment.inertia() == pytest.approx(inertia, rel=1e-14)


AWKWARD = {
    "ties": lambda rng, size: rng.integers(-1, 2, size),
    "decimals": lambda rng, size: rng.integers(-3, 4, size) / 10,
    "offset": lambda rng, size: rng.normal(1e5, 1, size),
    "far apart": lambda rng, s: rng.normal(rng.choice([-1e4, 1e4], (s[0], 1)), 1, s),
    "any size": lambda rng, s: rng.normal(
        0, 10.0 ** rng.integers(-25, 25, (s[0], 1)), s
    ),
    "tiny": lambda rng, size: rng.normal(0, 1e-28, size),
    "huge": lambda rng, size: rng.uniform(-3e38, 3e38, size),
}


@pytest.mark.optimized
@pytest.mark.parametrize("kind", AWKWARD)
@pytest.mark.parametrize(
    ("d", "dtype"), [(3, "float32"), (3, "float64"), (25, "float32")]
)
def test_awkward_rows(backend, rng, kind, d, dtype):
    x, held = backend.pair(AWKWARD[kind](rng, (64, d)), dtype)
    assignment = Assignment(load(backend, x, 35))
    assignment.step(held[:35])
    assert_exact(assignment, held, held[:35])


@pytest.mark.optimized
@pytest.mark.parametrize("d", [2, 20, 25])
def test_rows_at_every_distance_from_a_boundary(backend, rng, d):
    centers = rng.normal(size=(2, d))
    tilt = rng.choice([-1, 1], (96, 1)) * np.logspace(-12, -3, 96)[:, None]
    x, held = backend.pair(centers.mean(axis=0) + tilt * (centers[0] - centers[1]))
    rows = Rows(x, job=Job(2, 1), centers=centers)
    np.testing.assert_array_equal(
        to_host(rows.nearest(centers)), nearest(held, centers)
    )


@pytest.mark.parametrize("d", [2, 25])
def test_rows_too_far_out_for_float16(backend, d):
    centers, far = np.zeros((2, d), np.float32), np.zeros((64, d))
    centers[:, :2] = [[0.1, -1], [-0.1, 1]]
    far[:, :2] = np.outer(np.logspace(3, 5, 64), [0.9, 0.7])
    rows = Rows(backend.put(far, "float32"), job=Job(2, 1), centers=centers)
    assert to_host(rows.nearest(centers)).all()


def test_a_row_that_is_not_finite_is_named(backend, rng):
    values = rng.normal(size=(40, 2))
    values[33, 1] = np.nan
    rows = Rows(backend.put(values), job=Job(3, 1), centers=values[:3])
    with pytest.raises(ValueError, match="NaN at row 33, column 1"):
        rows.nearest(values[:3])


@pytest.mark.optimized
@pytest.mark.parametrize(("n", "weighted"), [(1025, False), (130, True)])
def test_later_steps_follow_the_centres(backend, rng, n, weighted):
    x, held = backend.pair(rng.normal(size=(n, 2)), "float32")
    weights = backend.pair(rng.random(n) ** 9)[1] if weighted else None
    assignment, centers = Assignment(load(backend, x, 4, weights)), held[:4]
    assignment.step(centers)
    for size in 0.02, 0.02, 0, 0.02, 0.2:
        before = nearest(held, centers)
        centers = centers + rng.normal(0, size, (4, 2)).astype(np.float32)
        moved = np.average(nearest(held, centers) != before, weights=weights)
        assert assignment.step(centers) == pytest.approx(moved, rel=1e-6)
        assert_exact(assignment, held, centers, weights)


def test_sums_that_overflow_32_bits(backend, rng):
    x, held = backend.pair(rng.uniform(0.9, 1, (1100, 1)) * [1, -1], "float32")
    assignment = Assignment(load(backend, x, 1))
    assignment.step(held[:1])
    assert_exact(assignment, held, held[:1])


@pytest.mark.parametrize("through_host", [False, True])
def test_blocks_are_merged(backend, rng, monkeypatch, through_host):
    x, held = backend.pair(rng.normal(size=(70, 3)))
    kernels = type(load(backend, x, 3).kernels)
    monkeypatch.setattr(kernels, "block_rows", lambda *_: 33)
    assignment = Assignment(load(backend, x, 3))
    assert len(assignment.rows.slices) == 3
    assignment.rows.blocks.on_one_device = not through_host
    for centers in held[:3], held[3:6]:
        moved = assignment.step(centers)
        assert_exact(assignment, held, centers)
    assert moved == np.mean(nearest(held, held[:3]) != nearest(held, held[3:6]))


@pytest.mark.parametrize(
    ("n", "d", "dtype", "weighted"),
    [(127, 1, "float64", False), (257, 8, "float32", True), (33, 17, "float32", False)],
)
def test_seeds(backend, rng, n, d, dtype, weighted):
    x, held = backend.pair(rng.normal(1000, 1, (n, d)), dtype)
    weights = rng.integers(0, 3, n) if weighted else np.ones(n)
    given = backend.put(weights) if weighted else None
    fit = ct.kmeans(x, 4, weights=given, max_iter=0, rng=1)
    rows = greedy_seeds(held, 4, np.random.default_rng(1), weights)
    np.testing.assert_array_equal(backend.get(fit.centers), held[rows])


def test_a_refill(backend):
    x, start = backend.put([0.0, 1, 7, -7, 6, -3]), backend.put([0.0, 50, 60])
    fit = ct.kmeans(x, 3, init=start, max_iter=0)
    assert backend.get(fit.centers).ravel().tolist() == [0, 7, -7]


def narrow(backend, x, held, centers, speeds, motion):
    rows = load(backend, x, len(centers))
    by_row = on_device(rows, nearest(held, centers).astype(np.int32), speeds)
    everything = np.array([[-math.inf, math.inf]])

    def task(site):
        prepared = site.kernels.prepare(rows.frame, centers)
        return site.kernels.narrow(site.block, *by_row, prepared, motion, everything)

    return rows.map(task)[0]


@pytest.mark.optimized
@pytest.mark.parametrize(("n", "k"), [(5, 2), (33, 3), (129, 13)])
def test_interval_bounds(backend, rng, n, k):
    x, held = backend.pair(rng.normal(size=(n, 2)))
    centers, direction = rng.normal(size=(k, 2)), np.array([0.6, 0.8])
    speeds, center_speeds = rng.choice([-0.5, 0, 0.5], n), rng.uniform(-0.5, 0.5, k)
    motion = Motion(direction, center_speeds, 1e-15)
    allowed, tied = narrow(backend, x, held, centers, speeds, motion)
    assert not tied
    ends = allowed[np.isfinite(allowed)]
    assert len(ends)
    for z in *ends * (1 - 1e-6), *ends * (1 + 1e-6), *rng.normal(0, 3, 50):
        labels = nearest(
            held + z * np.outer(speeds, direction),
            centers + z * np.outer(center_speeds, direction),
        )
        inside = np.any((allowed[:, 0] <= z) & (z <= allowed[:, 1]))
        assert inside == np.array_equal(labels, nearest(held, centers))


def test_more_gaps_than_a_kernel_lists_at_once(backend):
    # The rows lie just outside the parabola that is as far from centre 0 as from
    # the axis. Centre 1 runs along the axis, and takes each row as it passes below.
    along, height = np.arange(1.0, 601), 1024
    across = (along**2 + height**2 - 1 / 16) / (2 * height)
    x, held = backend.pair(np.column_stack([along, across]))
    if held.dtype != np.float64:
        pytest.skip("float32 cannot hold the parabola")
    centers = np.array([[0.0, height], [0.0, 0.0]])
    motion = Motion(np.array([1.0, 0.0]), np.array([0.0, 1.0]), 1e-15)
    allowed, _ = narrow(backend, x, held, centers, np.zeros(600), motion)
    gaps = np.column_stack([along - 1 / 4, along + 1 / 4])
    np.testing.assert_allclose(allowed.ravel()[1:-1], gaps.ravel(), rtol=1e-9)


def test_a_tie_is_reported(backend):
    x, held = backend.pair([[-1.0], [0.0], [3.0]])
    motion = Motion(np.ones(1), np.zeros(2), 1e-15)
    found = narrow(backend, x, held, np.array([[-1.0], [1.0]]), np.ones(3), motion)
    assert found.tied
    assert found.allowed.tolist() == [[-3, 1]]


def on_device(rows, *arrays):
    with rows.backend.scope():
        return [rows.backend.put(array) for array in arrays]


@pytest.mark.parametrize("k", [3, 1400])
def test_tally(backend, rng, k):
    labels, groups = rng.integers([[k], [3]], size=(2, 257), dtype=np.int32)
    labels[0] = k - 1
    rows = load(backend, backend.put(np.zeros((257, 1))), 1)
    (found,) = rows.map(
        lambda s: s.kernels.tally(*on_device(rows, labels, groups), k, 3)
    )
    expected = np.zeros((k, 3), int)
    np.add.at(expected, (labels, groups), 1)
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("d", [2, 40])
def test_margins_are_close_lower_bounds(backend, rng, d):
    x, held = backend.pair(rng.normal(size=(65, d)))
    rows, centers = load(backend, x, 5), held[:5]
    assignment = Assignment(rows)
    for shift in 0, 0.001:
        centers = centers + rng.normal(0, shift, (5, d)).astype(held.dtype)
        assignment.step(centers)
        lengths = np.sort(np.sqrt(distances(held, centers)), axis=1)
        gaps = lengths[:, 1] - lengths[:, 0]
        for step in assignment.last, Assigned.to(rows.prepare(centers)):  # No cache.
            margins = to_host(*rows.map(step.margins))
            assert np.all(margins <= gaps)
            assert np.median(margins / gaps) > 0.5


@pytest.mark.optimized
@pytest.mark.parametrize(("groups", "m", "p"), [(1, 67, 5), (33, 1, 3), (3, 17, 33)])
def test_kernel_sums(backend, rng, groups, m, p):
    sample, points = (
        np.round(rng.uniform(-1, 1, shape) / GRID) * GRID
        for shape in [(groups, m, 3), (p, 3)]
    )
    weights = rng.random((groups, m)) * 2.0**40
    rows = load(backend, backend.put([[0.0]]), 1)
    with rows.backend.scope():
        found = rows.kernels.kernel_sums(*on_device(rows, sample, weights, points))
    r = np.linalg.norm(sample[:, :, None] - points, axis=-1)
    terms = weights[..., None] * r**2 * (CURVATURE + r) / (1 + r) ** 3
    np.testing.assert_allclose(
        to_host(found), np.rint(terms).sum(axis=1), atol=2, rtol=0
    )
