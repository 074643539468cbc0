"""Rules. The error bars are in `test_integrate.py`."""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from integrals import Integrands, draw
from oracles import exact_means
from threadpoolctl import threadpool_info, threadpool_limits

import centroidal as ct

METHODS = "rows", "free", "stratified", "centroid"


def outer(points):
    return points[..., :, None] * points[..., None, :]


@pytest.mark.parametrize("max_iter", [0, 2, None])
def test_the_rule_ends_on_an_update(backend, rng, max_iter):
    x, held = backend.pair(rng.exponential(size=(300, 3)))
    weights, w = backend.pair(rng.random(300))
    rule = ct.quadrature(
        x, 5, weights=weights, method="centroid", max_iter=max_iter, rng=0
    )
    nodes, labels = backend.get(rule.nodes), backend.get(rule.labels)
    np.testing.assert_array_equal(nodes, exact_means(held, labels, nodes, w))
    shares = np.bincount(labels, w) / w.sum(dtype=float)
    np.testing.assert_allclose(backend.get(rule.weights), shares, rtol=backend.rtol)
    mean = backend.get(rule.integrate(lambda points: points))
    np.testing.assert_allclose(mean, np.average(held, 0, w), rtol=backend.rtol)
    assert rule.indices is None


@pytest.mark.parametrize(
    ("method", "k", "vectorized"),
    [
        ("centroid", 5, True),
        ("centroid", 6, False),
        ("rows", 5, True),
        ("free", 999, True),
    ],
)
def test_the_rule_is_exact_with_k_distinct_rows(backend, rng, method, k, vectorized):
    x, held = backend.pair(rng.random((5, 3))[rng.integers(5, size=300)])
    rule = ct.quadrature(x, k, method=method, rng=0)
    value = backend.get(rule.integrate(outer, vectorized=vectorized))
    expected = outer(held).mean(axis=0, dtype=float)
    np.testing.assert_allclose(value, expected, rtol=backend.rtol)


@pytest.mark.parametrize("vectorized", [True, False])
def test_an_f_that_writes_to_its_argument_changes_nothing(vectorized):
    def doubled(points):
        points *= 2
        return points[..., 0]

    x = np.array([[1.0], [3.0]])
    rule = ct.quadrature(x, 2, method="centroid", rng=0)
    for _ in range(2):
        assert ct.integrate(doubled, x, "all", vectorized=vectorized).estimate == 4
        assert rule.integrate(doubled, vectorized=vectorized) == 4


def geometric_mean(values):
    return np.exp(np.mean(np.log(values)))


def gains(values, estimates, k):
    """Return Monte Carlo's error over that of (runs, families, count) estimates."""
    squares = (np.array(estimates) - values.mean(axis=0)) ** 2 / values.var(axis=0)
    return (k * squares.mean(axis=(0, -1))) ** -0.5


@pytest.mark.optimized
@pytest.mark.parametrize("method", METHODS[:3])
def test_every_backend_gives_the_same_rule(backend, rng, method):
    x, held = backend.pair(rng.gamma(2, size=(400, 3)) @ rng.random((3, 3)))
    weights, w = backend.pair(rng.random(400) * (rng.random(400) < 0.8))
    rule = ct.quadrature(x, 12, weights=weights, method=method, rng=0)
    with ct.config(kernels="cpu", threads=3):
        expected = ct.quadrature(held, 12, weights=w, method=method, rng=0)
    np.testing.assert_array_equal(backend.get(rule.nodes), expected.nodes, strict=True)
    np.testing.assert_array_equal(backend.get(rule.labels), expected.labels)
    np.testing.assert_allclose(backend.get(rule.weights), expected.weights, atol=1e-7)
    if method != "free":
        np.testing.assert_array_equal(backend.get(rule.indices), expected.indices)


def test_threads_and_kernels_change_no_bit(rng):
    x, found = rng.normal(size=(140_000, 4)), []
    for kernels, threads in ("cpu", 1), ("cpu", 3), ("portable", 1):
        with ct.config(kernels=kernels, threads=threads):
            plan = ct.integration_plan(x, 8, rng=0)
            rule = ct.quadrature(x[:3000], 40, rng=0)
        found.append((vars(plan.estimate(np.cos(plan.points))), vars(rule)))
    np.testing.assert_equal(found[1:], [found[0]] * 2)


def test_the_limit_on_blas_threads_is_lifted(rng):
    x = rng.normal(size=(50, 2))
    ct.quadrature(x, 4)
    with threadpool_limits(2, "blas"):
        before = threadpool_info()
        ct.quadrature(x, 4)
        assert threadpool_info() == before


