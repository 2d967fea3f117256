"""Keep a scheduler supplied with workers.

Dask's adaptive scaling waits forever for a batch job that died before it joined, and does not replace a job of several
processes that reached its wall time. A *worker group* is what a launcher starts: a process, a batch job or a pod.
"""

import asyncio
import itertools
import logging
import math
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from foldline.encoders.devices import GPU_RESOURCE
from foldline.platform.clusters.launchers import Launcher
from foldline.schemas.clusters import ManagedProfile
from foldline.schemas.errors import ClusterError

UPDATE_INTERVAL_SECONDS = 0.2
MAX_FAILED_STARTS = 3
SUBMISSION_RETRY_SECONDS = 60

logger = logging.getLogger("foldline")


class SchedulerLoad(NamedTuple):
    """A snapshot of the scheduler."""

    task_count: int
    """The tasks that are running or could run now."""
    gpu_demand: float
    """The sum of their GPU resources."""
    workers_by_group: dict[str, dict[str, int]]
    """For each group that has joined, the number of tasks by worker address."""


@dataclass
class _WorkerGroup:
    handle: Any
    last_poll_time: float
    has_joined: bool = False


class ScalingPolicy:
    """The target size of a cluster: it grows at once with the demand, and shrinks after ``idle_seconds``."""

    def __init__(self, profile: ManagedProfile) -> None:
        self.profile = profile
        self._size = 0
        self._last_needed_time = 0.0

    def update_target_size(self, demand: float, now: float) -> int:
        """Return the number of worker groups to run at time ``now``, when the tasks would occupy ``demand`` of them.

        >>> policy = ScalingPolicy(ManagedProfile(maximum=4, idle_seconds=60))
        >>> [policy.update_target_size(demand, now) for demand, now in [(0, 0), (2.5, 1), (99, 2), (0, 30), (0, 63)]]
        [0, 3, 4, 4, 0]
        """
        required_size = min(max(math.ceil(demand), self.profile.min_size), self.profile.max_size)
        if required_size >= self._size or now > self._last_needed_time + self.profile.idle_seconds:
            self._size = required_size
            self._last_needed_time = now
        return self._size


