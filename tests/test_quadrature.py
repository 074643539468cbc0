"""The centroid rule, and the mean over all rows."""

import array_api_compat as compat
import numpy as np
import pytest
from oracles import exact_means

import centroidal as ct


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


@pytest.mark.parametrize("vectorized", [True, False])
def test_the_rule_is_exact_with_k_distinct_rows(backend, rng, vectorized):
    x, held = backend.pair(rng.random((5, 3))[rng.integers(5, size=300)])
    rule = ct.quadrature(x, 5, method="centroid", rng=0)
    value = backend.get(rule.integrate(outer, vectorized=vectorized))
    expected = outer(held).mean(axis=0, dtype=float)
    np.testing.assert_allclose(value, expected, rtol=backend.rtol)


@pytest.mark.parametrize(("n", "vectorized"), [(3000, True), (20, False)])
def test_mean_and_standard_error(backend, rng, n, vectorized):
    x, held = backend.pair(np.sort(rng.exponential(size=(n, 2)), axis=0))
    result = ct.integrate(outer, x, "all", vectorized=vectorized)
    values = outer(held).astype(float)
    error = values.std(axis=0, ddof=1) / np.sqrt(n)
    np.testing.assert_allclose(
        backend.get(result.estimate), values.mean(0), backend.rtol
    )
    np.testing.assert_allclose(backend.get(result.error), error, backend.rtol)
    assert backend.get(result.rule_error).tolist() == [[0, 0], [0, 0]]
    assert result.n_evaluations == n


def test_importance_weights_skip_rows_of_weight_zero(backend, rng):
    x, held = backend.pair(np.sort(rng.normal(size=3000)))
    weights, w = backend.pair(np.maximum(held, 0) ** 3)
    xp = compat.array_namespace(x)
    result = ct.integrate(lambda p: xp.sqrt(p[:, 0]), x, "all", weights=weights)
    values, w = np.sqrt(held[w > 0]).astype(float), w[w > 0] / w.sum(dtype=float)
    mean, m = w @ values, len(w)
    error = np.sqrt(m / (m - 1) * np.sum(w**2 * (values - mean) ** 2))
    assert backend.get(result.estimate) == pytest.approx(mean, rel=backend.rtol)
    assert backend.get(result.error) == pytest.approx(error, rel=backend.rtol)
    assert result.n_evaluations == m


def test_complex_values(backend, rng):
    x, held = backend.pair(np.sort(rng.normal(size=3000)))
    result = ct.integrate(lambda p: (p[:, 0] + 1j) * (p[:, 0] + 1j), x, "all")
    values = (held.astype(float) + 1j) ** 2
    assert backend.get(result.estimate) == pytest.approx(values.mean(), rel=1e-5)
    error = values.std(ddof=1) / np.sqrt(3000)
    assert backend.get(result.error) == pytest.approx(error, rel=1e-5)


@pytest.mark.parametrize(("scale", "offset"), [(1e-250, 0), (1e250, 0), (1, 2.0**40)])
def test_the_error_survives_extreme_values(rng, scale, offset):
    x = rng.integers(100, size=5000)
    result = ct.integrate(lambda p: p[:, 0] * scale + offset, x, "all")
    error = scale * x.std(ddof=1) / np.sqrt(5000)
    assert result.error == pytest.approx(error, rel=1e-6, abs=0)


def test_a_constant_has_no_error_and_one_row_an_unknown_one():
    constant = ct.integrate(lambda p: np.full(len(p), 0.1), range(5000), "all")
    assert (constant.estimate, constant.error) == (0.1, 0)
    assert ct.integrate(lambda p: p[:, 0], [3], "all").error == np.inf


def test_f_may_return_plain_numbers(backend):
    x = backend.put([[1.0, 2], [3, 6]])
    result = ct.integrate(lambda row: [float(row[0]), 1], x, "all", vectorized=False)
    assert backend.get(result.estimate).tolist() == [2, 1]
    result = ct.integrate(lambda row: (row[1], row[0]), x, "all", vectorized=False)
    assert backend.get(result.estimate).tolist() == [4, 2]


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


def test_an_f_that_reuses_its_output_buffer():
    buffer = np.empty(1)

    def f(row):
        buffer[:] = row
        return buffer

    assert ct.integrate(f, [1, 3], "all", vectorized=False).estimate == [2]
