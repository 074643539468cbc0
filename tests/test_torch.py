"""PyTorch tensors, on the portable path. `nox -s torch` runs this file."""

import pickle

import numpy as np
import pytest

import centroidal as ct
from centroidal import r

torch = pytest.importorskip("torch", reason="needs PyTorch; run `nox -s torch`")

RNG = np.random.default_rng(0)
X = RNG.normal(size=(120, 3)) + 5 * np.eye(3)[np.arange(120) % 3]
WEIGHTS = RNG.random(120)


def fits(put, x):
    weights, centers = put(WEIGHTS), put(x[:3])
    fit = ct.kmeans(put(x), 3, weights=weights, rng=0)
    again = ct.kmeans(put(x), 3, init=centers)
    step = ct.lloyd_step(put(x), centers, weights=weights)
    return fit.centers, fit.labels, fit.sizes, fit.predict(put(x)), again.centers, *step


def integrals(put, x):
    def f(points):
        return points[:, 0] * points[:, 1]

    rule = ct.quadrature(put(x), 8, weights=put(WEIGHTS), rng=0)
    plan = ct.integration_plan(put(x), 16, rng=0)
    results = [
        ct.integrate(f, put(x), "all"),
        ct.integrate(f, put(x), 16, rng=0),
        plan.estimate(put(f(np.asarray(plan.points.tolist())))),
    ]
    errors = [value for each in results for value in (each.estimate, each.error)]
    return rule.nodes, rule.weights, rule.integrate(f), *errors


def comparisons(put, x):
    fit, x, cov = ct.kmeans(put(x), 4, rng=0), put(x), put(np.eye(3))
    pairs = ct.compare_pairs(x, fit, pairs=[(0, 3)], cov=cov, budget=0.02)
    features = ct.compare_features(x, fit, 0, 3, values=x[:, :2], condition="path")
    joint = ct.compare_jointly(x, fit, sigma="unknown")
    return (
        pairs.pvalue,
        features.pvalue,
        features.confidence_interval(),
        joint.intervals,
    )


def others(put, x):
    clusters = r.kmeans_estimation(put(x), 3).final_cluster
    return ct.dither(put(x.round()), rng=0), clusters


@pytest.mark.parametrize("calls", [fits, integrals, comparisons, others])
@pytest.mark.parametrize(("dtype", "grad"), [("f8", False), ("f4", True)])
def test_tensors_give_what_arrays_give(calls, dtype, grad):
    x = X.astype(dtype)
    found = calls(lambda values: torch.tensor(values, requires_grad=grad), x)
    for ours, theirs in zip(found, calls(np.asarray, x), strict=True):
        assert isinstance(ours, torch.Tensor)
        assert ours.numpy().dtype == theirs.dtype
        np.testing.assert_allclose(ours.numpy(), theirs, rtol=1e-6)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "int32", "uint8", "bool"])
def test_other_dtypes(dtype):
    x = torch.tensor(np.abs(X).round()).to(getattr(torch, dtype))
    values = x.to(torch.float32 if x.is_floating_point() else torch.float64).numpy()
    found, expected = (ct.kmeans(each, 3, init=each[:3]) for each in (x, values))
    np.testing.assert_array_equal(found.centers.numpy(), expected.centers, strict=True)


def test_a_model_is_integrated_and_a_rule_passes_its_gradient():
    x, slopes = torch.tensor(X), torch.ones(3, dtype=torch.float64, requires_grad=True)
    for k in 16, "all":
        result = ct.integrate(lambda points: points @ slopes, x, k, rng=0)
        assert float(result.estimate) == pytest.approx(X.sum(axis=1).mean(), rel=0.05)
    rule = ct.quadrature(x, 8, method="centroid", rng=0)
    rule.integrate(lambda points: points @ slopes).backward()
    np.testing.assert_allclose(slopes.grad.numpy(), X.mean(axis=0))


def test_a_fit_prints_and_pickles():
    fit = pickle.loads(pickle.dumps(ct.kmeans(torch.tensor(X), 3, rng=0)))
    assert repr(fit) == repr(ct.kmeans(X, 3, rng=0))


def test_a_nan_is_located():
    x = torch.tensor(np.where(X[7, 2] == X, np.nan, X), requires_grad=True)
    with pytest.raises(ValueError, match="NaN at row 7, column 2"):
        ct.kmeans(x, 3)
