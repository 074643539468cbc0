"""Data as people hold it works; bad input gets an error that names its cause."""

import array_api_strict as strict
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import sparse

import centroidal as ct
from centroidal._blocks import _rows

X = np.random.default_rng(0).integers(0, 100, (300, 3)).astype(float)
FORMS = {
    "list": lambda x: x.tolist(),
    "int64": lambda x: x.astype(np.int64),
    "uint8": lambda x: x.astype(np.uint8),
    "object": lambda x: x.astype(object),
    "long double": lambda x: x.astype(np.longdouble),
    "big-endian": lambda x: x.astype(">f8"),
    "column-major": np.asfortranarray,
    "strided": lambda x: np.repeat(x, 2, axis=0)[::2],
    "reversed": lambda x: x[::-1].copy()[::-1],
    "read-only": lambda x: np.broadcast_to(x, x.shape),
    "unaligned": lambda x: np.frombuffer(b"0" + x.tobytes(), offset=1).reshape(x.shape),
    "nothing masked": np.ma.array,
}


def everything(x, weights):
    fit = ct.kmeans(x, 4, init="random", rng=0)
    test = ct.compare_clusters(x, fit, 0, 1, sigma="median", condition="path")
    rule = ct.quadrature(x, 4, weights=weights, method="centroid", rng=0)
    mean = ct.integrate(lambda p: p * p, x, "all", weights=weights).estimate
    step, _ = ct.lloyd_step(x, fit.centers, weights=weights)
    return fit.centers, fit.predict(x), test.pvalue, rule.nodes, mean, step


@pytest.mark.parametrize("form", FORMS)
def test_any_form_gives_the_same_result(kernels, form):
    x, weights = X.copy(), X[:, 0].copy()
    found = everything(FORMS[form](x), FORMS[form](weights))
    np.testing.assert_equal(found, everything(X, X[:, 0]))
    np.testing.assert_equal((x, weights), (X, X[:, 0]))
    assert x.flags.writeable


def test_data_too_large_to_convert_at_once(kernels, monkeypatch):
    expected = everything(X, None)
    monkeypatch.setattr(_rows, "_ALLOWANCE", 0)
    np.testing.assert_equal(everything(X.astype(np.uint8), None), expected)


@pytest.mark.parametrize("dtype", ["int32", "bool", "float16"])
def test_other_dtypes(backend, dtype):
    if (backend.name, dtype) == ("strict", "float16"):
        pytest.skip("the array API standard has no float16")
    values = (X > 50 if dtype == "bool" else X).astype(dtype)
    wide = "float64" if backend.has_float64 and dtype != "float16" else "float32"
    fit = ct.kmeans(backend.put(values), 4, weights=[1, 2] * 150, rng=0)
    expected = ct.kmeans(values.astype(wide), 4, weights=[1, 2] * 150, rng=0).centers
    np.testing.assert_array_equal(backend.get(fit.centers), expected, strict=True)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_values_that_are_not_finite_are_located(backend, value):
    bad = X.copy()
    bad[299, 2] = value
    x, bad = backend.put(X), backend.put(bad)
    fit = ct.kmeans(x, 4, init="random", rng=0)
    message = f"`x` has {'NaN' if np.isnan(value) else 'inf'}.* row 299, column 2"
    for call in (
        lambda: ct.kmeans(bad, 4),
        lambda: fit.predict(bad),
        lambda: ct.lloyd_step(bad, fit.centers),
        lambda: ct.quadrature(bad, 4, method="centroid"),
        lambda: ct.integrate(abs, bad, "all"),
        lambda: ct.compare_clusters(bad, fit, 0, 1, sigma=1, condition="path"),
    ):
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(ValueError, match=r"`weights` has .* row 299"):
        ct.kmeans(x, 4, weights=bad[:, 2])
    with pytest.raises(ValueError, match=r"`init` has .* row 3, column 2"):
        ct.kmeans(x, 4, init=bad[296:, :])


def test_a_nan_in_a_later_block_is_located(kernels):
    x = np.zeros((600_000, 2))
    x[-2, 1] = np.nan
    with pytest.raises(ValueError, match="row 599998, column 1"):
        ct.kmeans(x, 1)
    with pytest.raises(ValueError, match="row 599998, column 1"):
        ct.kmeans([[0, 0], [1, 1]], 2).predict(x)


