"""After `remove`, a model is the one that the other rows would have given."""

import pickle
import shutil
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from sklearn.base import clone

from knn_dask import (
    AutoKNNClassifier,
    AutoKNNRegressor,
    FuzzyKNNClassifier,
    InputError,
    KNNClassifier,
    KNNRegressor,
    NeutrosophicKNNClassifier,
    load_model,
    save_model,
)

N_ROWS = 240
GONE = [3, 77, 200]
SECRET_NUMBER = 0.123456789
ESTIMATORS = [
    AutoKNNClassifier(effort="quick"),
    AutoKNNRegressor(effort="quick"),
    KNNRegressor(scale="rank"),
    FuzzyKNNClassifier(5, init="keller"),
    NeutrosophicKNNClassifier(5),
]


def table(estimator):
    """Only the rows that are to go have the town Aardvark, a gap among the towns, or class c."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=N_ROWS), "town": rng.choice(["b", "c", "d"], N_ROWS)})
    y = X["x"] + (X["town"] == "c") + 0.3 * rng.normal(size=N_ROWS)
    X.loc[GONE, "town"] = ["Aardvark", None, "Aardvark"]
    X.loc[GONE[0], "x"] = SECRET_NUMBER
    if "Classifier" in type(estimator).__name__:
        y = pd.Series(np.where(y > 0.3, "yes", "no"))
        y[GONE[:2]] = "maybe"
    return X, y, pd.Series([f"person-{i}" for i in range(N_ROWS)])


def answers(model, X):
    return getattr(model, "predict_proba", model.predict)(X)


def stored_bytes(folder):
    """Every file's content, with Parquet uncompressed."""
    content = b"".join(path.read_bytes() for path in folder.rglob("*.json"))
    for path in folder.rglob("*.parquet"):
        for column in pq.read_table(path).columns:
            content += b"".join(map(bytes, filter(None, column.combine_chunks().buffers())))
    return content


@pytest.mark.parametrize("shards", [0, 3])
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_it_equals_a_fit_without_the_rows(estimator, shards, tmp_path):
    X, y, ids = table(estimator)
    model = clone(estimator).fit(dd.from_pandas(X, shards) if shards else X, y, ids=ids)
    save_model(model, tmp_path / "before")
    save_model(load_model(tmp_path / "before").remove(GONE[0], ids[GONE[1:]]), tmp_path / "after")
    model, fresh = load_model(tmp_path / "after"), clone(estimator).fit(X.drop(GONE), y.drop(GONE))
    np.testing.assert_allclose(answers(model, X), answers(fresh, X), atol=1e-9)
    assert model.scored_rows_ == fresh.scored_rows_
    shown = model.explain(X[:40])
    assert list(shown["id"]) == list(ids[shown["row"]])
    for secret in b"Aardvark", b"person-77", np.float64(SECRET_NUMBER).tobytes():
        assert secret in stored_bytes(tmp_path / "before")
        assert secret not in stored_bytes(tmp_path / "after")
    assert b"maybe" not in stored_bytes(tmp_path / "after")


