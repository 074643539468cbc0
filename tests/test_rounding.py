"""Rounded data: what is refused, what is let through, and `dither`."""

import numpy as np
import pytest

import centroidal as ct
from centroidal.datasets import penguins


def path_test(x, fit, **noise):
    return ct.compare_clusters(x, fit, 0, 1, condition="path", **noise)


@pytest.mark.parametrize(
    ("scales", "steps", "angle", "message"),
    [
        ([1, 1], [1, 1], 0, "column . of `x` comes in steps of 1,"),
        ([1, 5], [1e-9, 0.5], 0.8, "repeat, or lie in tight lumps"),
        ([1, 12], [1e-9, 0.25], 0, "column 1 of `x` comes in steps of 3,"),
    ],
)
def test_coarse_rounding_is_refused_until_noise_undoes_it(
    backend, rng, scales, steps, angle, message
):
    steps = np.multiply(steps, scales)
    rounded = (rng.normal(0, scales, (300, 2)) / steps).round() * steps
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    cov = turn.T * np.square(scales) @ turn
    x = backend.put(rounded @ turn)
    with pytest.raises(ValueError, match=f"({message}).*centroidal.dither"):
        path_test(x, ct.kmeans(x, 2, init="random", rng=0), cov=cov)
    x = backend.put((rounded + rng.uniform(-steps / 2, steps / 2, (300, 2))) @ turn)
    assert path_test(x, ct.kmeans(x, 2, init="random", rng=0), cov=cov).pvalue > 0.001


def test_a_binary_column_that_decides_the_clusters_is_named(rng):
    x = np.c_[rng.normal(size=300), 9 * rng.integers(2, size=300)]
    with pytest.raises(ValueError, match="column 1 of `x` comes in steps of 9"):
        path_test(x, ct.kmeans(x, 2, init="random", rng=0), cov=np.diag([1, 20]))


