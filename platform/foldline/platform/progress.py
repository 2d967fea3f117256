"""Progress on standard error: a bar on a terminal, a periodic line in a log, and nothing for short operations."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta

from foldline.jobs.runner import ProgressCallback

BAR_DELAY_SECONDS = 1
BAR_INTERVAL_SECONDS = 0.2
LOG_INTERVAL_SECONDS = 20


@dataclass(eq=False)
class ProgressState:
    """How far one operation has come. ``total`` is None where it is not known in advance."""

    title: str
    total: float | None
    completed: float = 0.0
    start_time: float = field(default_factory=time.monotonic)

    @property
    def fraction(self) -> float | None:
        return min(self.completed / self.total, 1) if self.total else None

    def add_completed(self, amount: float) -> None:
        self.completed += amount

    def format_status(self) -> str:
        elapsed_seconds = time.monotonic() - self.start_time
        elapsed_text = f"{timedelta(seconds=round(elapsed_seconds))} so far"
        if not self.fraction:
            return elapsed_text
        remaining = timedelta(seconds=round(elapsed_seconds * (1 - self.fraction) / self.fraction))
        return f"{self.fraction:.0%}, {elapsed_text}, about {remaining} left"


_active_states: list[ProgressState] = []


def list_active_progress() -> list[ProgressState]:
    """Return the operations that ``show_progress`` is reporting in this process, outermost first."""
    return list(_active_states)


@contextmanager
def show_progress(title: str, total: float | None) -> Iterator[ProgressCallback]:
    """A ``ProgressReporter`` that writes to standard error."""
    state = ProgressState(title, total)
    stop_event = threading.Event()
    render = _draw_bar if sys.stderr.isatty() else _print_lines
    thread = threading.Thread(target=render, args=(state, stop_event), daemon=True)
    thread.start()
    _active_states.append(state)
    try:
        yield state.add_completed
    finally:
        _active_states.remove(state)
        stop_event.set()
        thread.join()


def _print_lines(state: ProgressState, stop_event: threading.Event) -> None:
    while not stop_event.wait(LOG_INTERVAL_SECONDS):
        print(f"{state.title}: {state.format_status()}", file=sys.stderr, flush=True)


def _draw_bar(state: ProgressState, stop_event: threading.Event) -> None:
    if stop_event.wait(BAR_DELAY_SECONDS):
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TextColumn("{task.fields[status]}"))
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as display:
        task = display.add_task(state.title, total=state.total, status=state.format_status())
        while not stop_event.wait(BAR_INTERVAL_SECONDS):
            display.update(task, completed=state.completed, status=state.format_status())
