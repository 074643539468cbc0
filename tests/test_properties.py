"""Tuned against portable kernels, and both against plain float64, on awkward data."""

import math

import numpy as np
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from oracles import distances, exact_means, nearest

import centroidal as ct
from centroidal._blocks import Assignment, Job, Rows
from centroidal._clustering import lloyd
from centroidal._inference._courses import far_end, lines
from centroidal._inference._path import observer
from centroidal._inference._subject import Subject, check_request
from centroidal._kernels import Tracks
from centroidal._kernels._sets import remove


def blobs(rng, size):
    means = rng.normal(0, 6, (9, size[1]))
    return rng.normal(means[rng.integers(9, size=size[0])])


SHAPES = {
    "gaussian": lambda rng, size: rng.normal(size=size),
    "rounded": lambda rng, size: rng.normal(size=size).round(1),
    "lattice": lambda rng, size: rng.integers(-2, 3, size).astype(float),
    "heavy": lambda rng, size: rng.standard_cauchy(size),
    "groups": lambda rng, s: rng.normal(rng.choice([-1e3, 1e3], (s[0], 1)), 1, s),
    "blobs": blobs,
    "unequal": lambda rng, s: rng.normal(0, 10.0 ** rng.integers(-6, 6, s[1]), s),
    "sparse": lambda rng, size: rng.random(size) * (rng.random(size) < 0.1),
}


@st.composite
def problems(draw, rows, columns, clusters):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    n, d = draw(rows), draw(columns)
    x = SHAPES[draw(st.sampled_from(list(SHAPES)))](rng, (n, d))
    x = (x + draw(st.sampled_from([0, 0, 1e3]))) * draw(
        st.sampled_from([1, 1e-20, 1e20])
    )
    x = x.astype(draw(st.sampled_from(["float32", "float64"])))
    weights = draw(st.sampled_from([None, rng.integers(0, 3, n), rng.random(n) ** 5]))
    if weights is not None:
        weights[0] = 1
    distinct = len(np.unique(x if weights is None else x[weights > 0], axis=0))
    return x, weights, min(draw(clusters), distinct), rng


SMALL = problems(st.integers(1, 140), st.integers(1, 19), st.integers(1, 9))
LARGE = problems(
    st.sampled_from([63, 64, 65, 1023, 1025, 3000, 9001]),
    st.sampled_from([1, 2, 3, 4, 5, 8, 15, 16, 17, 33, 64, 65, 130]),
    st.sampled_from([1, 2, 3, 4, 5, 17, 33, 70, 260]),
)


def on_both_kernels(call):
    results = []
    for kernels in "cpu", "portable":
        with ct.config(kernels=kernels):
            results.append(call())
    return results


@given(SMALL)
def test_a_step_is_exact(problem):
    x, weights, k, rng = problem
    before = x[rng.integers(len(x), size=k)]
    expected = exact_means(x, nearest(x, before), before, weights)
    for after, labels in on_both_kernels(
        lambda: ct.lloyd_step(x, before, weights=weights)
    ):
        np.testing.assert_array_equal(labels, nearest(x, before))
        np.testing.assert_array_equal(after, expected)


@settings(max_examples=200)
@given(LARGE | SMALL, st.sampled_from(["k-means++", "random"]))
def test_both_kernels_make_the_same_fit(problem, init):
    x, weights, k, _ = problem
    options = {"weights": weights, "init": init, "max_iter": 12, "rng": 0}
    tuned, portable = on_both_kernels(lambda: ct.kmeans(x, k, **options))
    np.testing.assert_array_equal(tuned.centers, portable.centers)
    squares = distances(x, tuned.centers)
    inertia = np.sum(squares.min(axis=1) * (1 if weights is None else weights))
    for fit in tuned, portable:
        np.testing.assert_array_equal(fit.labels, squares.argmin(axis=1))
        np.testing.assert_allclose(fit.inertia, inertia, rtol=1e-13)
    for labels in on_both_kernels(lambda: tuned.predict(x)):
        np.testing.assert_array_equal(labels, tuned.labels)


@given(LARGE)
def test_rows_a_rounding_error_from_a_boundary(problem):
    x, _, k, rng = problem
    centers = x[rng.integers(len(x), size=k)].astype(np.float64)
    two = centers[np.argsort(distances(x, centers), axis=1)[:, :2]]
    tilt = rng.normal(size=(len(x), 1)) * 10.0 ** rng.uniform(-16, -2, (len(x), 1))
    between = (two.mean(axis=1) + tilt * (two[:, 0] - two[:, -1])).astype(x.dtype)
    x = np.where(rng.random((len(x), 1)) < 0.3, between, x)
    for _, labels in on_both_kernels(lambda: ct.lloyd_step(x, centers)):
        np.testing.assert_array_equal(labels, nearest(x, centers))


