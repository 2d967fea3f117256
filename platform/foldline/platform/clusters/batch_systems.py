"""Slurm, PBS, SGE and LSF: dask-jobqueue writes the job scripts, and this module submits, queries and cancels them."""

import math
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any
from unittest.mock import patch

from platformdirs import user_cache_path

from foldline.schemas.clusters import BatchProfile
from foldline.schemas.errors import ClusterError, InputError

COMMAND_TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class _BatchSystem:
    """The commands of one batch system, and regular expressions for their output."""

    status_command: tuple[str, ...]
    cancel_command: str
    job_id_pattern: str
    """Has the group ``id``, and on Slurm the optional group ``cluster``."""
    ended_pattern: str
    """Matches for a job that has ended or is unknown."""
    reason_pattern: str
    """Its first group is the reason for which a job is pending."""
    blocked_pattern: str
    """Matches the reasons that waiting does not resolve."""


_BATCH_SYSTEMS = {
    "slurm": _BatchSystem(
        status_command=("squeue", "--noheader", "--format=%T %r", "--jobs"),
        cancel_command="scancel",
        job_id_pattern=r"(?:batch job |^)(?P<id>\d+)(?:(?: on cluster |;)(?P<cluster>\S+))?\s*$",
        ended_pattern=r"\A\s*\Z|Invalid job id",
        reason_pattern=r"^PENDING (?!None$)(.+)",
        blocked_pattern=r"Partition(TimeLimit|NodeLimit|Config)|BadConstraints|NeverSatisfied|NotAllowed|PerJob"
        r"|Invalid(Account|QOS)|MaxMemPerLimit|QOSMin",
    ),
    "pbs": _BatchSystem(
        status_command=("qstat", "-f"),
        cancel_command="qdel",
        job_id_pattern=r"^(?P<id>\d+\S*)\s*$",
        ended_pattern=r"Unknown Job Id|Job has finished|job_state = [CF]",
        reason_pattern=r"comment = ((?:Not Running|Can Never Run).*)",
        blocked_pattern=r"Can Never Run",
    ),
    "sge": _BatchSystem(
        status_command=("qstat", "-j"),
        cancel_command="qdel",
        job_id_pattern=r"(?:Your job |^)(?P<id>\d+)\b",
        ended_pattern=r"do not exist",
        reason_pattern=r"^(error reason.*|scheduling info:.*(?:cannot run|dropped).*)",
        blocked_pattern=r"^error reason",
    ),
    "lsf": _BatchSystem(
        status_command=("bjobs", "-noheader", "-o", "stat pend_reason"),
        cancel_command="bkill",
        job_id_pattern=r"Job <(?P<id>\d+)>",
        ended_pattern=r"is not found|^(DONE|EXIT)",
        reason_pattern=r"^PEND +(?!-\s*$)(\S.*)",
        blocked_pattern=r"There are no suitable hosts",
    ),
}


@dataclass(frozen=True)
class JobStatus:
    """The state of a batch job, a process or a pod."""

    has_ended: bool | None = False
    """None if the batch system did not respond."""
    reason: str = ""
    """Why it is pending; or, once it has ended, its output."""
    is_blocked: bool = False
    """Whether it can never start as it was submitted."""


@dataclass(frozen=True)
class BatchJob:
    """A submitted job. A Slurm job's id is unique only within its ``cluster``; None is the local one."""

    kind: str
    id: str
    cluster: str | None = None

    def get_status(self) -> JobStatus:
        """Query the batch system."""
        system = _BATCH_SYSTEMS[self.kind]
        result = _run_command([*system.status_command, self.id], self.cluster)
        if result is None:
            return JobStatus(has_ended=None)
        output = result.stdout + result.stderr
        if re.search(system.ended_pattern, output, re.MULTILINE) and (output or result.returncode == 0):
            return JobStatus(has_ended=True)
        if result.returncode != 0:
            return JobStatus(has_ended=None)
        match = re.search(system.reason_pattern, output, re.MULTILINE)
        reason = " ".join(match[1].split()) if match else ""
        return JobStatus(reason=reason, is_blocked=bool(re.search(system.blocked_pattern, reason)))

    def cancel(self) -> None:
        """Cancel the job. One that has already ended is not an error."""
        _run_command([_BATCH_SYSTEMS[self.kind].cancel_command, self.id], self.cluster)


def cancel_slurm_jobs(job_names: Sequence[str], cluster: str | None) -> bool:
    """Cancel this user's Slurm jobs by name, and return whether ``cluster`` lists none of them any longer."""
    for job_name in job_names:
        _run_command(["scancel", "--me", "--name", job_name], cluster)
    result = _run_command(["squeue", "--noheader", "--me", "--name", ",".join(job_names)], cluster)
    return result is not None and result.returncode == 0 and not result.stdout.strip()


def list_slurm_clusters(profile: BatchProfile) -> list[str]:
    """Return the clusters that the profile's ``--clusters`` or ``-M`` directive names."""
    match = re.search(r"(?:^|\s)(?:--clusters?[= ]|-M)\s*(\S+)", " ".join(_list_directives(profile)))
    return match[1].split(",") if match else []


def create_shared_directory(profile: BatchProfile) -> Path:
    """Create and return the directory that the compute nodes share with this process."""
    directory = Path(profile.shared_directory or user_cache_path("foldline") / "clusters")
    if not re.fullmatch(r"[\w@+=:,./-]+", str(directory)):
        raise InputError(
            f"batch directives cannot name the directory {directory}",
            hint="set shared_directory in the profile to a path without spaces or quotes",
        )
    directory.mkdir(parents=True, exist_ok=True)
    return directory


