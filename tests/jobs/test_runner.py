import threading

import dask
import dask.dataframe as dd
import numpy as np  # noqa: F401  (loads a BLAS library)
import pandas as pd
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from foldline.encoders.devices import GPU_RESOURCE
from foldline.jobs.runner import Runner
from tests.support.polling import wait_until


@pytest.fixture(params=["threads", "processes"])
def runner(request):
    return Runner(2) if request.param == "threads" else Runner(2, request.getfixturevalue("process_client"))


def get_blas_thread_counts(_=None):
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


def test_overlapping_calls_keep_the_blas_limit_until_the_last_one_ends():
    with threadpool_limits(2, "blas"):
        first = Runner().map(abs, [1, 2], title="first")
        second = Runner().map(abs, [1, 2], title="second")
        next(first)
        next(second)
        first.close()
        assert get_blas_thread_counts() == {1}
        second.close()
        assert get_blas_thread_counts() == {2}


def test_concurrent_calls_always_run_with_one_blas_thread():
    observed_counts = set()

    def run_calls():
        for _ in range(5):
            observed_counts.update(*Runner().map(get_blas_thread_counts, [0], title="test"))

    with threadpool_limits(2, "blas"):
        threads = [threading.Thread(target=run_calls) for _ in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert (observed_counts, get_blas_thread_counts()) == ({1}, {2})


def test_map_keeps_the_order_and_runs_gpu_tasks_without_a_gpu_worker(runner):
    results = runner.map(pow, iter(range(30)), runner.broadcast(2), title="test", resources={GPU_RESOURCE: 1})
    assert list(results) == [number**2 for number in range(30)]
    assert list(runner.map(abs, [], title="test")) == []


def test_the_scheduler_computes_collections_and_raises_the_first_error(runner):
    square = dask.delayed(pow)(3, 2)
    with runner.open_scheduler() as get:
        assert dask.compute(square, [square + 1, square], scheduler=get) == (9, [10, 9])
        with pytest.raises(ZeroDivisionError):
            dask.compute(square, square / 0, scheduler=get)


def test_each_partition_reaches_the_callback_once(runner):
    frame = dd.from_pandas(pd.DataFrame({"number": range(6)}), npartitions=3)
    partitions = []
    runner.compute_partitions(frame * 2, partitions.append, [None, {GPU_RESOURCE: 1}, None])
    assert sorted(partition["number"].tolist() for partition in partitions) == [[0, 2], [4, 6], [8, 10]]


def test_results_leave_the_workers_before_the_caller_consumes_them(process_client):
    def read_task_keys(dask_scheduler):
        return [key for key in dask_scheduler.tasks if str(key).startswith("negate")]

    def negate(number):
        return -number

    results = Runner(2, process_client).map(negate, range(5), title="test")
    assert next(results) == 0
    wait_until(lambda: not process_client.run_on_scheduler(read_task_keys), timeout=60)
    assert list(results) == [-1, -2, -3, -4]
