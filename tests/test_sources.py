"""Files, sparse matrices, sharded JAX arrays and Dask's local schedulers."""

import pickle
import threading
import tracemalloc
from itertools import count

import array_api_strict as strict
import dask
import dask.array as da
import h5py
import jax
import numpy as np
import pytest
import zarr
from jobs import (
    JOBS,
    WEIGHTS,
    X,
    assert_same,
    estimate_fields,
    f,
    fit_fields,
    rule_fields,
)
from scipy import sparse

import centroidal as ct
from centroidal import plot
from centroidal._blocks import _dask, _reading, _rows
from centroidal._quadrature._sample import read_sample


def sharded(x, axes=jax.sharding.AxisType.Explicit):
    mesh = jax.make_mesh((2,), ("rows",), axis_types=(axes,))
    return jax.device_put(x, jax.NamedSharding(mesh, jax.P("rows")))


def uneven(x):
    rest = len(x) - 170
    return da.from_array(x, ((150, 0, 1, 19, rest), *[2] * (x.ndim - 1)))


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(_rows, "_ALLOWANCE", 0)
    monkeypatch.setattr(_rows, "_BYTES_IN_USE", 10_000)


@pytest.fixture
def put(request, tmp_path, monkeypatch, small_blocks):
    names = (tmp_path / str(number) for number in count())

    def mapped(x):
        x.astype(x.dtype.newbyteorder()).tofile(path := next(names))
        return np.memmap(path, x.dtype.newbyteorder(), "r", shape=x.shape)

    if request.param == "dask-too-large":
        monkeypatch.setattr(_dask, "MEMORY_LIMIT", 0)
        monkeypatch.setattr(_dask, "_FAN_IN", 2)
    with h5py.File(next(names), "w") as file, jax.enable_x64(True):
        yield {
            "memmap": mapped,
            "zarr": lambda x: zarr.array(x, chunks=(300, *x.shape[1:])),
            "h5py": lambda x: file.create_dataset(next(names).name, data=x),
            "sparse": lambda x: (
                sparse.csc_matrix if x.ndim == 2 else sparse.coo_array
            )(x),
            "dask": uneven,
            "dask-too-large": uneven,
            "stream": lambda x: ct.stream(
                x, like=strict.empty(0, device=strict.Device("device1"))
            ),
            "sharded": sharded,
            "jax": jax.numpy.asarray,
        }[request.param]


def from_sources(*names):
    return pytest.mark.parametrize("put", names, indirect=True)


FILES = "memmap", "zarr", "h5py"
ON_HOST = *FILES, "sparse", "dask", "dask-too-large", "stream"


@from_sources(*ON_HOST, "jax")
@pytest.mark.parametrize("job", JOBS)
def test_a_source_gives_the_result_of_the_array(put, job):
    with ct.config(kernels="cpu"):
        assert_same(JOBS[job](put), JOBS[job](np.asarray))


@from_sources("sharded")
@pytest.mark.parametrize("job", ["weights", "dither", "strata", "every row", "values"])
def test_shards_give_the_result_of_the_array(put, job):
    assert_same(JOBS[job](put), JOBS[job](np.asarray))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int32"])
def test_jax_arrays_on_a_cpu_take_the_tuned_kernels(dtype, caplog):
    x = jax.device_put((10 * X).astype(dtype), jax.devices()[-1])
    weights = jax.device_put(WEIGHTS, x.device)
    expected = ct.kmeans(np.asarray(x, "f4"), 3, weights=WEIGHTS, rng=0)
    jax.numpy.zeros(())
    with ct.config(kernels="cpu"), jax.log_compiles():
        fit = ct.kmeans(x, 3, weights=weights, rng=0)
    assert "Compiling" not in caplog.text
    assert fit.labels.device == fit.centers.device == x.device
    assert (fit.labels.dtype, fit.centers.dtype) == (np.int32, np.float32)
    np.testing.assert_array_equal(fit.labels, expected.labels)
    np.testing.assert_array_equal(fit.centers, expected.centers)


@from_sources(*ON_HOST, "sharded")
def test_plots_draw_the_rows_of_the_array(put):
    def dots(put):
        x = put(X)
        fit = ct.kmeans(x, 3, init=[0, 1, 2], max_iter=0)
        rows = plot.clusters(x, fit, columns=(2, 0), max_rows=60).collections[0]
        return np.hstack([rows.get_offsets().data, rows.get_facecolors()])

    np.testing.assert_array_equal(dots(put), dots(np.asarray))


