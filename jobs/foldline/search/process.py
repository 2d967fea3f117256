"""Run an external search program, from an argument list and never through a shell."""

import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from foldline.schemas.errors import FoldlineError

_BLAST_PACKAGES = "BLAST+ with `apt install ncbi-blast+`, `brew install blast` or `conda install -c bioconda blast`"
_MMSEQS_PACKAGES = "MMseqs2 with `apt install mmseqs2`, `brew install mmseqs2` or `conda install -c bioconda mmseqs2`"
_MAX_MESSAGE_LENGTH = 400


class ProgramError(FoldlineError):
    """An external program that is missing, failed or timed out."""


def find_executable(program: str) -> str:
    """Find a program on the ``PATH``, or raise an error that says how to install it.

    Parameters
    ----------
    program : str
        ``mmseqs``, or a program of BLAST+.

    Returns
    -------
    str
        The absolute path.
    """
    path = shutil.which(program)
    if path is None:
        packages = _MMSEQS_PACKAGES if program == "mmseqs" else _BLAST_PACKAGES
        raise ProgramError(f"{program} is not on the PATH; install {packages}")
    return os.path.abspath(path)


def run_program(program: str, arguments: Sequence[object], directory: Path, timeout: float | None = None) -> str:
    """Run a program to completion.

    Parameters
    ----------
    program : str
        The executable's name.
    arguments : sequence
        Its arguments, which are converted with ``str``.
    directory : pathlib.Path
        Its working directory.
    timeout : float, optional
        The time limit in seconds.

    Returns
    -------
    str
        Its standard output.
    """
    try:
        process = subprocess.run(
            [find_executable(program), *map(str, arguments)],
            cwd=directory,
            env={**os.environ, "BLAST_USAGE_REPORT": "false"},  # otherwise BLAST+ reports each search to NCBI
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=timeout,
        )
    except subprocess.TimeoutExpired:
        raise ProgramError(f"{program} timed out after {timeout:,.0f} seconds") from None
    if process.returncode:
        output = process.stderr.strip() or process.stdout
        message = " ".join(output.split())[-_MAX_MESSAGE_LENGTH:]
        raise ProgramError(f"{program} exited with status {process.returncode}: {message or 'no error message'}")
    return process.stdout
