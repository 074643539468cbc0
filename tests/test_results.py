"""Results print, pickle, and pass through JAX."""

import copy
import io
import pickle
from xml.etree import ElementTree

import jax
import numpy as np
import pandas as pd
import pytest
from test_process import script

import centroidal as ct
from centroidal import r
from centroidal._results._pickles import restore

MARKUP = "<img src=x>&"
VALUES = np.random.default_rng(0).normal(4 * np.eye(2)[np.arange(60) % 2])
X = pd.DataFrame(VALUES, columns=["mass", MARKUP])
PATH = {"condition": "path"}


def f(points):
    return points**2


def fit(seed=0):
    return ct.kmeans(X, 3, rng=seed)


MAKERS = {
    "fit": (fit, "3 clusters of 60 x 2 data"),
    "rule": (lambda: ct.quadrature(X, 4, rng=0), "4 nodes for 60 x 2 data"),
    "plan": (lambda: ct.integration_plan(X, 8, rng=0), "8 points"),
    "whole plan": (lambda: ct.integration_plan(X, 60), "60 points"),
    "integral": (lambda: ct.integrate(f, X, "all"), "n_evaluations  60"),
    "test": (lambda: ct.compare_clusters(X, fit(), 0, 2, sigma=1), "clusters 0 and 2"),
    "joint": (lambda: ct.compare_jointly(X, fit(), sigma=1), "3 pairs"),
    "pairs": (lambda: ct.compare_pairs(X, fit(), sigma=1, **PATH), "tests  3"),
    "features": (lambda: ct.compare_features(X, fit(), 0, 1, **PATH), "tests  2"),
    "known": (lambda: ct.compare_features(X, fit(), 0, 1, sigma=1, **PATH), "tests  2"),
    "estimation": (lambda: r.kmeans_estimation(X, 2), "2 clusters"),
    "inference": (lambda: r.kmeans_inference(X, 2, 1, 2, sig=1), "clusters 1 and 2"),
}


@pytest.fixture(scope="module", params=MAKERS)
def case(request):
    make, phrase = MAKERS[request.param]
    return make(), phrase


def contents(result):
    """Return the numbers in a result, and those that its private parts give."""
    found = jax.tree.leaves(result)
    if hasattr(result, "confidence_interval"):
        found += [*np.ravel(result.confidence_interval())]
    if isinstance(result, ct.IntegrationPlan):
        found.append(result.estimate(f(np.asarray(result.points))).error)
    return found


def test_text_and_html_say_the_same_briefly(case):
    result, phrase = case
    text = repr(result)
    assert phrase in text
    assert len(text.splitlines()) <= 14
    page = ElementTree.fromstring(result._repr_html_())
    assert " ".join(page.itertext()).split() == text.split()
    assert {tag.tag for tag in page.iter()} <= {
        "div",
        "strong",
        "table",
        "tr",
        "th",
        "td",
    }


def test_a_summary_in_full():
    x = pd.DataFrame({"a\nb": [0, 1, 2e5], "c" * 30: [1 / 3, 1 / 3, 1e-9]})
    assert repr(ct.kmeans(x, 2, init=[0, 2])).splitlines() == [
        "KMeansResult: 2 clusters of 3 x 2 data",
        "  inertia    0.5",
        "  n_iter     1",
        "  converged  True",
        r"  cluster  size    a\nb  ccccccccccccccccccccc...",
        "        0     2     0.5                    0.3333",
        "        1     1  200000                     1e-09",
    ]


def test_large_results_stay_short(rng):
    x = rng.normal(size=(40, 300))
    lines = repr(ct.kmeans(x, 40, init="random")).splitlines()
    assert lines[4].split() == [
        "cluster",
        "size",
        "[0]",
        "[1]",
        "[2]",
        "...",
        "[298]",
        "[299]",
    ]
    assert [line.split()[0] for line in lines[-4:]] == ["8", "...", "38", "39"]
    assert len(repr(ct.integrate(f, x, "all"))) < 250


