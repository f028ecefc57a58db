"""Run the commands on three hosts under TLS, and compare their outputs with those of threads.

python -m jobs.hosts.run [--only COMMAND ...]

It needs root, and Debian's iproute2 and nftables. Only the first host has the files. Each command
runs twice: the second time, the last host is cut off as soon as it is busy.
"""

import argparse
import shutil
import subprocess
import sys
import time
from contextlib import suppress

import psutil

from jobs.hosts import commands
from jobs.hosts.network import Host, connected_hosts

N_HOSTS = 3
PORT = 8786
STATE = "cluster"
#: A host is busy once it has used so many CPU seconds, far more than its heartbeats take.
BUSY_SECONDS = 0.4
POLL_SECONDS = 0.05


def cluster_script(host: Host, *arguments: str) -> None:
    settings = f"CLUSTER_DIR={STATE}", f"CLUSTER_HOST={host.address}", f"CLUSTER_PORT={PORT}"
    sizes = "CLUSTER_WORKERS=1", "CLUSTER_THREADS=1", "CLUSTER_MEMORY=3GB"
    host.run("env", *settings, *sizes, commands.CLUSTER_SCRIPTS / "cluster.sh", *arguments)


def join(host: Host, first: Host) -> None:
    keys = host.disk / STATE / "tls"
    keys.mkdir(parents=True, exist_ok=True)
    for name in "ca.pem", "worker.pem":
        shutil.copy(first.disk / STATE / "tls" / name, keys)
    cluster_script(host, "join", f"tls://{first.address}:{PORT}")


def cpu_seconds(host: Host) -> float:
    total = 0.0
    for process_id in host.process_ids():
        with suppress(psutil.NoSuchProcess):
            total += sum(psutil.Process(process_id).cpu_times()[:2])
    return total


def cut_off_when_busy(host: Host, process: subprocess.Popen[str]) -> bool:
    """Return whether the command was still running then."""
    before = cpu_seconds(host)
    while process.poll() is None and cpu_seconds(host) < before + BUSY_SECONDS:
        time.sleep(POLL_SECONDS)
    host.cut_off()
    return process.poll() is None


def run_command(hosts: list[Host], name: str, with_cut: bool) -> bool:
    first, *_, last = hosts
    folder, started = "cut" if with_cut else "calm", time.monotonic()
    client = "env", f"DASK_CONFIG={first.mount_point}/{STATE}/tls/dask.yaml", "knn-dask"
    scheduler = "--scheduler", f"tls://{first.address}:{PORT}"
    process = commands.start(first, *client, *commands.arguments(name, folder), *scheduler)
    is_as_planned = not with_cut or cut_off_when_busy(last, process)
    verdict = commands.verdict(process, first, name, folder)
    verdict += "" if is_as_planned else ", but it ended before the cut"
    print(f"{name:10} {folder:5} {time.monotonic() - started:5.0f} s  {verdict}", flush=True)
    if with_cut:
        last.reconnect()
        cluster_script(last, "stop")
        join(last, first)
    return verdict == "identical"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=commands.COMMANDS, default=commands.COMMANDS)
    names = parser.parse_args().only
    with connected_hosts(N_HOSTS) as hosts:
        first, *others = hosts
        commands.write_inputs(first.disk)
        commands.run_on_threads(first)
        cluster_script(first, "start")
        for host in others:
            join(host, first)
        passed = []
        for name in names:
            passed += [run_command(hosts, name, with_cut) for with_cut in (False, True)]
        for host in reversed(hosts):
            cluster_script(host, "stop")
    print(f"{sum(passed)} of {len(passed)} runs were identical.")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
