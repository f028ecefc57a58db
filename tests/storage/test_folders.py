import errno
import json
import os
import pickle

import fsspec
import pandas as pd
import pyarrow as pa
import pytest

from knn_dask.common.errors import InputError, RunError
from knn_dask.storage import staging
from knn_dask.storage.folders import open_folder, publish, publish_file, write_file
from knn_dask.storage.locations import Location
from knn_dask.storage.locks import BusyError
from knn_dask.storage.marker import MARKER, IncompleteError


def write_parts(path, values, **options):
    with publish(path, "sample", 1, **options) as folder:
        folder.write_json("_about.json", values)
        for number, value in enumerate(values):
            folder.write_table(f"part-{number}.parquet", pa.table({"x": [value]}))


def through_pandas(path):
    fs, inner = fsspec.url_to_fs(str(path))
    fs.invalidate_cache()
    return pd.read_parquet(inner, filesystem=fs)["x"].tolist()


def through_reader(path):
    folder = open_folder(path, "sample", 1)
    parts = [name for name in folder.names() if name.startswith("part")]
    values = [folder.read_table(name)["x"][0].as_py() for name in parts]
    assert values == folder.read_json("_about.json")
    return values


def fail_after_one_part(path, **options):
    with publish(path, "sample", 1, **options) as folder:
        folder.write_table("part-0.parquet", pa.table({"x": [9]}))
        raise KeyboardInterrupt


def test_a_shorter_rerun_leaves_exactly_the_new_rows(root):
    write_parts(f"{root}/out", [1, 2, 3, 4, 5])
    write_parts(f"{root}/out", [6, 7])
    assert through_pandas(f"{root}/out") == through_reader(f"{root}/out") == [6, 7]
    assert len(Location.from_path(root).files()) == 4


@pytest.mark.parametrize("resume_key", [None, "key"])
def test_a_failed_run_leaves_the_earlier_result(root, resume_key):
    write_parts(f"{root}/out", [1, 2])
    with pytest.raises(KeyboardInterrupt):
        fail_after_one_part(f"{root}/out", resume_key=resume_key)
    assert through_pandas(f"{root}/out") == through_reader(f"{root}/out") == [1, 2]


@pytest.mark.parametrize(("key", "found"), [("key", ["part-0.parquet"]), ("other", []), (None, [])])
def test_finished_parts_are_reused_only_under_an_equal_key(root, key, found):
    with pytest.raises(KeyboardInterrupt):
        fail_after_one_part(f"{root}/out", resume_key="key")
    with publish(f"{root}/out", "sample", 1, resume_key=key) as folder:
        assert folder.names() == found
        for _ in range(2):
            pickle.loads(pickle.dumps(folder)).write_table("part-0.parquet", pa.table({"x": [1]}))
    assert Location.from_path(root).files() == [f"out/{MARKER}", "out/part-0.parquet"]


def test_storage_lost_in_mid_switch_never_shows_a_mixture(s3, monkeypatch):
    write_parts(f"{s3}/out", [1, 2, 3])
    copy = Location.copy_to

    def copy_until_lost(self, target):
        if target.name == "part-1.parquet":
            raise ConnectionError
        copy(self, target)

    with monkeypatch.context() as patch:
        patch.setattr(Location, "copy_to", copy_until_lost)
        with pytest.raises(ConnectionError):
            write_parts(f"{s3}/out", [4, 5])
    assert through_reader(f"{s3}/out") == [4, 5]
    with pytest.raises(pa.ArrowInvalid, match="being-replaced"):
        through_pandas(f"{s3}/out")
    write_parts(f"{s3}/out", [6])
    assert through_pandas(f"{s3}/out") == [6]


def test_without_a_swap_a_failed_rename_puts_the_earlier_folder_back(tmp_path, monkeypatch):
    write_parts(tmp_path / "out", [1])
    rename = os.replace

    def refuse_the_new(source, target):
        if source.endswith("swap"):
            raise OSError("no room")
        rename(source, target)

    monkeypatch.setattr(staging, "_exchange", lambda one, other: False)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="no room"):  # noqa: PT012
        patch.setattr(os, "replace", refuse_the_new)
        write_parts(tmp_path / "out", [2])
    assert through_reader(tmp_path / "out") == [1]
    write_parts(tmp_path / "out", [3])
    assert through_reader(tmp_path / "out") == [3]
    assert os.listdir(tmp_path) == ["out"]


