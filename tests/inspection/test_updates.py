"""Adding rows gives the model that all the rows would, in the same spaces."""

from dataclasses import dataclass

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from knn_dask import (
    AutoKNNClassifier,
    InputError,
    KNNClassifier,
    KNNRegressor,
    load_model,
    save_model,
)
from knn_dask.estimators.base import RefitWarning
from knn_dask.estimators.by_name import make_estimator
from knn_dask.learners.transform import Transform
from knn_dask.neighbors.layout import Layout
from knn_dask.spaces.updates import CalibrateKnownClasses
from tests.inspection.tables import loans, prices

X, y = loans(0, 400)
MORE, MORE_Y = loans(1, 60)
MORE.loc[:29, "purpose"] = "boat"
MORE_Y[:4] = "late"  # too few for the automatic rule to relearn
QUERIES = pd.concat([loans(2, 40)[0], MORE.assign(debt=MORE["debt"] + 0.01)])

pytestmark = pytest.mark.filterwarnings("ignore:A refit is due")


@pytest.mark.parametrize("shards", [0, 3])
@pytest.mark.parametrize(
    ("rule", "settings"),
    [("knn", {"scale": "rank", "class_weight": "balanced"}), ("fuzzy-keller", {"scale": None})],
)
def test_an_update_equals_a_fit_on_all_the_rows(rule, settings, shards, tmp_path):
    weights = np.arange(60) % 3
    whole = make_estimator(rule, n_neighbors=5, **settings).fit(
        pd.concat([X, MORE]), pd.concat([y, MORE_Y]), sample_weight=[1] * 400 + list(weights)
    )
    model = make_estimator(rule, n_neighbors=5, **settings)
    model.fit(dd.from_pandas(X, npartitions=shards) if shards else X, y)
    save_model(model.update(MORE, MORE_Y, sample_weight=weights), tmp_path / "m")
    for updated in (model, load_model(tmp_path / "m")):
        assert list(updated.classes_) == ["default", "late", "paid"]
        np.testing.assert_allclose(updated.predict_proba(QUERIES), whole.predict_proba(QUERIES))
    assert list(model.explain(QUERIES)["row"]) == list(whole.explain(QUERIES)["row"])


def test_many_rows_become_new_shards():
    table, labels = prices(0, 1500)
    model = KNNRegressor(4, scale=None).fit(
        dd.from_pandas(table[:200], npartitions=2), labels[:200]
    )
    model.update(table[200:], labels[200:])
    assert model.model_.n_shards == 4
    queries = prices(1, 50)[0]
    expected = KNNRegressor(4, scale=None).fit(table, labels).predict(queries)
    np.testing.assert_allclose(model.predict(queries), expected)


def test_learned_spaces_take_new_categories_and_classes(tmp_path):
    model = AutoKNNClassifier().fit(X, y, ids=np.arange(400))
    members = model.members_
    save_model(model.update(MORE, MORE_Y, ids=[f"{i}" for i in range(400, 460)]), tmp_path / "m")
    loaded = load_model(tmp_path / "m")
    pd.testing.assert_frame_equal(loaded.members_, members)
    proba = loaded.predict_proba(QUERIES)
    np.testing.assert_array_equal(proba, model.predict_proba(QUERIES))
    np.testing.assert_allclose(proba.sum(axis=1), 1)
    assert proba.min() > 0
    lines = loaded.explain(MORE)
    assert list(lines["id"]) == list(lines["row"])
    assert any("new categories of 'purpose'" in reason for reason in loaded.refit_due_)
    assert any("'late'" in reason for reason in loaded.refit_due_)


def test_a_calibration_leaves_later_classes_alone():
    @dataclass(frozen=True)
    class Swap(Transform):
        def __call__(self, values):
            return values[:, ::-1]

        def layout(self, given):
            return Layout(2)

    step = CalibrateKnownClasses(np.array([0, 2]), (Swap(),))
    answers = step(np.array([[0.1, 0.5, 0.4], [0, 1, 0]]))
    np.testing.assert_allclose(answers, [[0.4, 0.5, 0.1], [0, 1, 0]])


def test_it_says_when_a_refit_is_due():
    def fitted():
        return KNNClassifier(9).fit(X, y)

    more, labels = loans(3, 200)
    assert fitted().update(more[:80], labels[:80]).refit_due_ == []
    changes = {
        "grown by 50%": (more, labels),
        "answered worse": (more[:80], ["default"] * 80),
        "unfamiliar": (more[:80].assign(income=1e9), labels[:80]),
    }
    for reason, change in changes.items():
        with pytest.warns(RefitWarning, match=reason):
            fitted().update(*change)


@pytest.mark.parametrize("typo", [False, True])
def test_a_few_rows_with_far_larger_targets_call_for_a_refit(typo):
    table, labels = prices(0, 400)
    labels[0] = 1e6 if typo else labels[0]
    more, more_labels = prices(1, 20)
    assert KNNRegressor(5).fit(table, labels).update(more, more_labels).refit_due_ == []
    with pytest.warns(RefitWarning, match="answered worse"):
        KNNRegressor(5).fit(table, labels).update(more, more_labels + 30)


@pytest.mark.parametrize(
    ("labels", "message"),
    [([1, 2], "not of the type"), (["paid"], "2 rows"), (["paid", None], "NaN")],
)
def test_a_refused_update_changes_nothing(labels, message):
    model = KNNClassifier(3).fit(X, y)
    with pytest.raises(InputError, match=message):
        model.update(MORE[:2], labels)
    assert model.model_.n_rows == len(X)
