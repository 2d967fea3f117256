"""Reports: single HTML files that work offline."""

from __future__ import annotations

import logging
import os
from typing import TYPE_CHECKING

from foldline.formats.io.output import OutputPath, check_writable, open_output
from foldline.schemas.errors import InputError

if TYPE_CHECKING:
    from foldline.storage.runs import Run

logger = logging.getLogger("foldline")


def check_report_path(path: OutputPath) -> None:
    """Raise ``InputError`` if ``path`` is not writable or has no HTML extension. Call this before any long work."""
    if not os.fspath(path).lower().endswith((".html", ".htm")):
        raise InputError("a report is a web page", source=os.fspath(path), hint="end the name in .html")
    check_writable(path)


def write_run_report(run: Run, path: OutputPath) -> None:
    """Write the report of the evaluation or ranking ``run`` to ``path``."""
    from foldline.platform.reports.runs import render_run_report

    check_report_path(path)
    write_page(render_run_report(run), path)


def write_page(page: str, path: OutputPath) -> None:
    """Write the HTML text ``page`` to ``path`` atomically."""
    with open_output(path) as stream:
        stream.write(page.encode())
    logger.info("Wrote the report %s", os.fspath(path))
