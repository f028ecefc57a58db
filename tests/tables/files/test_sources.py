"""Which files make up a table, and what happens when storage fails to say."""

import http.server
import os
import threading
import zipfile

import pytest
from fsspec.implementations.local import LocalFileOpener

from knn_dask import read_table
from knn_dask.common.errors import InputError
from knn_dask.storage.filesystem import StorageError
from knn_dask.storage.locations import Location
from knn_dask.tables.files.corpus import list_corpus
from knn_dask.tables.files.sources import find_sources


def put(folder, *names):
    for name in names:
        Location.from_path(f"{folder}/{name}").write(b"x,y\n1,a\n")


def found(folder, path):
    return [source.name.removeprefix(f"{folder}/") for source in find_sources(f"{folder}/{path}")]


@pytest.mark.parametrize("path", ["t", "t/*", "t/*/*.csv", "t/**/*.csv"])
def test_a_linked_partition_is_read_and_no_folder_twice(tmp_path, path):
    put(tmp_path, "t/day=1/0.csv", "elsewhere/0.csv", "other.csv")
    for name, target in [("day=2", "../elsewhere"), ("latest", "day=1"), ("up", "..")]:
        (tmp_path / "t" / name).symlink_to(target)
    assert found(tmp_path, path) == ["t/day=1/0.csv", "t/day=2/0.csv"]


def test_a_corpus_follows_links(tmp_path):
    put(tmp_path, "corpus/a.csv", "elsewhere/b.csv")
    (tmp_path / "corpus/more").symlink_to("../elsewhere")
    assert [entry.name for entry in list_corpus(tmp_path / "corpus")] == ["a.csv", "more/b.csv"]


@pytest.mark.parametrize("listing", [find_sources, list_corpus])
@pytest.mark.parametrize("path", ["t", "t/**/*.csv"])
@pytest.mark.parametrize("fault", ["forbidden", "dangling"])
def test_a_partition_that_cannot_be_read_is_an_error(tmp_path, monkeypatch, listing, path, fault):
    def forbid(folder):
        if folder.endswith("day=2"):
            raise PermissionError(13, "Permission denied")
        return scandir(folder)

    put(tmp_path, "t/day=1/0.csv")
    scandir = os.scandir
    if fault == "dangling":
        (tmp_path / "t/day=2").symlink_to("../unmounted")
    else:
        put(tmp_path, "t/day=2/0.csv")
        monkeypatch.setattr(os, "scandir", forbid)
    with pytest.raises(StorageError, match="t/day=2"):
        listing(f"{tmp_path}/{path}")


def test_unfinished_and_hidden_files_are_skipped_unless_named(root):
    put(root, "t/_day=1/0.csv", "t/_temporary/0/task/1.csv", "t/.staging/2.csv")
    for path in ("t", "t/*", "t/**", "t/**/*.csv", "t/*/*.csv"):
        assert found(root, path) == ["t/_day=1/0.csv"]
    assert found(root, "*/_temporary/**/*.csv") == ["t/_temporary/0/task/1.csv"]


@pytest.mark.parametrize(
    ("log", "kind"),
    [
        ("_delta_log/00000.json", "Delta Lake"),
        ("metadata/v1.metadata.json", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
    ],
)
def test_tables_with_a_log_are_refused_by_name(tmp_path, log, kind):
    put(tmp_path, f"t/{log}", "t/data/day=1/0.parquet", "plain/a.csv")
    for path in ("t", "t/data", "t/data/day=1", "t/**/*.parquet", "*/data/*/*", "t/data/*/*"):
        with pytest.raises(InputError, match=f"{tmp_path}/t is a table in {kind} format"):
            find_sources(f"{tmp_path}/{path}")
    assert found(tmp_path, "*/*.csv") == ["plain/a.csv"]
    assert [entry.name for entry in list_corpus(tmp_path)] == ["plain/a.csv", "t"]


def test_a_failed_read_is_not_taken_for_a_damaged_file(tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(5, "Input/output error")

    with zipfile.ZipFile(tmp_path / "t.csv.zip", "w") as archive:
        archive.writestr("t.csv", "x,y\n1,a\n")
    monkeypatch.setattr(LocalFileOpener, "read", fail)
    with pytest.raises(StorageError, match=r"t\.csv\.zip cannot be read: Input/output"):
        read_table(tmp_path / "t.csv.zip")


@pytest.fixture
def server():
    class Handler(http.server.BaseHTTPRequestHandler):
        status, body = 200, b"x,y\n1,a\n"

        def do_HEAD(self):
            self.send_response(self.status)
            self.send_header("Content-Length", str(len(self.body)))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(self.body)

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        Handler.url = f"http://127.0.0.1:{running.server_port}/t.csv"
        yield Handler
        running.shutdown()


def test_a_changed_download_has_another_stamp(server):
    (source,) = find_sources(server.url)
    before = source.stamp()
    assert source.stamp() == before
    server.body = b"x,y\n2,a\n"
    assert source.stamp() != before


@pytest.mark.parametrize(
    ("status", "error"), [(404, InputError), (403, StorageError), (503, StorageError)]
)
def test_only_not_found_means_absent(server, status, error):
    server.status = status
    with pytest.raises(error, match=r"t\.csv"):
        find_sources(server.url)
