"""Queries as dicts, and the few rows that are encoded cell by cell."""

import numpy as np
import pandas as pd
import pytest

from knn_dask import AutoKNNClassifier, InputError, KNNClassifier, KNNRegressor, NearestNeighbors
from knn_dask.tables.schema import MAX_FEW_ROWS, Schema
from tests import made

N_ROWS = 60


def every_kind_of_column():
    rng = np.random.default_rng(0)
    gaps = rng.random(N_ROWS) < 0.3
    return pd.DataFrame(
        {
            "real": np.where(gaps, np.nan, rng.normal(size=N_ROWS)),
            "single": rng.normal(size=N_ROWS).astype(np.float32),
            "nullable": pd.Series(rng.integers(0, 9, N_ROWS), dtype="Int64").mask(gaps),
            "price": [f"${amount:,}" for amount in rng.integers(900, 1100, N_ROWS)],
            "flag": gaps,
            "colour": pd.Series(rng.choice(["red", "green"], N_ROWS)).mask(gaps),
            "country": pd.Categorical(rng.choice(["NA", "ZA"], N_ROWS)),
            "code": pd.Categorical(rng.integers(1, 4, N_ROWS)),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 900, N_ROWS), "D"),
            "vector": list(rng.normal(size=(N_ROWS, 3))),
            "empty": np.nan,
        }
    )


@pytest.fixture(scope="module")
def schema():
    return Schema.fit([Schema.survey(every_kind_of_column())])


@pytest.mark.parametrize("n_rows", [1, MAX_FEW_ROWS, MAX_FEW_ROWS + 1])
def test_a_row_is_encoded_alike_however_it_comes(schema, n_rows):
    frame = every_kind_of_column()
    expected = schema.encode(frame)
    for start in range(0, 20, n_rows):
        rows = frame[start : start + n_rows]
        reordered = rows.iloc[:, ::-1].assign(other=1)
        for form in (rows, reordered.to_dict("records"), reordered.to_dict("list")):
            np.testing.assert_array_equal(schema.encode(form), expected[start : start + n_rows])


@pytest.mark.parametrize(
    "cells",
    [
        {"real": None, "colour": None, "country": None, "code": None, "day": None},
        {"real": "1.5", "colour": " Red", "flag": "yes", "code": "2", "day": "2024-03-01"},
        {"real": True, "colour": "blue", "flag": 1, "code": 2.0, "price": 950},
        {"real": np.int32(3), "nullable": pd.NA, "colour": np.nan, "country": np.nan},
    ],
)
def test_cells_as_people_type_them_are_read_as_in_a_frame(schema, cells):
    record = every_kind_of_column().iloc[0].to_dict() | cells
    many = pd.DataFrame([record] * (MAX_FEW_ROWS + 1))
    np.testing.assert_array_equal(schema.encode(record), schema.encode(many, warn=False)[:1])


def test_every_method_that_takes_queries_takes_a_dict(tmp_path):
    X, y, queries = made.mixed(0, rows=150)
    model = AutoKNNClassifier(effort="quick").fit(X, y)
    record = queries.dropna().iloc[0].to_dict()
    frame = pd.DataFrame([record])
    for name in ("predict", "predict_proba", "predict_set", "unfamiliar", "kneighbors"):
        np.testing.assert_equal(getattr(model, name)(record), getattr(model, name)(frame))
    for name in ("explain", "contributions", "shifted_columns"):
        pd.testing.assert_frame_equal(getattr(model, name)(record), getattr(model, name)(frame))
    for number, form in enumerate((record, frame)):
        model.write_explanation(form, tmp_path / f"{number}.html")
    assert (tmp_path / "0.html").read_text() == (tmp_path / "1.html").read_text()
    assert model.update(record, ["a"]).model_.n_rows == len(X) + 1
    finder = NearestNeighbors(3, same=["colour"]).fit(X.to_dict("records"))
    np.testing.assert_equal(finder.kneighbors(record), finder.kneighbors(frame))


def test_a_dict_is_one_row_of_a_model_that_has_only_lists():
    X = pd.DataFrame({"vector": [[0.0, 0.0], [1.0, 1.0], [5.0, 5.0]]})
    assert KNNRegressor(1).fit(X, [0.0, 1.0, 5.0]).predict({"vector": [4, 5]}).tolist() == [5.0]


@pytest.mark.parametrize("codes", [[2**53, 2**53 + 1, 5], np.float32([0.1, 0.2, 0.3])])
def test_codes_beside_floats_keep_their_own_type_in_one_row(codes):
    frame = pd.DataFrame({"real": np.arange(9) / 2, "code": np.tile(codes, 3)})
    schema = Schema.fit([Schema.survey(frame.astype({"code": "category"}))])
    alone = np.vstack([schema.encode(frame[i : i + 1]) for i in range(len(frame))])
    np.testing.assert_array_equal(alone, schema.encode(frame, warn=False))


def test_the_order_of_keys_never_matters_to_a_model_without_names():
    X, y, _ = made.gaussian(0, columns=2)
    model = KNNRegressor(3).fit(X, y + X[:, 0])
    expected = model.predict([[1, 2]])[0]
    for query in ({"x1": 2, "x0": 1}, [{"x1": 2, "x0": 1}] * 9, {"x1": [2], "x0": [1]}):
        assert set(model.predict(query)) == {expected}
    with pytest.raises(InputError, match="x0"):
        model.predict({"u": 1, "v": 2})


GOOD = {"count": 1, "colour": "red", "length": 1}


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ({"count": 1, "colour": "red"}, "length"),
        ({}, "count"),
        ([GOOD] * 9 + [{"count": 1, "colour": "red"}], "Row 9 of X.*length"),
        ([GOOD, 3], "Row 1 of X is not a dict"),
        (GOOD | {"count": 10**400}, "count"),
        ({"count": "many", "colour": "red", "length": 1}, "count"),
        ({"count": np.inf, "colour": "red", "length": 1}, "infinity"),
        ({"count": [1, 2], "colour": ["red"], "length": [1]}, "do not form a table"),
    ],
)
def test_a_bad_dict_is_refused_with_the_cause(query, message):
    X, y, _ = made.mixed(0)
    with pytest.raises(InputError, match=message):
        KNNClassifier(3).fit(X, y).predict(query)
