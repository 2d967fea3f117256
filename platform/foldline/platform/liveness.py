"""Whether the process behind a job or a schedule's tick is alive, seen from its own host or from another."""

import _thread
import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import psutil

from foldline.schemas.errors import StoreError

HEARTBEAT_INTERVAL_SECONDS = 5
HEARTBEAT_TIMEOUT_SECONDS = 180  # far above clock drift and the lifetime of NFS's attribute cache
START_TIME_TOLERANCE_SECONDS = 30  # reported start times shift when the clock is set

# The keys of a process record. They are part of the store's format.
HOST_ID_KEY = "place"
PID_KEY = "pid"
START_TIME_KEY = "born"
LAST_SEEN_KEY = "seen"

ProcessRecord = Mapping[str, Any]


@cache
def get_host_id() -> str:
    """Identify the process table that this user sees. Containers may share a host name but not their process ids."""
    with suppress(OSError, AttributeError):  # only Linux has all of these
        boot_id = Path("/proc/sys/kernel/random/boot_id").read_text()[:8]
        return f"{socket.gethostname()}/{boot_id}/{os.stat('/proc/self/ns/pid').st_ino}/{os.getuid()}"
    return socket.gethostname()


def create_process_record(pid: int | None = None) -> dict[str, Any]:
    """Describe the local process ``pid`` (default: this one) for a job's or a schedule's record."""
    process = psutil.Process(pid)
    return {
        HOST_ID_KEY: get_host_id(),
        PID_KEY: process.pid,
        START_TIME_KEY: process.create_time(),
        LAST_SEEN_KEY: time.time(),
    }


def is_from_this_host(record: ProcessRecord) -> bool:
    """Return whether ``record`` was created in this process table."""
    return bool(record[HOST_ID_KEY] == get_host_id())


def find_local_process(record: ProcessRecord) -> psutil.Process | None:
    """Return the process that ``record`` describes, if it is running on this host."""
    if is_from_this_host(record) and PID_KEY in record:
        with suppress(psutil.Error):
            process = psutil.Process(record[PID_KEY])
            is_same_process = abs(process.create_time() - record[START_TIME_KEY]) < START_TIME_TOLERANCE_SECONDS
            if is_same_process and process.status() != psutil.STATUS_ZOMBIE:
                return process
    return None


def is_alive(record: ProcessRecord, read_heartbeat: Callable[[], float]) -> bool:
    """Return whether a recorded process is running.

    Parameters
    ----------
    record
        From ``create_process_record``.
    read_heartbeat
        Returns the Unix time of the process's last heartbeat. Called only for a process on another host.
    """
    if is_from_this_host(record) and PID_KEY in record:
        return find_local_process(record) is not None
    return bool(time.time() - max(record[LAST_SEEN_KEY], read_heartbeat()) < HEARTBEAT_TIMEOUT_SECONDS)


def kill_descendants(pid: int) -> None:
    """Kill the programs, such as PSI-BLAST, that the tasks of process ``pid`` started."""
    with suppress(psutil.Error):
        for child in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error):
                child.kill()


def signal_main_thread() -> None:
    """Run this process's SIGTERM handler in the main thread. On Windows, ``os.kill`` would bypass the handler."""
    thread_id = threading.main_thread().ident
    if hasattr(signal, "pthread_kill") and thread_id is not None:
        signal.pthread_kill(thread_id, signal.SIGTERM)  # this also interrupts a blocking system call
    else:
        _thread.interrupt_main(signal.SIGTERM)


@contextmanager
def run_periodically(action: Callable[[], None], interval_seconds: float) -> Iterator[None]:
    """Call ``action`` in a background thread every ``interval_seconds`` until the block exits."""
    stop_event = threading.Event()

    def run_loop() -> None:
        while not stop_event.wait(interval_seconds):
            with suppress(StoreError, OSError):  # the store may be reachable at the next attempt
                action()

    thread = threading.Thread(target=run_loop, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()
