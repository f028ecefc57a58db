"""A model relearns from its own rows: when asked, or when added rows could not take effect."""

import json
import shutil
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from knn_dask import (
    AutoKNNClassifier,
    AutoKNNRegressor,
    InputError,
    KNNClassifier,
    KNNRegressor,
    RefitWarning,
    load_model,
    read_table,
    save_model,
)
from knn_dask.estimators.base import estimate_of
from tests.inspection.tables import loans, prices

TESTS = Path(__file__).parents[1]
X, y = prices(0, 300)
QUERIES = prices(1, 30)[0]
_random = np.random.default_rng(0)
METADATA = pd.DataFrame(
    {
        "groups": _random.integers(0, 60, 300),
        "time": pd.Timestamp("2024-01-01") + pd.to_timedelta(_random.integers(0, 200, 300), "D"),
        "sample_weight": _random.integers(0, 4, 300),
    }
)

pytestmark = pytest.mark.filterwarnings("ignore:A refit is due", "error:Relearned")


def reloaded(model, folder):
    save_model(model, folder)
    return load_model(folder)


def assert_same(model, expected, queries=QUERIES):
    assert estimate_of(model).method == estimate_of(expected).method
    assert estimate_of(model).scores == pytest.approx(estimate_of(expected).scores)
    found, wanted = (getattr(m, "predict_proba", m.predict)(queries) for m in (model, expected))
    np.testing.assert_allclose(found, wanted)


@pytest.mark.parametrize("shards", [0, 3])
@pytest.mark.parametrize("model", [KNNRegressor(), AutoKNNRegressor(effort="quick")], ids=repr)
def test_with_no_rows_added_it_gives_the_model_of_fit(model, shards, tmp_path):
    table = dd.from_pandas(X, npartitions=shards) if shards else X
    model.fit(table, y, ids=np.arange(300) + 1000, **METADATA)
    relearned = reloaded(model, tmp_path / "m").update(relearn=True)
    assert_same(relearned, model)
    assert relearned.model_.n_shards == model.model_.n_shards
    pd.testing.assert_frame_equal(relearned.explain(QUERIES), model.explain(QUERIES))


def test_texts_class_weights_and_the_choice_of_no_time_are_kept(tmp_path):
    table, labels = loans(0, 200)
    words = np.array(
        ["late", "early", "paid", "debt", "car", "home", "loan", "bank", "rate", "term"]
    )
    table["note"] = [" ".join(_random.choice(words, 12)) for _ in range(200)]
    model = AutoKNNClassifier(scoring="balanced_accuracy").fit(table, labels, time=False)
    relearned = reloaded(model, tmp_path / "m").update(relearn=True)
    assert_same(relearned, model, table[:20])
    metadata = relearned.update(table[:3], labels[:3]).model_.metadata
    np.testing.assert_array_equal(metadata.text_hashes[200:], metadata.text_hashes[:3])
    assert not metadata.detect_time


@pytest.mark.parametrize("shards", [0, 2])
def test_added_rows_take_their_place_among_the_groups_and_times(shards, tmp_path):
    whole = KNNRegressor().fit(X, y, **METADATA)
    first = dd.from_pandas(X[:200], npartitions=shards) if shards else X[:200]
    model = reloaded(KNNRegressor().fit(first, y[:200], **METADATA[:200]), tmp_path / "a")
    shuffled = 200 + np.random.default_rng(1).permutation(100)
    one, two = shuffled[:70], shuffled[70:]
    model.update(X.iloc[one], y.iloc[one], **METADATA.iloc[one])
    assert model.refit_due_
    model = reloaded(model, tmp_path / "b")
    as_text = METADATA.iloc[two].astype({"groups": str, "time": str})
    model.update(X.iloc[two], y.iloc[two], relearn=True, **as_text)
    assert_same(model, whole)
    assert model.refit_due_ == []


def test_rows_without_a_group_or_a_time_are_alone_and_latest():
    model = KNNRegressor(3).fit(X[:50], y[:50], np.arange(50) % 5, time=np.arange(50))
    metadata = model.update(X[50:53], y[50:53]).model_.metadata
    assert len(np.unique(metadata.groups)) == 5 + 3
    assert metadata.time[50:].min() > metadata.time[:50].max()


def test_a_date_names_the_same_group_in_any_type():
    days = METADATA["time"][:50]
    model = KNNRegressor(3).fit(X[:50], y[:50], days)
    groups = model.update(X[50:53], y[50:53], groups=days[:3].dt.date).model_.metadata.groups
    assert list(groups[50:]) == list(groups[:3])


