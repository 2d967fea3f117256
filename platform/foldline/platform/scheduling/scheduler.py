"""Run schedules' ticks, each exactly once, however many processes try."""

from __future__ import annotations

import logging
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from foldline.platform.liveness import HEARTBEAT_INTERVAL_SECONDS, create_process_record, is_alive, run_periodically
from foldline.platform.redaction import redact_secrets
from foldline.platform.scheduling.cron import find_next_tick
from foldline.schemas.errors import FoldlineError, InputError, StoreError
from foldline.schemas.options.schedule import ScheduleOptions
from foldline.storage.commit_log import Catalog, Change, Entry, make_audit_fields
from foldline.storage.object_store import StoredFile
from foldline.storage.schedules import DECISIONS_SECTION, SCHEDULES_SECTION, ScheduleRepository
from foldline.storage.store import Store

if TYPE_CHECKING:
    import pandas as pd

    from foldline.platform.workspace import Workspace

POLL_INTERVAL_SECONDS = 20
SCHEDULE_COLUMNS = ["name", "cron", "timezone", "model", "recipe", "next", "last", "user"]
DECISION_COLUMNS = ["schedule", "created", "user", "outcome", "current", "candidate", "dataset", "reason", "figures"]

DecisionRecord = dict[str, Any]
"""A tick's stored decision. Its ``outcome`` is ``promoted``, ``kept``, ``unchanged`` or ``failed``."""

logger = logging.getLogger("foldline")


def get_next_tick(entry: Entry) -> datetime:
    """Return the first tick after the start of the schedule's last one. Any number of missed ticks are due as one."""
    spec = entry.info["spec"]
    return find_next_tick(spec["cron"], spec["timezone"], datetime.fromisoformat(entry.info["checked"]))


def _is_running(schedules: ScheduleRepository, entry: Entry) -> bool:
    claim = entry.info["claim"]
    return bool(claim) and is_alive(claim, schedules.get_runtime_files(entry.info["spec"]["name"]).read_heartbeat_time)


def list_schedules(store: Store) -> pd.DataFrame:
    """Return a row for each of the store's schedules, with its ``next`` tick and its ``last`` outcome."""
    import pandas as pd

    schedules = ScheduleRepository(store.commit_log)
    last_outcomes = {entry.info["schedule"]: entry.info["outcome"] for entry in schedules.list_decisions()}
    rows = []
    for name, entry in schedules.list_entries().items():
        last_outcome = "running" if _is_running(schedules, entry) else last_outcomes.get(name)
        state = {"next": get_next_tick(entry).isoformat(), "last": last_outcome, "user": entry.info["user"]}
        rows.append(entry.info["spec"] | state)
    return pd.DataFrame(rows, columns=SCHEDULE_COLUMNS)


def list_decisions(store: Store, name: str | None) -> pd.DataFrame:
    """Return a row for each tick of the schedule ``name``, or of all schedules, oldest first."""
    import pandas as pd

    schedules = ScheduleRepository(store.commit_log)
    rows = [entry.info for entry in schedules.list_decisions(name)]
    if name is not None and not rows:
        schedules.get_entry(name)  # raises for an unknown name
    return pd.DataFrame(rows, columns=DECISION_COLUMNS)


def run_due_schedules(
    workspace: Workspace, names: Sequence[str], force: bool, now: datetime | None = None
) -> list[DecisionRecord]:
    """Run the schedules that are due and that no other process is running.

    Parameters
    ----------
    workspace
        Ingests and trains.
    names
        The schedules. Empty selects all.
    force
        Run them even if they are not due.
    now
        The current time, with a time zone. Default: the system clock.

    Returns
    -------
    list of DecisionRecord
        One for each schedule that ran. A failure is a decision too.
    """
    if now is not None and now.tzinfo is None:
        raise InputError("'now' has no time zone")
    schedules = ScheduleRepository(workspace.store.commit_log)
    for name in names:
        schedules.get_entry(name)
    decisions = []
    for name in names or list(schedules.list_entries()):
        tick = _Tick(workspace, name, now or datetime.now(UTC))
        schedule_entry = tick.acquire_claim(force)
        if schedule_entry is not None:
            decisions.append(tick.run_retraining(schedule_entry.info["spec"]))
    return decisions


