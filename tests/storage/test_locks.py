"""One writer at a time, whatever the file system; and files that operating systems leave."""

import errno
import fcntl
import json
import os
import shutil
import subprocess
import sys

import pytest

from knn_dask import load_model, read_table
from knn_dask.metamodel.store import lock_store
from knn_dask.storage import locks
from knn_dask.storage.folders import open_folder, publish
from knn_dask.storage.locations import Location
from knn_dask.storage.locks import BusyError

HOLDER = """
import errno, fcntl, sys
from knn_dask.storage.folders import publish

def flock(*arguments):
    if sys.argv[2] == "absent":
        raise OSError(errno.ENOSYS, "Function not implemented")

fcntl.flock = flock
with publish(sys.argv[1], "sample", 1):
    print("held", flush=True)
    sys.stdin.read()
"""


def write(path, content):
    with publish(path, "sample", 1) as folder:
        folder.write_json("content.json", content)


def read(path):
    return open_folder(path, "sample", 1).read_json("content.json")


def without_flock(monkeypatch, number=errno.ENOSYS):
    def refuse(*arguments):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(fcntl, "flock", refuse)


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_commands_work_without_flock(cli, samples, tmp_path, monkeypatch, number):
    without_flock(monkeypatch, number)
    iris, model = samples / "iris.csv", tmp_path / "model"
    for _ in range(2):
        cli("fit", iris, "-k", 3, "--model", model)
    cli("predict", model, iris, "--out", tmp_path / "p.csv")
    with publish(model, "model", 99):
        cli("fit", iris, "-k", 3, "--model", model, status=75)
    assert sorted(os.listdir(tmp_path)) == ["model", "p.csv"]


@pytest.mark.parametrize("locks", ["absent", "granted to all"])
def test_without_working_locks_a_living_writer_blocks_and_a_dead_one_does_not(
    tmp_path, monkeypatch, locks
):
    if locks == "absent":
        without_flock(monkeypatch)
    command = [sys.executable, "-c", HOLDER, tmp_path / "out", locks]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"held\n"
        with pytest.raises(BusyError):
            write(tmp_path / "out", 1)
        holder.kill()
    write(tmp_path / "out", 2)
    assert read(tmp_path / "out") == 2
    assert os.listdir(tmp_path) == ["out"]


def own_lease(root):
    """Where a run to root/out keeps its lease, and what this process writes there."""
    with publish(f"{root}/out", "sample", 1):
        (name,) = (name for name in Location.from_path(root).files() if len(name) > 32)
        lease = Location.from_path(root) / name
        return lease, json.loads(lease.read())


@pytest.mark.parametrize(
    "other",
    [{}, {"pid_namespace": "another"}, {"pid_namespace": "another", "pid": 2**22 + 1}],
    ids=["a clone", "the same PID", "a PID that is free here"],
)
def test_a_container_with_the_same_host_name_keeps_its_lease(root, other):
    lease, terms = own_lease(root)
    terms |= other | {"file_lock_kernel": None}
    lease.write(json.dumps(terms).encode())
    with pytest.raises(BusyError) as refusal:
        write(f"{root}/out", 1)
    assert refusal.value.exit_status == 75
    assert lease.exists()
    lease.write(json.dumps(terms | {"expires": terms["expires"] - locks.LEASE_SECONDS}).encode())
    write(f"{root}/out", 2)
    assert read(f"{root}/out") == 2


def test_a_dead_container_on_this_machine_does_not_block_a_disk(tmp_path):
    lease, terms = own_lease(tmp_path)
    lease.write(json.dumps(terms | {"pid_namespace": "another"}).encode())
    write(tmp_path / "out", 1)
    assert os.listdir(tmp_path) == ["out"]


SYSTEM_FILES = ["._model.json", "._rows", ".DS_Store", "Thumbs.db", ".nfs00a1"]
SYSTEM_FILES += ["desktop.ini", "lost+found/12", "@eaDir/x/y", "model.json:Zone.Identifier"]


def leave_system_files(folder):
    for name in SYSTEM_FILES:
        (Location.from_path(folder) / name).write(b"\x00\x05\x16\x07")


def test_system_files_block_nothing(cli, samples, root):
    for folder in ("model", "out", "store", "tables"):
        leave_system_files(f"{root}/{folder}")
    Location.from_path(f"{root}/tables/iris.csv").write((samples / "iris.csv").read_bytes())
    for k in (3, 5):
        cli("fit", f"{root}/tables", "-k", k, "--model", f"{root}/model")
        leave_system_files(f"{root}/model")
    cli("predict", f"{root}/model", f"{root}/tables", "--out", f"{root}/out")
    assert load_model(f"{root}/model").n_neighbors_ == 5
    assert len(read_table(f"{root}/out")) == 150
    with lock_store(f"{root}/store", create=True) as store:
        assert store.versions() == []


def test_system_files_in_the_staging_folder_are_no_part_of_the_result(root):
    with publish(f"{root}/out", "sample", 1) as folder:
        folder.write_json("content.json", 1)
        leave_system_files(folder.location)
    assert open_folder(f"{root}/out", "sample", 1).names() == ["content.json"]


def test_a_file_that_nfs_will_not_remove_yet_blocks_no_later_run(tmp_path, monkeypatch):
    remove = shutil.rmtree

    def remove_unless_busy(path, **options):
        if not os.path.exists(f"{path}/.nfs0001"):
            remove(path, **options)

    write(tmp_path / "out", 1)
    (tmp_path / "out" / ".nfs0001").touch()
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "rmtree", remove_unless_busy)
        write(tmp_path / "out", 2)
        write(tmp_path / "out", 3)
    assert read(tmp_path / "out") == 3
    write(tmp_path / "out", 4)
    assert os.listdir(tmp_path) == ["out"]
