"""Start or connect to the cluster of a profile. The caller's ``ExitStack`` stops whatever is started."""

import logging
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from distributed import Client, Security, SpecCluster

from foldline.encoders.devices import count_cuda_devices
from foldline.jobs.runner import ProgressReporter
from foldline.platform.clusters.autoscaler import Autoscaler
from foldline.platform.clusters.batch_systems import create_shared_directory
from foldline.platform.clusters.cores import count_usable_cores
from foldline.platform.clusters.launchers import BatchLauncher, Launcher, ProcessLauncher
from foldline.platform.clusters.node import PrivateScheduler, generate_credentials, load_security
from foldline.platform.clusters.profiles import find_profile
from foldline.platform.clusters.runner import ClusterRunner
from foldline.schemas.clusters import BatchProfile, KubernetesProfile, LocalProfile, SchedulerProfile
from foldline.schemas.errors import ClusterError, InputError

logger = logging.getLogger("foldline")


def connect_to_cluster(cluster: Any, progress: ProgressReporter, device: str, stack: ExitStack) -> ClusterRunner:
    """Return a runner on ``cluster``. See ``open_runner`` for the parameters."""
    if isinstance(cluster, Client):
        return stack.enter_context(ClusterRunner(1, cluster, progress, device))
    profile = find_profile(cluster)
    for dask_logger in map(logging.getLogger, ("distributed", "distributed.client")):
        stack.callback(dask_logger.setLevel, dask_logger.level)
        dask_logger.setLevel(logging.CRITICAL + 1)  # failures reach the user as a ClusterError
    if isinstance(profile, SchedulerProfile):
        client = stack.enter_context(_connect_to_scheduler(profile))
        return stack.enter_context(ClusterRunner(1, client, progress, device))

    if isinstance(profile, LocalProfile):
        _check_local_size(profile)
        gpu_count = 0 if device == "cpu" else min(count_cuda_devices(), profile.max_size)
    else:
        gpu_count = profile.gpus * profile.max_size
    credentials = _write_credentials(
        create_shared_directory(profile) if isinstance(profile, BatchProfile) else None, stack
    )
    launcher: Launcher
    if isinstance(profile, KubernetesProfile):
        from foldline.platform.clusters.kubernetes import start_kubernetes_scheduler

        client, launcher = start_kubernetes_scheduler(profile, credentials, stack)
    elif isinstance(profile, BatchProfile):
        client = _start_scheduler(credentials, stack, profile.host, profile.interface)
        launcher = BatchLauncher(profile, client.scheduler.address, credentials)
    else:
        client = _start_scheduler(credentials, stack, "127.0.0.1")
        launcher = ProcessLauncher(client.scheduler.address, credentials, gpu_count)

    runner = ClusterRunner(profile.max_size * launcher.worker_count, client, progress, device, gpu_count)
    stack.enter_context(runner)
    autoscaler = stack.enter_context(Autoscaler(client, launcher, profile, runner.failures))
    if isinstance(profile, LocalProfile):
        autoscaler.wait_for_workers(profile.min_size)
    else:
        logger.info("Requesting workers from %s; tasks start as they join", profile.kind)
    runner.raise_on_failure()
    return runner


def _check_local_size(profile: LocalProfile) -> None:
    max_processes = max(16, 4 * count_usable_cores())
    if profile.max_size > max_processes:
        raise InputError(
            f"{profile.max_size} worker processes would overload this machine", hint=f"use at most {max_processes}"
        )


def _write_credentials(parent_directory: Path | None, stack: ExitStack) -> Path:
    """Write a new key and certificate to a temporary directory, which only its owner can enter."""
    directory = tempfile.TemporaryDirectory(prefix="foldline-", dir=parent_directory, ignore_cleanup_errors=True)
    path = Path(stack.enter_context(directory), "credentials.pem")
    path.touch(0o600)
    path.write_text(generate_credentials())
    return path


def _connect_to_scheduler(profile: SchedulerProfile) -> Client:
    paths = {"tls_ca_file": profile.tls_ca, "tls_client_cert": profile.tls_cert, "tls_client_key": profile.tls_key}
    try:
        security = Security(**{key: path for key, path in paths.items() if path})  # Dask's configuration gives the rest
        if profile.address.startswith("tls://") and not (security.tls_ca_file and security.tls_client_cert):
            raise InputError(
                f"{profile.address} needs credentials", hint="set tls_ca, tls_cert and tls_key in a cluster profile"
            )
        return Client(profile.address, security=security, timeout=profile.timeout, set_as_default=False)
    except InputError:
        raise
    except (OSError, RuntimeError, ValueError) as error:
        raise ClusterError(
            f"cannot connect to the scheduler at {profile.address} ({error.__cause__ or error}); "
            "check that it is running, and that the protocol and the credentials match"
        ) from error


def _start_scheduler(credentials: Path, stack: ExitStack, host: str | None, interface: str | None = None) -> Client:
    """Start a scheduler in this process. Dask accepts a host or an interface, so ``host`` takes precedence."""
    security = load_security(credentials)
    options = {"protocol": "tls", "port": 0, "security": security}
    options |= {"host": host} if host else {"interface": interface}
    try:
        cluster = SpecCluster(scheduler={"cls": PrivateScheduler, "options": options}, security=security)
    except (RuntimeError, ValueError) as error:
        raise ClusterError(f"cannot start a scheduler: {error.__cause__ or error}") from error
    return stack.enter_context(Client(stack.enter_context(cluster), set_as_default=False))