def test_bad_arguments_change_nothing():
    model = KNNRegressor(3).fit(X, y, time=METADATA["time"])
    fitted = model.model_
    with pytest.raises(InputError, match="times are dates"):
        model.update(X[:2], y[:2], time=[1, 2])
    with pytest.raises(InputError, match="Give X and y"):
        model.update()
    with pytest.raises(InputError, match="smaller k"):
        model.set_params(n_neighbors=999).update(X[:2], y[:2], relearn=True)
    assert model.model_ is fitted
    with pytest.raises(InputError, match="no time"):
        KNNRegressor(3).fit(X, y).update(X[:2], y[:2], time=[1, 2])


@pytest.mark.parametrize("name", ["format-1/auto", "format-2/auto-text", "format-2/edited-shards"])
def test_stored_models_relearn(name):
    model = load_model(TESTS / "stored" / name)
    before = estimate_of(model)
    model.update(relearn=True)
    assert model.expected_accuracy_ == pytest.approx(before.scores["accuracy"], abs=0.15)
    assert estimate_of(model).copies == before.copies


@pytest.mark.parametrize("method", ["5 folds of groups", "later rows from earlier ones"])
def test_a_stored_model_that_lost_its_groups_or_times_asks_for_a_refit(method, tmp_path):
    folder = shutil.copytree(TESTS / "stored/format-2/auto-numbers", tmp_path / "old")
    description, marker = folder / "model.json", folder / "_knn-dask.json"
    old_size = description.stat().st_size
    description.write_text(description.read_text().replace("held-out rows", method))
    listing = json.dumps(json.loads(marker.read_text()))
    marker.write_text(listing.replace(f": {old_size}", f": {description.stat().st_size}"))
    model = reloaded(load_model(folder), tmp_path / "new")
    with pytest.raises(InputError, match=r"knn-dask 0\.2 did not store"):
        model.update(relearn=True)
    queries = read_table(TESTS / "stored/format-2/queries.csv")
    target = model.model_.target
    with pytest.warns(RefitWarning, match=r"knn-dask 0\.2 did not store"):
        model.update(queries, np.full(len(queries), 2 * target.high - target.low))


def test_rising_prices_are_followed():
    train, added, new = (
        read_table(TESTS / f"cases/rising-prices-{name}.csv") for name in ("train", "added", "new")
    )
    model = AutoKNNRegressor().fit(train.drop(columns="price"), train["price"])
    with pytest.warns(UserWarning, match="Relearned from all 1,200 rows"):
        model.update(added, added["price"])
    assert np.sqrt(np.mean((model.predict(new) - new["price"]) ** 2)) < 8


@pytest.mark.parametrize("excess", [[1e6], [40], [0.1, 0.2, 0.2, 0.3, 0.4, 0.5]], ids=str)
def test_a_wild_target_or_a_few_just_out_of_range_do_not_cause_relearning(excess):
    model = AutoKNNRegressor(effort="quick").fit(X, y)
    more, labels = prices(2, 20)
    labels[: len(excess)] = y.max() + np.array(excess)
    assert model.update(more, labels).model_.updates.rows == 20


@pytest.mark.parametrize("sign", [1, -1], ids=["above", "below"])
def test_targets_out_of_range_add_up_over_updates(sign):
    model = AutoKNNRegressor(effort="quick").fit(X, sign * y)
    beyond = sign * (y.max() + np.array([5, 6, 7]))
    model.update(QUERIES[:3], beyond)
    with pytest.warns(UserWarning, match="6 added targets"):
        model.update(QUERIES[3:6], beyond)


@pytest.mark.parametrize("offset", [np.eye(6)[5] * 10, 8])
def test_a_far_new_class_is_recognised_and_the_old_ones_still_are(offset):
    random = np.random.default_rng(0)
    table = random.normal(size=(3200, 6))
    score = table[:, 0] + table[:, 1] * table[:, 2] + random.normal(0, 0.3, 3200)
    labels = np.where(score > 0, "a", "b")
    added, new = random.normal(size=(2, 200, 6)) + offset
    model = AutoKNNClassifier(effort="quick").fit(table, labels)
    with pytest.warns(UserWarning, match=r"Relearned|A refit is due"):
        model.update(added, ["c"] * 200)
    assert np.mean(model.predict(new) == "c") > 0.9
    old = random.normal(size=(1000, 6))
    assert model.score(old, np.where(old[:, 0] + old[:, 1] * old[:, 2] > 0, "a", "b")) > 0.88


def test_a_new_class_on_shards_with_times():
    table, labels = loans(0, 300)
    model = AutoKNNClassifier(effort="quick")
    model.fit(dd.from_pandas(table, npartitions=2), labels, time=np.arange(300))
    with pytest.warns(UserWarning, match="new rows of 'late'"):
        model.update(loans(1, 30)[0], ["late"] * 30)
    assert model.model_.rows.shards.lazy
    assert list(model.classes_) == ["default", "late", "paid"]


def test_one_rule_never_relearns_by_itself():
    table, labels = loans(0, 100)
    model = KNNClassifier(3).fit(table, labels).update(loans(1, 30)[0], ["late"] * 30)
    assert model.model_.updates.rows == 30
