"""Dask arrays on two worker processes."""

import gc
import os
import pickle
import signal
import time

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster, SchedulerPlugin, wait
from jobs import JOBS, X, assert_same, fit_fields

import centroidal as ct
from centroidal._blocks import _dask
from centroidal._blocks._parcels import Memo
from centroidal._blocks._shares import share_out

pytestmark = pytest.mark.xdist_group("cluster")


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client, ct.config(kernels="cpu"):
        client.wait_for_workers(2)
        yield client


def put(x):
    return da.from_array(x, ((150, 0, 1, 19, len(x) - 170), *x.shape[1:]))


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def noise(n):
    x = da.random.default_rng(0).normal(size=(n, 4), chunks=(n // 6, 4)).persist()
    wait(x)
    return x


@pytest.mark.parametrize("job", JOBS)
def test_a_cluster_gives_the_result_of_the_array(client, job):
    assert_same(JOBS[job](put), JOBS[job](np.asarray))


def test_a_client_that_is_not_the_default(cluster):
    with Client(cluster, set_as_default=False) as own, dask.config.set(scheduler=own):
        assert_same(JOBS["step"](put), JOBS["step"](np.asarray))


def test_chunks_are_shared_evenly_and_moved_as_little_as_that_allows():
    holders = [["a"]] * 5 + [["a", "b"], ["gone"], ["c"]]
    threads = {"a": 2, "b": 1, "c": 1}
    moved = share_out([10] * 8, holders, threads, may_move=True)
    assert moved == {"a": [0, 1, 2, 3], "b": [4, 5], "c": [6, 7]}
    assert share_out([10] * 8, holders, threads, may_move=False)["a"] == [0, 1, 2, 3, 4]


def test_a_stored_fit_outlives_the_data_on_the_cluster(client):
    x = put(X).persist()
    stored = pickle.dumps(ct.kmeans(x, 3, rng=0))
    del x
    assert eventually(lambda: not any(client.has_what().values()))
    found, expected = (
        ct.compare_clusters(X, fit, 0, 1, condition="path").log_pvalue
        for fit in (pickle.loads(stored), ct.kmeans(X, 3, rng=0))
    )
    assert found == expected


def test_a_nan_in_the_last_chunk_is_named(client):
    with pytest.raises(ValueError, match="NaN at row 400, column 1"):
        ct.kmeans(put(np.vstack([X, [0, np.nan, 0]])), 2)


class Tally(SchedulerPlugin):
    """Notes the size of each result that is computed, and of the scheduler's graph."""

    def __init__(self, scheduler):
        self.scheduler, self.results, self.graphs = scheduler, [], []

    def transition(self, key, start, finish, *args, **details):
        if finish == "memory" and str(key).startswith(("_run_lane", "_merge")):
            self.results.append(self.scheduler.tasks[key].nbytes)
            self.graphs.append(len(self.scheduler.tasks))


def received(dask_worker):
    return sum(transfer["total"] for transfer in dask_worker.transfer_incoming_log)


def states_held():
    return sum(len(memo.held) for memo in gc.get_objects() if type(memo) is Memo)


def test_traffic_and_the_graph_do_not_grow(client, cluster, monkeypatch):
    monkeypatch.setattr(_dask, "_FAN_IN", 2)
    monkeypatch.setattr(_dask, "_LANE_BYTES", 1)
    x, tally, held = noise(600_000), Tally(cluster.scheduler), []
    totals = []
    cluster.scheduler.add_plugin(tally, name="tally")

    def count_states(fit):
        if fit.n_iter in (1, 10):
            totals.append(sum(client.run(received).values()))
        if fit.n_iter == 10:
            held.extend(client.run(states_held).values())

    ct.kmeans(
        x,
        8,
        init=np.eye(8, 4).cumsum(0) - np.arange(8)[:, None] / 9,
        max_iter=10,
        callback=count_states,
    )
    cluster.scheduler.remove_plugin("tally")
    assert max(tally.results) < 2000
    assert max(tally.graphs) < 50
    assert totals[1] - totals[0] < x.nbytes / 60
    assert 0 < sum(held) <= 8


def test_a_killed_worker_changes_nothing(client):
    x, victims = noise(60_000), list(client.run(os.getpid).values())

    def kill(fit):
        if fit.n_iter == 3:
            os.kill(victims[0], signal.SIGTERM)

    fit = ct.kmeans(x, 4, max_iter=8, rng=0, callback=kill)
    assert victims[0] not in client.run(os.getpid).values()
    assert_same(
        fit_fields(fit), fit_fields(ct.kmeans(x.compute(), 4, max_iter=8, rng=0))
    )


def test_an_interrupted_fit_leaves_only_the_callers_data(client, cluster):
    def interrupt(fit):
        raise KeyboardInterrupt

    x, tasks = noise(6000), cluster.scheduler.tasks
    own = set(client.who_has(x))
    for data in x, x + 1:
        with pytest.raises(KeyboardInterrupt) as caught:
            ct.kmeans(data, 3, weights=np.ones(6000), callback=interrupt)
        assert eventually(
            lambda: {k for k, t in list(tasks.items()) if t.who_has} == own
        )
        assert caught.tb is not None  # As a notebook keeps it, with all of its frames.
    assert x.sum().compute() != 0
