"""Hosts on one machine: each has its own network namespace, name and disk. This needs root."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

INTERFACE = "eth0"
#: The hosts' network has no route to the machine's own, so any private range will do.
SUBNET = "10.77.0"
#: From a disk, its mount point, a host's name and a command. No other process sees the mounts.
_ENTER = """set -e
mount --bind "$1/../hosts" /etc/hosts
mount --bind "$1" "$2"
cd "$2"
hostname "$3"
shift 3
exec "$@"
"""
_DROP_ALL = f"""
table inet cut {{
  chain incoming {{ type filter hook input priority 0; iifname "{INTERFACE}" drop; }}
  chain outgoing {{ type filter hook output priority 0; oifname "{INTERFACE}" drop; }}
}}
"""


def _ip(*arguments: str) -> str:
    return subprocess.run(["ip", *arguments], check=True, capture_output=True, text=True).stdout


@dataclass(frozen=True)
class Host:
    name: str
    namespace: str
    address: str
    #: Its files as this process sees them, and where every host sees its own.
    disk: Path
    mount_point: Path

    def command(self, *arguments: object) -> list[str]:
        """The command line that runs a program on this host, in its `mount_point`."""
        enter = [
            "unshare",
            "--uts",
            "sh",
            "-c",
            _ENTER,
            "-",
            self.disk,
            self.mount_point,
            self.name,
        ]
        return list(map(str, ["ip", "netns", "exec", self.namespace, *enter, *arguments]))

    def run(self, *arguments: object, stdin: str = "") -> str:
        done = subprocess.run(self.command(*arguments), input=stdin, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"On {self.name}, {arguments} failed:\n{done.stderr}")
        return done.stdout

    def process_ids(self) -> list[int]:
        return _process_ids(self.namespace)

    def cut_off(self) -> None:
        """Drop its packets without a word, as a failed switch does."""
        self.run("nft", "-f", "-", stdin=_DROP_ALL)

    def reconnect(self) -> None:
        self.run("nft", "flush", "ruleset")


def _process_ids(namespace: str) -> list[int]:
    return list(map(int, _ip("netns", "pids", namespace).split()))


@contextmanager
def _namespace(name: str) -> Iterator[str]:
    """A new network namespace. Whatever still runs in it at the end is killed."""
    namespace = f"knn-dask-{os.getpid()}-{name}"
    _ip("netns", "add", namespace)
    try:
        _ip("-n", namespace, "link", "set", "lo", "up")
        yield namespace
    finally:
        for process_id in _process_ids(namespace):
            with suppress(ProcessLookupError):
                os.kill(process_id, signal.SIGKILL)
        _ip("netns", "delete", namespace)


@contextmanager
def connected_hosts(count: int) -> Iterator[list[Host]]:
    """Hosts on one switch, which is a bridge in a namespace of its own."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        mount_point = folder / "disk"
        mount_point.mkdir()
        switch = stack.enter_context(_namespace("switch"))
        _ip("-n", switch, "link", "add", "name", "bridge0", "up", "type", "bridge")
        hosts = []
        for number in range(1, count + 1):
            name, address = f"host{number}", f"{SUBNET}.{number}"
            namespace = stack.enter_context(_namespace(name))
            peer = "peer", "name", INTERFACE, "netns", namespace
            _ip("-n", switch, "link", "add", "name", name, "type", "veth", *peer)
            _ip("-n", switch, "link", "set", name, "master", "bridge0", "up")
            _ip("-n", namespace, "address", "add", f"{address}/24", "dev", INTERFACE)
            _ip("-n", namespace, "link", "set", INTERFACE, "up")
            (folder / name).mkdir()
            hosts.append(Host(name, namespace, address, folder / name, mount_point))
        names = "".join(f"{host.address} {host.name}\n" for host in hosts)
        (folder / "hosts").write_text(f"127.0.0.1 localhost\n{names}")
        yield hosts
