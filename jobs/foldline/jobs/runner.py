"""Task execution on this process's threads or on the workers of a ``distributed`` cluster.

Dask recomputes a finished task when its worker leaves while a client still holds its future. Work that outlasts a
worker's wall time therefore ends only if every result is gathered and released as soon as it is ready. All methods of
``Runner`` do that, so jobs neither hold futures nor call ``persist``.
"""

import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property, partial
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from foldline.encoders.devices import GPU_RESOURCE, resolve_device

Item = TypeVar("Item")
Result = TypeVar("Result")
ProgressCallback = Callable[[float], None]
ProgressReporter = Callable[[str, float | None], AbstractContextManager[ProgressCallback]]
"""``with progress(title, total) as advance``: call ``advance(amount)`` as work completes."""
Resources = Mapping[str, float]
"""The Dask resources that one task needs, such as ``{GPU_RESOURCE: 1}``."""

PENDING_TASKS_PER_CORE = 4
RESOURCE_TASK_PRIORITY = 10


def ignore_progress(title: str, total: float | None) -> AbstractContextManager[ProgressCallback]:
    """A ``ProgressReporter`` that reports nothing."""
    return nullcontext(lambda amount: None)


class Runner:
    """Runs a job's tasks, each on one core, so that results do not depend on the number of cores.

    Parameters
    ----------
    threads
        The number of threads. With a ``client``, the number of cores that the cluster may grow to.
    client
        A ``distributed.Client``, or None to run tasks in this process.
    progress
        Receives the progress of each operation.
    device
        ``auto``, ``cpu`` or ``cuda``: where the user asked encoders to run.
    """

    def __init__(
        self, threads: int = 1, client: Any = None, progress: ProgressReporter = ignore_progress, device: str = "auto"
    ) -> None:
        self.threads = threads
        self.client = client
        self.progress = progress
        self.requested_device = device

    @cached_property
    def device(self) -> str:
        """``cpu`` or ``cuda``: where encoders run. On a cluster, ``auto`` is ``cuda`` if a worker owns a GPU."""
        if self.client is None:
            return resolve_device(self.requested_device)
        if self.requested_device == "auto":
            return "cuda" if self.gpu_worker_count else "cpu"
        return self.requested_device

    @property
    def core_count(self) -> int:
        """The number of tasks that run concurrently."""
        if self.client is None:
            return self.threads
        return max(self.threads, sum(self.client.nthreads().values()))

    @property
    def gpu_worker_count(self) -> int:
        """The number of cluster workers that own a GPU, or will once they have started. 0 without a cluster."""
        if self.client is None:
            return 0
        workers = self.client.scheduler_info(n_workers=-1)["workers"].values()
        return sum(GPU_RESOURCE in worker["resources"] for worker in workers)

    def broadcast(self, value: Any) -> Any:
        """Return a handle to ``value``, which a cluster sends to each worker once.

        Parameters
        ----------
        value
            Any picklable object.

        Returns
        -------
        A handle to pass as a shared argument of ``map`` or to put in a Dask graph. Tasks receive ``value`` itself.
        """
        return value

    def map(
        self,
        function: Callable[..., Result],
        items: Iterable[Item],
        *shared: Any,
        title: str,
        total: float | None = None,
        weight: Callable[[Item], float] = lambda item: 1,
        resources: Resources | None = None,
    ) -> Iterator[Result]:
        """Yield ``function(item, *shared)`` for each item, in order.

        Parameters
        ----------
        function
            The task.
        items
            The first argument of each task. At most four per core are pending, so this may be a stream.
        *shared
            Further arguments of every task. Pass large ones through ``broadcast``.
        title
            The title of the progress report.
        total
            The sum of all weights. Computed if ``items`` is a sequence.
        weight
            The amount of progress that an item represents.
        resources
            The Dask resources of each task. Ignored on threads, and on a cluster without GPU workers.

        Yields
        ------
        The results, each as soon as it and all earlier ones are ready.
        """
        if total is None and isinstance(items, Sequence):
            total = sum(map(weight, items))
        pending: deque[tuple[Future[Result], float]] = deque()
        with self._open_executor(resources) as submit, self.progress(title, total) as advance:

            def pop_result() -> Result:
                future, amount = pending[0]
                result = future.result()
                pending.popleft()
                advance(amount)
                return result

            try:
                max_pending = PENDING_TASKS_PER_CORE * self.core_count
                for item in items:
                    pending.append((submit(partial(function, item), *shared), weight(item)))
                    while pending and pending[0][0].done():
                        yield pop_result()
                    while len(pending) > max_pending:
                        yield pop_result()
                        max_pending = PENDING_TASKS_PER_CORE * self.core_count  # a cluster may grow
                while pending:
                    yield pop_result()
            finally:
                for future, _ in pending:
                    future.cancel()

    @contextmanager
    def open_scheduler(self) -> Iterator[Callable[..., Any]]:
        """Yield the function to pass as ``scheduler=`` to ``dask.compute`` and to dask-ml.

        It may be called from several threads. On a cluster it gathers and releases each output key as it completes,
        and raises the first error; given a client instead, dask-ml would retry a failed task forever. Compute the
        blocks of a collection as separate outputs (``to_delayed``), because a final concatenation keeps all blocks on
        the workers until the last one is done.
        """
        if self.client is not None:
            yield self._compute_on_cluster
            return
        from dask.threaded import get

        with self._open_thread_pool() as pool:
            yield partial(get, pool=pool)

    def compute_partitions(
        self, frame: Any, callback: Callable[[Any], None], resources: Sequence[Resources | None] | None = None
    ) -> None:
        """Compute a Dask DataFrame, and pass each partition to ``callback`` as soon as it is ready.

        Parameters
        ----------
        frame
            The Dask DataFrame.
        callback
            Called in this thread, in order of completion.
        resources
            The Dask resources of each partition, as for ``map``. Partitions without resources run beside the others.
        """
        frame = frame.optimize()
        graph = frame.__dask_graph__()
        keys = frame.__dask_keys__()
        if self.client is None:
            self._compute_partitions_on_threads(graph, keys, callback)
            return
        keys_by_resources: dict[tuple[tuple[str, float], ...], list[Any]] = defaultdict(list)
        for key, partition_resources in zip(keys, resources or [None] * len(keys), strict=True):
            keys_by_resources[tuple((partition_resources or {}).items())].append(key)
        pending: set[Future[Any]] = set()
        try:
            for resource_items, group_keys in keys_by_resources.items():
                options = self._get_task_options(dict(resource_items))
                pending.update(map(self._gather, self.client.get(graph, group_keys, sync=False, **options)))
            for future in as_completed(pending):
                pending.remove(future)
                callback(future.result())
        finally:
            for future in pending:
                future.cancel()

    def _compute_partitions_on_threads(self, graph: Any, keys: list[Any], callback: Callable[[Any], None]) -> None:
        output_keys = set(keys)

        def handle_result(key: Any, result: Any, *_: Any) -> None:
            if key in output_keys:
                callback(result)

        with self.open_scheduler() as get:
            get(graph, keys, callbacks=[(None, None, None, handle_result, None)])

    def _compute_on_cluster(self, graph: Any, keys: Any, priority: int = 0, **_: Any) -> Any:
        """A Dask scheduler function: the results of ``keys``, which may be a nested list."""
        from dask.core import flatten
        from dask.local import nested_get

        unique_keys = list(dict.fromkeys(flatten([keys])))
        remote_futures = self.client.get(graph, unique_keys, sync=False, priority=priority)
        futures = dict(zip(unique_keys, map(self._gather, remote_futures), strict=True))
        try:
            for future in as_completed(futures.values()):
                future.result()
        finally:
            for future in futures.values():
                future.cancel()
        return nested_get(keys, {key: future.result() for key, future in futures.items()})

    def _gather(self, remote_future: Any) -> Future[Any]:
        """A local future for a Dask future, which is released when its result arrives or the local one is cancelled."""
        import asyncio

        async def fetch_result() -> Any:
            try:
                return await remote_future
            finally:
                remote_future.release()

        return asyncio.run_coroutine_threadsafe(fetch_result(), self.client.loop.asyncio_loop)

    def _get_task_options(self, resources: Resources | None) -> dict[str, Any]:
        """Keywords for ``Client.submit`` and ``Client.get``. A task whose resource no worker has would never start."""
        if not resources or (GPU_RESOURCE in resources and not self.gpu_worker_count):
            return {}
        # The priority keeps a GPU worker from running CPU tasks while GPU tasks wait.
        return {"resources": dict(resources), "priority": RESOURCE_TASK_PRIORITY}

    @contextmanager
    def _open_executor(self, resources: Resources | None) -> Iterator[Callable[..., Future[Any]]]:
        if self.client is None:
            with self._open_thread_pool() as pool:
                yield pool.submit
            return
        options = self._get_task_options(resources)
        yield lambda *arguments: self._gather(self.client.submit(*arguments, pure=False, **options))

    @contextmanager
    def _open_thread_pool(self) -> Iterator[ThreadPoolExecutor]:
        controller = ThreadpoolController()
        # The limits of OpenMP and MKL belong to the calling thread, and those of other BLAS libraries to the process.
        limit_thread = partial(controller.select(internal_api=["openmp", "mkl"]).limit, limits=1)
        pool = ThreadPoolExecutor(self.threads, "foldline", initializer=limit_thread)
        try:
            with _BLAS_LIMIT.acquire(controller):
                yield pool
        finally:
            pool.shutdown(wait=False, cancel_futures=True)  # Ctrl-C must not wait for a long task


