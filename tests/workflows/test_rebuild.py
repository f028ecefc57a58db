import errno
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from knn_dask import recommend_k, sweep_k
from knn_dask.metamodel import training as meta_training
from knn_dask.metamodel.model import load_meta_model
from knn_dask.metamodel.store import MetaStore, lock_store
from knn_dask.storage.locations import Location
from knn_dask.tables.files.corpus import list_corpus
from knn_dask.tables.files.table import TableRequest
from knn_dask.workflows import rebuild as rebuilding
from knn_dask.workflows.rebuild import rebuild

KILLED_AFTER_ONE_RESULT = """
import os, signal, sys
from knn_dask.metamodel.store import LockedStore
from knn_dask.workflows.rebuild import rebuild
from knn_dask.tables.files.table import TableRequest
put = LockedStore.put_result
LockedStore.put_result = lambda *given: (put(*given), os.kill(os.getpid(), signal.SIGKILL))
rebuild(*sys.argv[1:], shipped=False)
"""


@pytest.fixture(autouse=True)
def small_forests(monkeypatch):
    monkeypatch.setattr(meta_training, "TREES", 5)


def table(rows):
    rng = np.random.default_rng(rows)
    X = pd.DataFrame(rng.normal(size=(rows, 3)), columns=list("abc"))
    return X.assign(label=np.where(X["a"] + rng.normal(size=rows) > 0, "yes", "no"))


def add(corpus, name, rows):
    Location.from_path(f"{corpus}/{name}").write(table(rows).to_csv(index=False).encode())


@pytest.fixture
def corpus(tmp_path):
    for name, rows in [("a/t.csv", 40), ("b/t.csv", 60), ("c.csv", 90)]:
        add(tmp_path / "corpus", name, rows)
    return tmp_path / "corpus"


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def run(cli, corpus, store):
    def rebuild_command(*options, status=0, margin=100):
        command = ["rebuild", corpus, "--store", store, "--no-shipped", "--margin", margin]
        return cli(*command, "--json", *options, status=status).json

    return rebuild_command


def rows_by_name(store):
    return {one.name: one.rows for one in load_meta_model(store).sets}


def test_bad_tables_are_listed_and_namesakes_both_count(run, corpus, store):
    (corpus / "broken.arff").write_bytes(b"\x00\xff not a table")
    table(30).assign(label="same").to_csv(corpus / "flat.csv", index=False)
    summary = run(status=3)
    assert [failure["name"] for failure in summary["failed"]] == ["broken.arff", "flat.csv"]
    assert rows_by_name(store) == {"a/t.csv": 40, "b/t.csv": 60, "c.csv": 90}
    assert list(summary["scores"]) == ["curve", "paper", "k=1", "k=5", "sqrt(n)"]


def test_a_corpus_with_no_usable_table_leaves_the_model_alone(run, cli, corpus, store):
    run()
    (corpus / "manifest.csv").write_text("file\ngone.csv\n")
    assert "gone.csv" in cli("rebuild", corpus, "--store", store, status=2).err
    assert MetaStore.open(store).versions() == [1]


def test_only_new_content_and_new_settings_are_measured(run, corpus, store):
    assert run()["computed"] == 3
    (corpus / "c.csv").touch()
    again = run("--scheduler", "no cluster is needed")
    assert (again["status"], again["version"], again["computed"]) == ("unchanged", 1, 0)
    (corpus / "c.csv").rename(corpus / "d.csv")
    (corpus / "b/t.csv").unlink()
    add(corpus, "a/t.csv", 50)
    assert run()["computed"] == 1
    assert rows_by_name(store) == {"a/t.csv": 50, "d.csv": 90}
    (corpus / "manifest.csv").write_text("file,drop\na/t.csv,b\nd.csv,\n")
    assert run()["computed"] == 1


def test_own_tables_join_the_shipped_ones_by_default(cli, corpus, store):
    shown = cli("rebuild", corpus, "--store", store).out
    assert all(part in shown for part in ("PRED(4)", "Your tables alone", "Importance in curve"))
    assert len(load_meta_model(store).sets) == len(load_meta_model().sets) + 3


def test_one_table_gives_a_model_without_scores(cli, corpus, store):
    assert "no scores" in cli("rebuild", corpus / "c.csv", "--store", store, "--no-shipped").out
    assert cli("recommend", corpus / "c.csv", "--store", store, "--json").json["k"] >= 1


@pytest.mark.parametrize("split_rows", [60, 1000])
def test_the_curve_is_the_ten_fold_sweep_whole_or_split(
    run, corpus, store, monkeypatch, split_rows
):
    monkeypatch.setattr(rebuilding, "SPLIT_ROWS", split_rows)
    run()
    for one in load_meta_model(store).sets:
        data = table(one.rows)
        expected = sweep_k(data[list("abc")], data["label"], cv=10).scores["accuracy"]
        assert one.accuracy == expected.tolist()