@settings(max_examples=60)
@given(LARGE, st.sampled_from(["cpu", "portable"]))
def test_caches_follow_any_centres_and_may_be_lost(problem, kernels):
    x, weights, k, rng = problem
    centers = x[rng.integers(len(x), size=k)].astype(np.float64)
    with ct.config(kernels=kernels, threads=5):
        rows = Rows(x, weights, job=Job(k, 1))
    kept = Assignment(rows)
    for _ in range(10):
        movers = rng.random((k, 1)) < rng.choice([0.1, 1])
        targets = x[rng.integers(len(x), size=k)]
        centers = centers + movers * (targets - centers) * 10.0 ** rng.integers(-5, 1)
        kept.step(centers)
        for block in rows.slices:
            if rng.random() < 0.2:
                del kept.last.caches.held[block.start]
        fresh = Assignment(rows)
        fresh.step(centers)
        np.testing.assert_array_equal(kept.means(), fresh.means())
    np.testing.assert_array_equal(kept.labels(), nearest(x, centers))


@settings(max_examples=60)
@given(
    problems(st.sampled_from([40, 300, 2000]), st.integers(1, 20), st.integers(2, 6))
)
def test_both_kernels_find_the_same_set(problem):
    x, _, k, _ = problem
    fit = ct.kmeans(x, k, init="random", max_iter=5, rng=0)
    assume(k > 1)
    means = exact_means(x, fit.labels, fit.centers).astype(np.float64)
    direction = (means[0] - means[1]) / math.hypot(*means[0] - means[1])

    def path_set():
        subject = Subject(check_request(x, fit, "path", 1, False))
        courses = lines(subject, 0, 1, direction[:, None], None)
        domain = [far_end(subject) * np.array([[-1, 1]])]
        tracer = observer(subject, courses, courses.moving_rows(subject), domain)
        tracer.follow_fit()
        assert any(low <= 0 <= high for low, high in tracer.allowed[0])
        return tracer.allowed[0], tracer.ties[0]

    tuned, portable = on_both_kernels(path_set)
    assert tuned[1] == portable[1]
    if fit._recipe.refilled:  # Those comparisons add their terms in another order.
        np.testing.assert_allclose(tuned[0], portable[0], rtol=1e-6)
    else:
        np.testing.assert_array_equal(tuned[0], portable[0])


@settings(max_examples=40)
@given(LARGE, st.sampled_from(["cpu", "portable"]))
def test_margins_are_lower_bounds_and_tallies_are_counts(problem, kernels):
    x, _, k, rng = problem
    assume(k > 1)
    with ct.config(kernels=kernels, threads=1):
        rows = Rows(x, job=Job(k, 1))
    assignment = Assignment(rows)
    for step in lloyd(assignment, ct.kmeans(x, k, max_iter=0, rng=0).centers, 4):
        labels = assignment.labels().astype(np.int32)
        (margins,) = rows.map(assignment.last.margins)
        first, second = np.sqrt(np.sort(distances(x, step.centers))[:, :2].T)
        assert np.all(margins <= second - first)
    groups, counts = rng.integers(3, size=len(x), dtype=np.int32), np.zeros((k, 3), int)
    np.add.at(counts, (labels, groups), 1)
    np.testing.assert_array_equal(rows.kernels.tally(labels, groups, k, 3), counts)


@given(
    st.integers(0, 2**32), st.sampled_from([2, 3]), st.sampled_from(["cpu", "portable"])
)
def test_moving_rows_keep_their_labels_just_where_they_are_said_to(
    seed, order, kernels
):
    rng = np.random.default_rng(seed)
    rows, centers = (rng.normal(size=(m, 1, order, 2)) for m in (rng.integers(1, 5), 3))

    def labels_at(z):
        steps = (
            [1, z] if order == 2 else [1, 2 * z / (1 + z * z), -2 * z * z / (1 + z * z)]
        )
        return nearest(steps @ rows[:, 0], steps @ centers[:, 0]).astype(np.int32)

    with ct.config(kernels=kernels):
        chosen = Rows(rows[:, 0, 0], job=Job(3, 1)).kernels
    tracks = Tracks(distances(rows[:, 0, 0], centers[:, 0, 0]), rows, centers)
    (allowed,), _ = chosen.confine(tracks, labels_at(0), 0.0, [np.array([[-9.0, 9]])])
    ends = allowed[np.abs(allowed) < 9]
    for z in [*ends - 1e-8, *ends + 1e-8, *rng.uniform(-9, 9, 20)]:
        same = np.array_equal(labels_at(z), labels_at(0))
        assert same == any(low < z < high for low, high in allowed)
    labels, (low, high) = chosen.locate(tracks, z, (-9.0, 9.0))
    assert np.array_equal(labels, labels_at(z))
    for end, outward in (low, -1e-8), (high, 1e-8):
        assert np.array_equal(labels_at(end - outward), labels)
        assert abs(end) == 9 or not np.array_equal(labels_at(end + outward), labels)


@given(st.lists(st.tuples(st.integers(-3, 23), st.integers(1, 6))))
def test_removing_intervals(gaps):
    starts = np.array([start for start, _ in gaps], float)
    ends = starts + [width for _, width in gaps]
    left = remove(np.array([[0.0, 8], [11, 20]]), starts, ends)
    for point in np.arange(-2, 25) + 0.5:
        allowed = 0 < point < 8 or 11 < point < 20
        expected = allowed and not np.any((starts < point) & (point < ends))
        assert any(low < point < high for low, high in left) == expected