class _BlasThreadLimit:
    """A reference-counted limit of one BLAS thread, so that overlapping calls may end in any order."""

    def __init__(self) -> None:
        self._lock = threading.RLock()  # garbage collection may close an abandoned `map` in any thread
        self._holder_count = 0
        self._original_limits: dict[str, tuple[Any, int]] = {}

    @contextmanager
    def acquire(self, controller: ThreadpoolController) -> Iterator[None]:
        with self._lock:
            self._holder_count += 1
            for library in controller.select(user_api="blas").lib_controllers:
                self._original_limits.setdefault(library.filepath, (library, library.num_threads))
                _set_thread_count(library, 1)
        try:
            yield
        finally:
            with self._lock:
                self._holder_count -= 1
                while self._holder_count == 0 and self._original_limits:
                    _, (library, thread_count) = self._original_limits.popitem()
                    _set_thread_count(library, thread_count)


def _set_thread_count(library: Any, thread_count: int) -> None:
    # From version 3.8, threadpoolctl ignores every thread but the one that last limited OpenBLAS.
    clear_controlling_thread = getattr(library, "clear_controlling_thread", lambda force: None)
    clear_controlling_thread(force=True)
    library.set_num_threads(thread_count)
    clear_controlling_thread(force=True)


_BLAS_LIMIT = _BlasThreadLimit()
