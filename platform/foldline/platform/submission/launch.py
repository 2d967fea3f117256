"""Submit a job: validate it, record it, and start its driver as a detached process or a Slurm job."""

import contextlib
import logging
import shutil
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from foldline.formats.toml import read_toml
from foldline.platform.clusters.batch_systems import (
    create_job_template,
    create_shared_directory,
    list_slurm_clusters,
    submit_batch_job,
)
from foldline.platform.clusters.profiles import find_profile
from foldline.platform.liveness import HOST_ID_KEY, LAST_SEEN_KEY, create_process_record, get_host_id
from foldline.platform.redaction import redact_secrets
from foldline.platform.reports import check_report_path
from foldline.platform.submission.control import (
    LOG_FILE_NAME,
    PRIVATE_DIRECTORY_KEY,
    SLURM_CLUSTER_KEY,
    SLURM_ID_KEY,
    SUBMITTER_KEY,
    WORKER_CLUSTERS_KEY,
    format_driver_job_name,
    format_worker_job_name,
    get_job_status,
    stop_driver,
)
from foldline.platform.submission.steps import JobStep, check_steps, find_reusable_steps, fingerprint_steps
from foldline.schemas.clusters import BatchProfile, ClusterProfile
from foldline.schemas.errors import FoldlineError, InputError
from foldline.schemas.jobs import JobPlan, JobSpec
from foldline.schemas.options.runtime import RuntimeOptions
from foldline.storage.commit_log import make_audit_fields
from foldline.storage.jobs import JobRecord, JobRepository
from foldline.storage.store import Store

DRIVER_MODULE = "foldline.platform.submission.driver"
WORKER_SIZE_OPTIONS = (
    "cores",
    "processes",
    "memory",
    "walltime",
    "job_cpu",
    "job_mem",
    "job_name",
    "worker_extra_args",
)
"""The dask-jobqueue options that describe only the workers. The driver inherits all others."""

logger = logging.getLogger("foldline")


def submit_job(store: Store, spec_path: Path, cluster: Any, runtime: RuntimeOptions) -> JobRecord:
    """Validate a job's spec and start its driver.

    Parameters
    ----------
    store
        Holds the job's record, and everything that its steps read and write.
    spec_path
        The TOML file. Its paths are relative to its directory.
    cluster
        A number of processes, an address or a profile's name. None selects the spec's.
    runtime
        The driver's threads and device.

    Returns
    -------
    JobRecord
        The new record.
    """
    spec = JobSpec.parse(read_toml(spec_path), str(spec_path))
    spec_path = spec_path.absolute()
    cluster = spec.cluster if cluster is None else cluster
    if not isinstance(cluster, str | int | None):
        raise InputError("a job outlives this process and its client", hint="name the cluster by address or profile")
    profile = None if cluster is None else find_profile(cluster, spec_path.parent)
    with contextlib.chdir(spec_path.parent):
        if spec.performance_report is not None:
            _check_performance_report(spec.performance_report, profile)
        step_records = _create_step_records(store, check_steps(spec.steps, store, spec_path), spec_path)

    job_id = uuid.uuid4().hex[:8]
    if isinstance(profile, BatchProfile):
        profile = profile.model_copy(update={"job_name": format_worker_job_name(job_id)})
    plan = JobPlan(
        id=job_id,
        store=store.object_store.url,
        directory=str(spec_path.parent),
        profile=profile,
        threads=runtime.threads,
        device=runtime.device,
        steps=spec.steps,
        performance_report=spec.performance_report,
    )
    plan_path = _write_plan(plan)
    description = {
        "name": spec.name or spec_path.stem,
        "spec": str(spec_path),
        "cluster": str(cluster or "threads"),
        "steps": step_records,
    }
    jobs = JobRepository(store.commit_log)
    # This process is recorded as the driver until that exists, so that the job fails if this process dies.
    submitter = {**create_process_record(), SUBMITTER_KEY: True}
    record = {"id": job_id, "state": "queued", **make_audit_fields(), **redact_secrets(description)}
    try:
        jobs.add_record({**record, "driver": submitter, PRIVATE_DIRECTORY_KEY: str(plan_path.parent)})
        if isinstance(profile, BatchProfile) and profile.kind == "slurm":
            driver = _submit_slurm_driver(profile, job_id, plan_path)
        else:
            driver = _start_detached_driver(plan_path)
    except BaseException as error:
        shutil.rmtree(plan_path.parent, ignore_errors=True)
        message = redact_secrets(str(error)) or "its submission was interrupted"
        with contextlib.suppress(FoldlineError):  # the record itself may be what could not be written
            jobs.update_record(job_id, state="failed", error=message)
        raise
    record = jobs.update_record(job_id, driver=driver)
    if record["state"] == "cancelled":
        stop_driver(job_id, driver)
    return record


