"""Commit a long job's results at intervals, so that an interruption keeps the finished ones."""

import time
from collections.abc import Callable, Iterable
from typing import Self

from foldline.storage.commit_log import Change


class PeriodicCommitter:
    """Collects changes, and commits them at intervals and when its ``with`` block ends, even by an exception.

    Parameters
    ----------
    commit : callable
        Commits a list of changes, which may be empty.
    interval_seconds : float
        The minimum time between commits.
    """

    def __init__(self, commit: Callable[[list[Change]], object], interval_seconds: float) -> None:
        self._commit = commit
        self._interval_seconds = interval_seconds
        self._pending_changes: list[Change] = []
        self._deadline = time.monotonic() + interval_seconds

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._commit_pending()

    def add_changes(self, changes: Iterable[Change]) -> None:
        """Queue ``changes``, and commit the queue if the interval has passed."""
        self._pending_changes.extend(changes)
        if time.monotonic() > self._deadline:
            self._commit_pending()

    def _commit_pending(self) -> None:
        changes = self._pending_changes
        self._pending_changes = []  # first, so that a failed commit is not repeated on exit
        self._commit(changes)
        self._deadline = time.monotonic() + self._interval_seconds