@st.composite
def awkward_samples(draw):
    n, d = draw(st.integers(1, 120)), draw(st.integers(1, 5))
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    normal = rng.normal(size=n)
    columns = {
        "constant": lambda: np.full(n, 0.1),
        "copy": lambda: normal,
        "near copy": lambda: normal + 1e-5 * rng.normal(size=n),
        "counts": lambda: rng.poisson(0.7, n),
        "heavy": lambda: rng.standard_cauchy(n) ** 3,
        "far": lambda: 1e6 + rng.normal(size=n),
        "rare": lambda: rng.random(n) < 0.03,
    }
    names = draw(st.lists(st.sampled_from(list(columns)), min_size=d, max_size=d))
    x = np.column_stack([columns[name]() for name in names])
    weights = rng.random(n) ** draw(st.sampled_from([0, 1, 30]))
    # Weights below about 3e-39 of the largest count as 0.
    weights = np.maximum(weights, 1e-36) * (rng.random(n) < 0.8)
    weights[0] = 1
    dtype = draw(st.sampled_from(["float32", "float64"]))
    return x.astype(dtype), draw(st.sampled_from([None, weights]))


@settings(max_examples=150)
@given(awkward_samples(), st.integers(1, 40), st.sampled_from(METHODS[:3]))
def test_what_holds_for_every_rule(sample, k, method):
    x, weights = sample
    w = np.ones(len(x)) if weights is None else weights
    rule = ct.quadrature(x, k, weights=weights, method=method, rng=0)
    distinct = len(np.unique(x[w > 0], axis=0))
    assert len(rule.nodes) == len(rule.weights) <= min(k, distinct)
    assert rule.weights.min() >= 0
    assert rule.weights.sum() == pytest.approx(1, rel=1e-14)
    assert np.all((x.min(axis=0) <= rule.nodes) & (rule.nodes <= x.max(axis=0)))
    if method != "free":
        np.testing.assert_array_equal(rule.nodes, x[rule.indices], strict=True)
        assert rule.labels[rule.indices].tolist() == list(range(len(rule.nodes)))
        assert w[rule.indices].min() > 0
    if method == "stratified" or distinct <= k:
        shares = np.bincount(rule.labels, w) / w.sum()
        np.testing.assert_allclose(rule.weights, shares, atol=1e-13)
    if distinct <= k:
        np.testing.assert_array_equal(rule.nodes[rule.labels][w > 0], x[w > 0])


@settings(max_examples=60)
@given(awkward_samples(), st.integers(2, 40))
def test_what_holds_for_every_plan(sample, k):
    x, weights = sample
    plan = ct.integration_plan(x, k, weights=weights, rng=0)
    assert len(np.unique(plan.points, axis=0)) == len(plan.points) <= k
    np.testing.assert_array_equal(plan.points, x[plan.indices])
    values = np.cos(plan.points[:, 0], dtype=float)
    result = plan.estimate(np.column_stack([values, 5 - 4 * values]))
    assert result.estimate[1] == pytest.approx(5 - 4 * result.estimate[0])
    assert np.all(result.error >= result.rule_error)
    if np.ptp(values) > 1e-6:
        assert result.error[1] == pytest.approx(4 * result.error[0], rel=1e-4)


@pytest.mark.parametrize("method", METHODS[:3])
def test_units_and_constant_columns_do_not_matter(rng, method):
    x = rng.gamma(2, size=(1000, 3)) @ rng.random((3, 3))
    # Moving nodes magnifies rounding, which powers of two do not cause.
    units = 2.0 ** np.array([-200, 0, 90]) if method == "free" else [1e-60, -3.7, 1e9]
    other = np.column_stack([x * units, np.full(1000, 7.7)])
    rule, expected = (ct.quadrature(a, 24, method=method, rng=0) for a in (other, x))
    np.testing.assert_allclose(rule.nodes[:, :3] / units, expected.nodes, rtol=1e-12)
    np.testing.assert_allclose(rule.weights, expected.weights, atol=1e-7)


@pytest.mark.parametrize("name", ["skewed", "curved", "multimodal"])
@pytest.mark.parametrize("d", [2, 6])
def test_gain_over_kernel_thinning_and_monte_carlo(name, d):
    file = Path(__file__).parent / "data" / "kernel_thinning.json"
    thinned = json.loads(file.read_text())[f"{name} {d}"]
    x = draw(name, 4096, d, 7)
    f = Integrands(x, 16, 7)
    values = f(x)
    peer = gains(values, values[thinned].mean(axis=1), 128)
    for method, target in ("free", 4), ("rows", 2):
        rule = ct.quadrature(x, 128, method=method, rng=7)
        found = gains(values, [rule.integrate(f)], 128)
        assert geometric_mean(found / peer) > target
    assert found.min() > 1


HARD = {
    "heavy tails": lambda g: np.tan(np.pi / 2 * np.tanh(g)),
    "a thin direction": lambda g: g[:, :1] + g * [0, 1e-5],
    "a small far mode": lambda g: g + 1000 * (np.arange(len(g)) % 20 == 0)[:, None],
    "a repeated row": lambda g: g,
}


