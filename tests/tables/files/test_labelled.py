import numpy as np
import pandas as pd
import pytest

from knn_dask.common.errors import InputError
from knn_dask.tables.files import labelled as module
from knn_dask.tables.files.labelled import read_labelled
from knn_dask.tables.files.table import TableRequest
from knn_dask.tables.identifiers import identifier_columns
from knn_dask.tables.limits import MAX_CLASSES


def csv(**columns):
    return pd.DataFrame(columns).to_csv(index=False)


def sorted_by_class(n=20, **columns):
    return csv(**columns, x=np.arange(n) % 7 / 2, label=np.repeat(["a", "b"], n // 2))


@pytest.mark.parametrize(
    ("written", "labels"),
    [
        (["cat", "dog"], ["cat", "dog"]),
        (["10", "-3"], [10, -3]),
        (["true", "false"], [True, False]),
        (["NA", "EU"], ["NA", "EU"]),
        (["0.5", "2"], [0.5, 2.0]),
        (["01", "1"], ["01", "1"]),
        (["+1", "-1"], ["+1", "-1"]),
        (["+", "-"], ["+", "-"]),
        (["1", "2", "3", "other"], ["1", "2", "3", "other"]),
        (["=1+1", "<b>"], ["=1+1", "<b>"]),
    ],
)
def test_labels_keep_their_type_and_spelling(write, labelled, written, labels):
    rows = [f"{i}.5,{label}" for i, label in enumerate([*written, "", "?"])]
    table = labelled(write("\n".join(["x,y", *rows])))
    assert table.y.tolist() == labels
    assert type(table.y.tolist()[0]) is type(labels[0])


def test_unlabelled_rows_are_left_out_and_counted(write, labelled):
    table = labelled(write("x,y\n" + "1.5,0\n2.5,\n3.5,NA\n4.5,1\n" * 5))
    assert list(table.rows[:4]) == [0, 3, 4, 7]
    assert list(table.X["x"][:2]) == [1.5, 4.5]
    assert "Left out 10 rows with no label." in table.notes


SHUFFLED = np.random.default_rng(0).permutation(20)
SCATTERED = SHUFFLED**2 * 17 + 30_011


@pytest.mark.parametrize(
    "ids",
    [
        range(20),
        range(1001, 1021),
        SHUFFLED,
        SCATTERED,
        [*range(19), 0],
        [f"{i * 3:03d}" for i in range(20)],
        [f"C{i}" for i in [*range(19), 0]],
    ],
)
def test_identifiers_are_left_out_unless_kept(write, labelled, ids):
    path = write(sorted_by_class(id=ids))
    table = labelled(path)
    assert list(table.X) == ["x"]
    assert any("'id'" in note and "--keep" in note for note in table.notes)
    assert list(labelled(path, keep=["ID"]).X) == ["id", "x"]


@pytest.mark.parametrize(
    ("name", "values", "is_identifier"),
    [
        ("ticket", SHUFFLED + 500, True),
        ("ticket", SHUFFLED * 10 + 500, True),
        ("CustomerID", SCATTERED, True),
        ("Unnamed: 0", SCATTERED, True),
        ("id", range(18), False),
        ("shop_id", SHUFFLED // 2, False),
        ("V3", SHUFFLED, False),
        ("paid", SCATTERED, False),
        ("salary", SHUFFLED * 500 + 30_000, False),
        ("year", range(2000, 2020), False),
        ("logged", 1_700_000_000 + 3600 * SHUFFLED, False),
        ("logged", pd.date_range("2024-01-01", periods=20).astype(str), False),
        ("town", [*"abcdefghijklmnopqrs", "a"], False),
        ("remark", [f"seen on day {n}" for n in range(20)], False),
    ],
)
def test_identifiers_are_known_by_name_steps_and_uniqueness(
    write, labelled, name, values, is_identifier
):
    path = write(sorted_by_class(len(values), **{name: values}))
    assert (name not in labelled(path).X) == is_identifier
    assert (identifier_columns(pd.read_csv(path)) == [name]) == is_identifier


def test_identifiers_are_found_in_a_matrix():
    assert identifier_columns(np.column_stack([SHUFFLED / 3, SHUFFLED, SCATTERED])) == ["x1"]


def test_the_column_of_row_names_keeps_its_spelling_and_has_no_limit(write, labelled, monkeypatch):
    monkeypatch.setattr(module, "MAX_CATEGORIES", 5)
    names = [f"{n:03}.10" for n in range(20)]
    assert labelled(write(sorted_by_class(name=names)), id="name").X["name"].tolist() == names


@pytest.mark.parametrize(
    ("written", "classes"),
    [
        (["Yes", "yes", "yes", "No", "No", "NO"], ["No", "yes"]),
        ([">50K", ">50K.", ">50K", "low"], [">50K", "low"]),
        (["a", "A", "b"], ["A", "a", "b"]),
        (["AA", "Aa", "aa"], ["AA", "Aa", "aa"]),
        (["AaBb", "AABB", "aabb"], ["AABB", "AaBb", "aabb"]),
    ],
)
def test_labels_that_differ_in_case_are_one_only_if_they_are_words(
    write, labelled, written, classes
):
    table = labelled(write(csv(x=np.arange(len(written)) / 2, y=written)), "y")
    assert sorted(set(table.y)) == classes
    assert any("case" in note for note in table.notes)


def test_a_numeric_target_may_have_any_number_of_values_and_a_unit(write):
    values = np.arange(MAX_CLASSES + 1) / 4
    path = write(csv(x=values, price=[f"${value:,.2f}" for value in values]))
    np.testing.assert_array_equal(read_labelled(TableRequest(path)).y, values)


def test_an_index_that_restarts_in_each_file_is_left_out(write, labelled, tmp_path):
    for name in ("a.csv", "b.csv"):
        write(sorted_by_class(12, **{"": range(12)}), name)
    assert list(labelled(tmp_path).X) == ["x"]


def test_target_and_drop_are_matched_whatever_their_case(write, labelled):
    table = labelled(write("Kind , Note,X\na,1,1.5\nb,oops,2.5\na,3,2\n"), "kind", ["NOTE"])
    assert (table.target, list(table.X)) == ("Kind", ["X"])


def test_the_default_target_is_the_last_column_that_is_not_dropped(write, labelled):
    table = labelled(write("x,y,comment\n1,a,fine\n2,b,good\n"), drop=["comment"])
    assert table.target == "y"
    assert "'y', the last column" in table.notes[0]


def test_the_proven_date_order_is_handed_on(write, labelled):
    table = labelled(write("day,y\n" + "01/02/2024,a\n" * 9 + "01/31/2024,b\n"))
    assert table.options.date_order == "mdy"
    assert table.X["day"][0] == pd.Timestamp("2024-01-02")


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        ("x,label\n1,a\n", {"target": "lable"}, "no column 'lable'.*did you mean 'label'"),
        ("x,label\n1,a\n", {"drop": ["z"]}, "no column 'z' .needed by --drop"),
        ("x,label\n1,a\n", {"drop": ["x"]}, "no column to learn from"),
        ("x,label\n1,a\n", {"target": "x", "drop": ["x"]}, "--drop names the target"),
        ("x,label\n", {}, "has no rows"),
        ("x,label\n1,\n2,\n", {}, "no row has a label"),
    ],
)
def test_a_table_that_cannot_be_learned_from_is_explained(write, text, arguments, message):
    with pytest.raises(InputError, match=message):
        read_labelled(TableRequest(write(text), **arguments))


def test_too_many_classes_are_refused(write):
    values = np.arange(MAX_CLASSES + 1) / 4
    with pytest.raises(InputError, match=r"regression.*--target"):
        read_labelled(TableRequest(write(csv(x=values, price=[f"p{v}" for v in values]))))


def test_too_many_categories_are_refused(write, monkeypatch):
    monkeypatch.setattr(module, "MAX_CATEGORIES", 5)
    with pytest.raises(InputError, match=r"column 'town'.*limit of 5 categories"):
        read_labelled(TableRequest(write(sorted_by_class(town=list("abcdefghij") * 2))))


@pytest.mark.parametrize("name", ["identifier", "rownames", "accountid", "Invoice", "uid", "case"])
def test_a_sample_of_serial_numbers_is_known_by_its_name(name):
    numbers = np.sort(np.random.default_rng(0).choice(5000, 40, replace=False))
    assert identifier_columns(pd.DataFrame({name: numbers, "salary": numbers})) == [name]


def test_a_target_of_lists_is_refused(tmp_path):
    pd.DataFrame({"y": ["a", "b"], "vector": [[1.5, 2], [3, 4]]}).to_parquet(tmp_path / "t.parquet")
    with pytest.raises(InputError, match=r"the target 'vector' holds lists.*--target"):
        read_labelled(TableRequest(tmp_path / "t.parquet"))


@pytest.mark.parametrize("form", ["{} sq ft", "{} sq. m", "Rs. {}", "Rs{}"])
def test_units_of_area_and_rupees_are_amounts(tmp_path, form):
    sizes = list(range(500, 900, 13))
    table = pd.DataFrame({"size": map(form.format, sizes), "y": np.array(sizes) % 2})
    table.to_csv(tmp_path / "t.csv", index=False)
    assert read_labelled(TableRequest(tmp_path / "t.csv")).X["size"].tolist() == sizes


@pytest.mark.parametrize(
    ("option", "cell", "fault"),
    [("weights", "-1", "negative weight"), ("weights", "", "missing weight"), ("time", "", "time")],
)
def test_a_bad_weight_or_time_is_pointed_at_unless_its_row_has_no_label(write, option, cell, fault):
    path = write(f"x,w,y\n1,{cell},\n2,1,a\n3,{cell},b\n4,2,a\n")
    with pytest.raises(InputError, match=f"row 4, column 'w'.*{fault}"):
        read_labelled(TableRequest(path, **{option: "w"}))
