import bz2
import gzip
import io
import lzma
import zipfile

import pandas as pd
import pyarrow as pa
import pytest

from knn_dask.common.errors import InputError
from knn_dask.tables.files.blocks import Block
from knn_dask.tables.files.options import ReadOptions
from knn_dask.tables.files.reading import read_table
from knn_dask.tables.files.table import Table
from knn_dask.tables.limits import MAX_CELL_BYTES, MAX_COLUMNS, MAX_LINE_BYTES
from knn_dask.tables.parsing.errors import CellError

pytestmark = pytest.mark.usefixtures("any_blocks")

ROWS = ["1.5,1200,red,a", "-2.25,7,blue,b", "0.5,31,red,a", "4.75,5,red,b", "3.5,12,blue,a"]
CLEAN = "\n".join(["x,n,colour,label", *ROWS]) + "\n"
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
EXPECTED = {
    "x": [1.5, -2.25, 0.5, 4.75, 3.5],
    "n": [1200, 7, 31, 5, 12],
    "colour": ["red", "blue", "red", "red", "blue"],
    "label": ["a", "b", "a", "b", "a"],
}
ALL_QUOTED = '"' + CLEAN.strip().replace(",", '","').replace("\n", '"\n"') + '"\n'
SAVED_FORMS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1200", "1.200"),
    "thousands commas": CLEAN.replace("1200", '"1,200"'),
    "thousands spaces": GERMAN.replace("1200", "1\u00a0200"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned with blanks": " " + CLEAN.replace(",", " \t ").replace("\n", "\n  "),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "blank rows": "\n" + CLEAN.replace("a\n", "a\n\n  \n,,,\n"),
    "title": "Survey of 2024\n\n" + CLEAN,
    "title with a comma": "Survey, 2024\n" + GERMAN,
    "padded title": "Survey,,,\nExported,2024-01-31,,\n,,,\n" + CLEAN,
    "group names": "Sizes,,Kinds,\n" + CLEAN,
    "numpy header": "# " + CLEAN,
    "separator hint": "sep=;\n" + GERMAN,
    "padding": CLEAN.replace(",", " , "),
    "all quoted": ALL_QUOTED,
    "quoted and padded": ALL_QUOTED.replace(",", ", "),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": CLEAN.replace("\n", ",\n").replace("label,", "label"),
    "empty first column": "".join(f",{line}\n" for line in CLEAN.splitlines()),
    "single quotes": ALL_QUOTED.replace('"', "'"),
    "typographic minus": CLEAN.replace("-", "\u2212"),
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_a_file_as_people_save_it_equals_the_clean_one(write, form):
    frame = read_table(write(SAVED_FORMS[form]))
    assert frame.to_dict("list") == EXPECTED
    assert list(map(str, frame.dtypes)) == ["float64", "int64", "category", "category"]


def zipped(data, names=("table.csv",)):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name in names:
            archive.writestr(name, data)
    return packed.getvalue()


PACKERS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zip": zipped,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
}


@pytest.mark.parametrize("suffix", PACKERS)
def test_compressed_files_are_read_and_truncated_ones_refused(write, suffix):
    packed = PACKERS[suffix](GERMAN.encode())
    assert read_table(write(packed, f"table.CSV.{suffix}")).to_dict("list") == EXPECTED
    with pytest.raises(InputError, match="cannot be read"):
        read_table(write(packed[:-12], f"cut.csv.{suffix}"))


def test_an_archive_of_two_tables_is_refused(write):
    with pytest.raises(InputError, match="one table"):
        read_table(write(zipped(CLEAN, ["a.csv", "b.csv"]), "two.zip"))


def test_quoted_line_breaks_stay_in_one_record(write):
    texts = [f'line {i}\n"and", more\n' * (i % 3) + "end" for i in range(30)]
    frame = pd.DataFrame({"n": range(30), "text": texts})
    assert read_table(write(frame.to_csv(index=False))).to_dict("list") == frame.to_dict("list")


def test_empty_lines_cost_no_cells_in_a_wide_table(write):
    record = '"a\n\nb"' + ",1" * 199 + "\n"
    path = write(",".join(f"c{i}" for i in range(200)) + "\n" + record + "\n" * 999 + record)
    assert list(read_table(path)["c0"]) == ["a\n\nb"] * 2


def test_a_lone_column_keeps_the_gaps_that_pandas_writes(write):
    frame = pd.DataFrame({"x": [1.5, None, 2.5]})
    assert read_table(write(frame.to_csv(index=False) + "\n")).equals(frame)


