"""A real Slurm of one node, on loopback, with its own key, ports and state."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.polling import wait_until
from tests.support.ports import find_free_ports

CONFIGURATION = """\
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={directory}/munge.sock
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
SlurmdParameters=config_overrides
StateSaveLocation={directory}/state
SlurmdSpoolDir={directory}/spool
SlurmctldPidFile={directory}/slurmctld.pid
SlurmdPidFile={directory}/slurmd.pid
NodeName=localhost NodeAddr=127.0.0.1 CPUs=8 RealMemory=64000
PartitionName=debug Nodes=ALL Default=YES
PartitionName=short Nodes=ALL MaxTime=1
PartitionName=closed Nodes=ALL State=DOWN
"""


def list_queue(*options):
    """The name, state and id of each job."""
    result = subprocess.run(["squeue", "--noheader", "--format=%j %T %i", *options], capture_output=True, check=True)
    return [line.split() for line in result.stdout.decode().splitlines()]


@contextmanager
def run_slurm(patch):
    directory = Path(tempfile.mkdtemp(prefix="slurm-"))  # munge refuses pytest's private directories
    directory.chmod(0o755)
    (directory / "slurm.conf").write_text(CONFIGURATION.format(directory=directory, ports=find_free_ports(2)))
    (directory / "munge.key").touch(0o600)
    (directory / "munge.key").write_bytes(os.urandom(128))
    patch.setenv("SLURM_CONF", str(directory / "slurm.conf"))
    munge_options = [f"--{name}-file={directory}/munge.{name}" for name in ("key", "pid", "seed")]
    daemons = []

    def start_daemon(*command):
        with (directory / f"{command[0]}.log").open("w") as log:
            daemons.append(subprocess.Popen(command, stdout=log, stderr=log))

    def is_node_idle():
        assert all(daemon.poll() is None for daemon in daemons), [log.read_text() for log in directory.glob("*.log")]
        return subprocess.run(["sinfo", "-h", "-p", "debug", "-o", "%t"], capture_output=True).stdout.strip() == b"idle"

    try:
        start_daemon("munged", "--foreground", f"--socket={directory}/munge.sock", *munge_options)
        wait_until((directory / "munge.sock").exists)
        start_daemon("slurmctld", "-D")
        start_daemon("slurmd", "-D", "-N", "localhost")
        wait_until(is_node_idle)
        try:
            yield
        finally:
            subprocess.run(["scancel", "--me"], check=True)
            wait_until(lambda: not list_queue())
    finally:
        for daemon in reversed(daemons):
            daemon.terminate()
            daemon.wait()
        shutil.rmtree(directory)
