"""What replaces a result is open to the same people, and to no more while it is written."""

import os
import stat
import struct

import pandas as pd
import pytest

from knn_dask import KNNClassifier, save_model
from knn_dask.storage.folders import publish, publish_file, publish_joined, write_file
from tests import made

ACL = "system.posix_acl_access"


@pytest.fixture(autouse=True)
def open_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.fixture
def group():
    """One that new files do not get by themselves, if this user has any."""
    others = [4321] if os.geteuid() == 0 else sorted(set(os.getgroups()) - {os.getegid()})
    return others[0] if others else os.getegid()


def mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def entries(result):
    return [result, *result.rglob("*")]


def restrict(result, group, folders=0o750, files=0o640):
    for path in entries(result):
        os.chown(path, -1, group)
        path.chmod(folders if path.is_dir() else files)


def permissions(result):
    return {(path.is_dir(), mode(path), path.stat().st_gid) for path in entries(result)}


def write(path, *names):
    with publish(path, "sample", 1) as folder:
        for name in names:
            folder.write_json(name, 1)


def test_every_command_keeps_them(cli, samples, tmp_path, group):
    iris = samples / "iris.csv"
    model, page, out, csv, study, plot = results = [
        tmp_path / name for name in ("model", "r.html", "out", "p.csv", "study", "k.svg")
    ]

    def run_all(rows):
        cli("fit", iris, "-k", 3, "--model", model, "--report", page, "--shard-rows", rows)
        cli("predict", model, iris, "--out", out, "--chunk-rows", rows)
        cli("predict", model, iris, "--out", csv)
        cli("evaluate", iris, "--rules", "knn", "--folds", 2, "--out", study)
        cli("sweep", iris, "--k-max", 3, "--plot", plot)

    run_all(100)
    for result in results:
        restrict(result, group)
    expected = list(map(permissions, results))
    run_all(50)
    pd.read_csv(iris)[:5].replace(0.2, 0.25).to_csv(tmp_path / "more.csv", index=False)
    cli("update", model, tmp_path / "more.csv")
    assert list(map(permissions, results)) == expected


@pytest.mark.parametrize("modes", [(0o700, 0o644), (0o755, 0o600), (0o2770, 0o660), (0o500, 0o400)])
def test_python_keeps_them(tmp_path, group, modes):
    model = KNNClassifier(3).fit(*made.gaussian(0)[:2])
    save_model(model, tmp_path / "model")
    restrict(tmp_path / "model", group, *modes)
    expected = permissions(tmp_path / "model")
    save_model(model, tmp_path / "model")
    assert permissions(tmp_path / "model") == expected
    assert os.listdir(tmp_path) == ["model"]


@pytest.mark.parametrize("in_place", [False, True])
def test_a_new_file_is_as_private_as_the_most_private_old_one(tmp_path, monkeypatch, in_place):
    out = tmp_path / "out"
    write(out, "open.json", "secret.json")
    (out / "secret.json").chmod(0o600)
    monkeypatch.chdir(out if in_place else tmp_path)
    write(out, "open.json", "new.json")
    assert (mode(out), mode(out / "open.json"), mode(out / "new.json")) == (0o755, 0o644, 0o600)


def test_a_first_result_follows_the_umask_or_the_folder_made_for_it(tmp_path):
    (tmp_path / "made").mkdir(0o700)
    for name in ("made", "new"):
        write(tmp_path / name, "a.json")
    write_file(tmp_path / "file", b"1")
    assert [mode(tmp_path / name) for name in ("made", "new", "file")] == [0o700, 0o755, 0o644]


def test_nothing_is_open_to_others_while_it_is_written(tmp_path):
    write(tmp_path / "out", "a.json")
    write_file(tmp_path / "p.csv", b"old")
    (tmp_path / "out").chmod(0o700)
    (tmp_path / "p.csv").chmod(0o600)
    with (
        publish(tmp_path / "out", "sample", 1),
        publish_joined(tmp_path / "p.csv", lambda *_: [b"new"], [], "key", lambda _: True),
        publish_file(tmp_path / "p.csv"),
    ):
        with_rows = [path for path in tmp_path.iterdir() if ".lock" not in path.name]
        assert len(with_rows) == 5
        assert not any(mode(path) & 0o077 for path in with_rows)


def test_a_group_that_cannot_be_kept_passes_its_rights_to_no_other(tmp_path, monkeypatch, group):
    def refuse(*arguments):
        raise PermissionError

    if group == os.getegid():
        pytest.skip("this user has one group only")
    write(tmp_path / "out", "a.json")
    restrict(tmp_path / "out", group)
    monkeypatch.setattr(os, "chown", refuse)
    write(tmp_path / "out", "a.json")
    assert {mode(path) for path in entries(tmp_path / "out")} == {0o700, 0o600}


def test_an_access_control_list_is_kept(tmp_path):
    owner, one_user, no_group, mask, no_others = (1, 6), (2, 4), (4, 0), (16, 4), (32, 0)
    rules = (
        struct.pack("<HHI", *rule, 4321) for rule in (owner, one_user, no_group, mask, no_others)
    )
    write_file(tmp_path / "file", b"old")
    try:
        os.setxattr(tmp_path / "file", ACL, struct.pack("<I", 2) + b"".join(rules))
    except (OSError, AttributeError):
        pytest.skip("this file system has no access control lists")
    expected = os.getxattr(tmp_path / "file", ACL)
    write_file(tmp_path / "file", b"new")
    assert os.getxattr(tmp_path / "file", ACL) == expected
