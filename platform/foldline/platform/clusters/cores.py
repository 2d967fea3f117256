"""The number of cores that this process may use. Dask reports it too, but takes a third of a second to import."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

LIMIT_VARIABLES = ("OMP_NUM_THREADS", "SLURM_CPUS_ON_NODE")  # not every Slurm site binds jobs to cores


def count_usable_cores(root: Path = Path("/")) -> int:
    """Return the minimum of the affinity mask, the cgroup quotas, a Slurm allocation and ``OMP_NUM_THREADS``.

    Parameters
    ----------
    root
        The directory that holds ``proc`` and ``sys``.
    """
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for variable in LIMIT_VARIABLES:
        value = os.environ.get(variable, "").partition(",")[0].strip()  # OpenMP allows one value per nesting level
        if value.isdecimal() and int(value) > 0:
            limits.append(int(value))
    limits.extend(_read_cgroup_quotas(root))
    return max(1, min(limits))


def _read_cgroup_quotas(root: Path) -> Iterator[int]:
    mount = root / "sys/fs/cgroup"
    quota_files = []
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            cgroup = Path(path.lstrip("/"))
            for directory in (cgroup, *cgroup.parents):  # an ancestor's quota applies too
                if not controllers:
                    quota_files.append([mount / directory / "cpu.max"])
                elif "cpu" in controllers.split(","):
                    v1_directory = mount / controllers / directory
                    quota_files.append([v1_directory / "cpu.cfs_quota_us", v1_directory / "cpu.cfs_period_us"])
    for files in quota_files:
        with suppress(OSError):
            quota, period = " ".join(file.read_text() for file in files).split()
            if quota.isdecimal():  # unlimited is "max" or -1
                yield math.ceil(int(quota) / int(period))
