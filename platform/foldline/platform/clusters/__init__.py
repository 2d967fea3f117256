"""Turn a ``cluster`` value into a runner. The default, threads, imports no part of Dask and opens no port."""

import atexit
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from foldline.jobs.runner import ProgressReporter, Runner
from foldline.platform.clusters.cores import count_usable_cores


@contextmanager
def open_runner(
    cluster: Any, progress: ProgressReporter, threads: int | None = None, device: str = "auto"
) -> Iterator[Runner]:
    """Start or connect to a cluster, and stop whatever was started when the block exits.

    Parameters
    ----------
    cluster
        None for threads; or a number of processes, a scheduler's address, a profile, a profile's name or a
        ``distributed.Client``.
    progress
        Receives the progress of each operation.
    threads
        The number of threads without a cluster. Default: the usable cores.
    device
        ``auto``, ``cpu`` or ``cuda``.

    Yields
    ------
    The runner.
    """
    if cluster is None:
        yield Runner(threads or count_usable_cores(), progress=progress, device=device)
        return
    from foldline.platform.clusters.connection import connect_to_cluster

    with ExitStack() as stack:
        runner = connect_to_cluster(cluster, progress, device, stack)
        atexit.register(stack.close)  # for a script that never closes its workspace; threads still run at this point
        try:
            yield runner
        finally:
            atexit.unregister(stack.close)
