"""Run the commands through cluster/slurm.py on Slurm, and compare with the outputs of threads.

python -m jobs.hosts.slurm

It needs root, dask-jobqueue, and Debian's iproute2, munge, slurmctld, slurmd and slurm-client.
Slurm runs on one host, with its own configuration and keys. The system's are not touched.
"""

import os
import secrets
import subprocess
import sys
import time

from jobs.hosts import commands
from jobs.hosts.network import INTERFACE, Host, connected_hosts

N_JOBS = 2
STARTUP_SECONDS = 60
CONFIGURATION = """
ClusterName=knn-dask
SlurmctldHost={host.name}({host.address})
AuthType=auth/munge
AuthInfo=socket={folder}/munge.socket
SlurmUser=root
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
NodeName={host.name} NodeAddr={host.address} CPUs={n_jobs} RealMemory=8000
PartitionName=main Nodes=ALL Default=YES MaxTime=INFINITE State=UP
"""


def start_slurm(host: Host) -> None:
    folder = host.mount_point / "slurm"
    (host.disk / "slurm" / "spool").mkdir(parents=True)
    # No control group is used, but slurmd would fail to detect their version in a namespace.
    (host.disk / "slurm" / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    configuration = CONFIGURATION.format(host=host, folder=folder, n_jobs=N_JOBS)
    (host.disk / "slurm" / "slurm.conf").write_text(configuration)
    key = host.disk / "slurm" / "munge.key"
    key.touch(0o600)
    key.write_bytes(secrets.token_bytes(128))
    os.environ["SLURM_CONF"] = str(folder / "slurm.conf")
    files = (f"--{name}-file={folder}/munge.{name}" for name in ("key", "log", "pid", "seed"))
    daemons = [
        ["munged", "--force", f"--socket={folder}/munge.socket", *files],
        ["slurmctld"],
        ["slurmd"],
    ]
    for daemon in daemons:
        subprocess.run(host.command(*daemon), check=True)
    deadline = time.monotonic() + STARTUP_SECONDS
    while host.run("sinfo", "--noheader", "--format=%T").strip() != "idle":
        if time.monotonic() > deadline:
            sys.exit((host.disk / "slurm" / "slurmd.log").read_text())
        time.sleep(1)


def main() -> int:
    with connected_hosts(1) as (host,):
        commands.write_inputs(host.disk)
        commands.run_on_threads(host)
        start_slurm(host)
        host.run(commands.CLUSTER_SCRIPTS / "make-certificates.sh", "tls")
        script = sys.executable, commands.CLUSTER_SCRIPTS / "slurm.py"
        options = f"--interface {INTERFACE} --jobs {N_JOBS} --cores 1 --memory 3GB --".split()
        passed = []
        for name in commands.COMMANDS:
            started = time.monotonic()
            process = commands.start(
                host,
                *("env", f"DASK_CONFIG={host.mount_point}/tls/dask.yaml"),
                *script,
                *options,
                *commands.arguments(name, "slurm-results"),
            )
            verdict = commands.verdict(process, host, name, "slurm-results")
            print(f"{name:10} {time.monotonic() - started:5.0f} s  {verdict}", flush=True)
            passed.append(verdict == "identical")
        if left := host.run("squeue", "--noheader", "--states=running,pending").strip():
            print(f"Jobs were left behind:\n{left}")
    print(f"{sum(passed)} of {len(passed)} runs were identical.")
    return 0 if all(passed) and not left else 1


if __name__ == "__main__":
    sys.exit(main())
