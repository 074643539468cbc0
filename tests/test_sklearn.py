"""The scikit-learn estimator."""

import numpy as np
import pandas as pd
import pytest
import sklearn.cluster
from oracles import distances
from scipy import sparse
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import centroidal as ct
from centroidal.sklearn import KMeans

EXCUSED = {
    f"check_sample_weight_equivalence_on_{kind}_data": "the rows are shuffled; "
    "scikit-learn's own KMeans is excused too"
    for kind in ("dense", "sparse")
}


@estimator_checks.parametrize_with_checks(
    [KMeans(2)], expected_failed_checks=lambda _: EXCUSED
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.fixture
def x(rng):
    return rng.normal(4 * rng.integers(3, size=(300, 1)), size=(300, 3))


def test_it_agrees_with_scikit_learns(rng, x):
    weights, other = rng.random(300), rng.normal(size=(20, 3))
    ours, theirs = (
        kind(3, init=x[:3], tol=0).fit(x, sample_weight=weights)
        for kind in (KMeans, sklearn.cluster.KMeans)
    )
    np.testing.assert_array_equal(ours.labels_, theirs.labels_)
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_)
    np.testing.assert_array_equal(ours.predict(other), theirs.predict(other))
    np.testing.assert_allclose(ours.transform(other), theirs.transform(other))
    assert ours.inertia_ == pytest.approx(theirs.inertia_)
    assert ours.score(other, sample_weight=2) == pytest.approx(2 * theirs.score(other))
    assert list(ours.get_feature_names_out()) == list(theirs.get_feature_names_out())


@pytest.mark.parametrize(("init", "n_init"), [("k-means++", 1), ("random", 10)])
def test_a_seed_gives_the_fit_of_kmeans(x, init, n_init):
    model = KMeans(7, init=init, random_state=3).fit(x)
    fit = ct.kmeans(x, 7, init=init, n_init=n_init, rng=3)
    np.testing.assert_array_equal(model.cluster_centers_, fit.centers)


@pytest.mark.parametrize("seed", [0, np.random.default_rng(0)])
def test_the_best_of_a_callables_starts_is_kept(x, seed):
    tried = []

    def init(x, k, random_state):
        tried.append(x[random_state.choice(len(x), k, replace=False)])
        return tried[-1]

    model = KMeans(7, init=init, n_init=4, random_state=seed).fit(x)
    inertias = {ct.kmeans(x, 7, init=start).inertia for start in tried}
    assert len(inertias) == 4
    assert model.inertia_ == min(inertias)


def test_distances_far_from_the_origin(x):
    model = KMeans(3, random_state=0).fit(x + 1e8)
    expected = np.sqrt(distances(x + 1e8, model.cluster_centers_))
    np.testing.assert_allclose(model.transform(x + 1e8), expected, rtol=1e-9)


def test_a_masked_value_is_refused(x):
    with pytest.raises(ValueError, match="masked at row"):
        KMeans(3).fit(np.ma.masked_greater(x, 9))


def test_in_a_grid_search(x):
    pipeline = make_pipeline(StandardScaler(), KMeans(random_state=0))
    search = GridSearchCV(pipeline, {"kmeans__n_clusters": [1, 3]}).fit(x)
    assert search.best_params_ == {"kmeans__n_clusters": 3}


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
def test_feature_names_and_frames_as_output(x):
    for check in (
        estimator_checks.check_dataframe_column_names_consistency,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_global_set_output_transform_polars,
    ):
        check("KMeans", KMeans(2))
    frame = pd.DataFrame(x, columns=list("abc"))
    model = KMeans(3, random_state=0).fit(frame)
    assert ct.compare_features(x, model, 0, 1, features="b").features == ("b",)
    with pytest.warns(UserWarning, match="valid feature names"):
        model.predict(x)
    assert not hasattr(model.fit(x), "feature_names_in_")


def test_weights_reach_it_by_position_and_through_a_pipeline(rng, x):
    weights = rng.random(300) ** 8
    expected = ct.kmeans(x, 9, weights=weights, rng=0).labels
    model = KMeans(9, random_state=0)
    np.testing.assert_array_equal(model.fit_predict(x, None, weights), expected)
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(model.set_fit_request(sample_weight=True))
        found = pipeline.fit_transform(x, sample_weight=weights).argmin(axis=1)
    np.testing.assert_array_equal(found, expected)


def test_transform_in_chunks(monkeypatch, x):
    monkeypatch.setattr("centroidal.sklearn._CHUNK_ENTRIES", 400)
    model = KMeans(3, random_state=0).fit(x)
    expected = np.sqrt(distances(x, model.cluster_centers_))
    np.testing.assert_allclose(model.transform(x), expected)
    x[299, 1] = np.inf
    with pytest.raises(ValueError, match="row 299, column 1"):
        model.transform(x)


def test_sparse_rows_give_what_dense_ones_give(rng, x):
    x, weights = np.maximum(x, 3) - 3, rng.random(300)

    def results(data):
        model = KMeans(3, random_state=0)
        lengths = model.fit_transform(data, sample_weight=weights)
        return lengths, model.predict(data), model.score(data, sample_weight=weights)

    for found, expected in zip(results(sparse.coo_array(x)), results(x), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-12)


def test_errors_use_its_own_names(x):
    with pytest.raises(ValueError, match="`sample_weight` is negative"):
        KMeans(3).fit(x, sample_weight=-1)
    with pytest.raises(ValueError, match=r"`n_clusters` is 3.*rows in `X`"):
        KMeans(3).fit(x * 0)