@pytest.mark.parametrize("sigma", [1, "median"])
def test_real_clusters_are_not_taken_for_rounding(rng, sigma):
    for n in [6, 30, 300, 3000] * 10:
        means = rng.normal(0, 10, (6, 2))
        x = rng.normal(np.tile(means, (n // 6, 1))).round(3)
        fit = ct.kmeans(x, 2, init="random", rng=rng)
        assert 0 <= path_test(x, fit, sigma=sigma).pvalue <= 1


def test_a_constant_column_is_not_taken_for_rounding(backend, rng):
    x = backend.put(np.c_[rng.normal(size=(150, 1)), np.ones(150)])
    fit = ct.kmeans(x, 3, init="random", rng=0)
    assert path_test(x, fit, cov=np.diag([1, 0])).exact


@pytest.mark.parametrize("k", [2, 3, 4])
def test_the_penguins_are_accepted_as_they_are_and_standardised(k):
    raw = penguins().data
    scaled = (raw - raw.mean(axis=0)) / raw.std(axis=0)
    for seed in range(3):
        assert not ct.compare_pairs(raw, ct.kmeans(raw, k, rng=seed)).exact.any()
        table = ct.compare_pairs(scaled, ct.kmeans(scaled, k, rng=seed))
        assert table.exact.all()
        assert table.adjusted_pvalue.min() < 0.01


def test_every_test_refuses_coarse_data_and_takes_them_dithered(rng):
    x = (rng.normal(size=(300, 2)) * 1.5).round()
    for call in (
        lambda x, fit: ct.compare_clusters(x, fit, 0, 1),
        lambda x, fit: ct.compare_features(x, fit, 0, 1, condition="path"),
        lambda x, fit: ct.compare_pairs(x, fit, condition="path"),
        lambda x, fit: ct.compare_jointly(x, fit, sigma="unknown"),
    ):
        with pytest.raises(ValueError, match=r"steps of 1,.*centroidal\.dither"):
            call(x, ct.kmeans(x, 3, rng=0))
        smooth = ct.dither(x, rng=0)
        assert np.all(call(smooth, ct.kmeans(smooth, 3, rng=0)).exact)


def test_repeating_each_row_adds_no_evidence(rng):
    once = rng.normal(size=(100, 2))
    tests = [
        ct.compare_clusters(x, ct.kmeans(x, 2, init=[0, 1]), 0, 1, sigma=1)
        for x in (once, np.tile(once, (4, 1)))
    ]
    assert tests[1].log_pvalue == pytest.approx(tests[0].log_pvalue, rel=0.35)


def test_dither_finds_each_columns_step(backend, rng):
    steps = np.array([0.25, 1, 32, 0, 0])
    values = np.c_[
        (rng.normal(0, 6, (500, 3))).round() * steps[:3], rng.random(500), np.ones(500)
    ]
    values[0, 1] += 0.125  # A stray value does not set the step.
    x, held = backend.pair(values)
    stream = np.random.default_rng(np.random.default_rng(1).integers(2**63))
    noise = (stream.random((500, 5)) - 0.5) * steps
    np.testing.assert_array_equal(
        backend.get(ct.dither(x, 1)), (held + noise).astype(held.dtype)
    )


def test_dither_keeps_the_shape_and_takes_given_steps():
    x = np.arange(100)
    assert np.array_equal(ct.dither(x), x)
    moved = ct.dither(x, 0, step=2)
    assert (moved.shape, moved.dtype) == ((100,), np.float64)
    assert 0.9 < np.abs(moved - x).max() <= 1
    for step, message in (-1, "`step` has -1"), ([1, 1], "shape"), (np.nan, "NaN"):
        with pytest.raises(ValueError, match=message):
            ct.dither(x, step=step)


def test_one_repeat_does_not_make_fine_data_look_rounded(rng):
    x = rng.normal(size=1000)
    x[1] = x[0]
    assert ct.compare_clusters(x, ct.kmeans(x, 2, rng=0), 0, 1, condition="path").exact


def hidden(rng, n, scales, step):
    """Return rows with a first column in such steps, and a rotation that mixes it."""
    x = rng.normal(0, scales, (n, len(scales)))
    x[:, 0] = (x[:, 0] / step).round() * step
    return x, np.linalg.qr(rng.normal(size=(len(scales),) * 2)).Q


@pytest.mark.parametrize(
    ("n", "scales", "step"),
    [(300, [4, 1], 2), (400, [4] + [1] * 9, 2), (40_000, [1000, 1, 1], 10)],
)
def test_a_rotation_does_not_hide_a_coarse_column(rng, n, scales, step):
    x, turn = hidden(rng, n, scales, step)
    mixed = np.float32(x @ turn)
    with pytest.raises(ValueError, match=f"mix of the columns .* steps of {step}"):
        path_test(mixed, ct.kmeans(mixed, 2, init=[0, 1], max_iter=10))
    mixed = np.float32(ct.dither(x, 0) @ turn)
    assert path_test(mixed, ct.kmeans(mixed, 2, init=[0, 1], max_iter=10)).pvalue > 1e-3


def test_a_fine_hidden_column_is_tempered_as_if_it_showed(rng):
    x, turn = hidden(rng, 300, [20, 1], 1)
    plain, mixed = (
        ct.compare_clusters(y, ct.kmeans(y, 2, init=[0, 1]), 0, 1)
        for y in (x, x @ turn)
    )
    assert not mixed.exact
    assert mixed.log_pvalue == pytest.approx(plain.log_pvalue, rel=0.3)


def test_planes_that_dropped_components_thicken_are_found(rng):
    x, turn = hidden(rng, 300, [4, 1, 1], 2)
    blurred = (x + rng.normal(0, 0.05, x.shape)) @ turn
    with pytest.raises(ValueError, match="mix of the columns"):
        path_test(blurred, ct.kmeans(blurred, 2, rng=0))


@pytest.mark.parametrize("apart", [10, 1000, 1e5])
def test_real_clusters_are_not_taken_for_a_hidden_grid(rng, apart):
    in_a_row = np.outer(range(8), [0.6, 0.8])
    for means in in_a_row, *(rng.normal(size=(10, d)) for d in [2, 3, 5, 10] * 5):
        x = rng.normal(np.tile(means * apart, (20, 1)))
        assert path_test(x, ct.kmeans(x, 2, init="random", rng=rng)).exact


def test_dither_leaves_no_ripples_on_an_uneven_grid(rng):
    logs = np.log(np.maximum(rng.lognormal(2, 0.5, 200_000).round(), 1))
    counts, _ = np.histogram(ct.dither(logs, 0), np.linspace(1.6, 2.4, 41))
    assert np.abs(np.diff(np.log(counts))).max() < 0.15


def with_code(rng, values, code, share):
    return np.where(rng.random(len(values)) < share, code, values)


@pytest.mark.parametrize(
    ("draw", "most"),
    [
        (lambda rng: rng.normal(100, 15, 200).round(), 0.5),
        (lambda rng: with_code(rng, rng.poisson(50, 300), 0, 0.3), 0.5),
        (lambda rng: with_code(rng, rng.integers(20, 70, 900), 999, 0.05), 0.5),
        (lambda rng: np.log1p(with_code(rng, rng.poisson(30, 900), 0, 0.1)), 0.06),
        (lambda rng: rng.normal(50, 100, 400).clip(0, 100), 0.5),
    ],
    ids=["thin", "zeros", "codes", "logs and zeros", "clipped"],
)
def test_values_that_lie_apart_do_not_set_the_step_of_dither(rng, draw, most):
    for _ in range(20):
        column = draw(rng)
        assert np.abs(ct.dither(column, rng) - column).max() <= most
