"""Parquet, workbooks, and tables that are spread over several files."""

import datetime
import decimal
import subprocess
import sys

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from knn_dask.common.errors import InputError
from knn_dask.io.reading import read_table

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
    FRAME.assign(tags=[[1]] * 4).to_parquet(tmp_path / "t.parquet")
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
