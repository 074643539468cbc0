"""The scikit-learn estimator."""

import numpy as np
import pytest
import sklearn.cluster
from oracles import distances
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import centroidal as ct
from centroidal.sklearn import KMeans

EXCUSED = {
    "check_sample_weight_equivalence_on_dense_data": "the rows are shuffled; "
    "scikit-learn's own KMeans is excused too"
}


@parametrize_with_checks([KMeans(2)], expected_failed_checks=lambda _: EXCUSED)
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


def test_the_best_of_a_callables_starts_is_kept(x):
    tried = []

    def init(x, k, random_state):
        tried.append(x[random_state.choice(len(x), k, replace=False)])
        return tried[-1]

    model = KMeans(7, init=init, n_init=4, random_state=0).fit(x)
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