@cache
def load_job_class(kind: str) -> Any:
    """Import dask-jobqueue's job class for the batch system ``kind``."""
    try:
        # Importing dask-jobqueue installs a SIGINT handler that exits with status 0, and fails outside the main thread.
        with patch("signal.signal"):
            from dask_jobqueue import lsf, pbs, sge, slurm
    except ImportError as error:
        raise ClusterError(f"{kind} needs dask-jobqueue; install foldline's extra 'jobqueue'") from error
    return {"slurm": slurm.SLURMJob, "pbs": pbs.PBSJob, "sge": sge.SGEJob, "lsf": lsf.LSFJob}[kind]


def create_job_template(profile: BatchProfile, name: str, argument: str, **overrides: Any) -> Any:
    """Describe a job that runs ``python -m WORKER_COMMAND ARGUMENT ...``.

    Parameters
    ----------
    profile
        The job's resources and directives.
    name
        Passed to the program as ``--name``.
    argument
        The program's first argument.
    **overrides
        Arguments for dask-jobqueue that take precedence over the profile's ``options``.

    Returns
    -------
    dask-jobqueue's job object, for ``submit_batch_job``. Its ``job_script()`` is the script.
    """
    arguments = {
        "cores": profile.cores,
        "processes": profile.cores,
        "memory": profile.memory,
        "walltime": _convert_walltime(profile),
        "queue": profile.queue,
        "account" if profile.kind in ("slurm", "pbs") else "project": profile.account,
        "job_name": profile.job_name,
        "job_script_prologue": profile.prologue,
        "python": shlex.quote(profile.python or sys.executable),
    }
    if profile.kind == "pbs" and profile.gpus:
        from dask.utils import parse_bytes

        megabytes = math.ceil(parse_bytes(profile.memory) / 2**20)
        arguments["resource_spec"] = f"select=1:ncpus={profile.cores}:mem={megabytes}MB:ngpus={profile.gpus}"
    arguments |= profile.options | {"job_extra_directives": _list_directives(profile)} | overrides
    try:
        return load_job_class(profile.kind)(argument, name=name, **arguments)
    except (TypeError, ValueError) as error:
        raise InputError(f"dask-jobqueue does not accept the profile's options: {error}") from error


def submit_batch_job(kind: str, template: Any) -> BatchJob:
    """Submit ``template``, from ``create_job_template``, to the batch system ``kind``.

    dask-jobqueue's own submission discards LSF's error messages and Slurm's cluster name.
    """
    command = shlex.split(template.submit_command)
    if not shutil.which(command[0]):
        raise ClusterError(f"{command[0]} is not on the PATH; run this on a machine that can submit batch jobs")
    with template.job_file() as script_path, open(script_path) as script:
        arguments = [] if getattr(template, "use_stdin", False) else [script_path]
        result = subprocess.run([*command, *arguments], stdin=script, capture_output=True, text=True, errors="replace")
    match = re.search(_BATCH_SYSTEMS[kind].job_id_pattern, result.stdout, re.MULTILINE)
    if result.returncode != 0 or match is None:
        cause = " ".join(f"{result.stderr} {result.stdout}".split()) or f"exit status {result.returncode}"
        raise ClusterError(f"{command[0]} refused the job: {cause}")
    return BatchJob(kind, match["id"], match.groupdict().get("cluster"))


def _list_directives(profile: BatchProfile) -> list[str]:
    """The profile's directives, after those that foldline adds."""
    directives = [*profile.options.get("job_extra_directives", []), *profile.directives]
    if profile.kind in ("pbs", "sge") and "-V" not in profile.options.get("job_directives_skip", []):
        directives.insert(0, "-V")  # export the environment, as Slurm and LSF do by default
    if profile.gpus and not any(re.match(r"--gres[= ].*gpu|--gpus|-G|-gpu|-l .*gpu", line) for line in directives):
        gpu_directives = {
            "slurm": [f"--gres=gpu:{profile.gpus}"],
            "sge": [f"-l gpu={profile.gpus}"],
            "lsf": [f'-gpu "num={profile.gpus}"'],
        }
        directives = gpu_directives.get(profile.kind, []) + directives
    return directives


def _convert_walltime(profile: BatchProfile) -> str | None:
    """LSF takes ``HOURS:MINUTES``, where the other systems take ``HOURS:MINUTES:SECONDS``."""
    match = re.fullmatch(r"(\d+):(\d+):(\d+)", profile.walltime or "")
    if profile.kind != "lsf" or match is None:
        return profile.walltime
    hours, minutes, seconds = map(int, match.groups())
    total_minutes = 60 * hours + minutes + math.ceil(seconds / 60)
    return f"{total_minutes // 60:02}:{total_minutes % 60:02}"


def _run_command(command: list[str], cluster: str | None) -> subprocess.CompletedProcess[str] | None:
    """Run a status or cancel command, for a Slurm ``cluster`` if there is one. None if it cannot run or times out."""
    if cluster is not None:
        command = [command[0], f"--clusters={cluster}", *command[1:]]
    try:
        result = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=COMMAND_TIMEOUT_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    result.stdout = re.sub(r"^CLUSTER: .*\n?", "", result.stdout, flags=re.MULTILINE)  # printed despite --noheader
    return result
