"""Each CPU screen and bound, forced on data too small or awkward to be given it."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import distances, nearest
from test_properties import problems

import centroidal as ct
from centroidal._blocks import Assignment, Job, Rows
from centroidal._kernels._cpu import _cascade, _labeller
from centroidal._kernels._cpu._screen import Effort

ROWS, CLUSTERS = st.sampled_from([65, 700, 2500]), st.sampled_from([1, 3, 18, 141, 270])
EFFORTS = [Effort(0.0, 0.0, 0.5), Effort(50.0, 0.02, 1.0), Effort(0.0, 1.0, 0.1)]


def follow_moving_centres(x, k, rng):
    centers = x[rng.integers(len(x), size=k)].astype(np.float64)
    with ct.config(kernels="cpu", threads=1):
        rows = Rows(x, job=Job(k, 1))
        once = Rows(x, job=Job(k, 1), centers=centers).nearest(centers)
    np.testing.assert_array_equal(once, nearest(x, centers))
    assignment = Assignment(rows)
    for share in 0.3, 1e-2, 1e-4, 1e-2, 0:
        assignment.step(centers)
        squares = distances(x, centers)
        np.testing.assert_array_equal(assignment.labels(), squares.argmin(axis=1))
        sizes = np.bincount(squares.argmin(axis=1), minlength=k)
        np.testing.assert_array_equal(assignment.sizes(), sizes)
        if k > 1:
            first, second = np.sqrt(np.sort(squares)[:, :2].T)
            margins = np.concatenate(rows.map(assignment.last.margins))
            assert np.all(margins <= second - first)
        centers = centers + share * (x[rng.integers(len(x), size=k)] - centers)


@pytest.mark.parametrize("bits", [8, 16])
@settings(max_examples=40)
@given(problems(ROWS, st.sampled_from([5, 18, 67]), CLUSTERS), st.sampled_from(EFFORTS))
def test_integer_screens_leave_the_right_rivals(bits, problem, effort):
    x, _, k, rng = problem
    usual = _cascade._effort
    with (
        mock.patch.object(_labeller, "screen_bits", return_value=bits),
        mock.patch.object(
            _cascade, "_effort", lambda b, *a: effort if b < 32 else usual(b, *a)
        ),
    ):
        follow_moving_centres(x, k, rng)


@settings(max_examples=60)
@given(problems(ROWS, st.integers(1, 6), CLUSTERS))
def test_boxes_hide_no_nearest_centre(problem):
    x, _, k, rng = problem
    with mock.patch.object(_labeller, "_boxes_help", return_value=True):
        follow_moving_centres(x, k, rng)


@pytest.mark.parametrize(("n", "d", "k"), [(9000, 2, 1030), (1500, 130, 800)])
def test_many_centres_meet_rows_that_are_far_or_not_finite(rng, n, d, k):
    x = rng.normal(size=(n, d))
    with ct.config(kernels="cpu"):
        fit = ct.kmeans(x, k, init="random", max_iter=2, rng=0)
        x[::7] *= 10.0 ** rng.integers(0, 60, (len(x[::7]), 1))
        np.testing.assert_array_equal(fit.predict(x), nearest(x, fit.centers))
        for bad in np.nan, np.inf:
            x[1234, 1] = bad
            with pytest.raises(ValueError, match="row 1234, column 1"):
                fit.predict(x)


def test_a_screen_that_gives_up_leaves_no_guess_behind(rng, monkeypatch):
    # The first rows stay sure, by margins too fine for integers, while the rest fall
    # into doubt. There is room to keep the 16-bit tiles then, but not the 32-bit ones.
    x = rng.normal(size=(4096, 16))
    x[:1024] = rng.normal(100, 1e-3, (1024, 16))
    centers = np.r_[x[:6], x[-6:]]
    usual, room = _cascade._effort, []
    monkeypatch.setattr(_cascade, "can_keep", lambda *_: room and room.pop())
    monkeypatch.setattr(
        _cascade, "_effort", lambda b, *a: usual(b, *a) if b > 16 else effort
    )
    with ct.config(kernels="cpu", threads=1):
        assignment = Assignment(Rows(x, job=Job(12, 1)))
    effort = Effort(0.0, 0.0, 1.0)
    assignment.step(centers)
    (labeller,) = assignment.last.caches.held.values()
    labeller._cascade._scratch.clear()
    effort, room = Effort(0.0, 0.0, 0.1), [True]
    labeller.proofs.margins[:1024], labeller.proofs.margins[1024:] = 1, 0
    assert assignment.step(centers) == 0
    assert not room
    np.testing.assert_array_equal(assignment.labels(), nearest(x, centers))
