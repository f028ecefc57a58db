"""`knn-dask neighbors`."""

import numpy as np
import pandas as pd
import pytest

from knn_dask import NearestNeighbors, load_model, save_model
from knn_dask.workflows.predict import parts
from tests import made

PAIR_COLUMNS = ["row", "rank", "neighbor_row", "distance"]


@pytest.fixture
def files(tmp_path, monkeypatch):
    X, y, queries = made.mixed(0)
    X.assign(name=[f"{i:03}" for i in range(90)]).to_csv(tmp_path / "reference.csv", index=False)
    X.assign(name=[f"={i}" for i in range(90)], y=y).to_parquet(tmp_path / "labelled.parquet")
    queries.assign(name=[f"q{i}" for i in range(20)]).to_parquet(
        tmp_path / "new.parquet", index=False
    )
    monkeypatch.chdir(tmp_path)
    return X, queries


def assert_pairs(path, distances, rows):
    query, place = np.nonzero(rows >= 0)
    expected = np.c_[query, place + 1, rows[query, place], distances[query, place]]
    np.testing.assert_allclose(pd.read_parquet(path)[PAIR_COLUMNS], expected, atol=1e-9)


@pytest.mark.parametrize("shards", [[], ["--shard-rows", 25]])
@pytest.mark.parametrize("same", [None, "colour"])
@pytest.mark.parametrize("is_self", [True, False])
def test_it_equals_the_estimator(cli, files, shards, same, is_self):
    X, queries = files
    tables = ["reference.csv"] if is_self else ["reference.csv", "new.parquet"]
    options = ["--same", same] if same else []
    cli("neighbors", *tables, "--out", "out", "--id", "name", "--chunk-rows", 7, *shards, *options)
    assert_pairs(
        "out", *NearestNeighbors(same=same).fit(X).kneighbors(None if is_self else queries)
    )
    pairs = pd.read_parquet("out")
    assert list(pairs["neighbor_id"]) == [f"{row:03}" for row in pairs["neighbor_row"]]
    assert list(pairs["id"]) == [f"{row:03}" if is_self else f"q{row}" for row in pairs["row"]]


def test_a_distance_limit_and_more_neighbours_than_rows(cli, files):
    X, _ = files
    options = "--drop", "name", "-k", 500, "--max-distance", 0.1, "--json"
    result = cli("neighbors", "reference.csv", "--out", "out", *options).json
    distances, rows = NearestNeighbors(89).fit(X).kneighbors()
    rows[distances > 0.1] = -1
    assert_pairs("out", distances, rows)
    assert result["pairs"] == (rows >= 0).sum()
    assert result["without_neighbors"] == (rows[:, 0] < 0).sum() > 0


@pytest.mark.parametrize("shards", [[], ["--shard-rows", 40]])
def test_a_model_is_searched_in_its_own_distance(cli, files, shards):
    X, queries = files
    cli("fit", "labelled.parquet", "--model", "m", "--id", "name", "--effort", "quick", *shards)
    model = load_model("m")
    cli("neighbors", "m", "new.parquet", "--out", "out")
    assert_pairs("out", *model.kneighbors(queries))
    cli("neighbors", "m", "--out", "out")
    assert_pairs("out", *model.kneighbors())
    cli("neighbors", "m", "--out", "pairs.csv", "--same", "count", "-k", 2)
    pairs = pd.read_csv("pairs.csv")
    counts = X["count"].to_numpy()
    np.testing.assert_array_equal(counts[pairs["row"]], counts[pairs["neighbor_row"]])
    assert list(pairs["id"]) == [f"'={row}" for row in np.repeat(np.arange(90), 2)]


def test_rows_keep_their_numbers_after_a_removal(cli, files):
    cli("fit", "labelled.parquet", "--model", "m", "--id", "name", "-k", 3)
    cli("remove", "m", "--rows", "0-4")
    cli("neighbors", "m", "--out", "out", "-k", 1)
    pairs = pd.read_parquet("out")
    assert list(pairs["row"]) == list(range(5, 90))
    assert (pairs["neighbor_row"] >= 5).all()
    assert (pairs["neighbor_row"] != pairs["row"]).all()


