"""Each conditioning set against plain refits of data moved as the mathematics says."""

import math
from itertools import pairwise
from unittest import mock

import numpy as np
import pytest
from oracles import distances
from scipy import integrate, stats

import centroidal as ct
from centroidal._blocks import _moving
from centroidal._inference import _path, _probe, _twins
from centroidal._inference._feature_courses import sampled_features
from centroidal._kernels import Backend


def contrast(labels):
    return (labels == 0) / np.sum(labels == 0) - (labels == 1) / np.sum(labels == 1)


def autoregressive(n):
    return 0.5 ** np.abs(np.subtract.outer(range(n), range(n)))


def centred_pair(x, labels):
    pair = (labels < 2)[:, None]
    return pair * (x - x.mean(axis=0, where=pair))


def turn(x, labels, y, sine, slopes):
    """Rotate the unit vector y until it has this sine with the contrast."""
    u = contrast(labels) / np.linalg.norm(contrast(labels))
    w = (y - u * (u @ y)) / np.linalg.norm(y - u * (u @ y))
    return x + np.outer(u * sine + w * math.sqrt(1 - sine**2) - y, slopes)


def slide(x, labels, test, value, row_cov=None):
    v = contrast(labels)
    s = v if row_cov is None else row_cov @ v
    return x + (value / test.statistic - 1) * np.outer(s / (s @ v), v @ x)


def hotelling(x, labels, test, value):
    r = centred_pair(x, labels)
    y = r @ np.linalg.lstsq(r, contrast(labels))[0]
    share = value * test.df / (value * test.df + test.df_noise)
    y /= np.linalg.norm(y)
    return turn(x, labels, y, math.sqrt(share), y @ r)


def one_column(x, labels, test, value):
    v = contrast(labels)
    return x + (value - test.statistic) * np.outer(v / (v @ v), np.eye(x.shape[1])[1])


def student(x, labels, test, value, column=lambda x: x[:, 1:2], most_between=4):
    r = centred_pair(column(x), labels)[:, 0]
    largest = np.linalg.norm(r) * np.linalg.norm(contrast(labels))
    if abs(value) >= largest:
        return None
    pair = centred_pair(x, labels)
    u = contrast(labels) / np.linalg.norm(contrast(labels))
    between = np.sum((u @ pair) ** 2)
    discount = 1 - min(most_between * (np.sum(pair**2) - between) / between, 1)
    regressor = r - discount * u * (u @ r)
    slopes = regressor @ pair / (regressor @ r) * np.linalg.norm(r)
    return turn(x, labels, r / np.linalg.norm(r), value / largest, slopes)


def joint_f(x, labels, test, value):
    means = np.array([x[labels == j].mean(axis=0) for j in range(3)])[labels]
    parts = means - x.mean(axis=0), x - means
    share = value * test.df / (value * test.df + test.df_noise)
    a, b = (part / np.linalg.norm(part) for part in parts)
    size = np.linalg.norm(parts)
    return x.mean(axis=0) + size * (math.sqrt(share) * a + math.sqrt(1 - share) * b)


def outside_column(x):
    return np.sin(x[:, :1]) + x[:, 1:2]


def pair_test(x, fit, **options):
    return ct.compare_clusters(x, fit, 0, 1, **options)


def column_test(x, fit, reading=0, features=(1, 0), **options):
    """Test a column on one alone of the two courses that unknown noise takes."""

    def one_reading(*args):
        readings, residuals = sampled_features(*args)
        return [readings[reading]], residuals

    with mock.patch("centroidal._inference._features.sampled_features", one_reading):
        return ct.compare_features(x, fit, 0, 1, features=features, **options)[0]


def test_a_column_gets_the_larger_pvalue_of_its_two_courses(rng):
    larger = set()
    for x in rng.normal(size=(8, 24, 2)):
        fit = ct.kmeans(x, 3, rng=0)
        pvalues = [column_test(x, fit, reading).pvalue for reading in (0, 1)]
        assert ct.compare_features(x, fit, 0, 1, features=[1, 0])[0].pvalue == max(
            pvalues
        )
        larger.add(np.argmax(pvalues))
    assert larger == {0, 1}


