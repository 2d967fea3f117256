"""Commands: ``submit``, ``jobs``, ``schedule`` and ``serve``."""

import json
import logging
import signal
import sys
import threading
from collections.abc import Mapping
from typing import Annotated, Any

import typer

from foldline.platform.cli.options import declare_command
from foldline.platform.cli.output import JsonFlag, get_workspace, print_fields, print_json, print_table
from foldline.platform.workspace import Workspace
from foldline.schemas.options.schedule import ScheduleOptions
from foldline.schemas.options.server import ServeOptions

INTERRUPT_RETRY_SECONDS = 2
JOB_FIELDS = (
    *("id", "name", "state", "pending_reason", "error", "cluster", "user", "cancelled_by"),
    *("created", "started", "ended", "spec"),
)

commands = typer.Typer()
job_commands = typer.Typer(no_args_is_help=True, help="List, follow, cancel and remove submitted jobs.")
schedule_commands = typer.Typer(no_args_is_help=True, help="Retrain models on a schedule.")
commands.add_typer(job_commands, name="jobs")
commands.add_typer(schedule_commands, name="schedule")

logger = logging.getLogger("foldline")

JobId = Annotated[str, typer.Argument(metavar="ID", help="A job's id, a prefix of it, or 'last'.")]
WaitFlag = Annotated[bool, typer.Option("--wait", help="Wait until the job ends, and exit 1 unless it is done.")]


@commands.command("serve")
@declare_command(ServeOptions)
def serve_predictions(workspace: Workspace, options: ServeOptions) -> None:
    """Serve a prediction page and a JSON API."""
    workspace.serve(options)


