"""Dask's scheduler and worker as foldline runs them: with mutual TLS, and without an HTTP server.

``python -m foldline.platform.clusters.node`` is the program of a local worker, a batch job and a pod.
"""

import argparse
import asyncio
import logging
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any, NoReturn

from distributed import Scheduler, SchedulerPlugin, Security, Worker
from distributed.comm import get_local_address_for

from foldline.encoders.devices import GPU_RESOURCE
from foldline.platform.liveness import kill_descendants

NODE_MODULE = "foldline.platform.clusters.node"
THREAD_LIMIT_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
GPU_WORKER_THREADS = 4  # while one thread uses the device, the others tokenize, post-process and write


class _WithoutHttpServer:
    def start_http_server(self, *arguments: Any, **options: Any) -> None:
        """Dask serves logs and metrics without authentication, even with the dashboard off."""


class _CompletionTracker(SchedulerPlugin):  # type: ignore[misc]
    """Records the workers that have completed a task which had never completed before."""

    def __init__(self) -> None:
        self.completed_keys: set[Any] = set()
        self.productive_workers: set[str] = set()

    def transition(self, key: Any, start: str, finish: str, *arguments: Any, **details: Any) -> None:
        if finish == "forgotten":
            self.completed_keys.discard(key)
        elif finish == "memory" and key not in self.completed_keys:
            self.completed_keys.add(key)
            self.productive_workers.add(details.get("worker", ""))


class PrivateScheduler(_WithoutHttpServer, Scheduler):  # type: ignore[misc]
    """A scheduler that does not fail tasks for having waited on workers that reached their wall time."""

    def __init__(self, **options: Any) -> None:
        self._completions = _CompletionTracker()
        super().__init__(plugins=[self._completions], **options)

    async def remove_worker(self, address: str, *, expected: bool = False, **options: Any) -> Any:
        # Dask counts a worker's death against every task assigned to it, started or not, and fails a task at the
        # fourth. The count stands for the running tasks. It also stands for all tasks of a worker that completed
        # nothing new, since heartbeats miss a task that crashes its worker at once.
        worker = self.workers.get(address)
        if worker is not None and not expected and address in self._completions.productive_workers:
            for task in worker.processing:
                if task not in worker.executing:
                    task.suspicious -= 1
        self._completions.productive_workers.discard(address)
        return await super().remove_worker(address, expected=expected, **options)


class PrivateWorker(_WithoutHttpServer, Worker):  # type: ignore[misc]
    """A worker without an HTTP server."""


def generate_credentials() -> str:
    """Return a new key and its self-signed certificate as PEM. A process needs both to join the cluster."""
    security = Security.temporary()
    return str(security.tls_client_key + security.tls_client_cert)


def load_security(credentials: str | Path) -> Security:
    """Return TLS settings that use the PEM file ``credentials`` for every role."""
    settings = {"tls_ca_file": str(credentials)}
    for role in ("client", "scheduler", "worker"):
        settings[f"tls_{role}_cert"] = str(credentials)
        settings[f"tls_{role}_key"] = str(credentials)
    return Security(require_encryption=True, **settings)


def create_worker_environment(gpu_index: int | None) -> dict[str, str]:
    """Return the environment of a worker process.

    Parameters
    ----------
    gpu_index
        The worker's CUDA device among those that this process sees, or None to hide all devices from it.
    """
    environment = dict(os.environ) | dict.fromkeys(THREAD_LIMIT_VARIABLES, "1")
    visible_devices = environment.get("CUDA_VISIBLE_DEVICES")
    if gpu_index is None:
        environment["CUDA_VISIBLE_DEVICES"] = ""
    elif visible_devices is None:
        environment["CUDA_VISIBLE_DEVICES"] = str(gpu_index)
    else:
        environment["CUDA_VISIBLE_DEVICES"] = "".join(visible_devices.split(",")[gpu_index : gpu_index + 1])
    return environment


def _exit_process(status: int) -> NoReturn:
    kill_descendants(os.getpid())
    os._exit(status)  # a running task would block a normal exit


def _exit_with_parent(temporary_directory: str) -> NoReturn:
    while os.read(sys.stdin.fileno(), 1):  # the pipe closes however the parent ends
        pass
    shutil.rmtree(temporary_directory, ignore_errors=True)
    _exit_process(0)


def _supervise_workers(process_count: int, gpu_count: int) -> NoReturn:
    """Run worker processes, of which the first ``gpu_count`` own one device each, until any of them ends."""
    for index in range(process_count):
        has_gpu = index < gpu_count
        command = [
            sys.executable,
            "-P",
            "-m",
            NODE_MODULE,
            *sys.argv[1:],
            "--processes",
            "0",
            "--gpus",
            str(int(has_gpu)),
        ]
        subprocess.Popen(command, env=create_worker_environment(index if has_gpu else None))
    _, wait_status = os.wait()
    _exit_process(1 if wait_status else 0)


async def _run_node(arguments: argparse.Namespace) -> None:
    options = {"protocol": "tls", "security": load_security(arguments.credentials), "interface": arguments.interface}
    if arguments.port:
        node = await PrivateScheduler(host=arguments.address, port=arguments.port, **options)
    else:
        node = await PrivateWorker(
            arguments.address,
            host=None if arguments.interface else get_local_address_for(arguments.address),  # not all interfaces
            name=f"{arguments.name}/{os.getpid()}",
            nthreads=GPU_WORKER_THREADS if arguments.gpus else 1,
            resources={GPU_RESOURCE: 1} if arguments.gpus else {},
            memory_limit=0,  # without a nanny to restart it, a worker that paused for memory would never resume
            death_timeout=arguments.death_timeout,
            local_directory=arguments.local_directory,
            **options,
        )
    await node.finished()


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Run workers, or with --port a scheduler, for foldline.")
    parser.add_argument("address", help="the scheduler's address; with --port, the host to listen on")
    parser.add_argument("--credentials", required=True, help="a PEM file with the cluster's key and certificate")
    parser.add_argument("--port", type=int)
    parser.add_argument("--processes", type=int, help="run this many workers, and end when one of them does")
    parser.add_argument("--gpus", type=int, default=0, help="how many of the workers own a CUDA device each")
    parser.add_argument("--name", default=os.environ.get("DASK_WORKER_NAME", "worker"))
    parser.add_argument("--death-timeout", default="60")
    parser.add_argument("--interface")
    parser.add_argument("--local-directory")
    parser.add_argument("--child", action="store_true", help="end when standard input closes")
    arguments, _ = parser.parse_known_args()  # dask-jobqueue adds --nthreads and --memory-limit
    if arguments.gpus > (arguments.processes or 1):
        parser.error(f"--gpus {arguments.gpus} needs at least as many --processes")
    return arguments


def main() -> None:
    """Run the node that the command line describes."""
    arguments = _parse_arguments()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime reads this when any task first imports it
    if arguments.processes:
        _supervise_workers(arguments.processes, arguments.gpus)
    logging.getLogger("distributed").setLevel(logging.WARNING)
    if arguments.child:
        threading.Thread(target=_exit_with_parent, args=[os.path.dirname(arguments.credentials)], daemon=True).start()
    try:
        asyncio.new_event_loop().run_until_complete(_run_node(arguments))
    except Exception as error:
        print(f"foldline: cannot join the cluster at {arguments.address}: {error.__cause__ or error}", file=sys.stderr)
        _exit_process(1)
    _exit_process(0)


if __name__ == "__main__":
    main()