KINDS = {
    "sigma": (lambda x, fit, **o: pair_test(x, fit, sigma=1, **o), slide),
    "hotelling": (pair_test, hotelling),
    "row_cov": (
        lambda x, fit, **o: pair_test(
            x, fit, sigma=1, row_cov=autoregressive(x.shape[0]), **o
        ),
        lambda x, *rest: slide(x, *rest, autoregressive(x.shape[0])),
    ),
    "feature": (lambda x, fit, **o: column_test(x, fit, sigma=1, **o), one_column),
    "student": (column_test, student),
    "within": (
        lambda x, fit, **o: column_test(x, fit, -1, **o),
        lambda *given: student(*given, most_between=0),
    ),
    "values": (
        lambda x, fit, **o: column_test(x, fit, 0, None, values=outside_column(x), **o),
        lambda *given: student(*given, outside_column),
    ),
    "joint": (
        lambda x, fit, **o: ct.compare_jointly(x, fit, sigma="unknown", **o),
        joint_f,
    ),
}
FITS = {
    "rows": lambda x: [ct.kmeans(x, 3, init=[0, 1, 2])],
    "tol": lambda x: [ct.kmeans(x, 3, init=[0, 1, 2], tol=0.1)],
    "stopped": lambda x: [ct.kmeans(x, 3, init=[0, 1, 2], max_iter=1)],
    "restarts": lambda x: [ct.kmeans(x, 3, init="random", n_init=3, rng=0)],
    "refills": lambda x: [
        ct.kmeans(x, 3, init=np.eye(3, x.shape[1]) * [[0], [90], [0]])
    ],
    "continued": lambda x: [
        first := ct.kmeans(x, 3, init="random", n_init=2, max_iter=1, rng=0),
        ct.kmeans(x, 3, init=first),
    ],
}


def outcome(fits):
    return fits[-1].labels.tolist(), [fit.converged for fit in fits]


def holds(test, value):
    return any(low < value < high for low, high in test.intervals)


def assert_refits_agree(x, make, kind):
    """Return the number of the set's ends that were checked."""
    (run, move), fits = KINDS[kind], make(x)
    test = run(x, fits[-1], condition="final", budget=math.inf, independent_init=True)
    path = run(x, fits[-1], condition="path", independent_init=True)
    assert test.exact
    assert path.exact
    top = 2 * abs(test.statistic) + 0.5
    bottom = -top if kind in ("feature", "student", "within", "values") else top / 1000
    ends = np.concatenate([test.intervals, path.intervals]).ravel()
    ends = ends[(bottom < ends) & (ends < top)]
    for value in [
        *ends - 1e-7 * top,
        *ends + 1e-7 * top,
        *np.linspace(bottom, top, 12),
    ]:
        if (moved := move(x, fits[-1].labels, test, value)) is not None:
            assert (outcome(make(moved)) == outcome(fits)) == holds(test, value)
            assert holds(test, value) or not holds(path, value)
    return len(ends)


@pytest.mark.parametrize("make", FITS)
@pytest.mark.parametrize("kind", KINDS)
def test_refits_agree_with_the_final_set(rng, kind, make):
    with ct.config(kernels="cpu"):
        samples = rng.normal(size=(4, 24, 2)) + np.tile([[0, 0], [1, 2]], (12, 1))
        assert sum(assert_refits_agree(x, FITS[make], kind) for x in samples) >= 8


@pytest.mark.parametrize("kind", ["sigma", "feature", "student", "joint"])
def test_refits_agree_with_more_columns_than_rows(kernels, rng, kind):
    x = rng.normal(size=(12, 3)) @ rng.normal(size=(3, 40)) / 4 + rng.normal(
        0, 0.3, (12, 40)
    )
    assert assert_refits_agree(x, FITS["rows"], kind) >= 2


def assert_same(test, expected, get=np.asarray):
    np.testing.assert_allclose(get(test.intervals), expected.intervals, rtol=1e-6)
    assert test.log_pvalue == pytest.approx(expected.log_pvalue, rel=1e-6, abs=1e-9)
    assert test.exact == expected.exact


def test_every_backend_agrees_with_the_tuned_kernels(backend, rng):
    x, held = backend.pair(rng.normal(size=(24, 2)))
    for kind, make in (
        ("hotelling", lambda x: ct.kmeans(x, 3, n_init=2, rng=0)),
        ("student", lambda x: ct.kmeans(x, 3, init=[[0, 0], [90, 0], [0, 1]])),
        ("row_cov", lambda x: ct.kmeans(x, 3, rng=0)),
        ("joint", lambda x: ct.kmeans(x, 3, rng=0)),
    ):
        options = {"condition": "final", "independent_init": True}
        test = KINDS[kind][0](x, make(x), **options)
        with ct.config(kernels="cpu"):
            assert_same(test, KINDS[kind][0](held, make(held), **options), backend.get)


