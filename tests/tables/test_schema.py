"""How DataFrames become features, whatever their order, their shards and their spelling."""

import io
import json
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from knn_dask import InputError, read_table
from knn_dask.tables import inference
from knn_dask.tables.columns import text as text_columns
from knn_dask.tables.columns.nominal import FIRST_CATEGORY, MISSING, UNSEEN
from knn_dask.tables.schema import Schema

WORDS = ["late", "parcel", "lovely", "broken", "refund", "thanks", "größe", "配送", "заказ", "box"]
JOBS = ["engineer", "accountant", "teacher", "plumber"]


def learned(*frames, **options):
    return Schema.fit([Schema.survey(frame) for frame in frames], **options)


def with_typo(word, rng):
    place = rng.integers(len(word))
    return word[:place] + rng.choice(list("aeiou")) + word[place + 1 :]


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    n = 120
    times = pd.Timestamp("2023-01-01") + pd.to_timedelta(rng.integers(0, 5e7, n), unit="s")
    frame = pd.DataFrame(
        {
            "colour": rng.choice(["red", "blue"], n),
            "remark": [" ".join(rng.choice(WORDS, 6)) for _ in range(n)],
            "x": rng.normal(size=n),
            "seen": times,
            "day": times.strftime("%m/%d/%Y"),
            "price": [f"${cents / 100:,.2f}" for cents in rng.integers(0, 10**6, n)],
            "job": [with_typo(job, rng) for job in rng.choice(JOBS, n)],
            "vector": list(rng.normal(size=(n, 3))),
            "nothing": np.nan,
        }
    )
    frame.iloc[:5] = None
    return frame


@pytest.fixture(scope="module")
def schema(frame):
    return learned(frame)


def test_each_column_gets_its_kind_and_its_features(schema, frame):
    kinds = ["nominal", "text", "number", "time", "time", "number", "nominal", "list", "empty"]
    assert [column.kind for column in schema.columns] == kinds
    roles = [{schema.features[place].role for place in places} for places in schema.feature_indices]
    assert roles[3] == {"moment", "season", "weekday", "hour"}
    assert roles[4] == {"moment", "season", "weekday"}
    assert roles[6] == {"text", "value"}
    assert schema.count_missing(schema.encode(frame)).tolist() == [5] * 8 + [len(frame)]


def test_order_and_shards_change_nothing(frame, monkeypatch):
    monkeypatch.setattr(text_columns, "MAX_SAMPLE_TEXTS", 50)
    whole = learned(frame)
    assert learned(frame.sample(frac=1, random_state=0)) == whole
    assert learned(frame[:0], frame[:5], frame[5:7], frame[7:60], frame[60:]) == whole
    monkeypatch.setattr(inference, "MAX_PHRASES", 40)
    assert learned(frame[:7], frame[7:60], frame[60:]) == whole


def test_a_row_has_the_same_bits_in_any_block(schema, frame, monkeypatch):
    whole = schema.encode(frame)
    monkeypatch.setattr(text_columns, "_BATCH_CHARACTERS", 1000)
    spans = [(0, 0), (0, 5), (5, 6), (6, 23), (23, None)]
    parts = [schema.encode(frame[start:stop]) for start, stop in spans]
    np.testing.assert_array_equal(np.vstack(parts), whole)


def test_a_stored_schema_is_the_same(schema):
    description, arrays = schema.stored()
    assert Schema.restored(json.loads(json.dumps(description)), arrays) == schema
    assert pickle.loads(pickle.dumps(schema)) == schema
    with pytest.raises(ValueError, match="absent"):
        Schema.restored(description, {})


def test_the_plain_schema_gives_the_same_features_without_the_extras(schema, frame):
    plain, places = schema.plain()
    assert plain == learned(frame, plain=True)
    np.testing.assert_array_equal(plain.encode(frame), schema.encode(frame)[:, places])
    assert [len(plain.feature_indices[column]) for column in (3, 4, 6)] == [1, 1, 1]


def test_decoding_recovers_all_but_text(schema, frame):
    values = schema.encode(frame)
    decoded = schema.decode(values)
    assert list(decoded) == [name for name in frame if name != "remark"]
    assert list(decoded["seen"][5:]) == list(frame["seen"][5:])
    np.testing.assert_array_equal(schema.encode(decoded.assign(remark=frame["remark"])), values)


def test_new_categories_follow_the_old_codes():
    old = learned(pd.DataFrame({"c": ["m", "z"]}))
    more = pd.DataFrame({"c": ["a", "Z", "m", None]})
    new = old.extended(more)
    assert new.columns[0].categories == ("m", "z", "a")
    assert new.encode(more)[:, 0].tolist() == [4, 3, 2, MISSING]


def test_cycles_repeat_beyond_the_training_dates(schema, frame):
    times = pd.to_datetime(["2023-03-05 09:30", "2034-03-05 09:30", "2034-09-06 21:30"])
    first, same, other = schema.encode(frame[5:8].assign(seen=times))[
        :, schema.feature_indices[3][1:]
    ]
    np.testing.assert_array_equal(first, same)
    assert (np.hypot(*(first - other).reshape(3, 2).T) > 1.9).all()


