"""Parquet, workbooks, and tables that are spread over several files."""

import datetime
import decimal
import re
import subprocess
import sys
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from knn_dask.common.errors import InputError
from knn_dask.tables.files.reading import read_table

FRAME = pd.DataFrame(
    {"x": [0.5, 1.5, 2.5, 3.5], "year": [2023, 2023, 2024, 2024], "label": list("abab")}
)


def test_files_are_matched_by_name_in_natural_order(write, tmp_path, labelled):
    write("x,y,label\n1,10,a\n", "part.2.csv")
    write("LABEL; y ;x\nb;20,5;2\n", "part.10.csv")
    write("y,x,label\n", "part.3.csv")
    for stray in ("part.4.csv", "_SUCCESS", ".hidden.csv"):
        write("", stray)
    write("About these files", "README.txt")
    for path in (tmp_path, tmp_path / "part.*.csv"):
        table = labelled(path)
        assert table.X.to_dict("list") == {"x": [1, 2], "y": [10, 20.5]}
        assert list(table.y) == ["a", "b"]


@pytest.mark.parametrize(("other", "named"), [("x,label\n1,a\n", "y"), ("x,y,z,label\n", "z")])
def test_a_column_that_one_file_lacks_is_named(write, tmp_path, other, named):
    write("x,y,label\n1,10,a\n", "a.csv")
    write(other, "b.csv")
    with pytest.raises(InputError, match=f"has no column '{named}'"):
        read_table(tmp_path)


def test_brackets_in_a_real_path_are_no_glob(write):
    path = write("x,label\n1,a\n", "data [new]/t.csv")
    assert len(read_table(path)) == len(read_table(path.parent)) == 1


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent.csv", "does not exist"),
        ("*.tsv", "holds no table"),
        ("text.parquet", "cannot be read"),
        ("text.xlsx", "cannot be read"),
        ("text.xls", "save it as CSV"),
    ],
)
def test_a_path_without_a_readable_table_is_explained(write, tmp_path, name, message):
    if name.startswith("text"):
        write("x,label\n1,a\n", name)
    with pytest.raises(InputError, match=message):
        read_table(tmp_path / name)


def test_parquet_types_become_numpy_columns(tmp_path, any_blocks):
    day = datetime.date(2024, 1, 31)
    columns = {
        "small": pa.array([1, None], pa.int8()),
        "large": [2**62 + 1, 3],
        "single": pa.array([0.5, float("nan")], pa.float32()),
        "money": [decimal.Decimal("1.25"), None],
        "wait": [datetime.timedelta(minutes=1), None],
        "flag": [True, False],
        "day": [day, None],
        "zoned": pd.to_datetime(["2024-01-31 01:00+01:00", None]),
        "written_day": [str(day), None],
        "code": ["10", "007"],
        "kind": pa.array(["?", "b"]).dictionary_encode(),
        "nothing": pa.nulls(2),
    }
    pq.write_table(pa.table(columns), tmp_path / "000000_0")
    frame = read_table(tmp_path)
    midnight = pd.Timestamp(day)
    first = [1, 2**62 + 1, 0.5, 1.25, 60, True, midnight, midnight, midnight, "10", "?"]
    assert [frame[name][0] for name in frame][:-1] == first
    assert "".join(dtype.kind for dtype in frame.dtypes) == "fifffbMMMOOf"
    assert frame.iloc[1].isna().sum() == 8


def test_nested_parquet_columns_must_be_dropped(tmp_path, labelled):
    FRAME.assign(tags=[["a"]] * 4).to_parquet(tmp_path / "t.parquet")
    with pytest.raises(InputError, match=r"column 'tags'.*--drop"):
        labelled(tmp_path, "label")
    assert list(labelled(tmp_path, drop=["tags"]).X) == ["x", "year"]


@pytest.mark.parametrize("key", ["year", "label"])
def test_partition_folders_are_columns(tmp_path, labelled, key):
    FRAME.to_parquet(tmp_path / "t", partition_cols=[key])
    table = labelled(tmp_path / "t")
    assert table.X.assign(label=table.y).sort_values("x").to_dict("list") == FRAME.to_dict("list")


def test_a_stored_index_is_not_taken_for_the_target(tmp_path, labelled):
    FRAME.iloc[[3, 0, 1]].to_parquet(tmp_path / "unnamed.parquet")
    FRAME.set_index("x").to_parquet(tmp_path / "named.parquet")
    for name in ("unnamed.parquet", "named.parquet"):
        table = labelled(tmp_path / name)
        assert (table.target, list(table.X)) == ("label", ["x", "year"])


def test_an_empty_partition_adds_no_rows(tmp_path, labelled):
    FRAME[:0].to_parquet(tmp_path / "0.parquet")
    assert read_table(tmp_path).shape == (0, 3)
    FRAME.to_parquet(tmp_path / "1.parquet", row_group_size=3)
    assert labelled(tmp_path).X.to_dict("list") == FRAME[["x", "year"]].to_dict("list")


