"""Dask's performance report, written to a file. It needs no dashboard and no open port."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from foldline.platform.reports import write_page

logger = logging.getLogger("foldline")


@contextmanager
def record_performance(client: Any, path: str) -> Iterator[None]:
    """Write a report of the tasks that run during the block, also if the block fails.

    Parameters
    ----------
    client
        A ``distributed.Client``. Its scheduler needs Bokeh.
    path
        The HTML file, which holds all of its scripts.
    """
    from distributed.metrics import time

    start_time = time()
    monitor_count = client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.monitor.count)
    client.get_task_stream(start=0, stop=0)  # installs the scheduler plugin that records tasks
    try:
        yield
    finally:
        try:
            # distributed.performance_report does the same, but only with the default client and a local path.
            options = {"start": start_time, "last_count": monitor_count, "mode": "inline"}
            write_page(client.sync(client.scheduler.performance_report, **options), path)
        except Exception as error:  # this must neither fail a finished job nor hide the error of a failed one
            logger.warning("The performance report was not written: %s", error)