@pytest.mark.parametrize("init", ["k-means++", "random", [0, 1, 2, 3]])
def test_k_above_the_number_of_distinct_rows(backend, init):
    x = backend.put([0.0, -0.0, 1, 1, 2, 2, 5])
    with pytest.raises(ValueError, match=r"`k` is 4.*distinct rows.*only 3"):
        ct.kmeans(x[:6], 4, init=init)
    with pytest.raises(ValueError, match=r"positive weight.*only 3"):
        ct.kmeans(x, 4, init=init, weights=[1] * 6 + [0])


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"x": np.zeros((2, 2, 2))}, ValueError, r"`x` has shape \(2, 2, 2\)"),
        ({"x": np.zeros((0, 2))}, ValueError, r"`x` has shape \(0, 2\)"),
        ({"x": 3.0}, ValueError, r"`x` has shape \(\)"),
        ({"x": [[1, 2], [3]]}, ValueError, "rows of equal length"),
        ({"x": [["1", "2"]]}, TypeError, "`x` has dtype"),
        ({"x": np.array([[1, "2"]], object)}, TypeError, "text"),
        ({"x": [[1, 2], [None, 3]]}, TypeError, "None.* row 1, column 0"),
        ({"x": X.astype("f4"), "init": X[:2] * 1e50}, ValueError, "`init` has size"),
        ({"x": X * 1j}, TypeError, "`x` has dtype complex128"),
        ({"x": np.ma.masked_equal([[1, 2], [3, 4]], 3)}, ValueError, "row 1, column 0"),
        ({"x": X * 1e200}, ValueError, "Rescale"),
        ({"x": X * 1e-200}, ValueError, "Rescale"),
        ({"k": 0}, ValueError, "`k` is 0"),
        ({"k": 2.5}, TypeError, "`k` is 2.5"),
        ({"k": True}, TypeError, "`k` is True"),
        ({"k": 301}, ValueError, "`k` is 301.*300 rows"),
        ({"weights": np.ones(299)}, ValueError, r"`weights` has shape \(299,\)"),
        ({"weights": np.zeros(300)}, ValueError, "`weights` are all zero"),
        ({"weights": [1] * 299 + [-2]}, ValueError, r"negative \(-2.0\) at row 299"),
        ({"weights": np.full(300, 1e300)}, ValueError, "Divide the weights"),
        ({"init": "kmeans"}, ValueError, "`init` is 'kmeans'"),
        ({"init": X[:3]}, ValueError, r"`init` has shape \(3, 3\).*\(2, 3\)"),
        ({"init": [0, 1, 2]}, ValueError, "`init` has 3 row numbers"),
        ({"init": [0, 300]}, ValueError, "row 300"),
        ({"init": [-1, 0]}, ValueError, "row -1"),
        ({"init": [7, 7]}, ValueError, "row 7 more than once"),
        ({"init": [0, 1], "n_init": 2}, ValueError, "`n_init` is 2"),
        ({"n_init": 0}, ValueError, "`n_init` is 0"),
        ({"max_iter": -1}, ValueError, "`max_iter` is -1"),
        ({"tol": 1}, ValueError, "`tol` is 1"),
        ({"tol": np.nan}, ValueError, "`tol` is nan"),
        ({"rng": "seed"}, TypeError, "`rng` is 'seed'"),
    ],
)
def test_bad_arguments_to_kmeans(options, error, message):
    with pytest.raises(error, match=message):
        ct.kmeans(**{"x": X, "k": 2} | options)


def test_mixed_backends_and_devices():
    first, second = (jax.device_put(X, device) for device in jax.devices("cpu"))
    elsewhere = strict.asarray(X, device=strict.Device("device1"))
    for x, other in (
        (X, first),
        (first, X),
        (first, second),
        (strict.asarray(X), elsewhere),
    ):
        fit = ct.kmeans(other, 2, init="random", rng=0)
        for name, call in {
            "weights": lambda x=x, other=other: ct.kmeans(x, 2, weights=other[:, 0]),
            "init": lambda x=x, fit=fit: ct.kmeans(x, 2, init=fit),
            "centers": lambda x=x, fit=fit: ct.lloyd_step(x, fit.centers),
            "fit.centers": lambda x=x, fit=fit: fit.predict(x),
            "fit": lambda x=x, fit=fit: ct.compare_clusters(x, fit, 0, 1, sigma=1),
        }.items():
            with pytest.raises(TypeError, match=f"`{name}.*same library and device"):
                call()


def test_precision_is_never_dropped_silently():
    with pytest.raises(TypeError, match="no float64"):
        ct.kmeans(strict.ones((3, 2), device=strict.Device("no_float64")), 1)
    with pytest.raises(ValueError, match="float32 would round"):
        ct.kmeans(jnp.array([2**24 + 1, 0]), 1)


def test_predict_checks_the_columns():
    with pytest.raises(ValueError, match=r"shape \(3, 1\); expected \(m, 3\)"):
        ct.kmeans(X, 2).predict(X[0])


