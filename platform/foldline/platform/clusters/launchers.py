"""Start worker groups for the autoscaler, as child processes or as batch jobs."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from foldline.platform.clusters.batch_systems import (
    BatchJob,
    JobStatus,
    create_job_template,
    load_job_class,
    submit_batch_job,
)
from foldline.platform.clusters.node import NODE_MODULE, create_worker_environment
from foldline.platform.liveness import kill_descendants
from foldline.schemas.clusters import BatchProfile


class Launcher(Protocol):
    """Starts, queries and stops worker groups. Each launcher has its own type of handle."""

    worker_count: int
    """Worker processes per group."""
    gpu_count: int
    """GPUs per group."""
    poll_interval_seconds: float
    """The minimum interval between calls of ``get_status``."""

    async def start_group(self, name: str) -> Any: ...

    async def get_status(self, handle: Any) -> JobStatus: ...

    async def stop_group(self, handle: Any) -> None: ...


class _ProcessHandle(NamedTuple):
    process: subprocess.Popen[bytes]
    log_path: Path
    gpu_index: int | None


class ProcessLauncher:
    """Workers on this machine. ``multiprocessing`` would run the user's script again in each of them.

    Parameters
    ----------
    scheduler_address
        Where the workers connect.
    credentials
        The cluster's PEM file. Its directory also takes the workers' logs and temporary files.
    device_count
        The number of CUDA devices. Each is owned by one worker, and passes to a replacement when that one ends.
    """

    worker_count = 1
    gpu_count = 1
    poll_interval_seconds = 0.0

    def __init__(self, scheduler_address: str, credentials: Path, device_count: int = 0) -> None:
        self.scheduler_address = scheduler_address
        self.credentials = credentials
        self._free_gpu_indices = list(range(device_count))

    async def start_group(self, name: str) -> _ProcessHandle:
        directory = self.credentials.parent
        gpu_index = self._free_gpu_indices.pop(0) if self._free_gpu_indices else None
        command = [sys.executable, "-P", "-m", NODE_MODULE, self.scheduler_address, "--child", "--name", name]
        command += ["--credentials", str(self.credentials), "--local-directory", str(directory)]
        command += ["--gpus", "0" if gpu_index is None else "1"]
        environment = create_worker_environment(gpu_index)
        environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
        environment["TMPDIR"] = str(directory)
        log_path = directory / f"{name}.log"
        with log_path.open("wb") as log_file:
            process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=log_file,
                stderr=log_file,
                env=environment,
                start_new_session=True,  # Ctrl-C reaches only the driver, which then stops its workers
            )
        return _ProcessHandle(process, log_path, gpu_index)

    async def get_status(self, handle: _ProcessHandle) -> JobStatus:
        if handle.process.poll() is None:
            return JobStatus()
        return JobStatus(has_ended=True, reason=handle.log_path.read_text(errors="replace"))

    async def stop_group(self, handle: _ProcessHandle) -> None:
        if handle.process.poll() is None:
            kill_descendants(handle.process.pid)
            handle.process.kill()
        handle.process.communicate()
        if handle.gpu_index is not None:
            self._free_gpu_indices.append(handle.gpu_index)


class _BatchHandle(NamedTuple):
    job: BatchJob
    log_directory: Path


class BatchLauncher:
    """Workers in Slurm, PBS, SGE or LSF jobs.

    Parameters
    ----------
    profile
        The resources of each job.
    scheduler_address
        Where the workers connect.
    credentials
        The cluster's PEM file, in a directory that the nodes share.
    """

    poll_interval_seconds = 5.0

    def __init__(self, profile: BatchProfile, scheduler_address: str, credentials: Path) -> None:
        self.profile = profile
        self.scheduler_address = scheduler_address
        self.credentials = credentials
        self.worker_count = profile.cores
        self.gpu_count = profile.gpus
        load_job_class(profile.kind)  # this slow import must not block the scheduler's event loop

    def create_template(self, name: str) -> Any:
        """Return dask-jobqueue's description of the job for the group ``name``."""
        arguments = ["--credentials", str(self.credentials), "--processes", str(self.worker_count)]
        return create_job_template(
            self.profile,
            name,
            self.scheduler_address,
            worker_command=NODE_MODULE,
            worker_extra_args=[*arguments, "--gpus", str(self.gpu_count)],
            interface=self.profile.interface,
            log_directory=str(self.credentials.parent / name),
        )

    async def start_group(self, name: str) -> _BatchHandle:
        template = self.create_template(name)
        job = await asyncio.to_thread(submit_batch_job, self.profile.kind, template)
        return _BatchHandle(job, Path(template.log_directory))

    async def get_status(self, handle: _BatchHandle) -> JobStatus:
        status = await asyncio.to_thread(handle.job.get_status)
        if not status.has_ended:
            return status
        logs = [path.read_text(errors="replace") for path in sorted(handle.log_directory.iterdir())]
        return JobStatus(has_ended=True, reason="".join(logs))

    async def stop_group(self, handle: _BatchHandle) -> None:
        await asyncio.to_thread(handle.job.cancel)
