"""Query, follow, cancel and remove jobs, from any machine that reaches the store."""

import json
import os
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

from foldline.platform.clusters.batch_systems import BatchJob, cancel_slurm_jobs
from foldline.platform.liveness import find_local_process, is_alive, is_from_this_host, kill_descendants
from foldline.platform.redaction import redact_secrets
from foldline.schemas.errors import InputError
from foldline.storage.commit_log import make_audit_fields
from foldline.storage.jobs import ACTIVE_STATES, JobRecord, JobRepository

if TYPE_CHECKING:
    import pandas as pd

LOG_FILE_NAME = "driver.log"
PROGRESS_FILE_NAME = "progress.json"
MAX_LOG_BYTES = 1_000_000
POLL_INTERVAL_SECONDS = 0.5
SLURM_POLL_INTERVAL_SECONDS = 2
STOP_TIMEOUT_SECONDS = 20

# Keys of a job's record and of its `driver`. They are part of the store's format.
PRIVATE_DIRECTORY_KEY = "folder"
SLURM_ID_KEY = "slurm"
SLURM_CLUSTER_KEY = "slurm_cluster"
WORKER_CLUSTERS_KEY = "worker_clusters"
SUBMITTER_KEY = "submitter"


def format_driver_job_name(job_id: str) -> str:
    """Return the batch system's name for the driver of job ``job_id``."""
    return f"foldline-{job_id}"


def format_worker_job_name(job_id: str) -> str:
    """Return the batch system's name for the workers of job ``job_id``."""
    return f"foldline-{job_id}-worker"


def get_job_status(jobs: JobRepository, job_id: str) -> JobRecord:
    """Return a job's record, updated with what only its driver or the batch system knows.

    Parameters
    ----------
    jobs
        The store's jobs.
    job_id
        An id, a prefix of one, or ``last``.

    Returns
    -------
    JobRecord
        A job whose driver is gone is ``failed``. One that Slurm has not started has a ``pending_reason``. A running
        step has ``progress``: the ``title``, ``fraction`` and ``status`` of each operation in it.
    """
    record = jobs.get_record(job_id)
    if record["state"] in ACTIVE_STATES:
        is_driver_alive, pending_reason = _query_driver(jobs, record)
        # A driver records its end before it exits, so reading the record again distinguishes a crash from a finish.
        latest_record = record if is_driver_alive else jobs.get_record(record["id"])
        if latest_record != record:
            record = latest_record
        elif not is_driver_alive:
            record |= {"state": "failed", "error": "its driver died; submit the job again to run the remaining steps"}
        elif pending_reason:
            record["pending_reason"] = pending_reason

    steps = [dict(step) for step in record["steps"]]
    for index, step in enumerate(steps):
        if step["state"] == "running" and record["state"] in ACTIVE_STATES:
            step["progress"] = _read_progress(jobs, record["id"], index)
        elif step["state"] == "running":
            step["state"] = record["state"]
    return record | {"steps": steps}


def wait_for_job(jobs: JobRepository, job_id: str) -> JobRecord:
    """Block until a job has ended, and return its record as ``get_job_status`` does."""
    record = get_job_status(jobs, job_id)
    while record["state"] in ACTIVE_STATES:
        time.sleep(_get_poll_interval(record))
        record = get_job_status(jobs, record["id"])
    return record


def list_jobs(jobs: JobRepository) -> "pd.DataFrame":
    """Return a row for each job, oldest first. ``steps`` counts the finished ones, as in ``2/5``."""
    import pandas as pd

    records = [get_job_status(jobs, record["id"]) for record in jobs.list_records()]
    for record in records:
        done_count = sum(step["state"] == "done" for step in record["steps"])
        record["steps"] = f"{done_count}/{len(record['steps'])}"
    return pd.DataFrame(records, columns=["id", "name", "state", "steps", "cluster", "user", "created", "ended"])


def _get_poll_interval(record: JobRecord) -> float:
    return SLURM_POLL_INTERVAL_SECONDS if SLURM_ID_KEY in record["driver"] else POLL_INTERVAL_SECONDS


def _query_driver(jobs: JobRepository, record: JobRecord) -> tuple[bool, str]:
    """Whether the driver is queued or running, and Slurm's reason if it is queued."""
    driver = record["driver"]
    if SLURM_ID_KEY in driver:
        status = BatchJob("slurm", driver[SLURM_ID_KEY], driver.get(SLURM_CLUSTER_KEY)).get_status()
        reason = f"{status.reason}; it can never start as submitted" if status.is_blocked else status.reason
        if status.has_ended is not None and is_from_this_host(driver):
            return not status.has_ended, reason
        if record["state"] == "queued":
            # There is no heartbeat yet. Without the job's directory, this host's squeue may serve another site.
            is_same_site = os.path.isdir(record[PRIVATE_DIRECTORY_KEY])
            return (not status.has_ended, reason) if is_same_site else (True, "")
    return is_alive(driver, jobs.get_runtime_files(record["id"]).read_heartbeat_time), ""


def _read_progress(jobs: JobRepository, job_id: str, step_index: int) -> list[dict[str, object]]:
    content = jobs.get_runtime_files(job_id).read_file(PROGRESS_FILE_NAME)
    progress = json.loads(content) if content else {}
    return list(progress["operations"]) if progress.get("step") == step_index else []