def test_bad_config():
    with (
        pytest.raises(ValueError, match="`kernels` is 'gpu'"),
        ct.config(kernels="gpu"),
    ):
        pass
    with pytest.raises(ValueError, match="`threads` is 0"), ct.config(threads=0):
        pass


def nudged(x):
    x = x.copy()
    x[5, 1] += 1e-9
    return x


def refit(**options):
    return lambda: ct.kmeans(X, 3, **{"init": "random", "rng": 0} | options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"a": 1}, "`a` and `b` are both 1"),
        ({"b": 3}, "`b` is 3.*from 0 to 2"),
        ({"sigma": 0}, "`sigma` is 0"),
        ({"sigma": "mean"}, "`sigma` is 'mean'"),
        ({"cov": np.eye(3)}, "only one"),
        ({"sigma": None, "cov": np.eye(2)}, r"`cov` has shape \(2, 2\)"),
        ({"sigma": None, "cov": np.tri(3)}, "not symmetric"),
        ({"sigma": None, "cov": 2 - np.eye(3)}, "not positive semidefinite"),
        ({"sigma": None, "cov": np.diag([1e9, 1, -1e-9])}, "not positive semidefinite"),
        ({"sigma": None, "cov": np.ones((3, 3))}, "rank 1 of 3"),
        ({"sigma": None, "cov": np.full((3, 3), np.nan)}, "`cov` has NaN"),
        ({"condition": "all"}, 'Pass condition="final" or condition="path"'),
        ({"budget": -1}, "`budget` is -1"),
        ({"sigma": None, "row_cov": np.eye(300)}, "`row_cov`.*number as `sigma`"),
        ({"sigma": "median", "row_cov": np.eye(300)}, "`row_cov`.*number as `sigma`"),
        ({"row_cov": np.eye(3)}, r"`row_cov` has shape \(3, 3\)"),
        ({"row_cov": np.tri(300)}, "`row_cov` is not symmetric"),
        ({"row_cov": sparse.csr_array(np.tri(300))}, "`row_cov` is not symmetric"),
        ({"row_cov": 2 - np.eye(300)}, "`row_cov` is .*not positive semidefinite"),
        ({"row_cov": np.arange(300) - 1}, "row 0 a negative variance"),
        ({"row_cov": np.full(300, np.nan)}, "`row_cov` has NaN"),
        ({"row_cov": np.zeros(300)}, "no positive variance"),
        ({"x": X[:-1]}, "not the data.*shape"),
        ({"x": X[::-1]}, "not the data"),
        ({"x": X + 1}, "not the data"),
        ({"x": nudged(X)}, "not the data"),
        ({"x": X.astype(np.float32)}, "not the data.*float32"),
        ({"fit": refit(weights=np.ones(300))}, "`weights`"),
        ({"fit": refit(init=X[:3])}, "given centres.*independent_init=True"),
        ({"fit": lambda: refit(init=refit(weights=np.ones(300))())()}, "`weights`"),
        ({"x": X[::-1], "fit": lambda: ct.kmeans(X[::-1], 3, init=refit()())}, "given"),
        ({"fit": lambda: ct.kmeans(X, 1, init="random")}, "only one cluster"),
        ({"fit": lambda: refit(init=ct.kmeans(X[1:], 3, init="random"))()}, "given"),
    ],
)
def test_bad_arguments_to_the_test(options, message):
    given = {"x": X, "fit": refit(), "a": 0, "b": 1, "sigma": 1, "condition": "path"}
    given |= options
    given["fit"] = given["fit"]()
    with pytest.raises(ValueError, match=message):
        ct.compare_clusters(**given)


def test_data_that_the_test_refuses():
    x = [0, 0, 0, 0, 1, 5, 6]
    options = {"a": 0, "b": 1, "sigma": "median", "condition": "path"}
    with pytest.raises(ValueError, match="estimate is 0"):
        ct.compare_clusters(x, ct.kmeans(x, 2, init=[0, 6]), **options)