def test_tables_are_read_from_object_storage(s3):
    FRAME[:2].to_parquet(f"{s3}/t/a.parquet")
    FRAME[2:].to_csv(f"{s3}/t/b.csv.gz", index=False)
    for url in (f"{s3}/t", f"{s3}/t/*"):
        assert read_table(url).to_dict("list") == FRAME.to_dict("list")


def test_a_workbook_reads_like_its_csv(tmp_path, labelled):
    book = openpyxl.Workbook()
    day = datetime.datetime(2024, 2, 1)
    rows = [["Survey"], [], ["x", "code", "day", "ok", "label"], [1.234, "007", day, True, 10]]
    for row in [*rows, [], [2, "12", day, False, -3], [None, "12", None, True, 10]]:
        book.active.append([None, *row])
    book.create_sheet("Other").append(["p", "q"])
    book.save(path := tmp_path / "t.xlsx")
    table = labelled(path)
    np.testing.assert_array_equal(table.X["x"], [1.234, 2, np.nan])
    assert list(table.X.iloc[0])[1:] == ["007", day, True]
    assert table.y.tolist() == [10, -3, 10]
    assert any("'Other'" in note for note in table.notes)
    assert list(read_table(path, sheet="Other")) == ["p", "q"]
    with pytest.raises(InputError, match="no sheet 'Third'"):
        read_table(path, sheet="Third")


def test_reading_imports_neither_scikit_learn_nor_dask(write):
    script = "import sys, knn_dask; knn_dask.read_table(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script, write("x,y\n1,a\n")]).split()
    assert not {b"sklearn", b"dask"} & set(modules)


def test_several_paths_are_one_table(write, labelled):
    paths = [write("x,y\n2,b\n", "b.csv"), write("y,x\na,1\n", "a.csv")]
    assert labelled([*paths, paths[0]]).X["x"].tolist() == [2, 1]


def test_an_int96_time_keeps_its_century(tmp_path):
    never = datetime.datetime(9999, 12, 31)
    table = pa.table({"until": pa.array([never], pa.timestamp("us"))})
    path = tmp_path / "t.parquet"
    pq.write_table(table, path, use_deprecated_int96_timestamps=True, store_schema=False)
    assert read_table(path)["until"][0] == never


def test_a_category_of_integers_stays_nominal_and_as_a_label_keeps_its_type(tmp_path, labelled):
    codes = pd.Categorical([10, 2, 10, 7])
    pd.DataFrame({"shop": codes, "label": codes}).to_parquet(tmp_path / "t.parquet")
    table = labelled(tmp_path)
    assert (table.X["shop"].dtype, list(table.X["shop"])) == ("category", ["10", "2", "10", "7"])
    assert table.y.tolist() == [10, 2, 10, 7]


def test_decimals_are_the_floats_of_their_text_and_whole_labels_are_integers(tmp_path, labelled):
    written = [f"{n}.{n * 37 % 100:02}" for n in range(100)]
    prices = pa.array(map(decimal.Decimal, written), pa.decimal128(10, 2))
    labels = pa.array([decimal.Decimal(1), decimal.Decimal(0)] * 50, pa.decimal128(38, 0))
    pq.write_table(pa.table({"price": prices, "label": labels}), tmp_path / "t.parquet")
    table = labelled(tmp_path)
    assert table.X["price"].tolist() == list(map(float, written))
    assert (table.y.dtype, table.y[0]) == (np.int64, 1)


def test_lists_of_one_length_are_read_and_others_named(tmp_path, labelled):
    FRAME.assign(v=[[1, 2], [3, 4], None, [5, 6]]).to_parquet(tmp_path / "t.parquet")
    assert labelled(tmp_path, "label").X["v"][3].tolist() == [5, 6]
    FRAME.assign(v=[[1, 2], [3, 4], None, [5]]).to_parquet(tmp_path / "t.parquet")
    with pytest.raises(InputError, match=r"row 4, column 'v'.*not a list of 2 numbers"):
        labelled(tmp_path, "label")


def saved_workbook(path, rows, number_format="General"):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cell in book.active["A"]:
        cell.number_format = number_format
    book.save(path)
    return path


def test_a_formula_needs_its_saved_value(tmp_path):
    rows = [["x", "twice", "label"], [1, 2, "a"], [2, "=A3*2", "b"], [3, 6, "a"]]
    path = saved_workbook(tmp_path / "t.xlsx", rows)
    with pytest.raises(InputError, match=r"cell B3: the formula has no saved value"):
        read_table(path)
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(tmp_path / "saved.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(name, re.sub(rb"</f><v ?(/>|></v>)", b"</f><v>4</v>", old.read(name)))
    assert read_table(tmp_path / "saved.xlsx")["twice"].tolist() == [2, 4, 6]


def test_a_percentage_in_a_workbook_reads_as_it_is_shown(tmp_path):
    path = saved_workbook(tmp_path / "t.xlsx", [["rate", "y"], [0.1013, "a"], [1, "b"]], "0.00%")
    assert read_table(path)["rate"].tolist() == [10.13, 100]
    assert read_table(path, verbatim=True)["rate"].tolist() == [0.1013, 1]
