import csv
import io

import pyarrow as pa
import pytest

from knn_dask.tables.formats.safe_csv import csv_bytes, escape_formulas


@pytest.mark.parametrize(
    "text", ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t1", "\r=1", "\uff1d1", "-1\n=2", "--"]
)
def test_formulas_become_text(text):
    assert escape_formulas(pa.array([text])).to_pylist() == ["'" + text]


@pytest.mark.parametrize(
    "text", ["-3", "+1", "-1.5e-3", "-0,5", "-5%", "+", "-", "", "a=b", "007", "<b>", None]
)
def test_numbers_lone_signs_and_plain_text_stay(text):
    assert escape_formulas(pa.array([text], pa.string())).to_pylist() == [text]


def test_csv_escapes_names_and_every_kind_of_text_column():
    table = pa.table(
        {
            "=name": pa.array(["=1", 'a,"b"\n']).dictionary_encode(),
            "large": pa.array(["@x", "-"], pa.large_string()),
            "number": [-1.5, 2.0],
        }
    )
    rows = list(csv.reader(io.StringIO(csv_bytes(table).decode())))
    assert rows == [["'=name", "large", "number"], ["'=1", "'@x", "-1.5"], ['a,"b"\n', "-", "2"]]
    assert csv_bytes(table).endswith(csv_bytes(table, header=False))
    assert b"large" not in csv_bytes(table, header=False)