def test_a_pvalue_that_underflows_is_printed_by_its_log():
    test = ct.compare_clusters(X, ct.kmeans(X, 2, rng=0), 0, 1, sigma=0.01, **PATH)
    assert test.pvalue == 0
    assert f"exp({test.log_pvalue:.4g})" in repr(test)


def test_a_fit_prints_alike_on_every_backend(backend):
    x = [[0.0, 1], [1, 1], [8, 2]]
    fits = (ct.kmeans(each, 2, init=[0, 2]) for each in (x, backend.put(x)))
    assert len(set(map(repr, fits))) == 1


class StableUnpickler(pickle.Unpickler):
    def find_class(self, module, name):
        stable = "centroidal._results._pickles", "centroidal.r", "builtins"
        assert module in stable or module.startswith("numpy")
        return super().find_class(module, name)


def test_pickles_name_no_module_that_may_move(case):
    result, _ = case
    restored = StableUnpickler(io.BytesIO(pickle.dumps(result))).load()
    for twin in restored, copy.deepcopy(result):
        assert repr(twin) == repr(result)
        np.testing.assert_equal(contents(twin), contents(result))


def test_a_pickle_from_before_a_field_was_added_loads():
    old = {"nodes": np.ones((1, 1)), "weights": np.ones(1), "labels": np.zeros(5)}
    assert restore("QuadratureRule", old).columns is None


def test_a_stored_table_finds_its_limits_once_for_all_features():
    table = pickle.loads(pickle.dumps(MAKERS["features"][0]()))
    assert table[0]._limits.plug_in is table[1]._limits.plug_in


def test_results_pass_through_jit_and_tree_map(case):
    result, _ = case
    with jax.enable_x64(True):
        passed = jax.device_get(jax.jit(lambda each: each)(result))
    assert repr(passed) == repr(result)
    np.testing.assert_equal(contents(passed), contents(result))
    shapes = jax.eval_shape(lambda each: each, result)
    assert "ShapeDtypeStruct" in repr(shapes)
    assert type(shapes) is type(result)


def test_fits_share_one_compiled_function_and_stack():
    traces, fits = [], [fit(seed) for seed in (1, 2)]

    def label(each, x):
        traces.append(repr(each))
        return each.predict(x)

    compiled = jax.jit(label)
    for each in fits:
        np.testing.assert_array_equal(compiled(each, VALUES), each.labels)
    assert len(traces) == 1
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *fits)
    assert (stacked.centers.shape, stacked.columns) == ((2, 3, 2), fits[0].columns)


def test_a_rule_is_an_argument_of_jit():
    rule = MAKERS["rule"][0]()
    found = jax.jit(lambda each: each.integrate(f))(rule)
    np.testing.assert_allclose(found, rule.integrate(f), rtol=1e-5)


def test_a_fit_that_jax_rebuilt_is_continued_but_not_tested():
    rebuilt = jax.tree.map(lambda leaf: leaf, fit())
    continued = ct.kmeans(X, 3, init=rebuilt)
    for each, message in (rebuilt, "rebuilt by JAX"), (continued, "given centres"):
        with pytest.raises(ValueError, match=message):
            ct.compare_clusters(X, each, 0, 1)


def test_jax_may_be_imported_last_and_nothing_heavy_comes_first():
    printed = script("""
        import importlib.util
        fit = ct.kmeans([0, 1, 9], 2)
        repr(fit), importlib.util.find_spec("jax")
        print(*{"jax", "narwhals", "pandas", "tqdm"} & set(sys.modules))
        import jax
        from centroidal.r import kmeans_estimation
        print(len(jax.tree.leaves(fit)))
        print(len(jax.tree.leaves(kmeans_estimation([0, 1, 9], 1))))
    """)
    assert printed == ["6", "9"]
