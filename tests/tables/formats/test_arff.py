import contextlib
import random

import numpy as np
import pandas as pd
import pytest

from knn_dask.common.errors import InputError
from knn_dask.tables.files.reading import read_table
from knn_dask.tables.formats import arff

WEKA = r"""% A comment, with a quote: '
@RELATION 'a test'

@attribute 'the size'	INTEGER [1,10]
@attribute colour{ red , 'dark, blue', '?', "it\'s" } % padded
@attribute note string
@attribute seen date "dd.MM.yyyy 'at' HH:mm"
@attribute class {1,2}
@data
1, red, plain, '01.02.2024 at 10:30', 1
% between records
?,'dark, blue','50% off',?,2 % after a record

3 '?' "a\tb" ? 1
4,"it\'s",?,?,?,{2}
{0 5, 4 2}
{}
"""
KEEL = """@relation keel
@attribute Class {very good, bad}
@attribute Serial integer[1, 9]
@attribute Width real [0.5, 2.5]
@inputs width
@outputs Class
@data
very good, 1, 0.5
bad, 2, <null>
"""


def test_arff_is_read_as_weka_reads_it(write, any_blocks):
    frame = read_table(write(WEKA, "t.arff"))
    np.testing.assert_array_equal(frame["the size"], [1, np.nan, 3, 4, 5, 0])
    assert list(frame["colour"]) == ["red", "dark, blue", "?", "it's", "red", "red"]
    assert list(frame["colour"].cat.categories) == ["red", "dark, blue", "?", "it's"]
    assert list(frame["note"].dropna()) == ["plain", "50% off", "a\tb"]
    assert list(frame["seen"].dropna()) == [pd.Timestamp("2024-02-01 10:30")]
    assert list(frame["class"].dropna()) == ["1", "2", "1", "2", "1"]


def test_keel_declares_ranges_inputs_and_outputs(write, labelled):
    path = write(KEEL, "t.dat")
    frame = read_table(path)
    assert list(frame) == ["Class", "Serial", "Width"]
    assert frame.attrs["target"] == "Class"
    assert frame.attrs["ranges"] == {"Serial": (1, 9), "Width": (0.5, 2.5)}
    table = labelled(path)
    assert list(table.y) == ["very good", "bad"]
    np.testing.assert_array_equal(table.X, [[0.5], [np.nan]])


def test_a_file_without_records_keeps_its_schema(write):
    frame = read_table(write(WEKA[: WEKA.index("@data") + 5], "t.arff"))
    assert (len(frame), "".join(dtype.kind for dtype in frame.dtypes)) == (0, "fOOMO")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("1, red,", "1, green,", "line 10, column 'colour': 'green' is not among"),
        ("1, red,", "one, red,", "line 10, column 'the size': 'one' is not a number"),
        ("01.02.2024", "2024-02-01", "line 10, column 'seen'"),
        (",?,2 %", ",? %", "line 12: the record has 4 values instead of 5"),
        ("'50% off'", "'50 off", "line 12: a quote is not closed"),
        ("{0 5, 4 2}", "{0 5, 5 2}", "line 16: the sparse index '5'"),
        ("note string", "note relational", "line 6: column 'note' has the type 'relational'"),
        ("@data\n", "", "line 9: expected @attribute"),
    ],
)
def test_faults_are_named_by_line(write, any_blocks, old, new, message):
    with pytest.raises(InputError, match=f"t.arff, {message}"):
        read_table(write(WEKA.replace(old, new), "t.arff"))


def test_a_sparse_file_that_is_too_large_when_dense_is_refused(write, monkeypatch):
    monkeypatch.setattr(arff, "MAX_SPARSE_CELLS", 29)
    with pytest.raises(InputError, match="limit"):
        read_table(write(WEKA, "t.arff"))


def damage(text, generator):
    pieces = [*"{}'\"\\,%?@[]\n\t -.0e\0\u00b2", "@data", "9" * 30, "date", "yyyy", ""]
    for _ in range(generator.randint(1, 3)):
        start = generator.randrange(len(text))
        text = text[:start] + generator.choice(pieces) + text[start + generator.randint(0, 4) :]
    return text


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (WEKA, "t.arff"),
        (KEEL, "t.dat"),
        ('a,b,c\n1.5,"x, y",31/01/2024\n2,z,01/02/2024\n', "t.csv"),
    ],
    ids=["arff", "keel", "csv"],
)
def test_damaged_files_give_a_table_or_a_message(write, text, name):
    generator, read = random.Random(0), 0
    for _ in range(200):
        with contextlib.suppress(InputError):
            read += len(read_table(write(damage(text, generator), name))) > 0
    assert 0 < read < 200


def test_real_files_agree_with_a_plain_split_of_their_lines(shared):
    for path in [*shared.glob("corpus/weka/c*.arff"), *shared.glob("keel/*/*-10-1tst.dat")]:
        lines = [line.strip() for line in path.read_text().splitlines()]
        records = lines[[line.lower() for line in lines].index("@data") + 1 :]
        records = [line.split(",") for line in records if line and line[0] != "%"]
        frame = read_table(path)
        assert len(frame) == len(records), path
        for name, written in zip(frame, records[-1], strict=True):
            value, written = frame[name].iloc[-1], written.strip()
            if written in ("?", "<null>"):
                assert pd.isna(value), path
            else:
                assert value == type(value)(written.strip("'")), path
