"""Footers, further header rows, row names, JSON Lines, workbooks' formats and Arrow's types."""

import gzip
import uuid

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from knn_dask import InputError, KNNClassifier, read_table
from knn_dask.tables.columns.number import NumberColumn
from knn_dask.tables.files.options import ReadOptions
from knn_dask.tables.files.table import Table

TABLE = pd.DataFrame(
    {"size": np.arange(12) + 0.5, "kind": ["fig", "pear"] * 6, "sugar": np.arange(12) * 2.5}
)
CSV = TABLE.to_csv(index=False)


def workbook(path, sheets, number_format="General"):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
        for cell in sheet["A"]:
            cell.number_format = number_format
    book.save(path)
    return path


@pytest.mark.parametrize("order", [["size", "kind", "sugar"], ["kind", "size", "sugar"]])
@pytest.mark.parametrize(
    "footer",
    [
        "Compiled by the office,,\n",
        "Compiled by the office",
        "\nSource: the office, Bern, 2024\nAll rights reserved\nConfidential\n\n",
        'Notes:,,\n"Sizes in cm, sugar in g",,\n',
        "-----\nExported:,2024-01-31\n",
        "12 rows selected.\n",
    ],
)
def test_a_footer_is_skipped(write, any_blocks, order, footer):
    clean = TABLE[order].to_csv(index=False)
    frame = read_table(write(clean + footer))
    assert frame.to_csv(index=False) == clean
    assert "below the table" in frame.attrs["notes"][0]


@pytest.mark.parametrize(
    "text",
    [
        CSV + "3.5,,\n",
        "city,x,y\nBern,1,a\nNew York,,\n",
        "text,shop,y\nworks as it should,a,1\nthe longest of all the reviews here,,\n",
        "city,x,y\nBern,1,a\nRio de Janeiro,,\nBern,,\n",
        "text,y\nhello there,a\nsee the list below:,b\n",
        "text,y\nhello there,a\nan unlabelled but real query,\n",
        'x,y\n1,a\n2,"b\nand some more words"\n',
    ],
)
def test_a_last_record_is_no_footer(write, any_blocks, text):
    assert len(read_table(write(text))) == len(pd.read_csv(write(text)))


def test_a_record_that_was_cut_short_is_no_footer(write):
    with pytest.raises(InputError, match=r"row 14.*2 fields"):
        read_table(write(CSV + "3.5,pe"))


def test_rows_without_a_label_do_not_type_the_columns(write, labelled):
    lines = ["row,x,y", *(f"{n},{n * 1.5},{'ab'[n % 2] if n % 5 else ''}" for n in range(40))]
    lines[6] = "5,see below,"
    table = labelled(write("\n".join(lines)))
    assert list(table.rows) == [n for n in range(40) if n % 5]
    assert table.X.to_dict("list") == {"x": [n * 1.5 for n in table.rows]}


@pytest.mark.parametrize(
    "rows",
    [
        ",Response,Response\n",
        "Open-Ended Response,fig,Open-Ended Response\n",
        "cm,,g\n",
        'How large?,Which?,How sweet?\n"{""ImportId"":""QID1""}",{},{}\n',
        "Size of the fruit,Kind of fruit,Sugar\nfloat,string,float\n",
    ],
)
def test_further_header_rows_are_skipped(write, any_blocks, rows):
    frame = read_table(write(CSV.replace("sugar\n", "sugar\n" + rows)))
    assert frame.to_csv(index=False) == CSV
    assert "more header row" in frame.attrs["notes"][0]


@pytest.mark.parametrize("row", [",quince,\n", "NA,quince,-\n"])
def test_an_unusual_first_record_stays(write, row):
    assert len(read_table(write(CSV.replace("sugar\n", "sugar\n" + row)))) == 13


@pytest.mark.parametrize(
    ("row", "n_records"),
    [
        ("Oslo,cook,yes", 21),
        ("Where do you live,Your job?,Do you ski?", 20),
        ("discrete,discrete,discrete", 20),
    ],
)
def test_above_categories_alone_only_questions_or_types_are_a_header(write, row, n_records):
    text = f"city,job,skis\n{row}\n" + "Rome,vet,no\nBern,nurse,no\n" * 10
    assert len(read_table(write(text))) == n_records


@pytest.mark.parametrize("separator", [",", " ", "\t"])
@pytest.mark.parametrize("name", ["{}", "car {}"])
def test_row_names_are_no_feature(write, labelled, separator, name):
    rows = [(f'"{name.format(n + 1)}"', str(n + 0.5), '"fig"', str(n * 2.5)) for n in range(6)]
    lines = [separator.join(row) for row in [('"size"', '"kind"', '"sugar"'), *rows]]
    table = labelled(write("\n".join(lines)))
    assert table.X.to_dict("list") == {"size": list(TABLE["size"][:6]), "kind": ["fig"] * 6}
    assert list(table.y) == list(TABLE["sugar"][:6])