@pytest.mark.parametrize("role", ["groups", "time", "sample_weight"])
def test_groups_times_and_weights_follow_their_rows(role):
    estimator = AutoKNNRegressor(effort="quick")
    X, y, _ = table(estimator)
    values = pd.Series(1 + np.arange(N_ROWS) // 4)
    gone = [*range(12), 100]
    model = clone(estimator).fit(X, y, **{role: values}).remove(gone)
    fresh = estimator.fit(X.drop(gone), y.drop(gone), **{role: values.drop(gone)})
    np.testing.assert_array_equal(model.predict(X), fresh.predict(X))
    assert model.expected_rmse_ == fresh.expected_rmse_


def test_the_topics_of_dirty_categories_are_learned_again():
    rng = np.random.default_rng(0)
    words = ["senior", "junior", "nurse", "driver", "teacher", "clerk", "night", "chief"]
    X = pd.DataFrame({"job": pd.Categorical(" ".join(rng.choice(words, 3)) for _ in range(200))})
    y = X["job"].str.contains("nurse")
    model = AutoKNNClassifier(effort="quick").fit(X, y).remove(range(50))
    fresh = AutoKNNClassifier(effort="quick").fit(X[50:], y[50:])
    assert fresh.model_.schema.columns[0].topics
    assert model.model_.schema == fresh.model_.schema
    np.testing.assert_allclose(model.predict_proba(X), fresh.predict_proba(X), atol=1e-9)


@pytest.mark.parametrize("shards", [0, 3])
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_keeping_what_was_learned_still_erases_the_rows(estimator, shards, tmp_path):
    X, y, ids = table(estimator)
    model = clone(estimator).fit(dd.from_pandas(X, shards) if shards else X, y, ids=ids)
    baseline = model.model_.baseline
    save_model(model.remove(GONE, relearn=False), tmp_path / "model")
    assert model.model_.baseline is baseline
    loaded = load_model(tmp_path / "model")
    np.testing.assert_allclose(answers(loaded, X), answers(model, X), atol=1e-9)
    assert not np.isin(loaded.kneighbors(X)[1], GONE).any()
    assert not np.isin(loaded.model_.estimate.held_out.row_numbers, GONE).any()
    assert loaded.unfamiliar(X).mean() < 0.1
    for secret in b"Aardvark", b"person-77":
        assert secret not in stored_bytes(tmp_path / "model")
    fresh = clone(estimator).fit(X.drop(GONE), y.drop(GONE))
    np.testing.assert_allclose(
        answers(loaded.update(relearn=True), X), answers(fresh, X), atol=1e-9
    )


@pytest.mark.parametrize("relearn", [True, False])
def test_a_pickle_keeps_nothing_of_the_rows(relearn):
    X, y, ids = table(AutoKNNRegressor())
    model = AutoKNNRegressor(effort="quick").fit(X, y, ids=ids)
    model.contributions(X[:2])
    pickled = pickle.dumps(model.remove(GONE, relearn=relearn))
    assert b"Aardvark" not in pickled
    assert b"person-77" not in pickled


def test_a_class_that_goes_takes_its_weight_along():
    X, y, _ = table(KNNClassifier())
    model = KNNClassifier(5, class_weight={"maybe": 9, "yes": 2}).fit(X, y).remove(GONE)
    assert model.class_weight == {"yes": 2}
    assert list(model.classes_) == ["no", "yes"]


def test_no_number_is_used_again():
    model = KNNRegressor(1).fit([[0], [1], [2]], [0.0, 1.0, 2.0]).remove(2)
    with pytest.warns(UserWarning, match="refit"):
        model.update([[9]], [9.0])
    assert model.kneighbors([[9]])[1].item() == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"ids": [10, 999]}, "identifier '999'"),
        ({"ids": [10, None]}, "identifier 'nan'"),
        ({"rows": [0, 7]}, "number '7'"),
        ({"rows": [-1]}, "number '-1'"),
        ({"rows": [True, False, False, False]}, "takes the numbers"),
        ({"rows": range(4)}, "every row"),
        ({"rows": [0, 1]}, "only 2 training rows"),
        ({"rows": [0, 1], "relearn": False}, "k of 3"),
        ({}, "Give the rows"),
    ],
)
def test_a_mistake_changes_nothing(arguments, message):
    model = KNNRegressor(3).fit([[0], [1], [2], [3]], [0.0, 1.0, 2.0, 3.0], ids=[10, 11, 12, 12])
    with pytest.raises(InputError, match=message):
        model.remove(**arguments)
    assert model.predict([[0.0], [3.0]]).tolist() == [0.0, 3.0]


def test_an_identifier_takes_all_its_rows_whatever_its_type():
    for given in 12, "12", [12.0]:
        model = KNNRegressor(1).fit([[0], [1], [2], [3]], np.arange(4.0), ids=[10, 11, 12, 12])
        assert model.remove(ids=given).predict([[3]]) == [1.0]


