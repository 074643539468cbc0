"""What only a real GPU can show: scale, streams, memory and awkward data in bulk."""

import jax
import numpy as np
import pytest
from test_properties import SHAPES

import centroidal as ct
from centroidal._blocks import Job, Rows

cupy = pytest.importorskip("cupy", reason="needs CuPy and a GPU")
if not cupy.cuda.is_available():
    pytest.skip("needs CuPy and a GPU", allow_module_level=True)


def assert_same(fit, expected):
    np.testing.assert_array_equal(fit.centers.get(), expected.centers)
    np.testing.assert_array_equal(fit.labels.get(), expected.labels)
    assert fit.inertia == pytest.approx(expected.inertia, rel=1e-13)


def test_the_fused_kernels_are_the_default():
    kernels = Rows(cupy.ones((3, 2)), job=Job(1, 1)).kernels
    assert type(kernels).__name__ == "CudaKernels"


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("n", "d", "k"),
    [(200_001, 3, 300), (50_000, 24, 33), (30_000, 100, 130), (5000, 515, 70)],
)
def test_awkward_data_give_numpys_fit(rng, n, d, k, dtype):
    for index, make in enumerate(SHAPES.values()):
        x = (
            (make(rng, (n, d)) + [0, 1e3][index % 2]) * [1, 1e-20, 1e20][index % 3]
        ).astype(dtype)
        weights = rng.random(n) ** 5 if index in (1, 4, 6) else None
        count = min(k, len(np.unique(x[: 20 * k], axis=0)))
        options = {"max_iter": 25, "rng": index}
        on_gpu = None if weights is None else cupy.asarray(weights)
        fit = ct.kmeans(cupy.asarray(x), count, weights=on_gpu, **options)
        assert_same(fit, ct.kmeans(x, count, weights=weights, **options))


@pytest.mark.parametrize("d", [4, 24, 100, 2000])
def test_rows_near_a_boundary_when_all_products_have_one_sign(rng, d):
    # That is the worst case for tensor cores, which cut off rather than round.
    centers = rng.uniform(1, 2, (2, d))
    centers[1] = rng.permutation(centers[0])
    centers = np.concatenate([centers, -centers]).astype(np.float32)
    tilt = rng.choice([-1, 1], (20_000, 1)) * 10 ** rng.uniform(-8, 0, (20_000, 1))
    x = rng.uniform(0.5, 4, tilt.shape) * centers[:2].mean(axis=0)
    x = (x + tilt * (centers[0] - centers[1])).astype(np.float32)
    x = np.concatenate([x, -x])
    _, labels = ct.lloyd_step(cupy.asarray(x), cupy.asarray(centers))
    np.testing.assert_array_equal(labels.get(), ct.lloyd_step(x, centers)[1])


def test_every_run_gives_the_same_bits():
    x = cupy.random.default_rng(0).standard_normal((2_000_000, 3)).round(1)
    weights = cupy.random.default_rng(1).random(len(x))
    first, *others = (
        ct.kmeans(x, 50, weights=weights, max_iter=30, rng=0) for _ in range(4)
    )
    for fit in others:
        assert cupy.array_equal(fit.centers, first.centers)
        assert cupy.array_equal(fit.labels, first.labels)
        assert fit.inertia == first.inertia


VIEWS = {
    "unaligned": lambda x: x.ravel()[1:-3].reshape(-1, 4),
    "strided": lambda x: x[::2, ::-1],
    "by column": lambda x: x.reshape(4, -1).T,
}


@pytest.mark.parametrize("name", VIEWS)
def test_views(rng, name):
    x, view = rng.normal(size=(1000, 4)).astype(np.float32), VIEWS[name]
    fit = ct.kmeans(view(cupy.asarray(x)), 5, rng=0)
    assert_same(fit, ct.kmeans(view(x), 5, rng=0))


