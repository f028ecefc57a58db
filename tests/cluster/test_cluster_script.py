import json
import os
import shutil
import socket
import ssl
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from distributed import Client, Security

SCRIPTS = Path(__file__).parents[2] / "cluster"
pytestmark = pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")


def script(state, *arguments):
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "CLUSTER_DIR": str(state),
        "CLUSTER_PORT": "0",
        "CLUSTER_WORKERS": "1",
    }
    command = [SCRIPTS / "cluster.sh", *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def processes(state):
    roots = [psutil.Process(int(file.read_text())) for file in state.glob("*.pid")]
    return roots + [child for root in roots for child in root.children(recursive=True)]


@pytest.fixture(scope="module")
def state(tmp_path_factory):
    state = tmp_path_factory.mktemp("cluster") / "with space"
    started = script(state, "start")
    assert started.returncode == 0, started.stderr
    running = processes(state)
    yield state
    assert script(state, "stop").returncode == 0
    _, alive = psutil.wait_procs(running, timeout=10)
    assert [process for process in alive if process.status() != psutil.STATUS_ZOMBIE] == []


@pytest.fixture
def address(state):
    return json.loads((state / "scheduler.json").read_text())["address"]


def test_a_client_with_its_certificate_computes(state, address):
    security = Security(
        require_encryption=True,
        tls_ca_file=str(state / "tls/ca.pem"),
        tls_client_cert=str(state / "tls/client.pem"),
    )
    with Client(address, security=security, set_as_default=False) as client:
        assert client.submit(abs, -3).result() == 3


def first_byte(address, authority, certificate=None):
    """The scheduler greets every peer that it accepts."""
    context = ssl.create_default_context(cafile=authority)
    context.check_hostname = False
    if certificate:
        context.load_cert_chain(certificate)
    port = int(address.rpartition(":")[2])
    try:
        with context.wrap_socket(socket.create_connection(("127.0.0.1", port), 30)) as connection:
            return connection.recv(1)
    except (ssl.SSLError, ConnectionError):
        return b""


def test_a_client_without_a_certificate_of_this_cluster_is_refused(state, address, tmp_path):
    subprocess.run([SCRIPTS / "make-certificates.sh", tmp_path], check=True)
    authority = state / "tls/ca.pem"
    assert first_byte(address, authority, state / "tls/client.pem")
    assert not first_byte(address, authority)
    assert not first_byte(address, authority, tmp_path / "client.pem")


def test_nothing_listens_beyond_loopback_and_keys_are_private(state):
    sockets = [entry for process in processes(state) for entry in process.net_connections()]
    assert {entry.laddr.ip for entry in sockets if entry.status == "LISTEN"} == {"127.0.0.1"}
    assert all(file.stat().st_mode & 0o077 == 0 for file in (state / "tls").iterdir())


def test_a_second_start_is_refused(state):
    assert "already running" in script(state, "start").stderr