@pytest.mark.parametrize(
    ("test", "options", "message"),
    [
        (ct.compare_pairs, {"pairs": "some"}, "`pairs` is 'some'"),
        (ct.compare_pairs, {"pairs": (0, 1)}, r"`pairs` is \(0, 1\).*a list"),
        (ct.compare_pairs, {"pairs": [(0, 1), (1, 0)]}, "only once"),
        (ct.compare_pairs, {"pairs": [(0, 3)]}, r"`pairs\[0\]\[1\]` is 3"),
        (ct.compare_pairs, {"adjust": "fdr"}, "`adjust` is 'fdr'"),
        (ct.compare_jointly, {"sigma": "mean"}, '`sigma` is .*"unknown"'),
        (ct.compare_jointly, {"sigma": 1, "pairs": ("nearest", 1)}, "'nearest'"),
        (ct.compare_jointly, {"sigma": 1, "pairs": ("closest", 4)}, "from 1 to 3"),
        (ct.compare_features, {"features": 3}, "`features` is 3.*from 0 to 2"),
        (ct.compare_features, {"features": "mass"}, "'mass', which is no column"),
        (ct.compare_features, {"features": [1, 1]}, "different columns"),
        (ct.compare_features, {"features": []}, "one or more"),
        (ct.compare_features, {"values": X[1:]}, "`values` has 299 rows"),
        (ct.compare_features, {"values": X + np.nan}, "`values` has NaN at row 0"),
        (ct.compare_features, {"values": X * 1e200}, "`values`.*Rescale"),
        (ct.compare_features, {"values": X, "sigma": 1}, "Leave out `sigma`"),
        (ct.compare_features, {"cov": np.diag([1, 1, 0])}, "column 2 no noise"),
    ],
)
def test_bad_arguments_to_the_other_tests(test, options, message):
    pair = (0, 1) if test is ct.compare_features else ()
    with pytest.raises(ValueError, match=message):
        test(X, refit()(), *pair, **options)


def test_noise_that_cannot_be_estimated(rng):
    x = rng.normal(size=(12, 11))
    with pytest.raises(ValueError, match=r"12 rows, too few.*PCA.*`cov=`"):
        ct.compare_clusters(x, ct.kmeans(x, 2, rng=0), 0, 1)
    x = np.c_[rng.normal(size=12), np.arange(12) % 2 * 99]
    with pytest.raises(ValueError, match=r"do not vary.*dither"):
        ct.compare_clusters(x, ct.kmeans(x, 2, rng=0), 0, 1)
    with pytest.raises(ValueError, match="one row each"):
        ct.compare_features([0, 1], ct.kmeans([0, 1], 2), 0, 1)
    with pytest.raises(ValueError, match="do not vary"):
        ct.compare_jointly([0, 1], ct.kmeans([0, 1], 2), sigma="unknown")


def test_matrices_too_large_to_hold_are_refused_unread(rng):
    def huge(side):
        return np.broadcast_to(np.nan, (side, side))

    wide, tall = rng.normal(size=(4, 3000)), rng.normal(size=5000)
    for x, options, message in (
        (wide, {}, "3000 columns, and the limit is 2048.*PCA"),
        (wide, {"cov": huge(3000)}, "`cov`.*the limit is 2048.*`sigma`"),
        (tall, {"sigma": 1, "row_cov": huge(5000)}, "the limit is 4096.*scipy.sparse"),
    ):
        with pytest.raises(ValueError, match=message):
            ct.compare_clusters(x, ct.kmeans(x, 2, max_iter=0), 0, 1, **options)


def test_confidence_intervals_that_are_refused():
    with pytest.raises(ValueError, match=r"F test.*`compare_features`"):
        ct.compare_clusters(X, refit()(), 0, 1, condition="path").confidence_interval()
    test = ct.compare_clusters(X, refit()(), 0, 1, sigma=30, condition="path")
    with pytest.raises(ValueError, match="`level` is 95"):
        test.confidence_interval(95)


@pytest.mark.parametrize(
    ("f", "vectorized", "message"),
    [
        (lambda p: 1.0, True, r"`f` returned shape \(\).*vectorized=False"),
        (lambda p: p[0, :], True, r"`f` returned shape \(3,\)"),
        (lambda p: p.T, True, r"`f` returned shape \(3, "),
        (lambda p: [1.0] * int(p[0]), False, "same shape"),
        (lambda p: p * np.nan, True, "NaN at (row|node) 0"),
    ],
)
def test_bad_integrands(backend, f, vectorized, message):
    x = backend.put(X)
    with pytest.raises(ValueError, match=message):
        ct.integrate(f, x, "all", vectorized=vectorized)
    with pytest.raises(ValueError, match=message):
        ct.quadrature(x, 4, method="centroid", rng=0).integrate(
            f, vectorized=vectorized
        )


def test_a_function_of_one_row_is_caught_on_a_square_array():
    rule = ct.quadrature(X, 3, method="centroid", rng=0)
    assert rule.integrate(lambda p: p[:, 0]) == pytest.approx(X[:, 0].mean())
    with pytest.raises(ValueError, match="vectorized=False"):
        rule.integrate(lambda row: row[0] ** 2)


def test_a_nan_from_f_names_its_row():
    def f(points):
        return np.where(points[:, 0] == 4321, np.nan, 1)

    with pytest.raises(ValueError, match="NaN at row 4321 of `x`"):
        ct.integrate(f, range(5000), "all", weights=np.arange(5000) % 2)


def test_f_must_be_callable():
    with pytest.raises(TypeError, match="`f` is a ndarray"):
        ct.integrate(X, abs, "all")
