"""The records of submitted jobs."""

from collections.abc import Sequence
from typing import Any

from foldline.schemas.errors import NotFoundError
from foldline.storage.commit_log import Catalog, Change, CommitLog, Entry
from foldline.storage.runtime_files import RuntimeFiles

JOBS_SECTION = "jobs"
ACTIVE_STATES = ("queued", "running")

JobRecord = dict[str, Any]


class JobRepository:
    """The jobs in a store's ``commit_log``."""

    def __init__(self, commit_log: CommitLog) -> None:
        self.commit_log = commit_log

    def list_records(self) -> list[JobRecord]:
        """Return every job's record, oldest first."""
        return [dict(entry.info) for entry in self.commit_log.read_catalog()[JOBS_SECTION].values()]

    def get_record(self, job_id: str) -> JobRecord:
        """Return the record of the job with this id or unique id prefix, or of the newest job for ``last``."""
        entry = self.commit_log.read_catalog()[JOBS_SECTION].get(job_id)
        if entry is not None:
            return dict(entry.info)
        records = self.list_records()
        if job_id == "last":
            matches = records[-1:]
        else:
            matches = [record for record in records if job_id and record["id"].startswith(job_id)]
        if len(matches) != 1:
            raise NotFoundError.from_choices("job", job_id, (record["id"] for record in matches or records))
        return matches[0]

    def add_record(self, record: JobRecord) -> None:
        """Store a new job under ``record["id"]``."""
        self.commit_log.commit([Change(JOBS_SECTION, record["id"], Entry(record))])

    def update_record(self, job_id: str, **fields: Any) -> JobRecord:
        """Set ``fields`` of an active job, and return its record. An ended job is final, so a cancellation stands."""

        def plan_changes(catalog: Catalog) -> list[Change]:
            entry = catalog[JOBS_SECTION].get(job_id)
            if entry is None or entry.info["state"] not in ACTIVE_STATES:
                return []
            return [Change(JOBS_SECTION, job_id, Entry({**entry.info, **fields}))]

        entry = self.commit_log.commit(plan_changes)[JOBS_SECTION].get(job_id)
        if entry is None:
            raise NotFoundError(f"job {job_id} was removed")
        return dict(entry.info)

    def remove_records(self, job_ids: Sequence[str]) -> list[str]:
        """Delete the records and runtime files of the ended jobs with these full ids, and return the ids."""
        self.commit_log.commit([Change(JOBS_SECTION, job_id, None) for job_id in job_ids])
        for job_id in job_ids:
            self.get_runtime_files(job_id).delete_files()
        return list(job_ids)

    def get_runtime_files(self, job_id: str) -> RuntimeFiles:
        """Return the heartbeat, log and progress files of a job."""
        return RuntimeFiles(self.commit_log.object_store, f"{JOBS_SECTION}/{job_id}")
