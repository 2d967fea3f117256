"""Schedules, the claim of the process that runs one, and the decision of each tick."""

from collections.abc import Mapping
from typing import Any

from foldline.schemas.errors import InputError, NotFoundError
from foldline.storage.commit_log import Catalog, Change, CommitLog, Entry, make_audit_fields
from foldline.storage.runtime_files import RuntimeFiles

SCHEDULES_SECTION = "schedules"
"""By name: ``spec``; ``checked``, the start time of the last finished tick; and ``claim``, while a tick runs."""
DECISIONS_SECTION = "decisions"


class ScheduleRepository:
    """The schedules in a store's ``commit_log``."""

    def __init__(self, commit_log: CommitLog) -> None:
        self.commit_log = commit_log

    def list_entries(self) -> Mapping[str, Entry]:
        """Return every schedule by name."""
        return self.commit_log.read_catalog()[SCHEDULES_SECTION]

    def get_entry(self, name: str) -> Entry:
        """Return the schedule ``name``, or raise ``NotFoundError``."""
        entries = self.list_entries()
        if name not in entries:
            raise NotFoundError.from_choices("schedule", name, entries)
        return entries[name]

    def add_schedule(self, spec: Mapping[str, Any], replace: bool) -> None:
        """Store a schedule under ``spec["name"]``. An existing one is an error unless ``replace`` is true."""
        name = spec["name"]
        audit = make_audit_fields()

        def plan_changes(catalog: Catalog) -> list[Change]:
            existing = catalog[SCHEDULES_SECTION].get(name)
            if existing and not replace:
                raise InputError(f"there is already a schedule {name!r}", hint="set `replace` to change it")
            claim = existing.info["claim"] if existing else None
            entry = Entry({"spec": spec, "checked": audit["created"], "claim": claim, **audit})
            return [Change(SCHEDULES_SECTION, name, entry)]

        self.commit_log.commit(plan_changes)

    def remove_schedule(self, name: str) -> None:
        """Delete the schedule ``name``. Its decisions are kept."""
        self.get_entry(name)
        self.commit_log.commit([Change(SCHEDULES_SECTION, name, None)])
        self.get_runtime_files(name).delete_files()

    def list_decisions(self, name: str | None = None) -> list[Entry]:
        """Return the decisions of the schedule ``name``, or of all schedules, oldest first."""
        entries = self.commit_log.read_catalog()[DECISIONS_SECTION].values()
        return [entry for entry in entries if name in (None, entry.info["schedule"])]

    def get_runtime_files(self, name: str) -> RuntimeFiles:
        """Return the heartbeat file of the schedule ``name``."""
        return RuntimeFiles(self.commit_log.object_store, f"{SCHEDULES_SECTION}/{name}")