@commands.command("submit")
def submit_job(
    context: typer.Context,
    spec: Annotated[str, typer.Argument(metavar="JOB.toml")],
    wait: WaitFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Validate a job's spec, start it in the background, and print its id."""
    workspace = get_workspace(context)
    record = workspace.submit(spec)
    if not as_json:
        print(record["id"], flush=True)
    if wait:
        logger.info("Waiting; Ctrl-C leaves the job running, and `foldline jobs cancel %s` stops it", record["id"])
        for text in workspace.follow_job(record["id"]):
            logger.info("%s", text.rstrip("\n"))
        record = workspace.job(record["id"])
    else:
        logger.info("Submitted; follow it with `foldline jobs logs %s --follow`", record["id"])
    if as_json:
        print_json(record)
    if wait:
        _exit_unless_done(record)


@job_commands.command("list")
def list_jobs(context: typer.Context, as_json: JsonFlag = False) -> None:
    """List the store's jobs."""
    print_table(get_workspace(context).jobs(), json_key="jobs" if as_json else None)


@job_commands.command("status")
def show_job_status(
    context: typer.Context, job_id: JobId = "last", wait: WaitFlag = False, as_json: JsonFlag = False
) -> None:
    """Show a job's state, and each step's progress or result."""
    record = get_workspace(context).job(job_id, wait=wait)
    _print_job(record, as_json)
    if wait:
        _exit_unless_done(record)


@job_commands.command("logs")
def print_job_log(
    context: typer.Context,
    job_id: JobId = "last",
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Continue until the job ends.")] = False,
) -> None:
    """Print a job's log."""
    workspace = get_workspace(context)
    for text in workspace.follow_job(job_id) if follow else [workspace.job_log(job_id)]:
        print(text, end="", flush=True)


@job_commands.command("cancel")
def cancel_job(context: typer.Context, job_id: JobId, as_json: JsonFlag = False) -> None:
    """Stop a job and its workers. Finished work is kept."""
    _print_job(get_workspace(context).cancel_job(job_id), as_json)


@job_commands.command("remove")
def remove_jobs(
    context: typer.Context,
    job_ids: Annotated[list[str], typer.Argument(metavar="ID...", help="Ids, prefixes of ids, or 'last'.")],
    as_json: JsonFlag = False,
) -> None:
    """Delete the records and logs of ended jobs. What they computed is kept."""
    print_fields({"removed": get_workspace(context).remove_jobs(*job_ids)}, as_json)


def _print_job(record: Mapping[str, Any], as_json: bool) -> None:
    fields = {key: record[key] for key in JOB_FIELDS if key in record}
    for number, step in enumerate(record["steps"], 1):
        details = [step["state"]]
        details.extend(f"{operation['title']}: {operation['status']}" for operation in step.get("progress", []))
        if step.get("result"):
            details.append(step["result"])
        if "by_job" in step:
            details.append({"by job": step["by_job"]})
        fields[f"{number} {step['run']}"] = details
    print_fields(record if as_json else fields, as_json)


def _exit_unless_done(record: Mapping[str, Any]) -> None:
    if record["state"] != "done":
        print(f"foldline: job {record['id']}: {record.get('error', record['state'])}", file=sys.stderr)
        raise typer.Exit(1)


@schedule_commands.command("add")
@declare_command(ScheduleOptions)
def add_schedule(workspace: Workspace, options: ScheduleOptions, as_json: JsonFlag = False) -> None:
    """Store a schedule. `foldline schedule run` runs it when it is due."""
    print_fields(workspace.add_schedule(options), as_json)


@schedule_commands.command("list")
def list_schedules(context: typer.Context, as_json: JsonFlag = False) -> None:
    """List the schedules, with their next ticks."""
    print_table(get_workspace(context).schedules(), json_key="schedules" if as_json else None)


@schedule_commands.command("history")
def list_decisions(
    context: typer.Context,
    name: Annotated[str | None, typer.Argument(metavar="[NAME]")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show each tick's outcome and reason. --json adds the statistics."""
    decisions = get_workspace(context).decisions(name)
    if as_json:
        print_table(decisions, json_key="decisions")
    else:
        print_table(decisions.drop(columns="figures"))


@schedule_commands.command("remove")
def remove_schedule(context: typer.Context, name: Annotated[str, typer.Argument(metavar="NAME")]) -> None:
    """Remove a schedule. Its models, datasets and decisions are kept."""
    get_workspace(context).remove_schedule(name)
    logger.info("Removed the schedule %s", name)


@schedule_commands.command("run")
def run_schedules(
    context: typer.Context,
    names: Annotated[list[str] | None, typer.Argument(metavar="[NAME...]", help="Default: all.")] = None,
    force: Annotated[bool, typer.Option("--force", "--now", help="Run even if not due.")] = False,
    forever: Annotated[bool, typer.Option("--forever", help="Keep running, and run each tick as it comes.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Run the schedules that are due. Exit 1 if one fails, and otherwise 0."""
    workspace = get_workspace(context)
    signal.signal(signal.SIGTERM, _raise_keyboard_interrupt)  # systemd and Kubernetes stop a process with SIGTERM
    if forever:
        for decision in workspace.run_schedules_forever(*names or (), force=force):
            if as_json:
                print(json.dumps(decision), flush=True)
    decisions = workspace.run_schedules(*names or (), force=force)
    if as_json:
        print_json({"decisions": decisions})
    elif not decisions:
        logger.info("Nothing is due; `foldline schedule list` shows the next ticks, and --now does not wait for them")
    raise typer.Exit(int(any(decision["outcome"] == "failed" for decision in decisions)))


def _raise_keyboard_interrupt(*_: object) -> None:
    """Raise repeatedly until the interrupt propagates: some libraries swallow any exception during their import."""
    from foldline.platform.liveness import signal_main_thread

    error = sys.exception()
    while error is not None:
        if isinstance(error, KeyboardInterrupt):
            return
        error = error.__context__
    timer = threading.Timer(INTERRUPT_RETRY_SECONDS, signal_main_thread)
    timer.daemon = True
    timer.start()
    raise KeyboardInterrupt