def test_work_waits_for_the_current_stream(rng):
    x = rng.normal(size=(100_000, 4)).astype(np.float32)
    expected = ct.kmeans(x, 9, max_iter=5, rng=0)
    ct.kmeans(cupy.asarray(x), 9, max_iter=5, rng=0)  # Compiling would hide a race.
    with cupy.cuda.Stream(non_blocking=True):
        source, square = cupy.asarray(x), cupy.ones((8192, 8192), np.float32)
        late = cupy.full_like(source, np.nan)
        late[:] = source * (square @ square @ square)[0, 0] / 8192**2
        assert_same(ct.kmeans(late, 9, max_iter=5, rng=0), expected)


def test_work_waits_for_jax(rng):
    if jax.default_backend() != "gpu":
        pytest.skip("needs JAX on the GPU")
    x = rng.normal(size=(100_000, 4)).astype(np.float32)
    source, square = jax.numpy.asarray(x), jax.numpy.ones((8192, 8192), np.float32)
    assert type(Rows(source, job=Job(1, 1)).kernels).__name__ == "CudaKernels"
    fit = ct.kmeans(source, 9, max_iter=5, rng=0)
    expected = ct.kmeans(x, 9, max_iter=5, rng=0).labels
    for _ in range(3):
        late = source * ((square @ square @ square)[0, 0] / 8192**2)
        np.testing.assert_array_equal(fit.predict(late), expected)


def test_results_for_jax_are_not_overwritten_while_it_reads_them(rng):
    x = rng.normal(size=(8, 100_000, 2)).astype(np.float32)
    batches, square = list(jax.numpy.asarray(x)), jax.numpy.ones((8192, 8192))
    fit = ct.kmeans(batches[0], 9, max_iter=1, rng=0)
    slowly = jax.jit(lambda labels, a: labels + ((a @ a @ a)[0, 0] == 0))
    expected = [np.asarray(slowly(fit.predict(batch), square)) for batch in batches]
    found = [slowly(fit.predict(batch), square) for batch in batches]
    np.testing.assert_array_equal(found, expected)


def test_one_wait_for_each_update(monkeypatch):
    x, waits = cupy.random.default_rng(0).standard_normal((100_000, 2)), []
    asnumpy = cupy.asnumpy
    monkeypatch.setattr(
        cupy, "asnumpy", lambda *a, **k: waits.append(1) or asnumpy(*a, **k)
    )
    counts = []
    for updates in 5, 15:
        waits.clear()
        assert ct.kmeans(x, 20, init=x[:20], max_iter=updates).n_iter == updates
        counts.append(len(waits))
    assert counts[1] - counts[0] == 10


def test_offsets_beyond_32_bits():
    n, d = 2**26 + 1, 64
    if cupy.cuda.Device().mem_info[0] < 1.3 * 4 * n * d:
        pytest.skip("needs 22 GB on the GPU")
    x = cupy.zeros((n, d), np.float32)
    x[-1], x[-2, -1] = 3, 1
    fit = ct.kmeans(x, 3, rng=0)
    assert sorted(fit.centers.sum(axis=1).tolist()) == [0, 1, 3 * d]
    assert (sorted(fit.sizes.tolist()), fit.inertia) == ([1, 1, n - 2], 0)


@pytest.fixture
def pool():
    own = cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(own.malloc):
        yield own


def test_memory_beyond_the_data(pool):
    x = cupy.random.default_rng(0).standard_normal((20_000_000, 2), dtype="float32")
    pool.free_all_blocks()
    pool.set_limit(x.nbytes + 28 * len(x))
    assert ct.kmeans(x, 100, max_iter=3, rng=0).n_iter == 3
    pool.free_all_blocks()
    pool.set_limit(x.nbytes + 10 * len(x))
    with pytest.raises(MemoryError, match=r"20,000,000 rows need about 480\.0 MB"):
        ct.kmeans(x, 100, init="random", rng=0)
