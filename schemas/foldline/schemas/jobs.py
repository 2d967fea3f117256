"""A job's spec, ``job.toml``, and the plan that its driver reads."""

from typing import Annotated, Any

from pydantic import Field

from foldline.schemas.clusters import ClusterProfile
from foldline.schemas.specs import Spec

MAX_STEPS = 1000

StepTable = dict[str, Any]
"""``run`` names a ``Workspace`` operation, and the other keys are validated by that operation's options model."""


class JobSpec(Spec):
    """The contents of ``job.toml``."""

    name: str | None = None
    cluster: str | int | None = None
    performance_report: str | None = None
    """Where to write Dask's performance report."""
    steps: Annotated[list[StepTable], Field(min_length=1, max_length=MAX_STEPS)]


class JobPlan(Spec):
    """Everything that a job's driver needs."""

    id: str
    store: str
    directory: str
    """The working directory, to which the steps' paths are relative."""
    profile: ClusterProfile | None
    threads: int | None = None
    device: str = "auto"
    performance_report: str | None = None
    steps: list[StepTable]
