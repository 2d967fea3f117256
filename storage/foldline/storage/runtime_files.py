"""Mutable files of a running job or schedule: heartbeat, log and progress. They bypass the permanent commit log."""

import json
import time

from foldline.storage.object_store import ObjectStore

RUNTIME_DIRECTORY = "live"
HEARTBEAT_FILE_NAME = "heartbeat.json"
LOG_FILE_NAME = "log.txt"


class RuntimeFiles:
    """The directory ``live/NAME`` of one job or schedule.

    Parameters
    ----------
    object_store
        The store's files.
    name
        Such as ``jobs/ID``.
    """

    def __init__(self, object_store: ObjectStore, name: str) -> None:
        self.object_store = object_store
        self.directory = f"{RUNTIME_DIRECTORY}/{name}"

    def write_file(self, file_name: str, content: bytes) -> None:
        """Replace a file atomically."""
        self.object_store.replace_file(f"{self.directory}/{file_name}", content)

    def read_file(self, file_name: str) -> bytes:
        """Return a file's content, which is empty if the file does not exist."""
        return self.object_store.read_bytes(f"{self.directory}/{file_name}") or b""

    def write_heartbeat(self) -> None:
        """Record the current time."""
        self.write_file(HEARTBEAT_FILE_NAME, json.dumps({"time": time.time()}).encode())

    def read_heartbeat_time(self) -> float:
        """Return the Unix time of the last heartbeat, or 0 if there was none."""
        content = self.read_file(HEARTBEAT_FILE_NAME)
        return float(json.loads(content)["time"]) if content else 0.0

    def write_log(self, text: str) -> None:
        """Replace the log with ``text``."""
        self.write_file(LOG_FILE_NAME, text.encode())

    def read_log(self) -> str:
        """Return the log, which is empty if none was written."""
        return self.read_file(LOG_FILE_NAME).decode(errors="replace")

    def delete_files(self) -> None:
        """Delete every file in the directory."""
        for path in self.object_store.list_files(self.directory):
            self.object_store.delete_file(path)