def run_schedules_forever(workspace: Workspace, names: Sequence[str], force: bool) -> Iterator[DecisionRecord]:
    """Call ``run_due_schedules`` repeatedly, and yield each decision. ``force`` applies to the first call."""
    for name in names:
        ScheduleRepository(workspace.store.commit_log).get_entry(name)
    while True:
        try:
            yield from run_due_schedules(workspace, names, force)
        except FoldlineError as error:  # the store may be reachable at the next attempt
            logger.warning("%s", error)
        force = False
        workspace.close()  # release the workers between ticks
        time.sleep(POLL_INTERVAL_SECONDS - time.time() % POLL_INTERVAL_SECONDS)


class _Tick:
    """One process's attempt to run a schedule, under a claim in the commit log."""

    def __init__(self, workspace: Workspace, name: str, start_time: datetime) -> None:
        self.workspace = workspace
        self.name = name
        self.start_time = start_time
        self.commit_log = workspace.store.commit_log
        self.schedules = ScheduleRepository(self.commit_log)
        self.claim = {**create_process_record(), "token": uuid.uuid4().hex}

    def acquire_claim(self, force: bool) -> Entry | None:
        """Return the schedule's entry, or None if it is not due or another process holds the claim."""

        def plan_claim(catalog: Catalog) -> list[Change]:
            entry = catalog[SCHEDULES_SECTION].get(self.name)
            if entry is None or not (force or get_next_tick(entry) <= self.start_time):
                return []
            if _is_running(self.schedules, entry):
                logger.info("%s: another process is running it", self.name)
                return []
            return [Change(SCHEDULES_SECTION, self.name, Entry({**entry.info, "claim": self.claim}))]

        return self._get_claimed_entry(self.commit_log.commit(plan_claim))

    def run_retraining(self, spec: Mapping[str, Any]) -> DecisionRecord:
        """Retrain, store the decision and release the claim. After an interrupt, the tick is still due."""
        try:
            with run_periodically(
                self.schedules.get_runtime_files(self.name).write_heartbeat, HEARTBEAT_INTERVAL_SECONDS
            ):
                from foldline.platform.scheduling.retraining import retrain_model

                result = retrain_model(self.workspace, ScheduleOptions.parse(spec))
            return self._commit_decision({"model": spec["model"], **result.fields}, result.files)
        except Exception as error:  # one schedule's failure must not stop the others
            reason = str(error) if isinstance(error, FoldlineError | OSError) else repr(error)
            return self._commit_decision(
                {"model": spec["model"], "outcome": "failed", "reason": redact_secrets(reason)}, {}
            )
        finally:
            self.commit_log.commit(self._plan_release)

    def _get_claimed_entry(self, catalog: Catalog) -> Entry | None:
        entry = catalog[SCHEDULES_SECTION].get(self.name)
        return entry if entry and entry.info["claim"] == self.claim else None

    def _plan_release(self, catalog: Catalog, **fields: Any) -> list[Change]:
        entry = self._get_claimed_entry(catalog)
        return [Change(SCHEDULES_SECTION, self.name, Entry({**entry.info, "claim": None, **fields}))] if entry else []

    def _commit_decision(self, fields: Mapping[str, Any], files: Mapping[str, StoredFile]) -> DecisionRecord:
        """Store the decision, its promotion and the end of the tick in one commit."""
        decision = {"schedule": self.name, **fields, **make_audit_fields()}

        def plan_changes(catalog: Catalog) -> list[Change]:
            changes = self._plan_release(catalog, checked=self.start_time.isoformat(timespec="seconds"))
            if not changes:
                raise StoreError(
                    f"the schedule {self.name} was removed or taken over while it ran; nothing is promoted"
                )
            key = f"{self.name}#{len(catalog[DECISIONS_SECTION]) + 1}"
            changes.append(Change(DECISIONS_SECTION, key, Entry(decision, files)))
            if decision["outcome"] == "promoted":
                changes.extend(self._plan_promotion(catalog, decision))
            return changes

        self.commit_log.commit(plan_changes)
        outcome = decision["outcome"]
        level = logging.INFO if outcome in ("promoted", "unchanged") else logging.WARNING
        summary = {"promoted": "promoted {candidate}", "kept": "kept {current}, not {candidate}"}.get(outcome, outcome)
        logger.log(level, "%s: %s: %s", self.name, summary.format_map(decision), decision["reason"])
        return decision

    def _plan_promotion(self, catalog: Catalog, decision: DecisionRecord) -> list[Change]:
        from foldline.storage.models import ModelRegistry

        compared_version = int(decision["current"].rpartition("@")[2]) if decision["current"] else None
        return ModelRegistry(self.workspace.store).plan_promotion(
            catalog,
            decision["candidate"],
            expected_version=compared_version,
            schedule=self.name,
            reason=decision["reason"],
        )
