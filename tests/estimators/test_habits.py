"""The estimators behave as scikit-learn and pandas users expect."""

import datetime
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import knn_dask
from knn_dask import InputError, KNNClassifier, load_model, save_model
from tests import made

EXPORTED = [getattr(knn_dask, name) for name in knn_dask.__all__ if name.endswith("Classifier")]
REGRESSORS = [getattr(knn_dask, name) for name in knn_dask.__all__ if name.endswith("Regressor")]
EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": (
        "A weight multiplies a row's vote, but unlike a repeated row takes no further place among "
        "the k neighbours."
    )
}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("kind", EXPORTED + REGRESSORS)
def test_scikit_learns_checks(kind):
    results = check_estimator(kind(), on_fail=None, expected_failed_checks=EXPECTED_FAILURES)
    assert len(results) > 40
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []


@pytest.mark.parametrize("kind", EXPORTED)
def test_in_scikit_learns_tools(kind):
    X, y, queries = made.mixed(0)
    alone = kind().fit(X[:60], y[:60]).score(X[60:], y[60:])
    assert cross_val_score(kind(), X, y, cv=[(np.arange(60), np.arange(60, 90))]) == [alone]
    search = GridSearchCV(kind(), {"scoring": ["accuracy", "brier"]}, cv=2).fit(X, y)
    assert set(search.predict(queries)) <= set(y)
    calibrated = CalibratedClassifierCV(kind(), cv=2).fit(X, y)
    np.testing.assert_allclose(calibrated.predict_proba(queries).sum(axis=1), 1)
    X, y, queries = made.gaussian(0)
    pipeline = make_pipeline(StandardScaler(), kind()).fit(X, y)
    copy = pickle.loads(pickle.dumps(pipeline))
    np.testing.assert_array_equal(copy.predict_proba(queries), pipeline.predict_proba(queries))


PLAIN = pd.DataFrame(
    {
        "n": [1.0, 2.0, np.nan, 7.0],
        "c": pd.Series(["x", None, "y", "x"], dtype=object),
        "b": [True, False, True, False],
        "t": pd.to_datetime(["2020-01-01", "2020-01-03", None, "2021-05-01"]),
    }
)
FORMS = {
    "nullable": PLAIN.convert_dtypes(),
    "arrow": pa.Table.from_pandas(PLAIN).to_pandas(types_mapper=pd.ArrowDtype),
    "arrow table": pa.Table.from_pandas(PLAIN),
    "categorical": PLAIN.assign(c=pd.Categorical(PLAIN["c"], ["unused", "y", "x"])),
    "objects": PLAIN.astype(object),
    "dates": PLAIN.assign(t=PLAIN["t"].dt.date),
    "zoned": PLAIN.assign(t=PLAIN["t"].dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")),
    "reordered": PLAIN[["t", "b", "n", "c"]],
}


@pytest.mark.parametrize("form", FORMS)
def test_column_types_give_the_same_distances(form):
    y, expected = [0, 1, 0, 1], KNNClassifier(4).fit(PLAIN, [0, 1, 0, 1]).kneighbors(PLAIN)[0]
    for train, query in [(FORMS[form], PLAIN), (PLAIN, FORMS[form])]:
        np.testing.assert_allclose(KNNClassifier(4).fit(train, y).kneighbors(query)[0], expected)


def test_a_date_is_a_time_not_a_category():
    days = [datetime.date(2020, 1, day) for day in (1, 11, 21)]
    model = KNNClassifier(1).fit(pd.DataFrame({"day": days}), list("abc"))
    assert model.predict(pd.DataFrame({"day": pd.to_datetime(["2020-01-19"])})) == ["c"]


@pytest.mark.parametrize(
    "labels", [["cat", "dog"], [10, -3], [True, False], ["NA", "EU"], [0.5, 1.5]], ids=str
)
@pytest.mark.parametrize("wrap", [list, np.array, pd.Series, pd.Categorical, pd.array])
def test_labels_keep_their_type(labels, wrap):
    model = KNNClassifier(1).fit([[0], [1]], wrap(labels))
    predicted = model.predict([[0], [1]]).tolist()
    assert (predicted, type(predicted[0])) == (labels, type(labels[0]))
    assert model.classes_.tolist() == sorted(labels)


def test_a_list_of_mixed_rows_keeps_its_numbers():
    model = KNNClassifier(1, scale=None).fit([[0.5, "x"], [9.5, "y"]], [0, 1])
    assert model.kneighbors([[2.5, "x"]])[0].tolist() == [[2.0]]


@pytest.mark.parametrize(
    ("queries", "message"),
    [
        (PLAIN.drop(columns="c"), "no column 'c'"),
        (PLAIN.assign(n=[1, 2, "many", 3]), "Row 2, column 'n': 'many' is not a number"),
        (PLAIN.assign(n=[1, np.inf, 2, 3]), "Row 1, column 'n': infinity"),
        (PLAIN.assign(t="01/02/2020"), "Row 0, column 't'"),
    ],
)
def test_bad_queries_are_named(queries, message):
    with pytest.raises(InputError, match=message):
        KNNClassifier(1).fit(PLAIN, [0, 1, 0, 1]).predict(queries.assign(extra=1))


def test_a_stray_word_does_not_turn_numbers_into_categories():
    with pytest.raises(InputError, match="Row 1, column 'x': 'oops' is not a number"):
        KNNClassifier(1).fit(pd.DataFrame({"x": [1.5, "oops", 2.5]}), [0, 1, 0])


@pytest.mark.parametrize("kind", EXPORTED)
def test_no_queries_give_no_rows(kind):
    X, y, queries = made.mixed(0)
    assert kind().fit(X, y).predict_proba(queries[:0]).shape == (0, 3)


@pytest.mark.parametrize("kind", EXPORTED)
def test_explanations_name_real_rows(kind):
    X, y, queries = made.gaussian(0)
    model = kind().fit(X, y)
    lines = model.explain(queries, n_rows=len(X))
    totals = lines.groupby("query")["weight"].sum()
    assert totals.between(0 if "baseline" in lines else 1 - 1e-9, 1 + 1e-9).all()
    np.testing.assert_array_equal(lines["label"], y[lines["row"]])
    np.testing.assert_array_equal(lines["prediction"], model.predict(queries)[lines["query"]])


def test_explanations_add_up_to_the_probabilities():
    X, y, queries = made.lattice(0)
    model = KNNClassifier(5).fit(X, y)
    lines = model.explain(queries, n_rows=len(X))
    votes = lines.pivot_table("weight", "query", "label", "sum", 0)
    np.testing.assert_allclose(votes, model.predict_proba(queries), atol=1e-12)


@pytest.mark.parametrize("spelling", ["none", "None"])
def test_no_scale_may_be_spelled_as_in_the_commands(spelling, tmp_path):
    X, y, queries = made.gaussian(0)
    save_model(KNNClassifier(scale=spelling).fit(X, y), tmp_path)
    expected = KNNClassifier(scale=None).fit(X, y).predict_proba(queries)
    np.testing.assert_array_equal(load_model(tmp_path).predict_proba(queries), expected)