@pytest.mark.parametrize("shape", [(1100, 2), (10, 24)])
def test_pruned_and_compacted_rows_on_every_backend(backend, rng, shape):
    x, held = backend.pair(rng.normal(size=shape))
    options = {"condition": "path" if shape[0] > 1000 else "final"}
    test = column_test(x, ct.kmeans(x, 2, init=[0, 1], max_iter=3), **options)
    with ct.config(kernels="cpu"):
        fit = ct.kmeans(held, 2, init=[0, 1], max_iter=3)
        assert_same(test, column_test(held, fit, **options), backend.get)


@pytest.mark.parametrize("kind", ["sigma", "hotelling", "student", "joint"])
@pytest.mark.parametrize("condition", ["path", "final"])
def test_pruning_and_saving_memory_change_nothing(
    kernels, monkeypatch, rng, kind, condition
):
    x = rng.normal(size=(600, 3)) + 4 * np.eye(3)[np.arange(600) % 3]
    fit = ct.kmeans(x, 3, init=ct.kmeans(x, 3, max_iter=2, rng=0))
    expected = KINDS[kind][0](x, fit, condition=condition, budget=math.inf)
    monkeypatch.setattr(_path, "_FEW_ROWS", 0)
    monkeypatch.setattr(_probe, "_MEMO_BYTES", 0)
    monkeypatch.setattr(_moving, "TRACK_ENTRIES", 0)
    monkeypatch.setattr(_moving, "_SQUARE_ENTRIES", 0)
    monkeypatch.setattr(Backend, "chunk_rows", lambda *_: 64)
    assert_same(KINDS[kind][0](x, fit, condition=condition, budget=math.inf), expected)


def test_a_smaller_budget_gives_a_larger_pvalue(rng):
    cut = 0
    for x in rng.normal(size=(10, 80, 2)):
        fit = ct.kmeans(x, 3, rng=0)
        tests = [
            pair_test(x, fit, budget=budget) for budget in (0, 0.002, 0.01, math.inf)
        ]
        assert tests[-1].exact
        assert np.all(np.diff([test.log_pvalue for test in tests]) <= 1e-6)
        for test in tests:
            cut += not test.exact
            assert not test.exact or test.pvalue == pytest.approx(tests[-1].pvalue)
    assert cut >= 15


def test_a_walk_cut_short_only_widens_a_confidence_interval(rng):
    for x in rng.normal(size=(5, 60, 2)):
        fit = ct.kmeans(x, 3, max_iter=2, rng=0)
        short, whole = (
            column_test(x, fit, sigma=1, budget=budget).confidence_interval()
            for budget in (0.005, math.inf)
        )
        assert short[0] <= whole[0] + 1e-9 < whole[1] <= short[1] + 2e-9


def test_a_short_walk_finds_the_end_of_real_clusters(rng):
    x = rng.normal(size=(3000, 2)) + np.repeat([[0, 0], [9, 0], [0, 9]], 1000, axis=0)
    for options in {}, {"tol": 0.01}:
        fit = ct.kmeans(x, 3, init=[0, 1, 2999], **options)
        assert pair_test(x, fit, sigma=1, budget=0.1).log_pvalue < -100


def chance_of_draws(x, seeding):
    chance = 1.0
    for count, candidates in enumerate(seeding.candidates, 1):
        nearest = distances(x, x[list(seeding.rows[:count])]).min(axis=1)
        chance *= np.prod(nearest[candidates] / nearest.sum())
        after = np.minimum(nearest[:, None], distances(x, x[candidates])).sum(axis=0)
        chance *= (
            candidates[np.argmax(after <= after.min() * (1 + 1e-12))]
            == seeding.rows[count]
        )
    return chance


def test_kmeans_plus_plus_weighs_the_density_by_the_chance_of_its_draws(rng):
    differs = 0
    for x in rng.normal(size=(8, 12, 2)):
        fit = ct.kmeans(x, 3, rng=rng)
        (seeding,) = fit._recipe.seedings
        test = pair_test(x, fit, sigma=1)
        as_fixed = pair_test(x, ct.kmeans(x, 3, init=seeding.rows), sigma=1)
        scale, masses = np.linalg.norm(contrast(fit.labels)), [0, 0]
        cuts = np.unique(
            [*test.intervals.flat, *as_fixed.intervals.flat, test.statistic]
        )
        cuts = np.unique(np.minimum(cuts, test.statistic + 6 * scale))
        for low, high in pairwise(cuts):
            if holds(as_fixed, (low + high) / 2):
                grid = np.linspace(low, high, 201)
                grid[[0, -1]] += np.array([1, -1]) * (high - low) * 1e-5
                chances = [
                    chance_of_draws(slide(x, fit.labels, test, v), seeding)
                    for v in grid
                ]
                density = stats.chi.pdf(grid / scale, 2) * chances
                masses[int(low >= test.statistic)] += integrate.simpson(density, x=grid)
        assert test.pvalue == pytest.approx(masses[1] / sum(masses), rel=5e-4)
        differs += abs(test.pvalue / as_fixed.pvalue - 1) > 0.02
    assert differs >= 4


