"""Progress bars: when they appear, and what they show."""

import io
import itertools
import re
import sys

import numpy as np
import pytest

import centroidal as ct
from centroidal import _progress, r
from centroidal.sklearn import KMeans

X = np.random.default_rng(0).normal(size=(100, 2))


class Screen(io.StringIO):
    is_terminal = True

    def isatty(self):
        return self.is_terminal


@pytest.fixture
def shown(monkeypatch):
    """Return what a call writes, if each look at the clock takes `tick` seconds."""

    def run(call, tick, *, terminal=True):
        screen, clock = Screen(), itertools.count(step=tick)
        screen.is_terminal = terminal
        monkeypatch.setattr(sys, "stderr", screen)
        monkeypatch.setattr(_progress, "monotonic", lambda: next(clock))
        call()
        return screen.getvalue()

    return run


def cluster(**options):
    return ct.kmeans(X, 4, rng=0, **options)


def first(row):
    return row[..., 0]


@pytest.mark.parametrize(
    ("call", "patterns"),
    [
        (cluster, ["seeding: .* 3/3", "iterations: 2it"]),
        (lambda: cluster(n_init=3), ["starts: .* 1/3 .*seeding 3/3", "iterations 2"]),
        (lambda: r.kmeans_estimation(X, 3), ["iterations: 2it"]),
        (
            lambda: ct.quadrature(X, 4, method="free"),
            ["choosing nodes", "moving nodes"],
        ),
        (lambda: ct.integrate(first, X, "all"), ["f: .* 32/100", " 100/100"]),
        (lambda: ct.integrate(first, X, 8, vectorized=False), ["f: .* 3/8", " 8/8"]),
        (lambda: r.integrate_kmeans(first, X, 5), ["evaluating f: .* 2/5"]),
        (
            lambda: ct.compare_clusters(X, cluster(), 0, 1, budget=0.05),
            ["replaying the fit: ", "walking: 2it"],
        ),
        (
            lambda: ct.compare_pairs(X, cluster(), budget=0.01),
            ["pairs: .* 1/6 .*walking 1"],
        ),
    ],
)
def test_slow_work_shows_its_stages(shown, call, patterns):
    frames = shown(call, tick=3).split("\r")
    for pattern in patterns:
        assert any(re.search(pattern, frame) for frame in frames), pattern
    assert not "".join(frames[-2:]).strip()  # The bar is wiped.


def test_the_bar_waits_two_seconds_for_the_whole_call(shown):
    steps = cluster().n_iter + 2
    assert shown(cluster, tick=1.9 / steps) == ""
    assert "starts" in shown(lambda: cluster(n_init=3), tick=1.9 / steps)


@pytest.mark.parametrize(
    ("progress", "terminal", "tick", "appears"),
    [("auto", False, 3, False), (False, True, 3, False), (True, False, 0, True)],
)
def test_pipes_are_silent_and_config_overrides(
    shown, progress, terminal, tick, appears
):
    with ct.config(progress=True), ct.config(progress=progress), ct.config(threads=1):
        assert bool(shown(cluster, tick, terminal=terminal)) == appears


def test_a_verbose_estimator(shown):
    assert "seeding" in shown(lambda: KMeans(verbose=1).fit(X), 0, terminal=False)


def test_an_error_wipes_the_bar_and_the_next_call_starts_afresh(shown):
    def fail():
        rows = iter([1, 1, 0])
        with pytest.raises(ZeroDivisionError):
            ct.integrate(lambda _: 1 / next(rows), X, "all", vectorized=False)

    assert re.search(r"2/100.*\r +\r$", shown(fail, tick=3))
    assert shown(cluster, tick=0) == ""


def test_a_bad_choice():
    with (
        pytest.raises(ValueError, match="`progress` is 'on'"),
        ct.config(progress="on"),
    ):
        pass
