"""The rows that `suspects` lists are those whose labels were changed."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from knn_dask import AutoKNNClassifier, AutoKNNRegressor, KNNClassifier, KNNRegressor, save_model

WRONG = np.arange(0, 600, 40)
QUICK = {"effort": "quick"}


def table(for_classes):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform(-1, 1, (600, 2)), columns=["u", "v"])
    X["u"] += 0.5 * np.sign(X["u"])
    if for_classes:
        y = X["u"] > 0
        y[WRONG] = ~y[WRONG]
        return X, y.map({True: "=high", False: "low"})
    y = X["u"] + 0.05 * rng.normal(size=600)
    y[WRONG] += 1.5 * rng.choice([-1, 1], len(WRONG))
    return X, y


@pytest.mark.parametrize(
    "estimator",
    [
        AutoKNNClassifier(**QUICK),
        AutoKNNClassifier(**QUICK, single=True, class_weight={"low": 30}),
        KNNClassifier(1),
        AutoKNNRegressor(**QUICK),
        KNNRegressor(1),
    ],
    ids=repr,
)
def test_changed_labels_come_first_whole_and_on_shards(estimator):
    X, y = table("Classifier" in repr(estimator))
    found = clone(estimator).fit(X, y, ids=X.index + 1000).suspects(20)
    assert list(found) == ["row", "id", "label", "prediction", "score"]
    assert np.isin(WRONG, found["row"]).sum() >= len(WRONG) - 1
    assert found["score"].round(9).is_monotonic_decreasing
    assert list(found["id"]) == list(found["row"] + 1000)
    assert list(found["label"]) == list(y[found["row"]])
    on_shards = clone(estimator).fit(dd.from_pandas(X, 3), y).suspects(20)
    pd.testing.assert_frame_equal(on_shards, found.drop(columns="id"))


def test_copies_of_a_wrong_row_do_not_vouch_for_each_other():
    X, y = table(for_classes=True)
    rows = [*range(600), *[0] * 25]
    found = KNNClassifier(5).fit(X.iloc[rows], y.iloc[rows]).suspects(45)
    assert {0, 600, 624} <= set(found["row"])


def test_the_command(cli, tmp_path):
    model = KNNClassifier(5).fit(*table(for_classes=True))
    save_model(model, tmp_path / "model")
    expected = model.suspects(7)
    listed = cli("suspects", tmp_path / "model", "-n", 7, "--json").json["suspects"]
    assert listed == expected.to_dict("records")
    assert len(cli("suspects", tmp_path / "model").out.splitlines()) == 101
    for _ in range(2):
        cli("suspects", tmp_path / "model", "-n", 7, "--out", tmp_path / "suspects.csv")
    written = pd.read_csv(tmp_path / "suspects.csv")
    assert list(written["row"]) == list(expected["row"])
    assert set(written["label"]) | set(written["prediction"]) == {"'=high", "low"}