def test_each_twin_has_the_same_family(rng):
    x = rng.normal(size=(61, 2)) + np.repeat([[0, 0], [9, 0], [0, 9]], [1, 23, 37], 0)
    fit = ct.kmeans(x, 3, rng=0)
    family = _twins._family(fit._recipe.seedings[0], fit.labels)

    def draws(seedings):
        return sorted((s.rows, s.candidates.tolist()) for s in seedings)

    assert len({twin.rows for twin in family}) == 16
    for twin in family:
        assert draws(_twins._family(twin, fit.labels)) == draws(family)


def test_twins_weigh_the_density_by_the_chance_of_all_that_reach_the_clusters(
    monkeypatch,
):
    monkeypatch.setattr(_twins, "_FAMILY", 4)
    differs = 0
    for seed in range(3):
        x = np.random.default_rng(seed).normal(size=(24, 5))
        x[::2, 0] += 3.5
        fit = ct.kmeans(x, 2, rng=0)
        test, masses = pair_test(x, fit), [0, 0]
        with mock.patch.object(_twins, "_FAMILY", 1):
            differs += abs(test.pvalue / pair_test(x, fit).pvalue - 1) > 0.1
        law = stats.f(test.df, test.df_noise)
        family = _twins._family(fit._recipe.seedings[0], fit.labels)
        low, middle = law.sf([test.intervals[0, 0] * 0.9, test.statistic])
        for side, (start, end) in enumerate([(middle, low), (0, middle)]):
            for value in law.isf(start + (end - start) * (np.arange(150) + 0.5) / 150):
                moved = hotelling(x, fit.labels, test, value)
                masses[side] += (end - start) * sum(
                    chance
                    for twin in family
                    if (chance := chance_of_draws(moved, twin))
                    and outcome([ct.kmeans(moved, 2, init=twin.rows)]) == outcome([fit])
                )
        assert test.exact
        assert test.pvalue == pytest.approx(masses[1] / sum(masses), rel=0.04)
    assert differs


@pytest.mark.parametrize("noise", [{}, {"sigma": 1}])
def test_the_draws_of_many_courses_at_once_are_those_of_each(kernels, rng, noise):
    x = rng.normal(size=(40, 19))
    fit = ct.kmeans(x, 3, rng=0)
    options = {"condition": "path", "features": range(1, 19), **noise}
    together = ct.compare_features(x, fit, 0, 1, **options)
    with mock.patch("centroidal._inference._draws._MOST_TERMS", 0):
        each = ct.compare_features(x, fit, 0, 1, **options)
    np.testing.assert_allclose(together.log_pvalue, each.log_pvalue, 1e-7)


def test_one_cell_weighs_the_narrow_sets_of_many_rows(rng):
    x = rng.normal(size=(5000, 8))
    fit = ct.kmeans(x, 3, max_iter=8, rng=0)
    with ct.config(kernels="cpu"):
        coarse = ct.compare_features(x, fit, 0, 1, condition="path").log_pvalue
        with mock.patch("centroidal._inference._draws._SLIGHT", 0):
            fine = ct.compare_features(x, fit, 0, 1, condition="path").log_pvalue
    assert 0 < np.abs(coarse - fine).max() < 1e-4


@pytest.mark.parametrize("apart", [0, 5])
def test_confidence_limits_leave_the_stated_tails(rng, apart):
    x = rng.normal(size=(30, 3)) + apart * np.eye(3)[np.arange(30) % 3]
    fit = ct.kmeans(x, 3, init=[0, 1, 2])
    error = np.linalg.norm(contrast(fit.labels))
    for test in pair_test(x, fit, sigma=1), column_test(x, fit, sigma=1):
        for limit, tail in zip(
            test.confidence_interval(0.9), [0.05, 0.95], strict=True
        ):

            def density(value, test=test, limit=limit):
                drop = (value - limit) ** 2 - (test.statistic - limit) ** 2
                return abs(value) ** (test.df - 1) * math.exp(-drop / 2 / error**2)

            def mass(start, end, test=test, density=density):
                pieces = np.clip(test.intervals, start, end)
                return sum(integrate.quad(density, *piece)[0] for piece in pieces)

            ends = test.statistic + 19 * error * np.array([-1, 1])
            assert mass(test.statistic, ends[1]) / mass(*ends) == pytest.approx(
                tail, 1e-5
            )