class Autoscaler:
    """Starts, replaces and stops worker groups on the client's event loop, for the duration of a ``with`` block.

    Parameters
    ----------
    client
        A ``distributed.Client``.
    launcher
        Starts and stops one group.
    profile
        Gives the size limits.
    failures
        Unrecoverable failures are appended to this list. Once it is not empty, all futures are cancelled.
    """

    def __init__(self, client: Any, launcher: Launcher, profile: ManagedProfile, failures: list[str]) -> None:
        self.client = client
        self.launcher = launcher
        self.failures = failures
        self.policy = ScalingPolicy(profile)
        self._groups: dict[str, _WorkerGroup] = {}
        self._group_names = (f"worker-{number}" for number in itertools.count(1))
        self._failed_start_count = 0
        self._next_submission_time = 0.0
        self._logged_reasons: set[str] = set()
        self._closing = asyncio.Event()

    def __enter__(self) -> Self:
        self._loop_future = asyncio.run_coroutine_threadsafe(self._run_loop(), self.client.loop.asyncio_loop)
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.client.loop.add_callback(self._closing.set)  # cancelling would orphan a job that is being submitted
        self._loop_future.result()

    def wait_for_workers(self, worker_count: int) -> None:
        """Block until ``worker_count`` workers have joined or a failure is recorded."""
        while len(self.client.nthreads()) < worker_count and not self.failures:
            time.sleep(0.02)

    async def _run_loop(self) -> None:
        while not self._closing.is_set():
            if self.failures:
                for future_state in list(self.client.futures.values()):
                    future_state.cancel()
            else:
                await self._update_groups()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._closing.wait(), UPDATE_INTERVAL_SECONDS)
        await asyncio.gather(*map(self._stop_group, list(self._groups)))

    async def _update_groups(self) -> None:
        try:
            load = await self.client.run_on_scheduler(_measure_load)
            await self._remove_departed_groups(load)
            await self._poll_pending_group(load)
            demand = max(
                load.task_count / self.launcher.worker_count, load.gpu_demand / max(self.launcher.gpu_count, 1)
            )
            target_size = self.policy.update_target_size(demand, time.monotonic())
            await self._scale_up(target_size)
            await self._scale_down(target_size, load)
        except Exception as error:
            self.failures.append(str(error) if isinstance(error, ClusterError) else f"cannot run workers: {error}")

    async def _stop_group(self, name: str) -> None:
        await self.launcher.stop_group(self._groups.pop(name).handle)

    async def _remove_departed_groups(self, load: SchedulerLoad) -> None:
        for name, group in list(self._groups.items()):
            if name in load.workers_by_group:
                if not group.has_joined:
                    group.has_joined = True
                    self._failed_start_count = 0
            elif group.has_joined:
                logger.info("%s has ended, as at its wall time or memory limit; its unfinished tasks run again", name)
                await self._stop_group(name)

    async def _poll_pending_group(self, load: SchedulerLoad) -> None:
        """Query one group that has not joined, round robin, to limit the load on the batch system."""
        poll_times = {name: group.last_poll_time for name, group in self._groups.items() if not group.has_joined}
        if not poll_times or time.monotonic() < max(poll_times.values()) + self.launcher.poll_interval_seconds:
            return
        name = min(poll_times, key=poll_times.__getitem__)
        group = self._groups[name]
        group.last_poll_time = time.monotonic()
        status = await self.launcher.get_status(group.handle)
        if status.reason and not status.has_ended:
            if status.is_blocked and not load.workers_by_group:
                raise ClusterError(f"the workers can never start: {status.reason}; correct the cluster profile")
            if status.reason not in self._logged_reasons:
                self._logged_reasons.add(status.reason)
                logger.info("%s is pending: %s", name, status.reason)
        if status.has_ended:
            await self._stop_group(name)
            self._failed_start_count += 1
            if self._failed_start_count >= MAX_FAILED_STARTS and not load.workers_by_group:
                last_line = status.reason.strip().rpartition("\n")[2] or "nothing"
                raise ClusterError(f"workers end before they join the cluster; the last one wrote: {last_line}")

    async def _scale_up(self, target_size: int) -> None:
        while len(self._groups) < target_size:
            if self._closing.is_set() or time.monotonic() < self._next_submission_time:
                return
            name = next(self._group_names)
            try:
                self._groups[name] = _WorkerGroup(await self.launcher.start_group(name), time.monotonic())
            except ClusterError as error:
                if not self._groups:
                    raise
                logger.warning("Continuing with %d of %d workers: %s", len(self._groups), target_size, error)
                self._next_submission_time = time.monotonic() + SUBMISSION_RETRY_SECONDS  # a quota may be lifted

    async def _scale_down(self, target_size: int, load: SchedulerLoad) -> None:
        idle_names = [name for name in self._groups if not any(load.workers_by_group.get(name, {}).values())]
        idle_names.sort(key=lambda name: name in load.workers_by_group)  # pending groups go first
        for name in idle_names[: max(0, len(self._groups) - target_size)]:
            addresses = list(load.workers_by_group.get(name, {}))
            # Retirement fails for workers that hold results which no other worker can take over.
            if not addresses or await self.client.retire_workers(addresses, close_workers=False, remove=False):
                await self._stop_group(name)


def _measure_load(dask_scheduler: Any) -> SchedulerLoad:
    tasks = list(dask_scheduler.unrunnable)
    workers_by_group: dict[str, dict[str, int]] = {}
    for worker in dask_scheduler.workers.values():
        group_name = str(worker.name).partition("/")[0]
        workers_by_group.setdefault(group_name, {})[worker.address] = len(worker.processing)
        tasks.extend(worker.processing)
    gpu_demand = sum(
        (task.resource_restrictions or {}).get(GPU_RESOURCE, 0) for task in tasks
    )  # these are never queued
    return SchedulerLoad(len(tasks) + len(dask_scheduler.queued), gpu_demand, workers_by_group)
