"""Each storage operation of each command is spoiled in turn, in a way that a seed picks."""

import itertools
import random
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyClassifier

from knn_dask.common.errors import RunError
from knn_dask.metamodel import training as meta_training
from knn_dask.metamodel.store import MetaStore
from knn_dask.parallel.scheduler import use_scheduler
from knn_dask.storage.folders import open_folder
from knn_dask.storage.locations import Location
from knn_dask.study.splits import Splitting
from knn_dask.tables.files.table import TableRequest
from knn_dask.workflows import evaluate as evaluating
from knn_dask.workflows.fit import fit
from knn_dask.workflows.predict.run import predict
from knn_dask.workflows.rebuild import rebuild
from knn_dask.workflows.store_versions import roll_back
from tests.faulty import FAULTS, Killed, ObjectStore, spoil_disk

ANY_VERSION = 99


def put_table(url, rows):
    x = np.random.default_rng(rows).integers(9, size=rows)
    frame = pd.DataFrame({"x": x, "label": np.resize(["a", "b"], rows)})
    Location.from_path(url).write(frame.to_csv(index=False).encode())


def folder_content(url, kind):
    folder = open_folder(url, kind, ANY_VERSION)
    return {name: folder.read_bytes(name) for name in folder.names()}


class Fit:
    """A command: `prepare` leaves an old result, `run` makes the new, `result` reads either."""

    def __init__(self, root):
        self.root = root

    def prepare(self):
        put_table(f"{self.root}/t.csv", 6)
        Fit.run(self)
        put_table(f"{self.root}/t.csv", 8)

    def run(self):
        fit(TableRequest(f"{self.root}/t.csv"), f"{self.root}/model", "knn", n_neighbors=1)

    def result(self):
        return folder_content(f"{self.root}/model", "model")


class Predict(Fit):
    out = "out"

    def prepare(self):
        super().prepare()
        self.run()
        put_table(f"{self.root}/t.csv", 6)

    def run(self):
        predict(f"{self.root}/model", f"{self.root}/t.csv", f"{self.root}/{self.out}", chunk_rows=3)

    def result(self):
        return folder_content(f"{self.root}/out", "predictions")


class PredictCsv(Predict):
    out = "out.csv"

    def result(self):
        return Location.from_path(f"{self.root}/out.csv").read()


class Evaluate(Fit):
    def prepare(self):
        put_table(f"{self.root}/corpus/a.csv", 8)
        self.run()
        put_table(f"{self.root}/corpus/a.csv", 12)

    def run(self):
        rules, splitting = {"dummy": DummyClassifier()}, Splitting(holdout=0.5)
        evaluating.evaluate(f"{self.root}/corpus", rules, f"{self.root}/out", splitting=splitting)

    def result(self):
        folder = open_folder(f"{self.root}/out", "study", ANY_VERSION)
        scores = folder.read_table("scores.parquet").select(["dataset", "test_rows", "accuracy"])
        return list(folder_content(f"{self.root}/out", "study")), scores.to_pydict()


class Rebuild(Fit):
    def prepare(self):
        put_table(f"{self.root}/corpus/a.csv", 20)
        self.run()
        put_table(f"{self.root}/corpus/b.csv", 30)

    def run(self):
        done = rebuild(f"{self.root}/corpus", f"{self.root}/store", shipped=False, margin=100)
        assert not done.failed

    def result(self):
        store = MetaStore.open(f"{self.root}/store")
        names = store.open_version().read_table("meta-data.parquet")["name"]
        return store.pointer(), names.to_pylist()


class RebuildRolledBack(Rebuild):
    """Nothing may change: not the current version, and not the history."""

    def prepare(self):
        super().prepare()
        self.run()
        roll_back(f"{self.root}/store")


class Disk:
    def __init__(self, folder):
        self.root, self.copy = str(folder / "root"), folder / "copy"

    def remember(self):
        shutil.copytree(self.root, self.copy)

    def restore(self):
        shutil.rmtree(self.root)
        shutil.copytree(self.copy, self.root)


class Objects:
    def __init__(self, folder):
        self.root = "objects://bucket"
        ObjectStore.objects.clear()

    def remember(self):
        self.copy = dict(ObjectStore.objects)

    def restore(self):
        ObjectStore.objects.clear()
        ObjectStore.objects.update(self.copy)


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    """Drawing and training take most of a run's time, and touch no storage."""

    def once(function):
        def remembered(*arguments):
            key = repr(arguments)
            if key not in answers:
                answers[key] = function(*arguments)
            return answers[key]

        answers = {}
        return remembered

    monkeypatch.setattr(evaluating, "report_files", lambda study: {"report.html": b"report"})
    monkeypatch.setattr(meta_training, "TREES", 2)
    for name in ("train", "held_out_regrets", "compare"):
        monkeypatch.setattr(meta_training, name, once(getattr(meta_training, name)))
    with use_scheduler("threads", workers=1):
        yield
    FAULTS.arm(None, None)


def layout(root):
    """The files, without their random names. Most faults leave what an earlier one has left."""
    return sorted(re.sub("[0-9a-f]{8,}", "*", name) for name in Location.from_path(root).files())


def status_of(command):
    try:
        command.run()
    except RunError as error:
        return error.exit_status
    except Killed:
        return "killed"
    return 0


@pytest.mark.parametrize(
    ("kind", "place"),
    [
        *itertools.product([Fit, Predict, PredictCsv, Evaluate, Rebuild], [Disk, Objects]),
        (RebuildRolledBack, Objects),
    ],
)
def test_no_fault_leaves_a_partial_result(tmp_path, monkeypatch, kind, place):
    storage = place(tmp_path)
    command = kind(storage.root)
    if place is Disk:
        spoil_disk(monkeypatch)
    command.prepare()
    storage.remember()
    old = command.result()
    command.run()
    new = command.result()
    assert (old == new) == (kind is RebuildRolledBack)
    chance, failures, rerun_from = random.Random(0), 0, []
    for number in itertools.count():
        storage.restore()
        FAULTS.arm(number, how := chance.choice(["fail", "lose the answer", "kill"]))
        status, struck = status_of(command), FAULTS.struck
        FAULTS.arm(None, None)
        if struck is None:
            break
        context = f"{how} {struck}"
        assert status in (0, 1, "killed"), context
        found = command.result()
        assert found in ([old, new] if status else [new]), context
        failures += status != 0
        if (state := (layout(storage.root), found == new)) not in rerun_from:
            rerun_from.append(state)
            command.run()
            assert command.result() == new, context
    assert failures > 0.8 * number > 10
