"""A runner on a ``distributed`` cluster. It rejects other versions of foldline and translates cluster failures."""

import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, Self

import dask
from distributed import KilledWorker, WorkerPlugin
from distributed.client import ClosedClientError
from distributed.comm import CommClosedError

from foldline.jobs.runner import Item, ProgressReporter, Resources, Result, Runner
from foldline.schemas.errors import ClusterError, InputError


class ClusterRunner(Runner):
    """A ``Runner`` to use in a ``with`` block.

    Parameters
    ----------
    core_count
        The number of cores that the cluster may grow to.
    client, progress, device
        As for ``Runner``.
    max_gpu_workers
        The number of GPU workers that the cluster may grow to, or None if foldline does not manage its workers.
    """

    def __init__(
        self, core_count: int, client: Any, progress: ProgressReporter, device: str, max_gpu_workers: int | None = None
    ) -> None:
        super().__init__(core_count, client, progress, device)
        self.failures: list[str] = []
        """Once this is not empty, no result is accepted."""
        self._max_gpu_workers = max_gpu_workers
        self._exit_stack = ExitStack()
        self._topic = f"foldline-{uuid.uuid4().hex}"
        if device == "cuda" and max_gpu_workers == 0:
            raise InputError(
                "device is 'cuda', but no worker of this cluster has a GPU",
                hint="set gpus in the cluster profile, or use device 'auto'",
            )

    def __enter__(self) -> Self:
        get_version, version_reporter = _create_version_probes(self._topic)
        local_version = get_version()

        def check_version(node: str, version: str) -> None:
            if version != local_version:
                self.failures.append(
                    f"{node} has {version}, and this is {local_version}; install the same version everywhere"
                )

        with self._translate_errors():
            check_version("the scheduler", self.client.run_on_scheduler(get_version))
            self.raise_on_failure()
            self.client.subscribe_topic(self._topic, lambda event: check_version(*event[1]))
            self.client.register_plugin(version_reporter, name=self._topic)
            try:
                for address, version in self.client.run(get_version, on_error="ignore").items():
                    check_version(f"the worker at {address}", version)
                self.raise_on_failure()
            except BaseException:
                self.__exit__()
                raise
        # Tasks carry their data by design: a batch of sequences, or a value that is broadcast.
        self._exit_stack.enter_context(dask.config.set({"distributed.admin.large-graph-warning-threshold": "1PB"}))
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._exit_stack.close()
        if self.client.status == "running":
            with suppress(OSError, ClosedClientError):
                self.client.unsubscribe_topic(self._topic)
                self.client.unregister_worker_plugin(self._topic)

    @property
    def gpu_worker_count(self) -> int:
        return super().gpu_worker_count if self._max_gpu_workers is None else self._max_gpu_workers

    def raise_on_failure(self) -> None:
        """Raise the first recorded failure as a ``ClusterError``."""
        if self.failures:
            raise ClusterError(self.failures[0])

    def broadcast(self, value: Any) -> Any:
        # The scheduler can rerun a task. Scattered data needs a worker now, and is lost with it.
        with self._translate_errors():
            return self.client.submit(partial(_return_value, value), key=f"broadcast-{uuid.uuid4().hex}")

    @contextmanager
    def open_scheduler(self) -> Iterator[Callable[..., Any]]:
        with self._translate_errors(), super().open_scheduler() as get:
            yield get

    def map(
        self, function: Callable[..., Result], items: Iterable[Item], *shared: Any, **options: Any
    ) -> Iterator[Result]:
        with self._translate_errors():
            for result in super().map(function, items, *shared, **options):
                self.raise_on_failure()
                yield result

    def compute_partitions(
        self, frame: Any, callback: Callable[[Any], None], resources: Sequence[Resources | None] | None = None
    ) -> None:
        def handle_partition(partition: Any) -> None:
            self.raise_on_failure()
            callback(partition)

        with self._translate_errors():
            super().compute_partitions(frame, handle_partition, resources)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        self.raise_on_failure()
        try:
            yield
        except KilledWorker as error:
            raise ClusterError(
                f"{error.allowed_failures + 1} workers in turn died while running one task; "
                "give them more memory or a longer wall time"
            ) from error
        except (CancelledError, CommClosedError, ClosedClientError) as error:
            self.raise_on_failure()
            raise ClusterError("the cluster has stopped, or its scheduler is no longer reachable") from error
        except Exception:
            self.raise_on_failure()  # an error from another version would be misleading
            raise
        self.raise_on_failure()


def _return_value(value: Any) -> Any:
    return value


def _create_version_probes(topic: str) -> tuple[Callable[[], str], Any]:
    """Nested definitions are pickled by value, so they also run on a worker without foldline."""

    def get_version() -> str:
        from importlib.metadata import PackageNotFoundError, version

        try:
            return f"foldline {version('foldline')}"
        except PackageNotFoundError:
            return "no foldline"

    class VersionReporter(WorkerPlugin):  # type: ignore[misc]
        def setup(self, worker: Any) -> None:
            import os

            os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # for workers that foldline did not start
            # This runs before the worker's first task, so the event precedes every result.
            worker.log_event(topic, [f"the worker at {worker.address}", get_version()])

    return get_version, VersionReporter()