def test_a_table_that_changes_in_mid_run_is_not_stored(corpus, store, monkeypatch):
    def change_first(request):
        add(corpus, "c.csv", 95)
        return 0

    monkeypatch.setattr(rebuilding, "_stored_size", change_first)
    assert "changed while" in rebuild(corpus, store, shipped=False).failed["c.csv"]
    assert len(MetaStore.open(store).result_keys()) == 2


def test_a_worse_model_is_held_back_until_someone_asks_for_it(run, cli, corpus, store, monkeypatch):
    run()
    add(corpus, "d.csv", 120)
    monkeypatch.setattr(meta_training, "compare", lambda old, new: (1.0, 1.6))
    for _ in range(2):
        summary = run(margin=0.5, status=4)
        assert (summary["status"], summary["version"], summary["current"]) == ("held back", 2, 1)
    assert "d.csv" not in rows_by_name(store)
    assert "held back" in cli("store", "versions", store).out
    assert run(margin=0.7)["current"] == 2


def test_a_rollback_outlasts_the_next_rebuild_and_pruning(run, cli, corpus, store):
    for rows in (100, 120, 140):
        add(corpus, "c.csv", rows)
        run()
    assert [cli("store", "rollback", store, "--json").json["current"] for _ in range(2)] == [2, 1]
    assert run()["status"] == "rolled back"
    pruned = cli("store", "prune", store, "--keep", 1, "--json").json
    assert pruned == {"removed_versions": [2], "removed_results": 1}
    assert rows_by_name(store)["c.csv"] == 100
    assert "no version 2" in cli("store", "rollback", store, "--to", 2, status=2).err
    cli("store", "rollback", store, "--to", 3)
    assert (run()["status"], run()["computed"]) == ("unchanged", 0)


def test_a_second_rebuild_at_once_steps_aside(run, cli, corpus, store):
    run()
    with lock_store(store):
        assert "Another run" in cli("rebuild", corpus, "--store", store, status=75).err
        assert len(rows_by_name(store)) == 3


def test_after_a_killed_client_only_the_rest_is_measured(run, corpus, store):
    run()
    add(corpus, "d.csv", 120)
    add(corpus, "e.csv", 150)
    killed = subprocess.run([sys.executable, "-c", KILLED_AFTER_ONE_RESULT, corpus, store])
    assert killed.returncode == -signal.SIGKILL
    assert len(rows_by_name(store)) == 3
    assert run()["computed"] == 1
    assert len(rows_by_name(store)) == 5


@pytest.mark.parametrize(
    ("file", "missing"), [("results", 1), ("paper-forest", 0), ("_knn-dask", 0), ("current", 0)]
)
def test_a_full_disk_leaves_the_current_model(run, cli, corpus, store, monkeypatch, file, missing):
    run()
    add(corpus, "d.csv", 120)
    write = Location.write

    def write_until_full(self, data):
        if file not in self.url.removeprefix(str(store)):
            return write(self, data)
        with self.replacing() as handle:
            handle.write(data[:10])
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Location, "write", write_until_full)
        command = "rebuild", corpus, "--store", store, "--no-shipped", "--margin", 100
        assert "No space left" in cli(*command, status=1).err
    assert len(rows_by_name(store)) == 3
    summary = run()
    assert (summary["computed"], summary["current"]) == (missing, 2)


def test_a_rebuild_replaces_a_damaged_model_and_damaged_results(run, store):
    run()
    (store / "versions/0001/curve-forest.parquet").write_bytes(b"PAR1")
    next((store / "results").iterdir()).write_text('{"accuracy": []}')
    summary = run()
    assert (summary["computed"], summary["current"]) == (1, 2)


def test_the_shipped_meta_data_is_what_this_release_measures(shared):
    shipped = {one.name: one for one in load_meta_model().sets}
    requests = {
        entry.name: TableRequest(entry.path, entry.target, entry.drop)
        for entry in list_corpus(shared / "corpus")
        if entry.name in ("uci/iris.arff", "weka/zoo.arff", "weka/schizo.arff")
    }
    assert len(requests) == 3
    for name, result in rebuilding.measure_corpus(requests):
        assert rebuilding.content_key(requests[name]) == shipped[name].key
        assert result.accuracy == pytest.approx(shipped[name].accuracy)
        assert result.features == pytest.approx(shipped[name].features)


def test_corpus_and_store_may_be_on_object_storage(s3):
    add(f"{s3}/corpus", "a.csv", 40)
    add(f"{s3}/corpus", "b.csv", 60)
    results = [rebuild(f"{s3}/corpus", f"{s3}/store", shipped=False) for _ in range(2)]
    assert [result.computed for result in results] == [["a.csv", "b.csv"], []]
    data = table(50)
    similar = recommend_k(data[list("abc")], data["label"], f"{s3}/store").similar
    assert set(similar["name"]) <= {"a.csv", "b.csv"}
