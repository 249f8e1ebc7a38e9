"""A private one-node Slurm on loopback: two CPUs, no GPU and no accounting. It needs root.

apt-get install --no-install-recommends slurmctld slurmd slurm-client munge
"""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

PROGRAMS = ("munged", "mungekey", "slurmctld", "slurmd", "sbatch", "scancel", "scontrol", "sinfo", "squeue", "srun")
CONFIGURATION = """\
ClusterName=tests
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={folder}/munge.sock,cred_expire=5
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2 RealMemory=4000
PartitionName=main Nodes=localhost Default=YES PriorityTier=1 GraceTime=60
PartitionName=urgent Nodes=localhost PriorityTier=2
"""


class Unavailable(Exception):
    """No cluster can be started here."""


def wait_until(condition, seconds=60):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"{condition} did not come true in {seconds} s")
        time.sleep(0.1)
    return value


class Cluster:
    def __init__(self, folder):
        self.configuration = folder / "slurm.conf"
        self.environment = os.environ | {"SLURM_CONF": str(self.configuration)}

    def __call__(self, *command):
        """What one of Slurm's commands prints."""
        return subprocess.run(command, env=self.environment, capture_output=True, text=True).stdout.strip()


def _free_ports():
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        return first.getsockname()[1], second.getsockname()[1]


@contextmanager
def private_cluster():
    if missing := [name for name in PROGRAMS if not shutil.which(name)]:
        raise Unavailable(f"{missing[0]} is not installed")
    if os.geteuid():
        raise Unavailable("a private Slurm needs root")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm")))  # short enough for a socket
        folder.chmod(0o755)
        (folder / "spool").mkdir()
        cluster, log = Cluster(folder), stack.enter_context((folder / "daemons.log").open("w"))
        cluster.configuration.write_text(CONFIGURATION.format(folder=folder, ports=_free_ports()))

        def start(*command):
            daemon = subprocess.Popen(command, env=cluster.environment, stdout=log, stderr=log, cwd=folder)
            stack.callback(daemon.wait)
            stack.callback(daemon.terminate)

        cluster("mungekey", "--create", f"--keyfile={folder}/munge.key")
        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        try:
            start("munged", "--foreground", f"--socket={folder}/munge.sock", *files)
            wait_until((folder / "munge.sock").exists, 10)
            start("slurmctld", "-D")
            start("slurmd", "-D", "-N", "localhost")
            wait_until(lambda: "idle" in cluster("sinfo", "--noheader", "--format=%T").split(), 20)
        except TimeoutError:
            raise Unavailable(f"Slurm does not start: {(folder / 'daemons.log').read_text()[-500:]}") from None
        try:
            yield cluster
        finally:
            cluster("scancel", "--user=root")
            wait_until(lambda: not cluster("squeue", "--noheader"))