def test_a_short_span_has_no_season_and_a_clock_only_hours():
    days = pd.date_range("2024-01-01", periods=60)
    schema = learned(pd.DataFrame({"day": days, "clock": ["09:30", "17:00"] * 30}))
    assert [column.cycles for column in schema.columns] == [("weekday",), ("hour",)]


def test_a_typo_lands_near_its_category(schema, frame):
    with pytest.warns(UserWarning, match="No value of column 'job'"):
        values = schema.encode(
            frame[5:9].assign(job=["enginneer", "acountant", "techer", "plumer"])
        )
    known = schema.encode(frame[5:])[:, schema.feature_indices[6][:-1]]
    nearest = [np.argmax(known @ row) for row in values[:, schema.feature_indices[6][:-1]]]
    for job, found in zip(JOBS, frame["job"][5:].iloc[nearest], strict=True):
        assert sum(a != b for a, b in zip(job, found, strict=True)) <= 1


def test_a_frame_from_read_csv_means_what_the_file_means(tmp_path):
    text = (
        "n,big,price,day,flag,code,word,grade\n"
        "1,\"1,200\",$3.50,01/31/2024,TRUE,007, red,'1.5'\n"
        "?,\"7,000.5\",$12.00,02/01/2024,false,12a,red,'2'\n"
        "3,15,($1.25),02/09/2024,?,007,?,'3'\n"
    )
    (tmp_path / "t.csv").write_text(text)
    file, frame = read_table(tmp_path / "t.csv"), pd.read_csv(io.StringIO(text))
    expected = learned(file).encode(file)
    for train, query in [(frame, frame), (file, frame), (frame, file)]:
        np.testing.assert_array_equal(learned(train).encode(query), expected)
    np.testing.assert_array_equal(learned(file).encode(frame[1:2]), expected[1:2])


@pytest.mark.parametrize(
    ("known", "query", "places"),
    [
        ([False, True], [1, 0], [1, 0]),
        (["no", "yes"], [True, "NO"], [1, 0]),
        (["02139", "07030"], [7030, 2139.0], [1, 0]),
        (["Paris", "Rome"], [" rome", "'PARIS'"], [1, 0]),
        (["None", "Some"], [None, "Some"], [0, 1]),
        (["007", "07", "x"], ["7", "X"], [UNSEEN - FIRST_CATEGORY, 2]),
    ],
)
def test_categories_match_where_only_one_can_be_meant(known, query, places):
    codes = learned(pd.DataFrame({"c": known})).encode(pd.DataFrame({"c": query}))
    assert (codes[:, 0] - FIRST_CATEGORY).tolist() == places


def test_format_1_matches_categories_exactly():
    columns = [{"name": "c", "kind": "nominal", "categories": ["02139", "?", "Rome"]}]
    old = Schema.restored({"columns": columns, "named": True}, {})
    for schema in (old, Schema.restored(*old.stored())):
        assert schema.verbatim
        codes = schema.encode(pd.DataFrame({"c": ["2139", "rome", "?", None]}))
        assert codes[:, 0].tolist() == [UNSEEN, UNSEEN, 3, MISSING]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"price": "€3.50"}, r"Row 0, column 'price': '€3.50' is not a number in the unit"),
        ({"x": "5k"}, "Row 0, column 'x'.*bare numbers"),
        ({"day": "soon"}, "Row 0, column 'day'.*not a date"),
        ({"vector": [[1.0, 2.0]]}, "Row 0, column 'vector'.*list of 3 numbers"),
    ],
)
def test_a_query_that_cannot_mean_the_same_is_refused(schema, frame, change, message):
    with pytest.raises(InputError, match=message):
        schema.encode(frame[5:6].assign(**change))


def test_a_stray_word_is_named_by_its_row_in_the_whole_table():
    cells = pd.DataFrame({"x": ["1.5", "2.5", "3.5", "oops", "4.5"]})
    with pytest.raises(InputError, match=r"Row 3, column 'x': 'oops'.*category dtype"):
        learned(cells[:2], cells[2:])


def test_the_typical_percentage_counts_each_row_and_not_each_spelling():
    percentages = [45] * 98 + [0.01, 0.02]
    schema = learned(pd.DataFrame({"share": [f"{value}%" for value in percentages]}))
    geometric_mean = np.exp(np.log(percentages).mean())
    assert schema.columns[0].typical_percent == pytest.approx(geometric_mean, rel=0.1)
    with pytest.raises(InputError, match="looks like a fraction"):
        schema.encode(pd.DataFrame({"share": [0.45] * 10}))


def test_strings_of_integers_are_codes():
    assert learned(pd.DataFrame({"shop": list(map(str, range(50)))})).levels == (52,)


def test_integers_are_no_names_but_still_find_their_columns():
    table = pd.DataFrame([[1.0, 2.0]])
    schema = learned(table)
    assert not schema.named
    assert schema.encode(table[[1, 0]]).tolist() == [[1, 2]]


def test_tables_without_text_need_no_scikit_learn():
    script = (
        "import sys, pandas; from knn_dask.tables.schema import Schema;"
        "t = pandas.DataFrame({'c': ['a', 'b'], 'd': ['2024-01-31', '2025-02-01']});"
        "Schema.fit([Schema.survey(t)]).encode(t); print('sklearn' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b"False"