@pytest.mark.parametrize(
    ("ids", "line"),
    [
        ([1.0, np.nan, 10000000007.0], "10000000007"),
        (["a", "b", 'Doe, "J"'], '"Doe, ""J"""'),
        (pd.date_range("2020-01-03", periods=3), "2020-01-05"),
    ],
)
def test_identifiers_as_people_write_them(cli, tmp_path, monkeypatch, ids, line):
    monkeypatch.chdir(tmp_path)
    frame = pd.DataFrame({"name": ids, "x": [0.5, 1.5, 2.5], "y": [0.1, 1.2, 2.3]})
    frame.to_parquet("train.parquet")
    cli("fit", "train.parquet", "--model", "m", "--id", "name", "-k", 1, "--task", "regression")
    save_model(KNNRegressor(1).fit(frame[["x"]], frame["y"], ids=ids), "python")
    Path("ids.csv").write_text(line)
    for folder in "m", "python":
        cli("remove", folder, "--ids", "ids.csv")
        assert load_model(folder).predict(frame[2:]) == [1.2]


def test_the_command_and_later_updates(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y, ids = table(KNNClassifier())
    frame = X.assign(name=ids, y=y)
    frame[:220].to_csv("train.csv", index=False)
    cli("fit", "train.csv", "--model", "m", "--id", "name", "-k", 5)
    Path("ids.txt").write_bytes(b"\xef\xbb\xbfperson-3\r\n person-999\r\n")
    assert "'person-999'" in cli("remove", "m", "--ids", "ids.txt", status=2).err
    Path("ids.txt").write_text("\n")
    assert cli("remove", "m", "--ids", "ids.txt", "--json").json["rows"] == 220
    Path("ids.txt").write_bytes(b"\xef\xbb\xbfperson-3\r\n\r\n person-77 \r\n")
    done = cli("remove", "m", "--ids", "ids.txt", "--rows", "200", "--json")
    assert (done.json["removed_rows"], done.json["rows"]) == (3, 217)
    assert "changed copy" in done.err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["ids.txt", "m", "train.csv"]
    assert cli("update", "m", "train.csv", "--json").json["added_rows"] == 0
    frame.to_csv("train.csv", index=False)
    assert cli("update", "m", "train.csv", "--json").json["added_rows"] == 20
    assert b"Aardvark" not in stored_bytes(tmp_path / "m")


@pytest.mark.parametrize("is_erased_there", [False, True])
def test_a_grown_file_adds_only_its_new_rows(cli, tmp_path, monkeypatch, is_erased_there):
    monkeypatch.chdir(tmp_path)
    X, y, _ = table(KNNClassifier())
    X.assign(y=y)[:220].to_csv("train.csv", index=False)
    cli("fit", "train.csv", "--model", "m", "-k", 5)
    assert "--relearn" in cli("remove", "m", "--rows", "0,77", "--keep-learned").err
    assert cli("remove", "m", "--rows", "76-78,219", "--json").json["removed_rows"] == 3
    erased = [0, 76, 77, 78, 219] if is_erased_there else []
    X.assign(y=y).drop(erased).to_csv("train.csv", index=False)
    assert cli("update", "m", "train.csv", "--json").json["added_rows"] == 20


DESCRIPTIONS = sorted((Path(__file__).parents[1] / "stored").glob("*/*/model.json"))
STORED = [path for path in DESCRIPTIONS if path.parent.name != "neighbors"]


@pytest.mark.parametrize("description", STORED, ids=lambda path: "/".join(path.parts[-3:-1]))
def test_a_row_can_be_removed_from_a_model_of_an_earlier_release(description, tmp_path):
    model = load_model(shutil.copytree(description.parent, tmp_path / "model"))
    n_rows = model.model_.n_rows
    row = model.suspects(1)["row"].item()
    if model.model_.origin.metadata_lost_by:
        with pytest.raises(InputError, match="cannot relearn"):
            model.remove(row)
        return
    save_model(model.remove(row), tmp_path / "model")
    assert load_model(tmp_path / "model").model_.n_rows == n_rows - 1
