"""Transformations, precision and compilation."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import exact_means, lloyd_path, nearest

import centroidal as ct


@pytest.fixture(params=[False, True], ids=["x32", "x64"], autouse=True)
def x64(request):
    with jax.enable_x64(request.param), ct.config(kernels="portable"):
        yield request.param


@pytest.fixture
def x(rng):
    return jnp.asarray(
        rng.normal(size=(500, 3)).round(1) + rng.choice([-1e3, 1e3], (500, 1))
    )


@pytest.mark.optimized
@pytest.mark.parametrize("weighted", [False, True])
def test_lloyd_step_is_exact_under_jit(rng, x, weighted):
    x = x.at[-1].set(1e35)
    weights = jnp.asarray(rng.random(500) ** 9) if weighted else None
    before = jnp.concat([x[:4], x[-1:], -x[-1:]])
    after, labels = jax.jit(ct.lloyd_step)(x, before, weights=weights)
    np.testing.assert_array_equal(labels, nearest(x, before))
    host = (
        np.asarray(x),
        np.asarray(labels),
        before,
        weights if weights is None else np.asarray(weights),
    )
    np.testing.assert_array_equal(after, exact_means(*host), strict=True)
    assert labels.dtype == ct.lloyd_step(x, before)[1].dtype


def test_lloyd_step_under_vmap_and_scan(x):
    def run(centers):
        return jax.lax.scan(lambda c, _: ct.lloyd_step(x, c), centers, length=3)

    starts = x[:12].reshape(3, 4, 3)
    for transformed in jax.vmap(run), jax.jit(jax.vmap(run)):
        for start, centers, labels in zip(starts, *transformed(starts), strict=True):
            path, expected = lloyd_path(np.asarray(x), start, 3)
            np.testing.assert_array_equal(centers, expected)
            np.testing.assert_array_equal(labels[0], path[0])


def test_lloyd_step_on_constants_inside_jit(x):
    before = x[:4]
    after, _ = jax.jit(lambda: ct.lloyd_step(x, before))()
    np.testing.assert_array_equal(after, ct.lloyd_step(x, before)[0])


def test_gradient_of_lloyd_step(x):
    before = x[:4]
    gradient = jax.jit(jax.grad(lambda x: ct.lloyd_step(x, before)[0][2, 1]))(x)
    member = nearest(x, before) == 2
    np.testing.assert_allclose(gradient, np.outer(member / member.sum(), [0, 1, 0]))


@pytest.mark.optimized
def test_bad_values_under_jit_give_nan(x):
    step, ones = jax.jit(ct.lloyd_step), jnp.ones(500)
    assert jnp.isnan(step(x.at[9, 0].set(jnp.nan), x[:4], weights=ones)[0]).all()
    assert jnp.isnan(step(x, x[:4], weights=ones.at[9].set(-1))[0]).all()


def test_values_out_of_range_under_jit_give_nan(x64):
    small = jnp.array([0.0, 1, 10, 11])
    cases = [small * 1e120, small * 1e-170] if x64 else [small.astype(int) + 2**26]
    for x in *cases, small.astype("float32") * 1e-35:
        assert jnp.isnan(jax.jit(ct.lloyd_step)(x, x[::3])[0]).all()
        with pytest.raises(ValueError, match=r"Rescale|would round"):
            ct.lloyd_step(x, x[::3])


@pytest.mark.optimized
@pytest.mark.parametrize("weights", [[3.0] * 6, [1e30] * 3 + [1e-20] * 3])
def test_jit_changes_no_bit(rng, weights):
    x = jnp.asarray(rng.normal(size=(6, 300)).round(1) + np.repeat([0, 9], 3)[:, None])
    for centers in x[:1], x[::5]:
        arguments = {"x": x, "centers": centers, "weights": jnp.array(weights)}
        jitted = jax.jit(ct.lloyd_step)(**arguments)
        np.testing.assert_array_equal(jitted[0], ct.lloyd_step(**arguments)[0])


def test_gradient_by_tiny_weights_far_from_the_origin():
    x, weights = jnp.array([0.0, 1, 2, 4]) + 2**20, jnp.full(4, 1e-20)
    gradient = jax.grad(lambda w: ct.lloyd_step(x, x[:1], weights=w)[0][0, 0])(weights)
    np.testing.assert_allclose(gradient * 4e-20, [-1.75, -0.75, 0.25, 2.25], rtol=1e-6)


@pytest.mark.optimized
def test_the_traced_step_makes_no_copy_of_the_data():
    x, weights = (jax.ShapeDtypeStruct(s, "float32") for s in [(2**21, 128), (2**21,)])
    step = jax.jit(lambda x, w: ct.lloyd_step(x, x[:16], weights=w))
    memory = step.lower(x, weights).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 256e6


def test_calls_that_read_values_refuse_to_be_traced(x):
    for call in ct.kmeans, ct.quadrature:
        with pytest.raises(TypeError, match="use `lloyd_step`"):
            jax.jit(call, static_argnums=1)(x, 4)


def test_products_ask_for_the_highest_precision(x):
    with jax.default_matmul_precision("bfloat16"):
        program = str(jax.make_jaxpr(ct.lloyd_step)(x, x[:4]))
    precisions = re.findall(r"precision=(.*)", program)
    assert len(precisions) == program.count("dot_general") > 0
    assert all("HIGHEST" in precision for precision in precisions)


def test_a_second_call_compiles_nothing_and_settings_stay(x, x64, caplog):
    def run(seed):
        ct.kmeans(x, 4, rng=seed).predict(x)
        fit = ct.kmeans(x, 4, init="random", rng=seed)
        ct.compare_clusters(x, fit, 0, 1, sigma=1, condition="path")

    jax.clear_caches()
    with jax.log_compiles():
        run(0)
        assert "jit(step)" in caplog.text
        assert "jit(limits)" in caplog.text
        caplog.clear()
        run(0)
    assert "Compiling" not in caplog.text
    assert jax.config.jax_enable_x64 == x64


def test_f_runs_under_the_users_settings(x, x64):
    def f(points):
        assert jax.config.jax_enable_x64 == x64
        return points[:, 0]

    assert ct.integrate(f, x, "all").estimate.dtype == x.dtype


def test_a_rule_under_jit_and_grad(x):
    rule = ct.quadrature(x, 4, method="centroid", rng=0)
    slope = jax.jit(jax.grad(lambda a: rule.integrate(lambda p: a * p[:, 0])))(2.0)
    assert slope == pytest.approx(np.mean(np.asarray(x[:, 0], float)), rel=1e-4)


def test_several_chunks(rng):
    x = rng.normal(size=(20_011, 2)).round(1).astype(np.float32)
    fit = ct.kmeans(jnp.asarray(x), 300, init="random", max_iter=3, rng=0)
    expected = ct.kmeans(x, 300, init="random", max_iter=3, rng=0)
    np.testing.assert_array_equal(fit.centers, expected.centers)
    np.testing.assert_array_equal(fit.labels, nearest(x, fit.centers))
