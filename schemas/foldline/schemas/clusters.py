"""Cluster profiles: the ``[clusters.NAME]`` tables of ``foldline.toml``."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from foldline.schemas.specs import Spec

MAX_WORKERS = 10_000
SingleLine = Annotated[str, Field(pattern=r"^[^\r\n]+$")]
MemorySize = Annotated[str, Field(pattern=r"^\d+(\.\d+)? ?[kKMGT]i?B$")]
WorkerCount = Annotated[int, Field(ge=1, le=MAX_WORKERS)]


class ManagedProfile(Spec):
    """A cluster whose workers foldline starts and stops. Sizes count processes, batch jobs or pods."""

    workers: WorkerCount | None = None
    """A fixed size."""
    minimum: NonNegativeInt = 0
    maximum: WorkerCount | None = None
    """The upper bound of an adaptive size, which follows the number of runnable tasks."""
    idle_seconds: PositiveFloat = 60
    """How long an adaptive cluster keeps idle workers."""

    @model_validator(mode="after")
    def _validate_size(self) -> Self:
        if (self.workers is None) == (self.maximum is None) or (self.workers and self.minimum):
            raise ValueError("give either 'workers', or 'maximum' with an optional 'minimum'")
        if self.maximum and self.minimum > self.maximum:
            raise ValueError(f"'minimum' ({self.minimum}) is above 'maximum' ({self.maximum})")
        return self

    @property
    def min_size(self) -> int:
        return self.workers or self.minimum

    @property
    def max_size(self) -> int:
        return self.workers or self.maximum or 0


class LocalProfile(ManagedProfile):
    """Worker processes on this machine."""

    kind: Literal["local"] = "local"


class SchedulerProfile(Spec):
    """An externally managed scheduler. The three ``tls_`` settings are paths."""

    kind: Literal["scheduler"] = "scheduler"
    address: Annotated[str, Field(pattern=r"^(tcp|tls)://[^/@\s]+:\d{1,5}$")]
    tls_ca: str | None = None
    tls_cert: str | None = None
    tls_key: str | None = None
    timeout: PositiveFloat = 5


class RemoteProfile(ManagedProfile):
    """Batch jobs or pods, each with one worker process per core."""

    cores: PositiveInt = 1
    memory: MemorySize = "4GB"
    gpus: NonNegativeInt = 0
    """GPUs per batch job or pod. Each is owned by one of its worker processes."""

    @model_validator(mode="after")
    def _validate_gpus(self) -> Self:
        if self.gpus > self.cores:
            raise ValueError(f"'gpus' ({self.gpus}) is above 'cores' ({self.cores}); each GPU needs a worker process")
        return self


class DriverConfig(Spec):
    """The Slurm job that runs a submitted job's steps and its scheduler."""

    cores: PositiveInt = 1
    memory: MemorySize = "4GB"
    walltime: SingleLine = "24:00:00"
    queue: SingleLine | None = None
    """Default: that of the workers."""
    directives: list[SingleLine] | None = None
    """Default: those of the workers."""


class BatchProfile(RemoteProfile):
    """Jobs on a batch system."""

    kind: Literal["slurm", "pbs", "sge", "lsf"]
    walltime: SingleLine | None = None
    queue: SingleLine | None = None
    account: SingleLine | None = None
    directives: list[SingleLine] = []
    prologue: list[str] = []
    python: SingleLine | None = None
    interface: SingleLine | None = None
    """The network interface of the workers and, without ``host``, of the scheduler."""
    host: SingleLine | None = None
    """The address on which the scheduler listens."""
    shared_directory: str | None = None
    """Where the nodes read the credentials and write their logs."""
    job_name: Annotated[str, Field(pattern=r"^[\w.-]+$")] = "foldline-worker"
    options: dict[str, Any] = {}
    """Further arguments for dask-jobqueue, such as ``resource_spec``."""
    driver: DriverConfig = DriverConfig()


class KubernetesProfile(RemoteProfile):
    """A ``DaskCluster`` of the Dask operator."""

    kind: Literal["kubernetes"]
    image: SingleLine
    namespace: SingleLine | None = None
    env_secret: SingleLine | None = None
    """A Secret whose keys become the pods' environment variables, such as S3 credentials."""
    volumes: dict[str, str] = {}
    """Persistent volume claims by mount path."""
    timeout: PositiveFloat = 300
    """Seconds to wait for the scheduler's pod."""


ClusterProfile = Annotated[
    LocalProfile | SchedulerProfile | BatchProfile | KubernetesProfile, Field(discriminator="kind")
]


class ClusterSettings(Spec):
    """The contents of ``foldline.toml``."""

    clusters: dict[str, ClusterProfile] = {}
