"""The process that runs a job's steps: ``python -m foldline.platform.submission.driver PLAN``."""

import json
import logging
import os
import shutil
import signal
import socket
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from foldline.platform.liveness import (
    HEARTBEAT_INTERVAL_SECONDS,
    kill_descendants,
    run_periodically,
    signal_main_thread,
)
from foldline.platform.progress import list_active_progress
from foldline.platform.redaction import redact_secrets
from foldline.platform.submission.control import PROGRESS_FILE_NAME, read_log_file
from foldline.platform.submission.steps import run_step
from foldline.platform.workspace import Workspace
from foldline.schemas.errors import FoldlineError
from foldline.schemas.jobs import JobPlan
from foldline.storage.commit_log import make_audit_fields
from foldline.storage.jobs import ACTIVE_STATES, JobRecord, JobRepository

logger = logging.getLogger("foldline")


class JobInterrupt(BaseException):
    """The job was cancelled, or the batch system is ending the driver."""


class JobDriver:
    """Runs a job's steps, and publishes its state, log and progress to the store.

    Parameters
    ----------
    plan
        What to run, and where.
    private_directory
        The directory that holds this process's log file.
    """

    def __init__(self, plan: JobPlan, private_directory: Path) -> None:
        self.plan = plan
        self.private_directory = private_directory
        self.workspace = Workspace(plan.store, plan.profile, threads=plan.threads, device=plan.device)
        self.jobs = JobRepository(self.workspace.store.commit_log)
        self.runtime_files = self.jobs.get_runtime_files(plan.id)
        self._published_log = ""
        self._step_index = 0

    def run_job(self) -> bool:
        """Run the steps that are not done, record the outcome, and return whether all succeeded."""
        message = None
        try:
            with run_periodically(self._publish_status, HEARTBEAT_INTERVAL_SECONDS), self.workspace:
                signal.signal(signal.SIGTERM, _raise_interrupt)
                try:
                    self._run_steps()
                finally:
                    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # stopping the workers must not be interrupted
        except JobInterrupt:
            message = (
                "stopped by a signal, as at the driver's wall time; submit the job again to run the remaining steps"
            )
        except (FoldlineError, OSError, MemoryError) as error:
            message = str(error) or "out of memory"
        except Exception as error:
            logger.exception("This is a bug in foldline")
            message = repr(error)

        if self.jobs.get_record(self.plan.id)["state"] == "cancelled":
            logger.info("Cancelled")
        else:
            logger.info("%s", f"Failed: {message}" if message else "Done")
        self._publish_log()  # before the final state, so that a reader who sees that state has the whole log
        outcome = {"state": "failed", "error": redact_secrets(message)} if message else {"state": "done"}
        self.jobs.update_record(self.plan.id, **outcome, ended=make_audit_fields()["created"])
        return not message

    def _run_steps(self) -> None:
        self.runtime_files.write_heartbeat()
        record = self._update_record(state="running", started=make_audit_fields()["created"], host=socket.gethostname())
        step_records = list(record["steps"])
        os.chdir(self.plan.directory)
        with ExitStack() as stack:
            if self.plan.performance_report is not None:
                from foldline.platform.clusters.performance import record_performance

                stack.enter_context(record_performance(self.workspace.runner.client, self.plan.performance_report))
            for index in range(len(step_records)):
                self._run_step(index, step_records)

    def _run_step(self, index: int, step_records: list[JobRecord]) -> None:
        title = f"Step {index + 1} of {len(step_records)}, {step_records[index]['run']}"
        if step_records[index]["state"] == "done":
            logger.info("%s: done by job %s", title, step_records[index]["by_job"])
            return
        logger.info("%s", title)
        self._step_index = index
        step_records[index] = step_records[index] | {"state": "running"}
        self._update_record(steps=step_records)
        start_time = time.monotonic()
        outcome = redact_secrets(run_step(self.workspace, self.plan.steps[index]))
        seconds = round(time.monotonic() - start_time, 1)
        step_records[index] = step_records[index] | outcome | {"state": "done", "seconds": seconds}
        self._update_record(steps=step_records)
        logger.info("%s: %s", title, ", ".join(f"{key} {value}" for key, value in outcome["result"].items()))

    def _update_record(self, **fields: Any) -> JobRecord:
        record = self.jobs.update_record(self.plan.id, **fields)
        if record["state"] not in ACTIVE_STATES:
            raise JobInterrupt
        return record

    def _publish_status(self) -> None:
        if self.jobs.get_record(self.plan.id)["state"] not in ACTIVE_STATES:
            signal_main_thread()
        self.runtime_files.write_heartbeat()
        self._publish_log()
        operations = [
            {"title": state.title, "fraction": state.fraction, "status": state.format_status()}
            for state in list_active_progress()
        ]
        progress = redact_secrets({"step": self._step_index, "operations": operations})
        self.runtime_files.write_file(PROGRESS_FILE_NAME, json.dumps(progress).encode())

    def _publish_log(self) -> None:
        text = read_log_file(self.private_directory)
        if text != self._published_log:
            self.runtime_files.write_log(text)
            self._published_log = text


def _raise_interrupt(*_: object) -> None:
    raise JobInterrupt  # if a library swallows this, the next heartbeat of a cancelled job signals again


def main() -> None:
    """Run the job whose plan the first argument names. dask-jobqueue appends worker options, which are ignored."""
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    logger.setLevel(logging.INFO)
    plan_path = Path(sys.argv[1])
    plan = JobPlan.model_validate_json(plan_path.read_bytes())
    plan_path.unlink()
    has_succeeded = JobDriver(plan, plan_path.parent).run_job()
    shutil.rmtree(plan_path.parent, ignore_errors=True)
    kill_descendants(os.getpid())
    os._exit(0 if has_succeeded else 1)  # tasks that still run in threads would block a normal exit


if __name__ == "__main__":
    main()