def test_json_lines_with_absent_keys_and_nested_objects(write, labelled):
    text = (
        '{"kb": 1, "user": null, "ms": 2.5}\n\n'
        '{"kb": "n/a", "ok": true, "v": [1, 2], "user": {"zip": "007"}, "ms": 3}\n'
        '{"ms": 4, "kb": 2.5, "ok": false}\n'
    )
    table = labelled(write(gzip.compress(text.encode()), "t.ndjson.gz"))
    assert list(table.y) == [2.5, 3, 4]
    assert set(table.X) == {"kb", "ok", "v", "user.zip"}
    np.testing.assert_array_equal(table.X["kb"], [1, np.nan, 2.5])
    assert (table.X["user.zip"][1], list(table.X["v"][1])) == ("007", [1, 2])


def test_a_rare_last_key_is_not_the_target(write, labelled):
    text = '{"x": 1, "y": "a", "remark": "odd"}\n{"x": 2, "y": "b"}\n{"x": 3, "y": "a"}\n'
    assert labelled(write(text, "t.jsonl")).target == "y"


def test_text_with_points_beside_decimal_commas_in_a_workbook(tmp_path):
    rows = [["mass", "length"], ["3.450", "39,1"], [3.475, "1,234"]]
    path = workbook(tmp_path / "t.xlsx", {"t": rows})
    with pytest.raises(InputError, match=r"cell A2.*--decimal"):
        read_table(path)
    assert read_table(path, decimal=",").to_numpy().tolist() == [[3450, 39.1], [3.475, 1.234]]


def test_a_broken_json_line_is_named(write):
    with pytest.raises(InputError, match=r"t.jsonl, line 2"):
        read_table(write('{"a": 1}\n{"a": \n', "t.jsonl"))


@pytest.mark.parametrize(
    ("number_format", "expected"),
    [
        *((shown, 0.5) for shown in ("#,##0_%", r"0_%_);\(0\)_%", "0*%", '0"%"', r"0\%")),
        *((shown, 50) for shown in ("0%", "0.0%_)", r'0.0\ %;[Red]-0.0%;"-"_%', r"\_0%")),
    ],
)
def test_only_a_true_percent_format_scales(tmp_path, number_format, expected):
    path = workbook(tmp_path / "t.xlsx", {"t": [["x", "y"], [0.5, "a"], [1, "b"]]}, number_format)
    assert read_table(path)["x"][0] == expected


def test_a_model_of_release_0_2_reads_padded_formats_as_it_learned_them(tmp_path):
    path = workbook(tmp_path / "t.xlsx", {"t": [["x", "y"], [1573, "a"], [0.07, "b"]]}, "0_%")
    (block,) = Table(path, ReadOptions()).blocks(["x"])
    stored = NumberColumn.restored({"name": "x", "unit": "%"}, {})
    assert list(stored.read(block["x"], None)) == [157_300, 7]


@pytest.mark.parametrize(
    ("title", "notes"),
    [("Sheet1", [["Made by us"], ["in 2024"]]), ("Read me", [["a", "b"], [1, 2], [3, 4]])],
)
def test_a_workbook_with_a_sheet_of_notes_and_a_footer(tmp_path, title, notes):
    rows = [list(TABLE), *TABLE.to_numpy().tolist(), [], ["Compiled by the office"]]
    path = workbook(tmp_path / "t.xlsx", {title: notes, "Sheet2": rows})
    assert read_table(path).to_csv(index=False) == CSV


def test_tensors_periods_and_uuids_in_parquet(tmp_path):
    keys = [uuid.UUID(int=n) for n in range(3)]
    months = pd.DataFrame({"month": pd.PeriodIndex(["2024-01", None, "2024-03"], freq="M")})
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(12.0).reshape(3, 2, 2))
    table = pa.Table.from_pandas(months).append_column("tensor", tensors)
    table = table.append_column("key", pa.array([key.bytes for key in keys], pa.uuid()))
    pq.write_table(table, tmp_path / "t.parquet")
    frame = read_table(tmp_path / "t.parquet")
    assert list(frame["month"]) == list(pd.to_datetime(["2024-01-01", None, "2024-03-01"]))
    assert list(frame["tensor"][1]) == [4, 5, 6, 7]
    assert list(frame["key"]) == list(map(str, keys))


@pytest.mark.parametrize(
    "cells",
    [
        pd.arrays.ArrowExtensionArray(pa.array(list("abcd"), pa.string_view())),
        pd.arrays.ArrowExtensionArray(pa.array([bytes([n]) * 16 for n in range(4)], pa.uuid())),
        pd.arrays.ArrowExtensionArray(pa.FixedShapeTensorArray.from_numpy_ndarray(np.eye(4))),
        pd.arrays.ArrowExtensionArray(pa.array([1, 2, 3, 4], pa.duration("s"))),
        pd.period_range("2024Q1", periods=4, freq="Q"),
        [uuid.UUID(int=n) for n in range(4)],
    ],
    ids=["string_view", "uuid", "tensor", "duration", "period", "objects"],
)
def test_such_types_in_a_frame(cells):
    X = pd.DataFrame({"v": cells})
    y = pd.Series(pd.arrays.ArrowExtensionArray(pa.array(list("wxyz"), pa.string_view())))
    assert list(KNNClassifier(1).fit(X, y).predict(X)) == list("wxyz")