def test_the_working_directory_is_filled_in_place(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_parts(".", [1, 2])
    write_parts(".", [3])
    assert sorted(os.listdir(".")) == ["_about.json", MARKER, "part-0.parquet"]


@pytest.mark.parametrize("ours_before", [False, True])
def test_files_of_the_user_are_never_replaced(root, ours_before):
    if ours_before:
        write_parts(f"{root}/out", [1])
    notes = Location.from_path(f"{root}/out/mine/notes.txt")
    notes.write(b"keep")
    with pytest.raises(InputError, match=r"mine/notes\.txt"):
        write_parts(f"{root}/out", [2])
    assert notes.read() == b"keep"


def test_inputs_are_never_replaced_under_any_spelling(tmp_path):
    write_parts(tmp_path / "out", [1])
    (tmp_path / "link").symlink_to(tmp_path / "out")
    with pytest.raises(InputError, match="would replace the input"):
        write_parts(tmp_path / "link", [2], inputs=[tmp_path / "out" / "part-0.parquet"])
    write_parts(tmp_path / "ou", [2], inputs=[tmp_path / "out"])
    assert through_reader(tmp_path / "out") == [1]


def test_other_kinds_and_newer_formats_are_refused_by_name(tmp_path):
    with publish(tmp_path / "out", "sample", 2):
        pass
    with pytest.raises(InputError, match="format version 2"):
        open_folder(tmp_path / "out", "sample", 1)
    with pytest.raises(InputError, match="format version 2"):
        write_parts(tmp_path / "out", [1])
    with pytest.raises(InputError, match="is a sample folder, not a model"):
        open_folder(tmp_path / "out", "model", 2)


def test_a_second_run_steps_aside_and_harms_nothing(root):
    with publish(f"{root}/out", "sample", 1) as folder:
        folder.write_table("part-0.parquet", pa.table({"x": [1]}))
        with pytest.raises(BusyError, match="Another run"):
            write_parts(f"{root}/out", [2])
        folder.write_json("_about.json", [1])
    assert through_reader(f"{root}/out") == [1]


@pytest.mark.parametrize("fault", ["lost", "cut short", "too few rows", "never written"])
def test_an_incomplete_folder_is_not_published(root, fault):
    def write_badly():
        with publish(f"{root}/out", "sample", 1) as folder:
            folder.write_log.expect("a.parquet", 3 if fault == "too few rows" else 2)
            if fault != "never written":
                folder.write_table("a.parquet", pa.table({"x": [1, 2]}))
            if fault == "lost":
                (folder.location / "a.parquet").remove()
            if fault == "cut short":
                (folder.location / "a.parquet").write(b"PAR1")

    write_parts(f"{root}/out", [1])
    with pytest.raises(IncompleteError, match=r"a\.parquet .* nothing was published"):
        write_badly()
    assert through_reader(f"{root}/out") == [1]


def test_a_failed_run_with_other_options_keeps_what_could_be_resumed(root):
    for key in ("key", "mistyped"):
        with pytest.raises(KeyboardInterrupt):
            fail_after_one_part(f"{root}/out", resume_key=key)
    with publish(f"{root}/out", "sample", 1, resume_key="key") as folder:
        assert folder.names() == ["part-0.parquet"]


def test_an_empty_file_is_replaced(root):
    Location.from_path(f"{root}/out.csv").write(b"")
    write_file(f"{root}/out.csv", b"rows", is_ours=lambda head: False)
    assert Location.from_path(f"{root}/out.csv").read() == b"rows"


def test_a_full_disk_is_reported_with_the_file(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(RunError, match=f"{tmp_path}/out.csv cannot be written: No space left"):
        write_file(tmp_path / "out.csv", b"rows")
    assert not os.listdir(tmp_path)


def test_a_reader_notices_that_the_folder_was_replaced(root):
    write_parts(f"{root}/out", [1])
    reader = pickle.loads(pickle.dumps(open_folder(f"{root}/out", "sample", 1)))
    write_parts(f"{root}/out", [2])
    assert open_folder(f"{root}/out", "sample", 1).fingerprint != reader.fingerprint
    with pytest.raises(RunError, match="replaced"):
        reader.read_table("part-0.parquet")


@pytest.mark.parametrize("name", [MARKER, "_about.json", "part-0.parquet"])
@pytest.mark.parametrize("content", [None, b"", b"[" * 100_000, b"\xff\xfe{"], ids=range(4))
def test_damage_is_reported(tmp_path, name, content):
    write_parts(tmp_path / "out", [1])
    file = tmp_path / "out" / name
    file.unlink() if content is None else file.write_bytes(content)
    with pytest.raises(InputError, match=name):
        through_reader(tmp_path / "out")


@pytest.mark.parametrize("name", ["../own.json", "{}/own.json", "file://{}/own.json", "link.json"])
def test_nothing_outside_the_folder_is_read(tmp_path, name):
    write_parts(tmp_path / "out", [1])
    (tmp_path / "own.json").write_text("1")
    (tmp_path / "out" / "link.json").symlink_to(tmp_path / "own.json")
    with pytest.raises(InputError, match="outside"):
        open_folder(tmp_path / "out", "sample", 1).read_json(name.format(tmp_path))


@pytest.mark.parametrize("change", [{"staging": ".."}, {"obsolete": ["../own"]}, {"staging": "up"}])
def test_a_marker_cannot_point_outside(tmp_path, change):
    write_parts(tmp_path / "out", [1])
    (tmp_path / "out" / "up").symlink_to(tmp_path)
    marker = tmp_path / "out" / MARKER
    marker.write_text(json.dumps(json.loads(marker.read_text()) | change))
    with pytest.raises(InputError, match="outside"):
        through_reader(tmp_path / "out")


def test_a_single_file_is_replaced_whole_and_only_if_ours(root):
    def interrupted():
        with publish_file(path) as handle:
            handle.write(b"half")
            raise KeyboardInterrupt

    path = f"{root}/new/out.csv"
    write_file(path, b"first")
    with pytest.raises(KeyboardInterrupt):
        interrupted()
    with pytest.raises(InputError, match="did not write"):
        write_file(path, b"second", is_ours=lambda head: head.startswith(b"row"))
    with pytest.raises(InputError, match="input"):
        write_file(path, b"second", inputs=[path])
    with pytest.raises(InputError, match="folder"):
        write_file(f"{root}/new", b"second")
    assert Location.from_path(path).read() == b"first"
    assert Location.from_path(root).files() == ["new/out.csv"]