def test_a_saved_index_serves_only_the_join(cli, files):
    X, queries = files
    model = NearestNeighbors(same="colour").fit(X)
    save_model(model, "index")
    cli("neighbors", "index", "new.parquet", "--out", "out")
    assert_pairs("out", *model.kneighbors(queries))
    for command in ["predict", "index", "new.parquet", "--out", "p"], ["suspects", "index"]:
        assert "has no labels" in cli(*command, status=2).err


def test_similar_texts_are_neighbours(cli, tmp_path):
    rng = np.random.default_rng(0)
    topics = [
        ["printer", "toner", "paper", "jam", "tray"],
        ["invoice", "refund", "payment", "card", "charge"],
    ]
    texts = [f"the {' '.join(rng.choice(topics[i % 2], 6))} of ticket {i}" for i in range(200)]
    pd.DataFrame({"note": texts}).to_csv(tmp_path / "notes.csv", index=False)
    cli("neighbors", tmp_path / "notes.csv", "--out", tmp_path / "out", "--scale", "none")
    pairs = pd.read_parquet(tmp_path / "out")
    assert (pairs["row"] % 2 == pairs["neighbor_row"] % 2).mean() > 0.9
    arguments = "neighbors", tmp_path / "notes.csv", "--out", tmp_path / "out", "--same", "note"
    assert "--nominal" in cli(*arguments, status=2).err


@pytest.mark.parametrize(("chunk_rows", "resumed"), [(10, 30), (15, 0)])
def test_an_interrupted_run_resumes(cli, files, monkeypatch, chunk_rows, resumed):
    write = parts.write_part

    def fail_from_row_30(folder, start, *rest):
        if start >= 30:
            raise OSError("The disk is full.")
        return write(folder, start, *rest)

    arguments = "neighbors", "reference.csv", "--drop", "name", "--out", "out", "--json"
    with monkeypatch.context() as patched:
        patched.setattr(parts, "write_part", fail_from_row_30)
        cli(*arguments, "--chunk-rows", 10, status=1)
    assert cli(*arguments, "--chunk-rows", chunk_rows).json["resumed_rows"] == resumed
    assert_pairs("out", *NearestNeighbors().fit(files[0]).kneighbors())


def test_a_job_file(cli, files, tmp_path):
    step = '[[step]]\ncommand = "neighbors"\nreference = "reference.csv"\nid = "name"\n'
    (tmp_path / "job.toml").write_text(f'{step}k = 2\nout = "out"\n')
    cli("run", "job.toml")
    assert_pairs("out", *NearestNeighbors(2).fit(files[0]).kneighbors())


def test_on_a_cluster(cli, files, client):
    X, queries = files
    options = "--drop", "name", "--same", "colour", "--shard-rows", 30, "--chunk-rows", 8
    model = NearestNeighbors(same="colour").fit(X)
    for tables, asked in [([], None), (["new.parquet"], queries)]:
        cli("neighbors", "reference.csv", *tables, "--out", "out", *options)
        assert_pairs("out", *model.kneighbors(asked))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["reference.csv", "-k", "0"], "-k must be"),
        (["reference.csv", "--max-distance", "-1"], "at least 0"),
        (["reference.csv", "--same", "color"], "did you mean 'colour'"),
        (["reference.csv", "--id", "key"], "no such column"),
        (["reference.csv", "--drop", "count,colour,length,name"], "no column"),
        (["labelled.parquet", "new.parquet", "--id", "name"], "leave it out with --drop"),
        (["reference.csv", "--same", "name", "--id", "name"], "leaves out"),
        (["absent.csv"], "does not exist"),
    ],
)
def test_a_mistake_writes_nothing(cli, files, tmp_path, arguments, message):
    before = set(tmp_path.iterdir())
    assert message in cli("neighbors", *arguments, "--out", "out", status=2).err
    assert set(tmp_path.iterdir()) == before