@from_sources(*FILES, "dask", "sharded")
@pytest.mark.parametrize("step", [8, 134])
def test_plots_of_chains(put, step):
    rule = ct.quadrature(X, 3, method="centroid", rng=0)
    ax = plot.nodes(put(X.reshape(4, 100, 3)), rule, max_rows=-(-len(X) // step))
    np.testing.assert_array_equal(ax.collections[0].get_offsets(), X[::step, :2])


def test_shards_stay_on_their_devices():
    x = sharded(X.astype("f4"), jax.sharding.AxisType.Auto)
    guard = jax.transfer_guard_device_to_device("disallow_explicit")
    with guard, jax.set_mesh(x.sharding.mesh):
        fit = ct.kmeans(x, 3, rng=0)
        labels = fit.predict(x)
    assert x._npy_value is None  # JAX keeps an array there once it has gathered it.
    assert fit.labels.sharding == labels.sharding == x.sharding
    assert fit.centers.is_fully_replicated
    traced = jax.jit(lambda centers: ct.lloyd_step(x, centers)[1])(fit.centers)
    np.testing.assert_array_equal(traced, labels)
    assert float(((x - fit.centers[labels]) ** 2).sum()) == pytest.approx(fit.inertia)


def test_shards_of_columns_are_refused():
    x = sharded(X).T
    with pytest.raises(ValueError, match="Shard only its first axis"):
        ct.kmeans(x, 2)


@from_sources(*FILES, "sharded")
def test_chains(put):
    chains, weights = X.reshape(4, 100, 3), WEIGHTS.reshape(4, 100)
    found = ct.integrate(f, put(chains), "all", weights=put(weights))
    expected = ct.integrate(f, chains, "all", weights=weights)
    assert_same(estimate_fields(found), estimate_fields(expected))


@from_sources(*ON_HOST, "sharded")
def test_a_nan_in_the_last_block_is_named(put):
    x = X.copy()
    x[398, 2] = np.nan
    fit = ct.kmeans(put(X), 2, init=[0, 1], max_iter=0)
    with pytest.raises(ValueError, match="NaN at row 398, column 2"):
        ct.kmeans(put(x), 2)
    with pytest.raises(ValueError, match="NaN at row 398, column 2"):
        np.asarray(fit.predict(put(x)))
    with pytest.raises(ValueError, match=r"negative \(-1.0\) at row 399"):
        ct.kmeans(put(X), 2, weights=put(np.append(WEIGHTS[1:], -1)))


def test_dask_chunks_of_unknown_size_and_sparse_or_masked_ones():
    x, keep = da.from_array(X, (50, 3)), X[:, 0] > 1
    chosen, expected = x[x[:, 0] > 1], fit_fields(ct.kmeans(X[keep], 3, rng=0))
    fit = ct.kmeans(chosen, 3, rng=0)
    assert isinstance(fit.labels, da.Array)
    assert np.isnan(chosen.shape[0])
    assert_same(fit_fields(fit), expected)
    thin = da.from_array(X[keep], (50, 3)).map_blocks(sparse.csr_array)
    assert_same(fit_fields(ct.kmeans(thin, 3, rng=0)), expected)
    with pytest.raises(ValueError, match="row 60, column 1"):
        ct.kmeans(da.ma.masked_equal(x, X[60, 1]), 3)


@pytest.mark.parametrize("change", [np.diff, np.float64])
def test_dask_chunks_that_are_not_as_declared_are_refused(change):
    x = da.from_array(X.astype("f4"), (50, 3)).map_blocks(change, dtype="f4")
    with pytest.raises(ValueError, match="its array declares"):
        ct.kmeans(x, 3)


def test_dask_computes_each_chunk_once_and_only_when_asked():
    calls = []
    x = da.from_array(X, (100, 3)).map_blocks(lambda c: calls.append(1) or c, meta=X)
    with dask.config.set(scheduler="synchronous"):
        fit = ct.kmeans(x, 3, rng=0)
        labels = fit.predict(x)
    assert len(calls) == 4
    np.testing.assert_array_equal(labels, ct.kmeans(X, 3, rng=0).labels)


def test_sparse_values_beside_a_dense_array_are_not_changed():
    fit, genes = ct.kmeans(X, 3, rng=0), np.where(X > 1, X, 0)
    rows, columns = genes.nonzero()
    halves = np.tile(genes[rows, columns] / 2, 2), np.tile([rows, columns], 2)
    thin = sparse.coo_array(halves, shape=X.shape)
    found, expected = (
        ct.compare_features(X, fit, 0, 1, values=v, condition="path")
        for v in (thin, genes)
    )
    np.testing.assert_array_equal(found.log_pvalue, expected.log_pvalue)
    assert thin.nnz == 2 * len(rows)


class Recorded:
    """A file that notes each read."""

    chunks, attrs, shape, ndim, dtype = None, {}, X.shape, 2, X.dtype

    def __init__(self):
        self.sizes, self.threads = [], set()

    def __getitem__(self, index):
        self.sizes.append(len(X[index]))
        self.threads.add(threading.current_thread())
        return X[index]


def test_a_file_is_read_in_blocks_by_other_threads(small_blocks, monkeypatch):
    monkeypatch.setattr(_rows, "_BYTES_IN_USE", 1200)
    with ct.config(threads=1):
        fit = ct.kmeans(file := Recorded(), 3, rng=0)
    assert_same(fit_fields(fit), fit_fields(ct.kmeans(X, 3, rng=0)))
    assert max(file.sizes) == 50
    assert threading.current_thread() not in file.threads


@pytest.mark.parametrize("dtype", ["<f4", ">f4"])
def test_a_mapped_file_is_never_copied(tmp_path, rng, monkeypatch, dtype):
    monkeypatch.setattr(_rows, "_ALLOWANCE", 0)
    monkeypatch.setattr(_rows, "_BYTES_IN_USE", 2**20)
    np.save(path := tmp_path / "x.npy", rng.normal(size=(50_000, 200)).astype(dtype))
    x = np.load(path, mmap_mode="r")
    with ct.config(kernels="cpu", threads=2):
        ct.kmeans(x, 40, max_iter=2, rng=0)  # Loads each kernel that this fit needs.
        tracemalloc.start()
        ct.kmeans(x, 40, max_iter=2, rng=0)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < x.nbytes / 5


def test_lazy_results_are_distinct():
    fits = [ct.kmeans(uneven(X), k, rng=0) for k in (3, 5)]
    expected = [ct.kmeans(X, k, rng=0).labels for k in (3, 5)]
    np.testing.assert_array_equal(dask.compute(*[f.labels for f in fits]), expected)
    smooth = ct.dither(uneven(X.round()), 0)
    assert_same(
        *(fit_fields(ct.kmeans(x, 3, rng=0)) for x in (smooth, smooth.compute()))
    )


def test_chains_keep_their_chunks_and_cannot_be_sparse():
    chains = X.reshape(2, 200, 3)
    lazy = da.from_array(chains, (2, 50, 2))
    rule = ct.quadrature(lazy, 5, weights=sparse.csr_matrix(np.ones((2, 200))), rng=0)
    expected = ct.quadrature(chains, 5, weights=np.ones((2, 200)), rng=0)
    assert_same(rule_fields(rule), rule_fields(expected))
    assert read_sample(lazy, None).x.array.chunksize[0] == 50
    with pytest.raises(ValueError, match=r"sparse, with shape \(2, 200, 3\)"):
        ct.integrate(f, sparse.coo_array(chains), "all")


def test_a_long_chunk_of_a_file_is_not_read_whole(monkeypatch, small_blocks):
    monkeypatch.setattr(_reading, "_BYTES_AHEAD", 2400)
    file = Recorded()
    file.chunks = 400, 1
    assert_same(*(fit_fields(ct.kmeans(x, 3, rng=0)) for x in (file, X)))
    assert max(file.sizes) == 100


def test_weights_in_a_file_go_to_any_device(tmp_path):
    np.save(path := tmp_path / "w.npy", WEIGHTS)
    with jax.enable_x64(True):
        weights = np.load(path, mmap_mode="r")
        fit = ct.kmeans(jax.numpy.asarray(X), 3, weights=weights, rng=0)
    assert_same(fit_fields(fit), fit_fields(ct.kmeans(X, 3, weights=WEIGHTS, rng=0)))


def test_dask_takes_no_other_workers():
    with pytest.raises(ValueError, match="Dask's own workers"):
        ct.integrate(np.sum, uneven(X), "all", vectorized=False, workers=map)


def test_what_cannot_be_streamed():
    with pytest.raises(TypeError, match="`like` is a str"):
        ct.stream(X, like="cuda")
    with pytest.raises(TypeError, match="a place of its own"):
        ct.stream(uneven(X), like=X)


def test_a_fit_goes_on_from_any_partial_result(kernels):
    partial = []
    whole = ct.kmeans(
        X, 9, rng=0, callback=lambda fit: partial.append(pickle.dumps(fit))
    )
    partial = list(map(pickle.loads, partial))
    assert [fit.n_iter for fit in partial] == list(range(1, whole.n_iter + 1))
    for fit in partial[:-1]:
        assert_same(
            fit_fields(fit), fit_fields(ct.kmeans(X, 9, rng=0, max_iter=fit.n_iter))
        )
        assert_same(fit_fields(ct.kmeans(X, 9, init=fit))[:-1], fit_fields(whole)[:-1])
    tests = [
        ct.compare_clusters(X, fit, 0, 1, condition="path").log_pvalue
        for fit in (whole, ct.kmeans(X, 9, init=partial[1]))
    ]
    assert tests[0] == pytest.approx(tests[1])


def test_oversampled_seeds_find_small_far_clusters_and_allow_no_test(rng):
    means = rng.normal(0, 100, (30, 5))
    truth = np.append(np.arange(30), rng.integers(10, size=3000))
    x = rng.normal(means[truth])
    fit = ct.kmeans(x, 30, init="k-means||", rng=0)
    assert len(set(zip(truth, fit.labels, strict=True))) == 30
    for refused in fit, ct.kmeans(x, 30, init=fit):
        with pytest.raises(ValueError, match=r'init="k-means\|\|"'):
            ct.compare_clusters(x, refused, 0, 1, independent_init=True)


def test_oversampled_seeds_when_each_round_draws_one_row():
    x = 1e6 ** np.arange(12.0)
    fit = ct.kmeans(x, 12, init="k-means||", rng=0)
    np.testing.assert_array_equal(np.sort(fit.centers[:, 0]), x)


def test_a_container_of_arrays_is_refused():
    cells = type("AnnData", (), {"obsm": {}, "__len__": lambda _: 2})()
    with pytest.raises(TypeError, match=r"AnnData\. Pass its values"):
        ct.kmeans(cells, 2)