def read_job_log(jobs: JobRepository, record: JobRecord) -> str:
    """Return a job's log. The driver's own file is preferred: it is newer, and complete even after a kill."""
    directory = _find_private_directory(record)
    if directory is not None:
        with suppress(OSError):
            return read_log_file(directory)
    return jobs.get_runtime_files(record["id"]).read_log()


def _find_private_directory(record: JobRecord) -> Path | None:
    """The job's private directory, if this user owns it. Other users can write records, so the path is verified."""
    directory = Path(record[PRIVATE_DIRECTORY_KEY])
    if not directory.name.startswith(f"job-{record['id']}-"):
        return None
    try:
        owner_id = directory.lstat().st_uid
    except OSError:
        return None
    if hasattr(os, "getuid"):
        return directory if owner_id == os.getuid() else None
    return directory if directory.resolve().is_relative_to(Path.home().resolve()) else None  # Windows has no user ids


def read_log_file(directory: Path) -> str:
    """Return the whole lines in the last ``MAX_LOG_BYTES`` of the driver's log in ``directory``, without secrets."""
    with (directory / LOG_FILE_NAME).open("rb") as file:
        offset = max(0, file.seek(0, os.SEEK_END) - MAX_LOG_BYTES)
        file.seek(offset)
        if offset:
            file.readline()
        return str(redact_secrets(file.read().decode(errors="replace")))


def follow_job_log(jobs: JobRepository, job_id: str) -> Iterator[str]:
    """Yield a job's log as it grows, and Slurm's reasons while the job is pending, until the job ends."""
    job_id = jobs.get_record(job_id)["id"]
    previous_text = ""
    reported_reasons = {None}
    while True:
        record = get_job_status(jobs, job_id)
        if record.get("pending_reason") not in reported_reasons:
            reported_reasons.add(record["pending_reason"])
            yield f"Pending on Slurm: {record['pending_reason']}\n"
        has_ended = record["state"] not in ACTIVE_STATES
        text = read_job_log(jobs, record)
        if not has_ended:
            text = text[: text.rfind("\n") + 1]
        if not previous_text.startswith(text):
            if text.startswith(previous_text):
                yield text[len(previous_text) :]
            else:  # a long log is truncated at its start
                yield text.rpartition(previous_text[-1000:])[2]
            previous_text = text
        if has_ended:
            return
        time.sleep(_get_poll_interval(record))


def cancel_job(jobs: JobRepository, job_id: str) -> JobRecord:
    """Cancel a job and return its record. A driver that cannot be signalled from here stops at its next heartbeat."""
    record = jobs.get_record(job_id)
    if record["state"] in ACTIVE_STATES:
        audit = make_audit_fields()
        record = jobs.update_record(record["id"], state="cancelled", ended=audit["created"], cancelled_by=audit["user"])
    if record["state"] != "cancelled":
        raise InputError(f"job {record['id']} has already ended ({record['state']})")
    # A process that is still submitting reads the record next, and stops the driver that it has started.
    if not record["driver"].get(SUBMITTER_KEY) and stop_driver(record["id"], record["driver"]):
        directory = _find_private_directory(record)
        if directory is not None:  # a driver that never ran, or crashed, did not clean up
            with suppress(FileNotFoundError):
                jobs.get_runtime_files(record["id"]).write_log(read_log_file(directory))
            shutil.rmtree(directory, ignore_errors=True)
    return get_job_status(jobs, record["id"])


def remove_jobs(jobs: JobRepository, job_ids: Sequence[str]) -> list[str]:
    """Delete the records and logs of ended jobs. If any job is unknown or active, none is removed.

    Parameters
    ----------
    jobs
        The store's jobs.
    job_ids
        Ids, prefixes of ids, or ``last``.

    Returns
    -------
    list of str
        The full ids.
    """
    records = {record["id"]: record for record in (get_job_status(jobs, job_id) for job_id in job_ids)}
    for job_id, record in records.items():
        if record["state"] in ACTIVE_STATES:
            raise InputError(f"job {job_id} is {record['state']}", hint="cancel it first")
    for job_id, record in records.items():
        if jobs.get_record(job_id)["state"] in ACTIVE_STATES:  # its driver died, perhaps with workers in the queue
            cancel_job(jobs, job_id)
        directory = _find_private_directory(record)
        if directory is not None:
            shutil.rmtree(directory, ignore_errors=True)
    return jobs.remove_records(list(records))


def stop_driver(job_id: str, driver: JobRecord) -> bool:
    """Stop the ``driver`` of job ``job_id`` and its workers, and return whether it is known to be gone."""
    if SLURM_ID_KEY in driver:
        # Cancelling by name also finds the workers of a crashed driver, and never matches an unrelated job.
        job_names = [format_driver_job_name(job_id), format_worker_job_name(job_id)]
        clusters = dict.fromkeys([driver.get(SLURM_CLUSTER_KEY), *driver.get(WORKER_CLUSTERS_KEY, [])])

        def cancel_on_all_clusters() -> bool:  # repeated, since the driver may just have submitted a worker
            results = [cancel_slurm_jobs(job_names, cluster) for cluster in clusters]
            return all(results)

        return bool(shutil.which("scancel")) and _wait_until(cancel_on_all_clusters)
    process = find_local_process(driver)
    if process is not None:
        with suppress(psutil.Error):
            process.terminate()
            if not _wait_until(lambda: find_local_process(driver) is None):
                kill_descendants(process.pid)
                process.kill()
    return is_from_this_host(driver)


def _wait_until(condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + STOP_TIMEOUT_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(POLL_INTERVAL_SECONDS)
    return True
