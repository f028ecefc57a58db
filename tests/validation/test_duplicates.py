"""Records that were written twice are copies, even if the two differ in some incidental way."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from knn_dask import AutoKNNClassifier, KNNClassifier, KNNRegressor, load_model, save_model
from knn_dask.engine.dataset import Dataset
from knn_dask.estimators.base import estimate_of
from knn_dask.validation.duplicates import count_duplicates

JANUARY, FEBRUARY = pd.Timestamp("2024-01-01"), pd.Timestamp("2024-02-01")


def records(rows, seed=0):
    """A quarter of the labels are flipped, so no model is right on over 75% of new rows."""
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.normal(size=(rows, 4)), columns=list("abcd"))
    X["region"] = random.choice(["north", "south", "west"], rows)
    X["y"] = np.where((X["a"] > 0) ^ (random.random(rows) < 0.25), "yes", "no")
    return X


def with_timestamps(table, seed):
    seconds = np.random.default_rng(seed).integers(0, 10**7, len(table))
    return table.assign(loaded=JANUARY + pd.to_timedelta(seconds, unit="s"))


def with_numbers(table, change):
    return table.assign(**{name: table[name].map(change) for name in "abcd"})


EXPORTS = {
    "date": lambda a, b: (a.assign(exported=JANUARY), b.assign(exported=FEBRUARY)),
    "timestamp": lambda a, b: (with_timestamps(a, 1), with_timestamps(b, 2)),
    "batch and date": lambda a, b: (a.assign(s="x", on=JANUARY), b.assign(s="z", on=FEBRUARY)),
    "float32": lambda a, b: (a, with_numbers(b, lambda x: float(np.float32(x)))),
    "decimals": lambda a, b: (a, b.round(3)),
    "significant digits": lambda a, b: (a, with_numbers(b, lambda x: float(f"{x:.5g}"))),
}


def exported_twice(kind, rows=400, again=400):
    table = records(rows)
    both = pd.concat(EXPORTS[kind](table, table[:again]), ignore_index=True)
    return both.drop(columns="y"), both["y"]


@pytest.mark.parametrize("again", [400, 80])
@pytest.mark.parametrize("kind", EXPORTS)
def test_copies_are_found_however_the_exports_differ(kind, again):
    dataset = Dataset.from_table(*exported_twice(kind, again=again), all_features=True)
    assert count_duplicates(dataset) == again


@pytest.mark.parametrize("estimator", [AutoKNNClassifier, KNNClassifier])
def test_a_second_export_flatters_neither_the_estimate_nor_the_sets(estimator):
    model = estimator().fit(*exported_twice("date"))
    new = records(2000, seed=1).assign(exported=FEBRUARY)
    assert model.expected_accuracy_ < 0.82
    assert model.score(new, new["y"]) == pytest.approx(model.expected_accuracy_, abs=0.09)
    covered = model.predict_set(new, 0.9)[new[["y"]].to_numpy() == model.classes_]
    assert covered.mean() > 0.82


def test_a_target_may_be_rounded_too():
    table = records(300).assign(y=np.random.default_rng(1).normal(size=300))
    both = pd.concat([table, table.round(3)], ignore_index=True)
    model = KNNRegressor().fit(both.drop(columns="y"), both["y"])
    assert estimate_of(model).copies == 300
    assert model.expected_r2_ < 0.1


def test_order_shards_and_saving_change_nothing(tmp_path):
    X, y = exported_twice("timestamp", again=150)
    order = np.random.default_rng(0).permutation(len(X))
    shuffled = dd.from_pandas(X.iloc[order].reset_index(drop=True), npartitions=3)
    save_model(KNNClassifier().fit(shuffled, y.iloc[order]), tmp_path / "model")
    loaded, whole = (
        estimate_of(load_model(tmp_path / "model")),
        estimate_of(KNNClassifier().fit(X, y)),
    )
    assert (loaded.copies, loaded.incidental_columns) == (150, ("loaded",))
    assert loaded.scores == pytest.approx(whole.scores)


def test_a_table_that_lists_combinations_has_no_copies():
    X = np.stack(np.meshgrid(*[np.arange(4)] * 5), -1).reshape(-1, 5)
    assert count_duplicates(Dataset.from_table(X, X[:, :4].sum(axis=1) % 2)) == 0


def test_repeated_measurements_with_their_own_labels_are_no_copies():
    X, _ = exported_twice("date")
    assert (
        count_duplicates(Dataset.from_table(X, np.random.default_rng(1).integers(0, 2, len(X))))
        == 0
    )


def test_folds_follow_texts_and_not_the_last_bits_of_their_topics():
    random = np.random.default_rng(0)
    words = random.choice(["late", "fast", "cold", "warm", "good", "poor", "tiny"], (200, 6))
    X = pd.DataFrame({"review": [" ".join(some) for some in words]})
    dataset = Dataset.from_table(X, random.integers(0, 2, 200), all_features=True)
    rows = dataset.rows.collected()
    is_topic = np.arange(dataset.rows.width) > 0
    moved = rows.with_values(rows.values * (1 + 1e-7 * is_topic))
    elsewhere = Dataset(
        dataset.schema,
        dataset.target,
        dataset.labels,
        dataset.numbers,
        dataset.rows.whole(moved),
        dataset.metadata,
    )
    np.testing.assert_array_equal(elsewhere.keys, dataset.keys)
    assert len(np.unique(dataset.hashes.features)) == X["review"].nunique()
