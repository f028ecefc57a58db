import json
import subprocess
import sys

import pytest

from knn_dask.common.errors import InputError
from knn_dask.metamodel.store import MetaStore, lock_store
from knn_dask.storage import locks
from knn_dask.storage.locations import Location
from knn_dask.storage.locks import BusyError

KEY = "0" * 32
HOLD_LOCK = """
import sys
from knn_dask.metamodel.store import lock_store
with lock_store(sys.argv[1], create=True):
    print("held", flush=True)
    sys.stdin.read()
"""


def add_version(store, content, promote=True):
    version = store.next_version()
    with store.new_version() as folder:
        folder.write_json("model.json", content)
    if promote:
        store.promote(version)


def current_content(root):
    return MetaStore.open(root).open_version().read_json("model.json")


def test_rollback_steps_back_through_promoted_versions_only(root):
    with lock_store(root, create=True) as store:
        for content, promote in [("a", True), ("b", True), ("held back", False), ("c", True)]:
            add_version(store, content, promote)
        assert current_content(root) == "c"
        store.roll_back(store.previous_version())
        assert store.pointer() == (2, [1], [4])
        assert current_content(root) == "b"
        store.remove_version(1)
        assert store.versions() == [2, 3, 4]
        with pytest.raises(InputError, match="no earlier"):
            store.previous_version()


def test_a_damaged_result_counts_as_absent(root):
    with lock_store(root, create=True) as store:
        store.put_result(KEY, {"rows": 3})
        assert (store.result(KEY), store.result_keys()) == ({"rows": 3}, {KEY})
        Location.from_path(f"{root}/results/{KEY}.json").write(b'{"ro')
        assert store.result(KEY) is None


def test_a_living_holder_blocks_and_a_dead_one_does_not(root):
    command = [sys.executable, "-c", HOLD_LOCK, root]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"held\n"
        with pytest.raises(BusyError), lock_store(root):
            pass
        holder.kill()
    for content in "ab":
        with lock_store(root) as store:
            add_version(store, content)
    assert current_content(root) == "b"


def test_a_holder_whose_lease_ran_out_cannot_publish(s3):
    with lock_store(s3, create=True) as stalled:
        leases = Location.from_path(f"{s3}/{locks.LOCK_NAME}")
        lease = leases / leases.children()[0]
        lease.write(json.dumps({"host": "elsewhere", "pid": 1, "expires": 0}).encode())
        with lock_store(s3) as successor:
            add_version(successor, "new")
        with pytest.raises(BusyError):
            add_version(stalled, "stale")
    assert current_content(s3) == "new"


def test_a_folder_of_the_users_files_does_not_become_a_store(tmp_path):
    (tmp_path / "notes.txt").write_text("keep")
    with pytest.raises(InputError, match=r"notes\.txt"), lock_store(tmp_path, create=True):
        pass
    assert [file.name for file in tmp_path.iterdir()] == ["notes.txt"]