def _check_performance_report(path: str, profile: ClusterProfile | None) -> None:
    if profile is None:
        raise InputError("performance_report needs a Dask scheduler", hint="set `cluster`, for example to 2")
    if find_spec("bokeh") is None:
        raise InputError("performance_report needs Bokeh", hint="install foldline's extra 'diagnostics'")
    check_report_path(path)


def _write_plan(plan: JobPlan) -> Path:
    """The plan may hold secrets, so it goes to a directory that only its owner can enter, and not to the store."""
    if isinstance(plan.profile, BatchProfile):
        parent_directory = create_shared_directory(plan.profile)
    else:
        parent_directory = user_cache_path("foldline") / "jobs"
        parent_directory.mkdir(parents=True, exist_ok=True)
    plan_path = Path(tempfile.mkdtemp(prefix=f"job-{plan.id}-", dir=parent_directory), "plan.json")
    plan_path.write_text(plan.model_dump_json(), "utf-8")
    return plan_path


def _create_step_records(store: Store, steps: Sequence[JobStep], spec_path: Path) -> list[JobRecord]:
    """A record for each step. Those that the last job of this spec finished before it failed are ``done``."""
    fingerprints = fingerprint_steps(steps)
    records = [
        {"run": step.operation, "settings": step.settings, "fingerprint": fingerprint, "state": "waiting"}
        for step, fingerprint in zip(steps, fingerprints, strict=True)
    ]
    jobs = JobRepository(store.commit_log)
    earlier_ids = [record["id"] for record in jobs.list_records() if record["spec"] == redact_secrets(str(spec_path))]
    if not earlier_ids:
        return records
    earlier_job = get_job_status(jobs, earlier_ids[-1])
    if earlier_job["state"] not in ("failed", "cancelled"):
        return records
    reused = find_reusable_steps(earlier_job, steps, fingerprints, store)
    if reused:
        logger.info(
            "Job %s finished %d of the %d steps; they are not run again", earlier_ids[-1], len(reused), len(steps)
        )
    return reused + records[len(reused) :]


def _start_detached_driver(plan_path: Path) -> dict[str, Any]:
    with (plan_path.parent / LOG_FILE_NAME).open("wb") as log_file:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", DRIVER_MODULE, str(plan_path)],
            stdin=subprocess.DEVNULL,
            stdout=log_file,
            stderr=log_file,
            start_new_session=True,  # so that SIGHUP at logout does not reach it
        )
    driver = create_process_record(process.pid)
    threading.Thread(target=process.wait, daemon=True).start()  # reap it, or a notebook would collect zombies
    return driver


def create_driver_template(profile: BatchProfile, job_id: str, plan_path: Path) -> Any:
    """Return dask-jobqueue's description of the Slurm job that runs the driver of job ``job_id`` on ``plan_path``."""
    settings = profile.driver.model_dump(exclude_none=True)
    inherited_directives = settings.get("directives", profile.directives)
    settings["directives"] = [*inherited_directives, f"--output={plan_path.parent / LOG_FILE_NAME}", "--no-requeue"]
    settings["options"] = {
        key: value for key, value in profile.options.items() if key not in WORKER_SIZE_OPTIONS and key not in settings
    }
    driver_profile = profile.model_copy(update={**settings, "gpus": 0, "job_name": format_driver_job_name(job_id)})
    return create_job_template(driver_profile, job_id, str(plan_path), worker_command=DRIVER_MODULE, log_directory=None)


def _submit_slurm_driver(profile: BatchProfile, job_id: str, plan_path: Path) -> dict[str, Any]:
    job = submit_batch_job("slurm", create_driver_template(profile, job_id, plan_path))
    return {
        HOST_ID_KEY: get_host_id(),
        LAST_SEEN_KEY: time.time(),
        SLURM_ID_KEY: job.id,
        SLURM_CLUSTER_KEY: job.cluster,
        WORKER_CLUSTERS_KEY: list_slurm_clusters(profile),
    }