def test_a_quote_inside_a_field_is_text(write):
    frame = read_table(write('n,part\n1,5" pipe\n2,nut\n3,7" pipe\n'))
    assert list(frame["part"]) == ['5" pipe', "nut", '7" pipe']


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("31,red,a", "31,red"), "row 4, column 'label': the row has 3 fields"),
        (CLEAN.replace("31,red", "31,red,dark"), "row 4, column 'label': the row has 5 fields"),
        ("Title\n\n" + CLEAN + "\n1,2\n", "row 10, column 'colour'"),
        (CLEAN.replace("31,red,a", '31,red,"a'), "row 4: the quote"),
        (ALL_QUOTED.replace('"31","red","a"', '"31","red","a'), "row 4: the quote"),
        (CLEAN + "Total,1255,,\n", "row 7, column 'x': 'Total' looks like"),
        (CLEAN.replace("label\n", "label\ncm,,,\n"), "row 2, column 'x': 'cm'"),
        ("", "is empty"),
        (CLEAN.replace("red", "röd").encode("cp1252"), "--encoding"),
        (CLEAN.encode("utf-16"), "--encoding"),
        (CLEAN.encode("utf-16-le"), "--encoding"),
    ],
    ids=range(11),
)
def test_a_faulty_file_is_refused_by_place(write, text, message):
    with pytest.raises(InputError, match=f"table.csv.*{message}"):
        read_table(write(text))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_stated_encoding_is_used(write, encoding):
    path = write(CLEAN.replace("red", "röd").encode(encoding))
    assert read_table(path, encoding=encoding)["colour"][0] == "röd"


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(ROWS),
        "5.1,3.5,Iris-setosa\n4.9,3.0,Iris-setosa\n7.0,3.2,Iris-versicolor\n",
        "1 0.5 3\n2  0.25 3\n2 0.75  1\n",
        "x,o,yes\no,o,no\nx,x,yes\no,x,no\n",
        "?,1.5,a\n2,2.5,b\n3,0.5,a\n",
    ],
)
def test_without_a_header_the_first_record_is_data(write, text):
    frame = read_table(write(text, "table.data"))
    assert len(frame) == len(text.splitlines())
    assert list(frame)[:2] == ["column_1", "column_2"]


@pytest.mark.parametrize("header", ["0,1,label", "2019,2020,label", "400.5,401.5,class"])
def test_numbers_can_name_columns(write, header):
    frame = read_table(write(header + "\n" + "0.5,0.25,a\n0.75,0.5,b\n" * 5))
    assert (list(frame), len(frame)) == (header.split(","), 10)


def test_a_doubtful_header_is_named_and_the_option_settles_it(write):
    path = write("7,3,rare\n" + "1,2,a\n3,4,b\n" * 5)
    with pytest.raises(InputError, match=r"row 1: cannot tell .* --no-header"):
        read_table(path)
    assert len(read_table(path, header=False)) == 11
    assert list(read_table(path, header=True)) == ["7", "3", "rare"]


def test_a_header_with_too_few_names_is_not_taken_for_a_title(write):
    with pytest.raises(InputError, match="header"):
        read_table(write("x\n1,5\n2,25\n3,5\n"))


def test_other_separators_inside_values_do_not_mislead(write):
    frame = read_table(write("tags,place,n\na;b,New York,1\nc;d,San Jose,2\n"))
    assert list(frame["tags"]) == ["a;b", "c;d"]
    assert list(read_table(write("place\nNew York\nSan Jose\n"))) == ["place"]


def test_a_header_alone_gives_no_rows_and_every_column(write):
    frame = read_table(write("x,n,label\n"))
    assert (list(frame), len(frame)) == (["x", "n", "label"], 0)


@pytest.mark.parametrize(
    "make",
    [
        lambda: ",".join(f"c{i}" for i in range(MAX_COLUMNS + 1)) + "\n",
        lambda: CLEAN + f"1,2,{'x' * (MAX_CELL_BYTES + 1)},a\n",
        lambda: "x" * (MAX_LINE_BYTES + 1),
    ],
    ids=["columns", "cell", "line"],
)
def test_input_past_a_limit_is_refused(write, make):
    with pytest.raises(InputError, match="limit"):
        read_table(write(make()))


@pytest.mark.parametrize(
    "options",
    [{"separator": "::"}, {"decimal": ";"}, {"encoding": "hex"}, {"date_order": "ymd"}],
)
def test_unusable_options_are_named(write, options):
    with pytest.raises(InputError, match="--" + next(iter(options)).replace("_", "-")):
        read_table(write(CLEAN), **options)


def test_a_bare_na_among_quoted_words_is_a_gap(write):
    path = write('"x","area"\n1,"EU"\nNA,"NA"\n3,NA\n4,""\n')
    assert read_table(path)["area"].isna().tolist() == [False, False, True, True]
    assert read_table(path, verbatim=True)["area"].isna().tolist() == [False, False, False, True]
    assert list(read_table(write('"x","area"\n1,EU\n2,NA\n'))["area"]) == ["EU", "NA"]


def test_columns_of_one_name_are_one_if_equal_and_else_told_apart(write):
    rows = "1,1,1,a,a\n" * 9 + "2,2,3,b,b\n"
    frame = read_table(write("n,n,n,label,label\n" + rows))
    assert frame.iloc[-1].to_dict() == {"n": 2, "n.2": 3, "label": "b"}


def test_ragged_rows_and_bad_cells_can_be_listed_and_set_aside(write):
    path = write(CLEAN + "1,2\n\noops,3,red,a\n1,2,red,a,b\nbad,3,red,a\n")
    table = Table(path, ReadOptions(keep_ragged=True))
    block = Block.concatenate(list(table.first.blocks(table.names)))[4:]
    assert {record: row.text for record, row in block.ragged_by_position.items()} == {
        1: "1,2",
        3: "1,2,red,a,b",
    }
    assert "row 10, column 'label': the row has 5 fields" in block.ragged_by_position[3].message
    with pytest.raises(CellError) as caught:
        block.cells("x").numbers()
    assert list(caught.value.reasons()) == [2, 4]
    assert caught.value.reasons()[4].endswith("row 11, column 'x': 'bad' is not a number.")
    assert block.take([0]).cells("x").numbers().tolist() == [3.5]