@pytest.mark.parametrize("name", HARD)
@pytest.mark.parametrize("method", ["rows", "stratified"])
def test_hard_samples_are_no_worse_than_monte_carlo(rng, name, method):
    normal = rng.normal(size=(3000, 2))
    normal[: 1800 * (name == "a repeated row")] = 0.5
    x, values = HARD[name](normal), Integrands(normal, 16, rng)(normal)
    rules = [ct.quadrature(x, 64, method=method, rng=rng) for _ in range(3)]
    found = [np.tensordot(rule.weights, values[rule.indices], 1) for rule in rules]
    assert gains(values, found, 64).min() > 1


def test_sums_over_many_skewed_columns_are_not_biased(rng):
    x = rng.lognormal(size=(4000, 20))
    radii = np.linalg.norm(x - x.mean(axis=0), axis=1)
    sums = [np.sum(g(x), axis=1) for g in (np.log, np.sqrt, np.cos)]
    values = np.stack([*sums, np.sum(np.log(x) ** 2, axis=1), radii < np.median(radii)])
    values = values.T[:, :, None]
    rules = [ct.quadrature(x, 128, rng=rng) for _ in range(4)]
    found = [np.tensordot(rule.weights, values[rule.indices], 1) for rule in rules]
    assert gains(values, found, 128).min() > 1


@pytest.mark.parametrize("method", METHODS[:3])
def test_importance_weights(rng, method):
    x = rng.normal(scale=2, size=(3000, 2))
    weights = np.exp(np.sum(x**2 / 8 - (x - 1) ** 2 / 2, axis=1))
    found = ct.quadrature(x, 64, weights=weights, method=method, rng=0).integrate(
        np.cos
    )
    expected = np.average(np.cos(x), axis=0, weights=weights)
    atol = 0.04 if method == "stratified" else 0.004  # Monte Carlo's error is 0.07.
    np.testing.assert_allclose(found, expected, atol=atol)


def test_stratified_rows_are_drawn_by_weight(monkeypatch):
    monkeypatch.setattr("centroidal._blocks._rows._FIXED_BLOCKS", (1, 3))
    x = np.array([0, 100, 1, 101, 2, 102, 3, 103])
    weights, runs = np.array([1, 4, 2, 0, 3, 4, 4, 2]), 400
    options = {"weights": weights, "method": "stratified", "init": [0, 1]}
    drawn = [ct.quadrature(x, 2, rng=seed, **options).indices for seed in range(runs)]
    shares = np.bincount(np.ravel(drawn)) / runs
    np.testing.assert_allclose(shares, weights / 10, atol=3 * (0.24 / runs) ** 0.5)
    assert shares[3] == 0


@pytest.mark.parametrize("k", [8, 31])
def test_rows_that_the_pool_misses(k):
    x = np.zeros(200_000)
    x[7::6667] = np.arange(1, 31)
    rule = ct.quadrature(x, k, rng=0)
    assert len(np.unique(rule.nodes)) == k
    error = abs(rule.integrate(np.sqrt) - np.sqrt(x).mean())
    assert error < (1e-15 if k == 31 else np.sqrt(x).std() / k**0.5 / 10)


@pytest.mark.parametrize("source", [np.asarray, jnp.asarray], ids=["numpy", "jax"])
@pytest.mark.parametrize("vectorized", [True, False])
def test_one_rule_serves_an_optimisation(rng, source, vectorized):
    x = rng.gamma(3, size=(400, 2)).astype(np.float32)
    rule = ct.quadrature(source(x), 16, rng=0)

    def loss(a):
        return rule.integrate(lambda p: (p[..., 0] - a) ** 2, vectorized=vectorized)

    for slope in jax.grad(loss), jax.jit(jax.grad(loss)):
        assert slope(1.0) == pytest.approx(2 * (1 - x[:, 0].mean()), rel=2e-3)


def test_chains_are_laid_end_to_end(rng):
    x, weights = rng.normal(size=(3, 50, 2)), rng.random((3, 50))
    rule = ct.quadrature(x, 6, weights=weights, rng=0)
    flat = ct.quadrature(x.reshape(150, 2), 6, weights=weights.ravel(), rng=0)
    np.testing.assert_equal(vars(rule), vars(flat))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 2049}, 'at most 2048.*method="stratified"'),
        ({"k": 10**9, "method": "free"}, 'method="stratified"'),
        ({"k": 0}, "`k` is 0"),
        ({"method": "kernel"}, 'Pass method="rows" or'),
        ({"init": [0]}, "`init` has 1 row numbers"),
        ({"x": np.ones((2, 2, 2, 2))}, r"\(chain, draw, d\)"),
        ({"x": np.ones((2, 5, 1)), "weights": np.ones((5, 2))}, r"= \(2, 5\)"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        ct.quadrature(**{"x": [np.nan] * 10, "k": 3} | options)
