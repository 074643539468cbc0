"""The kernel, its primitives and its gradient, against plain formulas."""

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.spatial.distance import cdist

from centroidal._blocks import Job, Rows
from centroidal._blocks._mapped import MappedRows
from centroidal._kernels import PortableKernels, backend_of
from centroidal._quadrature._descent import discrepancy
from centroidal._quadrature._discrepancy import Kernel
from centroidal._quadrature._embedding import Embedding

PORTABLE = PortableKernels(backend_of(np.zeros(1)))


def on_grid(rng, *shape):
    return np.rint(rng.uniform(-1, 1, shape) / shape[-1] ** 0.5 * 2**23) / 2**24


def gamma(rows, points):
    r = cdist(rows, points)
    return 1 - (1 + 3 * r + 79 / 30 * r**2) / (1 + r) ** 3


@pytest.mark.parametrize("r", [0, 2.0**-6, 0.5, 2.5])
def test_the_kernel_is_a_mixture_of_matern_kernels(r):
    def mixed(rate):
        return np.exp(-rate * (1 + r)) * (1 + rate * r + 0.95 * (rate * r) ** 2 / 3)

    found = PORTABLE.kernel_values(np.zeros((1, 1)), np.full((1, 1), float(r)))
    assert 1 - found[0, 0] == pytest.approx(quad(mixed, 0, np.inf)[0], rel=1e-10)


@pytest.mark.parametrize(
    ("g", "m", "d", "p"), [(1, 4501, 2, 33), (301, 1, 19, 5), (3, 6, 1, 1)]
)
def test_kernel_sums(backend, rng, g, m, d, p):
    z, points = on_grid(rng, g, m, d), on_grid(rng, p, d)
    weights = rng.random((g, m)) * 2.0**52 / m
    rows = Rows(backend.put(z[0]), job=Job(p, 1))
    with rows.backend.scope():
        sums = rows.kernels.kernel_sums(*map(rows.backend.put, (z, weights, points)))
    found = backend.get(sums)
    expected = [w @ gamma(group, points) for group, w in zip(z, weights, strict=True)]
    np.testing.assert_allclose(found, expected, rtol=0, atol=2.0**52 * 1e-13)
    if not backend.name.startswith("jax"):  # XLA fuses products with sums.
        np.testing.assert_array_equal(found, PORTABLE.kernel_sums(z, weights, points))


def test_kernel_values_and_slopes(kernels, rng):
    z, points = on_grid(rng, 103, 7), on_grid(rng, 21, 7)
    primitives = Rows(z, job=Job(1, 1)).kernels
    values, slopes = primitives.kernel_slopes(z, points)
    np.testing.assert_allclose(values, gamma(z, points), rtol=0, atol=1e-15)
    np.testing.assert_array_equal(primitives.kernel_values(z, points), values)
    np.testing.assert_equal((values, slopes), PORTABLE.kernel_slopes(z, points))
    moved = points + np.eye(7)[0] * 1e-6
    change = (cdist(z, moved, "sqeuclidean") - cdist(z, points, "sqeuclidean")) / 2
    np.testing.assert_allclose(slopes * change, gamma(z, moved) - values, atol=1e-11)


@pytest.mark.parametrize(("n", "most"), [(10, 99), (10_007, 64), (10_007, 2)])
def test_sums_over_batches(kernels, rng, n, most):
    z, points, w = on_grid(rng, n, 64), on_grid(rng, 3, 64), rng.random(n)
    w[: n // 3] = 0
    found = MappedRows(Rows(z, w, job=Job(1, 1)), lambda _, x: x).batches(points, most)
    w, starts = w[:, None] / w.sum(), np.arange(0, n, -(-n // most))
    deviations = w * (z - np.sum(w * z, axis=0))
    terms = w[:, 0], w * gamma(z, points), deviations
    expected = *(np.add.reduceat(a, starts) for a in terms), np.sum(deviations**2, 0)
    for ours, plain in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, plain, rtol=1e-10, atol=1e-15)


def test_the_gradient_of_the_discrepancy(rng):
    x = rng.standard_t(1.5, size=(300, 3)) @ rng.random((3, 3))
    embedding, host = Embedding.fit(x), PORTABLE.backend
    # The last nodes lie where the embedding pulls rows in.
    nodes = embedding.standardize(host, x[np.argsort(np.abs(x).sum(axis=1))[24::25]])
    fixed = Kernel(PORTABLE, 1e-5), embedding, embedding(host, x)
    masses = np.full(len(nodes), 1 / 300)
    _, gradient = discrepancy(*fixed, nodes, masses)
    for node in 0, 5, -1:
        step = np.zeros_like(nodes)
        step[node] = rng.normal(scale=2e-3, size=3) * np.abs(nodes[node]).max() ** 0.5
        up, down = (discrepancy(*fixed, nodes + s, masses)[0] for s in (step, -step))
        assert (up - down) / 2 == pytest.approx(
            np.sum(gradient * step), rel=0.02, abs=0
        )
