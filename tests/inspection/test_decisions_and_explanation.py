"""Costs, thresholds, sets, intervals and explanations, in Python."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from knn_dask import InputError, KNNClassifier, KNNRegressor, load_model, save_model
from knn_dask.engine.outputs import Outputs
from knn_dask.engine.predict import make_runner
from knn_dask.estimators.base import estimate_of
from tests.inspection.tables import loans, prices

X, y = loans(0, 2000)
NEW, TRUTH = loans(1, 3000)


@pytest.fixture(scope="module")
def model():
    return KNNClassifier(30, weights="uniform").fit(X, y, ids=[f"L{i}" for i in range(len(X))])


@pytest.fixture(scope="module")
def regressor():
    return KNNRegressor(10).fit(*prices(0, 2000))


def test_a_cost_is_the_threshold_that_it_implies(model):
    risk = model.predict_proba(NEW)[:, 0]
    expected = np.where(10 * risk > 1 - risk, "default", "paid")
    np.testing.assert_array_equal(model.decide(NEW, cost={"default": 10}), expected)
    np.testing.assert_array_equal(model.decide(NEW, threshold={"default": 1 / 11}), expected)
    np.testing.assert_array_equal(model.decide(NEW), model.predict(NEW))
    assert (expected == "default").sum() > 5 * (model.predict(NEW) == "default").sum()


def test_a_threshold_also_withholds_its_class():
    votes = KNNClassifier(10, weights="uniform").fit(np.zeros((10, 1)), [1] * 6 + [2] * 3 + [3])
    decided = [
        votes.decide([[0]], threshold=given)[0] for given in ({1: 0.7}, {2: 0.3}, {"3": 0.1})
    ]
    assert decided == [2, 2, 3]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"cost": {"default": 2}, "threshold": {"paid": 0.5}}, "either"),
        ({"cost": {"late": 2}}, "'late' is no class"),
        ({"cost": {"default": -1}}, "above 0"),
        ({"threshold": {"default": 20}}, "from 0 to 1"),
        ({"threshold": 0.2}, "dict"),
    ],
)
def test_a_mistaken_policy_is_refused(model, arguments, message):
    with pytest.raises(InputError, match=message):
        model.decide(NEW, **arguments)


def test_class_scores_and_thresholds_are_those_of_the_held_out_rows(model):
    held_out = estimate_of(model).held_out
    precision, recall, *_ = metrics.precision_recall_fscore_support(
        held_out.labels, held_out.answers.argmax(axis=1)
    )
    np.testing.assert_allclose(model.class_scores()[["precision", "recall"]].T, [precision, recall])
    tried = model.thresholds("default")
    assert len(tried) > 2
    for line in tried.itertuples():
        pair = held_out.labels == 0, held_out.answers[:, 0].round(9) >= line.threshold
        assert line.recall == pytest.approx(metrics.recall_score(*pair))
        assert line.precision == pytest.approx(metrics.precision_score(*pair))


@pytest.mark.parametrize("coverage", [0.8, 0.97])
def test_sets_cover_what_was_asked_although_most_votes_tie(model, coverage):
    sets = model.predict_set(NEW, coverage)
    assert sets[TRUTH.to_numpy()[:, None] == model.classes_].sum() / len(NEW) == pytest.approx(
        coverage, abs=0.04
    )


def test_too_few_rows_for_a_coverage_rule_nothing_out():
    assert KNNClassifier(3).fit(X[:40], y[:40]).predict_set(NEW[:9], 0.999).all()


def test_intervals_cover_and_widen_where_neighbours_disagree(regressor):
    new, truth = prices(1, 3000)
    lower, upper = regressor.predict_interval(new, 0.9).T
    assert ((lower <= truth) & (truth <= upper)).mean() == pytest.approx(0.9, abs=0.03)
    width = upper - lower
    assert width[new["size"] > 0.8].mean() > 2 * width[new["size"] < 0.2].mean()


def test_identical_rows_disagree_among_themselves():
    labels = np.tile([0.0, 5.0, 1.0, 5.0], 10)
    model = KNNRegressor(1).fit(np.tile([[0], [1]], (20, 1)), labels).model_
    (answer,) = make_runner(model, Outputs(disagreement=True)).run([np.array([[0], [1]])])
    np.testing.assert_allclose(answer["disagreement"], [0.5, 0], atol=1e-7)


@pytest.mark.filterwarnings("ignore:No value of column")
def test_an_explanation_shows_the_rows_own_ids_and_values(model):
    lines = model.explain(NEW[:20].assign(purpose="yacht"), n_rows=3)
    assert list(lines["id"]) == [f"L{row}" for row in lines["row"]]
    assert list(lines["neighbor_purpose"]) == list(X["purpose"][lines["row"]])
    np.testing.assert_array_equal(lines["neighbor_income"], X["income"][lines["row"]])
    np.testing.assert_array_equal(lines["query_income"], NEW["income"][lines["query"]])
    assert set(lines["query_purpose"]) == {"yacht"}
    assert set(", ".join(lines["near_in"]).split(", ")) == {"income", "debt"}


def test_a_rare_category_in_common_counts_for_more_than_a_usual_one():
    table = pd.DataFrame({"usual": ["a"] * 90 + ["b"] * 10, "rare": ["x"] * 5 + ["y"] * 95})
    lines = KNNClassifier(1).fit(table, np.arange(100) % 2).explain(table[:1], 1)
    assert list(lines["near_in"]) == ["rare, usual"]


def test_ids_follow_their_rows_past_weights_of_zero():
    model = KNNClassifier(1).fit(
        [[0], [1], [2]], list("abc"), sample_weight=[0, 1, 1], ids=[7, 8, 9]
    )
    assert model.explain([[0]])["id"].tolist() == [8]
    with pytest.raises(InputError, match="each of the 2 rows"):
        model.fit([[0], [1]], ["a", "b"], ids=[1])


def test_fit_warns_of_an_identifier():
    with pytest.warns(UserWarning, match="identifiers.*'loan_id'"):
        KNNClassifier(1).fit(X.assign(loan_id=np.arange(len(X))), y)


def test_saved_sharded_and_lazy_models_say_the_same(model, regressor, tmp_path):
    def reloaded(estimator, table, labels, **more):
        split = type(estimator)(**estimator.get_params())
        save_model(split.fit(dd.from_pandas(table, npartitions=3), labels, **more), tmp_path / "m")
        return load_model(tmp_path / "m")

    new = NEW[:300]
    lazy = dd.from_pandas(new, npartitions=2)
    split = reloaded(model, X, y, ids=[f"L{i}" for i in range(len(X))])
    for method, arguments in (
        ("decide", [{"default": 9}]),
        ("predict_set", [0.9]),
        ("unfamiliar", []),
    ):
        expected = getattr(model, method)(new, *arguments)
        np.testing.assert_array_equal(getattr(split, method)(lazy, *arguments).compute(), expected)
    pd.testing.assert_frame_equal(split.explain(new[:20]), model.explain(new[:20]))
    new = prices(1, 100)[0]
    split = reloaded(regressor, *prices(0, 2000))
    np.testing.assert_allclose(split.predict_interval(new), regressor.predict_interval(new))
