"""Files as users have them, through the commands: whole, and in shards and chunks."""

import json
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from knn_dask import KNNClassifier, load_model

CASES = Path(__file__).parents[2] / "cases"
QUICK = ("--effort", "quick")
PLAIN = ("--rule", "knn", "--k", "3")


@pytest.fixture(params=["whole", "in pieces"])
def run(request, cli, tmp_path):
    """Fits one file and predicts another. Gives the report, the predictions and the notes."""

    def run(train, new=None, *options):
        train, new = CASES / train, CASES / (new or train)
        model, out = tmp_path / "model", tmp_path / "out.csv"
        shards = chunks = ()
        if request.param == "in pieces":
            rows = max(train.read_bytes().count(b"\n") // 2, 4)
            shards, chunks = ("--shard-rows", rows), ("--chunk-rows", rows - 1)
        fitted = cli("fit", train, "--model", model, "--json", *shards, *options)
        cli("predict", model, new, "--out", out, *chunks)
        return json.loads(fitted.out), pd.read_csv(out)["prediction"], fitted.out + fitted.err

    return run


def kinds(report):
    return {column["name"]: column["kind"] for column in report["columns"]}


def labels(name):
    return pd.read_csv(CASES / name).iloc[:, -1]


@pytest.mark.parametrize(
    ("name", "expected", "classes"),
    [
        ("money.csv", {"a": "number", "b": "number"}, ["no", "yes"]),
        ("percent.csv", {"a": "number", "b": "number"}, ["no", "yes"]),
        ("single-quotes.csv", {"size": "number", "grade": "number"}, ["no", "yes"]),
        ("repeated-name.csv", {"score": "number", "x": "number"}, ["no", "yes"]),
        ("r-na-label.csv", {"x": "number"}, ["no", "yes"]),
        ("label-case.csv", {"a": "number", "b": "number"}, ["No", "yes"]),
        ("id-from-1001.csv", {"x": "number"}, ["a", "b"]),
        ("id-shuffled-index.csv", {"x": "number"}, ["a", "b"]),
        ("id-one-repeat.csv", {"a": "number", "b": "number"}, ["no", "yes"]),
    ],
)
def test_columns_and_classes(run, name, expected, classes):
    report, predicted, _ = run(name, None, *PLAIN)
    assert kinds(report) == expected
    assert sorted(set(predicted)) == classes


@pytest.mark.parametrize("case", ["flag", "postcode"])
def test_categories_match_across_spellings(run, tmp_path, case):
    new = f"{case}-new.csv"
    assert list(run(f"{case}-train.csv", new, *PLAIN)[1]) == list(labels(new))
    assert list(load_model(tmp_path / "model").predict(pd.read_csv(CASES / new))) == list(
        labels(new)
    )


def test_a_column_that_was_empty_has_no_effect(run, tmp_path):
    _, predicted, _ = run("empty-column-train.csv", "empty-column-new.csv", *PLAIN)
    train = pd.read_csv(CASES / "empty-column-train.csv")
    without = KNNClassifier(3).fit(train[["x"]], train["label"])
    assert list(predicted) == list(without.predict(pd.DataFrame({"x": [0.5]})))


def test_the_sheet_with_the_wanted_columns_is_read(run):
    report, predicted, notes = run("second-sheet.xlsx", None, "--target", "label", *PLAIN)
    assert (kinds(report), set(predicted)) == ({"x": "number"}, {"no", "yes"})
    assert "Notes" in notes


@pytest.mark.parametrize("name", ["free-text.csv", "text-with-id.csv"])
@pytest.mark.parametrize("rule", [PLAIN, ()], ids=["knn", "auto"])
def test_the_words_of_new_texts_are_used(run, tmp_path, name, rule):
    table = pd.read_csv(CASES / name)
    new = table.sample(frac=0.25, random_state=0)
    table.drop(new.index).to_csv(tmp_path / "train.csv", index=False)
    new.to_csv(tmp_path / "new.csv", index=False)
    report, predicted, _ = run(tmp_path / "train.csv", tmp_path / "new.csv", *rule)
    assert "text" in kinds(report).values()
    assert list(predicted) == list(new.iloc[:, -1])


def test_a_column_can_be_named_as_text(run):
    report, predicted, _ = run("postcode-train.csv", None, "--text", "c", *PLAIN)
    assert kinds(report)["c"] == "text"
    assert list(predicted) == list(labels("postcode-train.csv"))


def test_weekends_are_known_beyond_the_training_dates(run):
    assert list(run("weekend-train.csv", "weekend-new.csv")[1]) == list(labels("weekend-new.csv"))


@pytest.mark.parametrize(
    ("step", "label"),
    [("7h", lambda t: (t.hour >= 9) & (t.hour < 17)), ("29h", lambda t: t.month.isin([12, 1, 2]))],
    ids=["hour", "season"],
)
def test_hours_and_seasons_are_known_beyond_the_training_dates(run, tmp_path, step, label):
    times = pd.date_range("2020-01-01", periods=1200, freq=step)
    table = pd.DataFrame({"at": times, "y": label(times)})
    table[:900].to_csv(tmp_path / "train.csv", index=False)
    table[900:].to_csv(tmp_path / "new.csv", index=False)
    predicted = run(tmp_path / "train.csv", tmp_path / "new.csv", *QUICK)[1]
    assert np.mean(predicted.to_numpy() == table["y"][900:]) > 0.98


@pytest.mark.parametrize("name", ["us-dates.csv", "money.csv"])
def test_pandas_frames_are_read_as_the_commands_read_them(run, tmp_path, name):
    run(name, None, *PLAIN)
    frame = pd.read_csv(CASES / name)
    X, y = frame.iloc[:, :-1], frame.iloc[:, -1]
    loaded = load_model(tmp_path / "model").kneighbors(X[:5])[0]
    np.testing.assert_array_equal(KNNClassifier(3).fit(X, y).kneighbors(X[:5])[0], loaded)


def test_a_query_in_another_unit_is_refused(cli, tmp_path):
    cli("fit", CASES / "money.csv", "--model", tmp_path / "m", *PLAIN)
    failed = cli(
        "predict", tmp_path / "m", CASES / "percent.csv", "--out", tmp_path / "p.csv", status=2
    )
    assert "percent.csv, row 2, column 'a'" in failed.err


def test_an_embedding_gives_the_distances_of_its_numbers(cli, tmp_path):
    vectors = np.random.default_rng(0).normal(size=(40, 4)).astype(np.float32)
    y = vectors[:, 0] > 0
    path = tmp_path / "t.parquet"
    pd.DataFrame({"vector": list(vectors), "y": y}).to_parquet(path)
    cli("fit", path, "--model", tmp_path / "m", "--shard-rows", 15, *PLAIN)
    cli("predict", tmp_path / "m", path, "--out", tmp_path / "p.csv", "--chunk-rows", 7)
    assert list(pd.read_csv(tmp_path / "p.csv")["prediction"]) == list(y)
    found = load_model(tmp_path / "m").kneighbors(pd.read_parquet(path))[0]
    np.testing.assert_array_equal(found, KNNClassifier(3).fit(vectors, y).kneighbors(vectors)[0])


def test_several_files_are_one_table(cli, tmp_path):
    paths = [CASES / "postcode-train.csv", CASES / "postcode-new.csv"]
    report = json.loads(cli("fit", *paths, "--model", tmp_path / "m", "--json", *PLAIN).out)
    assert report["rows"] == 40


@pytest.mark.parametrize(
    "command", [("sweep",), ("profile",), ("recommend",), ("evaluate", "--rules", "knn")]
)
def test_every_command_reads_text(cli, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    out = ("--out", "study") if command[0] == "evaluate" else ()
    assert json.loads(cli(*command, CASES / "free-text.csv", "--json", *out).out)


@pytest.mark.parametrize("kind", [np.array, np.ndarray.tolist])
def test_lists_that_dask_has_turned_into_text_are_read_back(kind):
    vectors = np.random.default_rng(0).normal(size=(40, 12)).round(6)
    X = pd.DataFrame({"vector": [None, *map(kind, vectors[1:])]})
    y = vectors[:, 0] > 0
    lazy = dd.from_pandas(X, npartitions=2)
    expected = KNNClassifier(3).fit(X, y).predict_proba(X)
    model = KNNClassifier(3).fit(lazy, y)
    np.testing.assert_allclose(model.predict_proba(X), expected)
    np.testing.assert_allclose(model.predict_proba(lazy).compute(), expected)
